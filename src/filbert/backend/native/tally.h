// Counts the cells and scores of the batches that the library joins, as `tally.py` does for the rest.
#pragma once

#include <stdint.h>

#include "tensors.h"

enum { N_BUCKETS = 32 };

typedef struct {
  int64_t *rows;  // NULL if nothing is counted
  int64_t *refused;  // of all requests
  int64_t *missing;  // per column, the cells that are NaN or `missing_value`
  int64_t *unseen;
  int64_t *buckets;  // N_BUCKETS for each watched score
  double *sums;
  const double *bounds;  // N_BUCKETS, rising, and the last infinite
  double missing_value;
  uint64_t n_columns, row_scores, first_score, n_scores;
} Tally;

void count_cells(const Tally *tally, uint64_t n_rows, const void *cells, int type);
void count_notes(const Tally *tally, uint64_t n_rows, const uint8_t *notes);

// Call it last, since it also counts the rows. `scores` is the main output, or NULL.
void count_scores(const Tally *tally, uint64_t n_rows, const void *scores, int type);
