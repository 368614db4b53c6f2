// Counts the cells and scores of the batches that the library joins, as `tally.py` does for the rest.
#pragma once

#include <stdint.h>

#include "tensors.h"

enum { N_BUCKETS = 32, MOST_MARKS = 12, N_BINS = MOST_MARKS + 2 };

// One column's bins for drift, as `model/baseline.py` has them.
typedef struct {
  double marks[MOST_MARKS];  // NaN after the last
  double gap_code;  // that stands for a missing cell in a matrix, or NaN
  uint64_t place, reader, n_marks;
  bool is_category;
} Watched;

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
  const Watched *watched;
  uint64_t n_watched;
  int64_t *bins;  // N_BINS for each
} Tally;

void count_cells(const Tally *tally, uint64_t n_rows, const void *cells, int type);
void count_notes(const Tally *tally, uint64_t n_rows, const uint8_t *notes);

// For one row. A record has notes, and doubles for each reader, `reader_stride` bytes apart.
void count_bins(const Tally *tally, const char *row, int type, uint64_t reader_stride, const uint8_t *notes);

// Call it last, since it also counts the rows. `scores` is the main output, or NULL.
void count_scores(const Tally *tally, uint64_t n_rows, const void *scores, int type);
