// A Program's table of steps, and where their operands lie. `engines/cpu/step_table.py` writes the table.
//
// Between steps, a block's values are doubles that lie column by column, each rounded to its dtype, which for the basic
// operations gives just what computing in that dtype does. Kernels, and the answer, take theirs row by row.
#pragma once

#include "program.h"

#ifndef ON_CARD
#define ON_CARD 0
#define INLINE static inline
#endif

enum { NOWHERE, CONSTANT, BY_COLUMN, BY_ROW, ANSWER, FIRST_INPUT };

typedef struct {
  int64_t space, type, width;
  int64_t at;  // a constant's address, or else the bytes that each row of the block has before it in the scratch
} Place;

// The order is that of KINDS in `step_table.py`.
enum {
  COPY, KERNEL, OF_LEAVES, TOTALS, SEARCH, LOOK_UP, PICK, SPREAD, TOTAL, LARGEST, FIRST_LARGEST, LEADERS, RANKING,
  STRONGEST, GUARD, DOUBT,
  SELECT, ADD, SUBTRACT, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM, FMAX, LOGADDEXP, AND, OR,
  LESS, LESS_EQUAL, GREATER, GREATER_EQUAL, EQUAL, NOT_EQUAL,
  SAME, NOT, NEGATIVE, ABSOLUTE, SQRT, FLOOR, CEIL, TRUNC, RINT, SIGN, SIGNBIT, IS_NAN, IS_INF, IS_FINITE,
  EXP, EXPM1, LOG, LOG1P, FLOOR_DIVIDE, REMAINDER, IN_C,
};

struct Step {
  int64_t kind, precision;
  Place out, a, b, c;
  int64_t number;
  // Entries `starts[i]` to `starts[i + 1]` of the others belong to column `i`.
  const int64_t *starts, *places;
  const double *numbers;
  const struct Kernel *kernel;
};

typedef struct {
  char *scratch, *values, *out;
  const Matrix *inputs;
  int64_t first, n;
  uint8_t *doubts;
  bool has_doubts;
  int64_t refusal;  // the status, if a step fails
#if ON_CARD
  int64_t row, slice, n_slices;  // the thread's row, and its place among the threads that have that row
#endif
} Block;

// What a launch of `kernels/steps.cu` is given. On a card, the block is the whole batch.
enum { MOST_CARD_INPUTS = 32 };
typedef struct {
  char *values, *out;
  uint8_t *flags;
  int64_t n_rows, tile_rows;
  Matrix inputs[MOST_CARD_INPUTS];
} CardBlock;

INLINE int64_t size_of(int64_t type) { return type == FLOAT32 || type == INT32 ? 4 : 8; }

// A GPU's compiler has no compound literals.
INLINE Matrix matrix_at(char *data, int64_t row_stride, int64_t column_stride) {
  Matrix matrix = {data, row_stride, column_stride};
  return matrix;
}

// A single column stands for as many as are wanted, as in NumPy.
INLINE Matrix find(const Block *block, const Place *place) {
  int64_t size = size_of(place->type), step = place->width > 1 ? size : 0;
  switch (place->space) {
    case NOWHERE: return matrix_at(0, 0, 0);
    case CONSTANT: return matrix_at((char *)place->at, 0, step);
    case BY_COLUMN: return matrix_at(block->values + place->at * block->n, size, step * block->n);
    case BY_ROW: return matrix_at(block->values + place->at * block->n, size * place->width, step);
    case ANSWER: return matrix_at(block->out, size * place->width, step);
  }
  Matrix input = block->inputs[place->space - FIRST_INPUT];
  input.data += block->first * input.row_stride;
  return input;
}

#define CELL(type, matrix, row, column) \
  (*(type *)((matrix).data + (row) * (matrix).row_stride + (column) * (matrix).column_stride))
#define AT(matrix, row, column) CELL(double, matrix, row, column)
