// Counts the cells and scores of plain batches, as `tally.py` does for the rest. Python says which, and publishes them.
#pragma once

#include <stdint.h>

#include "tensors.h"

enum { N_BUCKETS = 32 };

typedef struct {
  int64_t *rows;  // NULL if nothing is counted
  int64_t *refused;  // requests, plain or not
  int64_t *missing;  // per column, the cells that are NaN or `missing_value`
  int64_t *buckets;  // N_BUCKETS for each watched score
  double *sums;
  const double *bounds;  // N_BUCKETS, rising, and the last infinite
  double missing_value;
  uint64_t n_columns, row_scores, first_score, n_scores;
} Tally;

void add_to_tally(const Tally *tally, uint64_t n_rows, const void *rows, int row_type, const void *out, int out_type);
