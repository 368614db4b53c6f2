// Runs a Program on the CPU, as a table of steps over a block of rows. `engines/cpu/step_table.py` writes the table.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { FLOAT64, FLOAT32, INT32, INT64, FLOAT16 };

// Strides count bytes.
typedef struct {
  char *data;
  int64_t row_stride, column_stride;
} Matrix;

typedef struct Step Step;

typedef struct Plan {
  int64_t n_steps;
  const Step *steps;
  int64_t n_inputs, block_rows;
  int64_t out_row_bytes;
  int64_t doubts_at, values_at;  // in the scratch, which is zeroed once and then kept from call to call
  const struct Plan *exact;  // NULL if there are no doubts, or if only Python can settle them
  int64_t exact_at;
  int64_t few_rows;  // so few go to the exact plan at once
} Plan;

#ifndef __CUDACC_RTC__

// The nearest number that one of the three float types holds.
double rounded_to(int64_t precision, double x);

// For a lone row, the last is raised by the number of the guard's column, among all of the plan's, that refused it.
enum { ANSWERED, DECLINED, REFUSED };

// Fills `out`, which is contiguous, or declines: Python then words the error, or settles the near tie.
// Threads that share a cursor share the rows. With `doubts`, it sets a byte for each row that Python must settle.
int64_t run_plan(const Plan *plan, char *scratch, const Matrix *inputs, int64_t n_rows, char *out, uint8_t *doubts,
                 int64_t *cursor, int64_t block_rows);

// Where a call of one function and its plan starts in the scratch.
typedef struct {
  int64_t (*function)(const void *plan, void *scratch, const void *rows, int64_t n_rows, int64_t form, const void *base,
                      void *out, void *further);
  const void *plan;
  int64_t scratch_at;
} Callee;

#endif
