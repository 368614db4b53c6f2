#include "tally.h"

#include <math.h>

// Most batches have no missing cell, which one pass in vectors shows.
#define COUNT_MISSING(type)                                                                         \
  static void count_missing_##type(const Tally *tally, uint64_t n_rows, const type *cells) {        \
    const type missing_value = (type)tally->missing_value;                                          \
    const uint64_t n_columns = tally->n_columns;                                                    \
    int64_t *missing = tally->missing;                                                              \
    int any = 0;                                                                                    \
    for (uint64_t index = 0; index < n_rows * n_columns; ++index) {                                 \
      any |= (cells[index] != cells[index]) | (cells[index] == missing_value);                      \
    }                                                                                               \
    for (const type *row = cells; any && row < cells + n_rows * n_columns; row += n_columns) {      \
      for (uint64_t column = 0; column < n_columns; ++column) {                                     \
        missing[column] += (row[column] != row[column]) | (row[column] == missing_value);           \
      }                                                                                             \
    }                                                                                               \
  }

COUNT_MISSING(float)
COUNT_MISSING(double)

void count_cells(const Tally *tally, uint64_t n_rows, const void *cells, int type) {
  if (type == TYPE_FP32) {
    count_missing_float(tally, n_rows, cells);
  } else {
    count_missing_double(tally, n_rows, cells);
  }
}

void count_notes(const Tally *tally, uint64_t n_rows, const uint8_t *notes) {
  for (; n_rows--; notes += tally->n_columns) {
    for (uint64_t column = 0; column < tally->n_columns; ++column) {
      tally->missing[column] += !!(notes[column] & IS_MISSING);
      tally->unseen[column] += !!(notes[column] & IS_UNSEEN);
    }
  }
}

// In vectors, since a search's branches would be mispredicted for every other cell.
static uint64_t bin_of(const Watched *column, double cell) {
  typedef double Doubles __attribute__((vector_size(16), aligned(8), may_alias));
  typedef int64_t Integers __attribute__((vector_size(16)));
  const Doubles *marks = (const Doubles *)column->marks;
  Integers bins = {0};
  if (column->is_category) {
    for (int at = 0; at < MOST_MARKS / 2; ++at) {
      bins += (Integers)(marks[at] == cell) & ((Integers){1, 2} + 2 * at);
    }
  } else {
    for (int at = 0; at < MOST_MARKS / 2; ++at) bins -= (Integers)(marks[at] <= cell);
  }
  return (uint64_t)(bins[0] + bins[1]);
}

void count_bins(const Tally *tally, const char *row, int type, uint64_t reader_stride, const uint8_t *notes) {
  const double missing_value = type == TYPE_FP32 ? (float)tally->missing_value : tally->missing_value;
  for (uint64_t index = 0; index < tally->n_watched; ++index) {
    const Watched *column = tally->watched + index;
    const void *cells = row + column->reader * reader_stride;
    double cell = type == TYPE_FP32 ? ((const float *)cells)[column->place] : ((const double *)cells)[column->place];
    bool is_gap = notes ? notes[column->place] & IS_MISSING
                        : (cell != cell) | (cell == missing_value) | (cell == column->gap_code);
    ++tally->bins[index * N_BINS + (is_gap ? column->n_marks + 1 : bin_of(column, cell))];
  }
}

enum { RUN = 64 };

// Each halving waits for the one before, so a run of scores takes it in step.
static void fill_buckets(int64_t *buckets, const double *bounds, const double *scores, uint64_t count) {
  uint64_t found[RUN];
  for (uint64_t at = 0; at < count; ++at) found[at] = 0;
  for (uint64_t step = N_BUCKETS / 2; step; step /= 2) {
    const double *middles = bounds + step - 1;
    for (uint64_t at = 0; at < count; ++at) found[at] += step & -(uint64_t)!(scores[at] <= middles[found[at]]);
  }
  for (uint64_t at = 0; at < count; ++at) ++buckets[found[at]];
}

void count_scores(const Tally *tally, uint64_t n_rows, const void *scores, int type) {
  for (uint64_t place = 0; scores && place < tally->n_scores; ++place) {
    double sum = 0, run[RUN];
    for (uint64_t first = 0, count; first < n_rows; first += count) {
      count = n_rows - first < RUN ? n_rows - first : RUN;
      for (uint64_t at = 0; at < count; ++at) {
        run[at] = number_at(scores, type, (first + at) * tally->row_scores + tally->first_score + place);
        sum += isfinite(run[at]) ? run[at] : 0;
      }
      fill_buckets(tally->buckets + place * N_BUCKETS, tally->bounds, run, count);
    }
    tally->sums[place] += sum;
  }
  // Last, since the publisher takes a change in this for the sign that there is news.
  __atomic_store_n(tally->rows, *tally->rows + (int64_t)n_rows, __ATOMIC_RELEASE);
}
