// Each operation of `ir/operations.py` again. Between steps, a block's values are doubles that lie column by column,
// each rounded to its dtype, which for the basic operations gives just what computing in that dtype does.
// Kernels, and the answer, take theirs row by row.
#include "program.h"

#include <math.h>
#include <string.h>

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

typedef struct {
  Callee by_row, sliced;
  const uint8_t *is_sliced;  // by the number of rows
  int64_t form, adds_to_zeros;
} Kernel;

struct Step {
  int64_t kind, precision;
  Place out, a, b, c;
  int64_t number;
  // Entries `starts[i]` to `starts[i + 1]` of the others belong to column `i`.
  const int64_t *starts, *places;
  const double *numbers;
  const Kernel *kernel;
};

typedef struct {
  char *scratch, *values, *out;
  const Matrix *inputs;
  int64_t first, n;
  uint8_t *doubts;
  bool has_doubts;
  int64_t refusal;  // the status, if a step fails
} Block;

#define EACH_ROW for (int64_t row = 0; row < n; ++row)
#define EACH_COLUMN(place) for (int64_t column = 0; column < (place).width; ++column)

static int64_t size_of(int64_t type) { return type == FLOAT32 || type == INT32 ? 4 : 8; }

// A single column stands for as many as are wanted, as in NumPy.
static inline Matrix find(const Block *block, const Place *place) {
  int64_t size = size_of(place->type), step = place->width > 1 ? size : 0;
  switch (place->space) {
    case NOWHERE: return (Matrix){0};
    case CONSTANT: return (Matrix){(char *)place->at, 0, step};
    case BY_COLUMN: return (Matrix){block->values + place->at * block->n, size, step * block->n};
    case BY_ROW: return (Matrix){block->values + place->at * block->n, size * place->width, step};
    case ANSWER: return (Matrix){block->out, size * place->width, step};
  }
  Matrix input = block->inputs[place->space - FIRST_INPUT];
  input.data += block->first * input.row_stride;
  return input;
}

#define CELL(type, matrix, row, column) \
  (*(type *)((matrix).data + (row) * (matrix).row_stride + (column) * (matrix).column_stride))
#define AT(matrix, row, column) CELL(double, matrix, row, column)

static double to_half(double x) {
  int exponent;
  frexp(x, &exponent);
  double unit = ldexp(1, (exponent < -13 ? -13 : exponent) - 11), rounded = rint(x / unit) * unit;
  return !isfinite(x) ? x : fabs(rounded) > 65504 ? copysign(INFINITY, x) : rounded;
}

static inline double in(int64_t precision, double x) { return precision == FLOAT32 ? (float)x : x; }

double rounded_to(int64_t precision, double x) { return precision == FLOAT16 ? to_half(x) : in(precision, x); }

static void round_cells(int64_t precision, double *cells, int64_t count) {
  for (int64_t index = 0; precision == FLOAT32 && index < count; ++index) cells[index] = (float)cells[index];
  for (int64_t index = 0; precision == FLOAT16 && index < count; ++index) cells[index] = to_half(cells[index]);
}

// NumPy's order, in which NaN comes last.
static inline bool is_before(double x, double y) { return x < y || (y != y && x == x); }

// One side is doubles by column. `number` is the first column of the target that is written.
static void copy(const Step *step, int64_t n, Matrix out, Matrix a) {
  enum { TILE = 16 };
  int64_t width = step->b.width;
  out.data += step->number * out.column_stride;
#define COPY_AS(to, from)                                                              \
  for (int64_t top = 0; top < n; top += TILE) {                                        \
    for (int64_t column = 0; column < width; ++column) {                               \
      int64_t source = step->places ? step->places[column] : column;                   \
      for (int64_t row = top; row < n && row < top + TILE; ++row) {                    \
        CELL(to, out, row, column) = (to)CELL(from, a, row, source);                   \
      }                                                                                \
    }                                                                                  \
  }                                                                                    \
  return
  if (step->a.type == FLOAT32) { COPY_AS(double, float); }
  if (step->a.type == INT64) { COPY_AS(double, int64_t); }
  if (step->a.type == INT32) { COPY_AS(double, int32_t); }
  if (step->out.type == FLOAT32) { COPY_AS(float, double); }
  if (step->out.type == INT32) { COPY_AS(int32_t, double); }
  if (step->out.type == INT64) { COPY_AS(int64_t, double); }
  COPY_AS(double, double);
}

static void call_kernel(const Step *step, const Block *block, Matrix out, Matrix rows, Matrix base, Matrix further) {
  const Kernel *kernel = step->kernel;
  int64_t n = block->n;
  const Callee *callee = kernel->is_sliced && kernel->is_sliced[n] ? &kernel->sliced : &kernel->by_row;
  if (kernel->adds_to_zeros) memset(out.data, 0, (size_t)(n * out.row_stride));
  char *scratch = block->scratch + callee->scratch_at;
  callee->function(callee->plan, scratch, rows.data, n, kernel->form, base.data, out.data, further.data);
}

// Each leaf's int32 number, or its `number` values.
static void look_up_leaves(const Step *step, int64_t count, void *out, const int32_t *leaves) {
#define LOOK_UP_AS(to, from, width)                                                          \
  for (int64_t index = 0; index < count; ++index) {                                          \
    const from *values = (const from *)step->numbers + leaves[index] * width;                \
    for (int64_t at = 0; at < width; ++at) ((to *)out)[index * width + at] = (to)values[at]; \
  }                                                                                          \
  return
  const int64_t width = step->number;
  if (step->out.type == INT32) { LOOK_UP_AS(int32_t, int32_t, 1); }
  if (step->out.type == FLOAT32) { LOOK_UP_AS(float, double, width); }
  LOOK_UP_AS(double, double, width);
}

// Adds each output's leaves to its start, in turn. An entry is a tree, and a place among a leaf's `number` values.
// Linear leaves have no table, and come as their values.
static void add_in_order(const Step *step, int64_t n, Matrix out, Matrix leaves, Matrix start) {
  const double *numbers = step->numbers;
#define ADD_AS(type)                                                                                  \
  EACH_ROW EACH_COLUMN(step->out) {                                                                   \
    const int32_t *own = &CELL(int32_t, leaves, row, 0);                                              \
    type sum = (type)AT(start, row, column);                                                          \
    for (int64_t entry = step->starts[column]; entry < step->starts[column + 1]; ++entry) {           \
      const int64_t tree = step->places[2 * entry], within = step->places[2 * entry + 1];             \
      sum += (type)(numbers ? numbers[own[tree] * step->number + within] : AT(leaves, row, tree));    \
    }                                                                                                 \
    AT(out, row, column) = sum;                                                                       \
  }
  if (step->precision == FLOAT32) { ADD_AS(float) } else { ADD_AS(double) }
}

// Halves the list for all rows in step and with no branch, so that their loads overlap.
static inline void search(const double *list, int64_t length, int64_t n, const double *xs, bool is_right, double *out) {
  int64_t places[n];
  EACH_ROW places[row] = 0;
  for (; length; length /= 2) {
    const int64_t half = length - length / 2;
    EACH_ROW {
      double x = xs[row], entry = list[places[row] + half - 1];
      int64_t passes = is_right ? (entry <= x) | (x != x) : !(entry >= x) & (entry == entry);
      places[row] += half & -passes;
    }
  }
  EACH_ROW out[row] = (double)places[row];
}

// NumPy keeps eight partial sums, and halves runs of over 128.
static double pairwise_sum(Matrix a, int64_t row, int64_t first, int64_t count, int64_t precision) {
  if (count > 128) {
    int64_t half = count / 2 - count / 2 % 8;
    double left = pairwise_sum(a, row, first, half, precision);
    return in(precision, left + pairwise_sum(a, row, first + half, count - half, precision));
  }
  double sums[8] = {0};
  int64_t done = count - count % 8;
  for (int64_t index = 0; index < done; ++index) {
    sums[index % 8] = in(precision, sums[index % 8] + AT(a, row, first + index));
  }
  for (int gap = 1; gap < 8 && done; gap *= 2) {
    for (int lane = 0; lane < 8; lane += 2 * gap) sums[lane] = in(precision, sums[lane] + sums[lane + gap]);
  }
  while (done < count) sums[0] = in(precision, sums[0] + AT(a, row, first + done++));
  return sums[0];
}

// As in NumPy, the first NaN is the largest.
static inline int64_t first_largest(Matrix a, int64_t row, int64_t width) {
  int64_t best = 0;
  for (int64_t column = 1; column < width; ++column) {
    best = is_before(AT(a, row, best), AT(a, row, column)) ? column : best;
  }
  return best;
}

// It reads a kernel's floats where they lie, with a row in each lane. Of plain C, compilers make branches here.
static void find_leaders(const Step *step, int64_t n, Matrix out, Matrix a) {
#define EITHER(mask, x, y) (((mask) & (Masks)(x)) | (~(mask) & (Masks)(y)))
#define LANE(type, lane) CELL(type, a, first + lane < n ? first + lane : first, column)
#define LEADERS_OF(type, integer, ...)                                                        \
  typedef type Reals __attribute__((vector_size(16)));                                        \
  typedef integer Masks __attribute__((vector_size(16)));                                     \
  for (int64_t first = 0, lanes = sizeof(Reals) / sizeof(type); first < n; first += lanes) {  \
    Reals top = (Reals){0} - INFINITY, second = top;                                          \
    Masks place = {0}, here = {0}, has_nan = {0};                                             \
    EACH_COLUMN(step->a) {                                                                    \
      const Reals x = {__VA_ARGS__};                                                          \
      const Masks is_top = x > top;                                                           \
      second = (Reals)EITHER(is_top, top, EITHER(x > second, x, second));                     \
      top = (Reals)EITHER(is_top, x, top), place = EITHER(is_top, here, place);               \
      has_nan |= x != x, here += 1;                                                           \
    }                                                                                         \
    for (int64_t lane = 0; lane < lanes && first + lane < n; ++lane) {                        \
      AT(out, first + lane, 0) = has_nan[lane] ? 0 : (double)place[lane];                     \
      AT(out, first + lane, 1) = has_nan[lane] ? NAN : top[lane];                             \
      AT(out, first + lane, 2) = has_nan[lane] ? NAN : second[lane];                          \
    }                                                                                         \
  }
  if (step->a.type == FLOAT32) {
    LEADERS_OF(float, int32_t, LANE(float, 0), LANE(float, 1), LANE(float, 2), LANE(float, 3))
  } else {
    LEADERS_OF(double, int64_t, LANE(double, 0), LANE(double, 1))
  }
}

static void rank(const Step *step, int64_t row, Matrix out, Matrix a) {
  int64_t count = step->out.width;
  EACH_COLUMN(step->a) {
    int64_t place = column < count ? column : count;
    for (; place && is_before(AT(a, row, column), AT(a, row, (int64_t)AT(out, row, place - 1))); --place) {
      if (place < count) AT(out, row, place) = AT(out, row, place - 1);
    }
    if (place < count) AT(out, row, place) = (double)column;
  }
}

// One pass over `number` cells, which like PICK it reads where they lie. The class of a doubtful row can be any number.
static void find_strongest(const Step *step, int64_t row, Matrix out, Matrix a, double start, double sign) {
  const int64_t count = step->out.width / 2 - 1;
  const int64_t first = start > 0 && start <= (double)(step->a.width - step->number) ? (int64_t)start : 0;
  double rise = 0, fall = 0, weakest = 0;
  for (int64_t place = 0; place < count; ++place) AT(out, row, place) = -1, AT(out, row, count + place) = 0;
  for (int64_t column = 0; column < step->number; ++column) {
    double x = sign * (step->a.type == FLOAT32 ? CELL(float, a, row, first + column) : AT(a, row, first + column));
    rise += x > 0 ? x : 0, fall += x < 0 ? x : 0;
    if (!(x > weakest)) continue;
    int64_t place = count - 1;
    for (; place && x > AT(out, row, count + place - 1); --place) {
      AT(out, row, place) = AT(out, row, place - 1), AT(out, row, count + place) = AT(out, row, count + place - 1);
    }
    AT(out, row, place) = (double)column, AT(out, row, count + place) = x;
    weakest = AT(out, row, 2 * count - 1);
  }
  AT(out, row, 2 * count) = rise, AT(out, row, 2 * count + 1) = fall;
}

// As in Python, it has the sign of the divisor.
static double remainder_of(double x, double y) {
  double rest = fmod(x, y);
  return !rest ? copysign(0, y) : (y < 0) != (rest < 0) ? rest + y : rest;
}

static double floor_divide(double x, double y) {
  double rest = fmod(x, y), quotient = (x - rest) / y - (rest && (y < 0) != (rest < 0));
  return !y ? x / y : !quotient ? copysign(0, x / y) : floor(quotient) + (quotient - floor(quotient) > 0.5);
}

// In the order of C_FUNCTIONS.
#define OF_TWO(f) {pow##f, atan2##f, hypot##f}
#define OF_ONE(f)                                                                          \
  {exp##f, exp2##f, expm1##f, log##f,  log2##f, log10##f, log1p##f, cbrt##f,  sin##f,   cos##f, \
   tan##f, sinh##f, cosh##f,  tanh##f, asin##f, acos##f,  atan##f,  asinh##f, acosh##f, atanh##f}
static double (*const OF_DOUBLES[])(double, double) = OF_TWO(), (*const OF_DOUBLE[])(double) = OF_ONE();
static float (*const OF_FLOATS[])(float, float) = OF_TWO(f), (*const OF_FLOAT[])(float) = OF_ONE(f);

// `x` and `y` are the operands' cells. Each kind of stride has a loop of its own, which the compiler can vectorise.
#define EACH_CELL(result)                                                                  \
  EACH_COLUMN(step->out) {                                                                 \
    double *restrict cells = &AT(out, 0, column);                                          \
    const double *xs = &AT(a, 0, column), *ys = &AT(b, 0, column);                         \
    double x = *xs, y = *ys;                                                               \
    if (n == 1) {                                                                          \
      *cells = (result);                                                                   \
    } else if (!b.row_stride) {                                                            \
      EACH_ROW x = xs[row], cells[row] = (result);                                         \
    } else if (!a.row_stride) {                                                            \
      EACH_ROW y = ys[row], cells[row] = (result);                                         \
    } else {                                                                               \
      EACH_ROW x = xs[row], y = ys[row], cells[row] = (result);                            \
    }                                                                                      \
  }                                                                                        \
  break
#define EACH_ALONE(result)                                                                 \
  for (int64_t index = 0; index < n * step->out.width; ++index) {                          \
    double x = ((const double *)a.data)[index];                                            \
    ((double *)out.data)[index] = (result);                                                \
  }                                                                                        \
  break
#define EACH_OUT EACH_COLUMN(step->out) EACH_ROW AT(out, row, column)

static bool take_step(const Step *step, Block *block) {
  const Matrix out = find(block, &step->out), a = find(block, &step->a), b = find(block, &step->b);
  const int64_t n = block->n, *starts = step->starts, precision = step->precision;
  const double *numbers = step->numbers;
  switch (step->kind) {
    case COPY: return copy(step, n, out, a), true;
    case KERNEL: return call_kernel(step, block, out, a, b, find(block, &step->c)), true;
    case OF_LEAVES: return look_up_leaves(step, n * step->a.width, out.data, (const int32_t *)a.data), true;
    case TOTALS: add_in_order(step, n, out, a, b); break;
    case SEARCH:
      EACH_COLUMN(step->out) {
        const int64_t first = starts[column];
        search(numbers + first, starts[column + 1] - first, n, &AT(a, 0, column), step->number, &AT(out, 0, column));
      }
      break;
    case LOOK_UP:
      EACH_COLUMN(step->out) EACH_ROW {
        double place = AT(a, row, column);
        if (!(place >= 0 && place < (double)(starts[column + 1] - starts[column]))) return false;
        AT(out, row, column) = numbers[starts[column] + (int64_t)place];
      }
      break;
    case PICK:
      // It also reads a kernel's floats where they lie. The class of a doubtful row can be any number.
      EACH_COLUMN(step->out) EACH_ROW {
        double wanted = AT(b, row, column);
        int64_t place = wanted > 0 && wanted < (double)step->a.width ? (int64_t)wanted : 0;
        AT(out, row, column) = step->a.type == FLOAT32 ? CELL(float, a, row, place) : AT(a, row, place);
      }
      break;
    case SPREAD:
      EACH_COLUMN(step->out) {
        EACH_ROW AT(out, row, column) = 0;
        for (int64_t entry = starts[column]; entry < starts[column + 1]; ++entry) {
          EACH_ROW AT(out, row, column) += numbers[entry] * AT(a, row, step->places[entry]);
        }
      }
      break;
    case TOTAL:
      EACH_ROW {
        double sum = step->number ? 0 : pairwise_sum(a, row, 0, step->a.width, precision);
        if (step->number) EACH_COLUMN(step->a) sum = in(precision, sum + AT(a, row, column));
        AT(out, row, 0) = sum;
      }
      break;
    case LARGEST: EACH_OUT = AT(a, row, first_largest(a, row, step->a.width)); break;
    case FIRST_LARGEST: EACH_OUT = (double)first_largest(a, row, step->a.width); break;
    case LEADERS: find_leaders(step, n, out, a); break;
    case RANKING: EACH_ROW rank(step, row, out, a); break;
    case STRONGEST: EACH_ROW find_strongest(step, row, out, a, AT(b, row, 0), AT(find(block, &step->c), row, 0)); break;
    case GUARD:
    case DOUBT: {
      int any = 0;
      for (int64_t index = 0; index < n * step->a.width; ++index) any |= ((const double *)a.data)[index] != 0;
      if (!any) return true;
      if (step->kind == GUARD) {
        block->refusal = REFUSED + step->number + first_largest(a, 0, step->a.width);
        return false;
      }
      EACH_COLUMN(step->a) EACH_ROW block->doubts[row] |= AT(a, row, column) != 0;
      return block->has_doubts = true;
    }
    case SELECT: {
      const Matrix c = find(block, &step->c);
      EACH_OUT = AT(a, row, column) ? AT(b, row, column) : AT(c, row, column);
      break;
    }
    case ADD: EACH_CELL(x + y);
    case SUBTRACT: EACH_CELL(x - y);
    case MULTIPLY: EACH_CELL(x * y);
    case DIVIDE: EACH_CELL(x / y);
    case MINIMUM: EACH_CELL(x < y || x != x ? x : y);
    case MAXIMUM: EACH_CELL(x > y || x != x ? x : y);
    case FMAX: EACH_CELL(x > y || y != y ? x : y);
    case LOGADDEXP: EACH_CELL(x == y ? x + log(2) : fmax(x, y) + log1p(exp(-fabs(x - y))));
    case AND: EACH_CELL(x * y);
    case OR: EACH_CELL(x + y > 0 ? 1.0 : 0.0);
    case LESS: EACH_CELL(x < y ? 1.0 : 0.0);
    case LESS_EQUAL: EACH_CELL(x <= y ? 1.0 : 0.0);
    case GREATER: EACH_CELL(x > y ? 1.0 : 0.0);
    case GREATER_EQUAL: EACH_CELL(x >= y ? 1.0 : 0.0);
    case EQUAL: EACH_CELL(x == y ? 1.0 : 0.0);
    case NOT_EQUAL: EACH_CELL(x != y ? 1.0 : 0.0);
    case SAME: EACH_ALONE(x);
    case NOT: EACH_ALONE(1 - x);
    case NEGATIVE: EACH_ALONE(-x);
    case ABSOLUTE: EACH_ALONE(fabs(x));
    case SQRT: EACH_ALONE(sqrt(x));
    case FLOOR: EACH_ALONE(floor(x));
    case CEIL: EACH_ALONE(ceil(x));
    case TRUNC: EACH_ALONE(trunc(x));
    case RINT: EACH_ALONE(rint(x));
    case SIGN: EACH_ALONE(x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x);
    case SIGNBIT: EACH_ALONE(signbit(x) ? 1.0 : 0.0);
    case IS_NAN: EACH_ALONE(x != x ? 1.0 : 0.0);
    case IS_INF: EACH_ALONE(fabs(x) == INFINITY ? 1.0 : 0.0);
    case IS_FINITE: EACH_ALONE(fabs(x) < INFINITY ? 1.0 : 0.0);
    case EXP: EACH_ALONE(precision == FLOAT32 ? expf((float)x) : exp(x));
    case EXPM1: EACH_ALONE(expm1(x));
    case LOG: EACH_ALONE(precision == FLOAT32 ? logf((float)x) : log(x));
    case LOG1P: EACH_ALONE(precision == FLOAT32 ? log1pf((float)x) : log1p(x));
    case FLOOR_DIVIDE: EACH_CELL(floor_divide(x, y));
    case REMAINDER: EACH_CELL(remainder_of(x, y));
    case IN_C: {
      const int64_t at = step->number;
      if (at < 3) { EACH_CELL(precision == FLOAT32 ? OF_FLOATS[at]((float)x, (float)y) : OF_DOUBLES[at](x, y)); }
      EACH_ALONE(precision == FLOAT32 ? OF_FLOAT[at - 3]((float)x) : OF_DOUBLE[at - 3](x));
    }
  }
  round_cells(precision, (double *)out.data, n * step->out.width);
  return true;
}

static int64_t run_block(const Plan *plan, char *scratch, const Matrix *inputs, int64_t first, int64_t n, char *out,
                         uint8_t *left_to_python) {
  Block block = {scratch, scratch + plan->values_at, out + first * plan->out_row_bytes, inputs, first, n,
                 (uint8_t *)scratch + plan->doubts_at, false, DECLINED};
  int64_t status = ANSWERED;
  for (const Step *step = plan->steps; status == ANSWERED && step < plan->steps + plan->n_steps; ++step) {
    if (!take_step(step, &block)) status = block.refusal;
  }
  if (!block.has_doubts) return status;
  EACH_ROW {
    if (status != ANSWERED || !block.doubts[row]) continue;
    if (plan->exact) {
      status = run_block(plan->exact, scratch + plan->exact_at, inputs, first + row, 1, out, NULL);
    } else if (left_to_python) {
      left_to_python[first + row] = 1;
    } else {
      status = DECLINED;
    }
  }
  memset(block.doubts, 0, (size_t)n);
  return status;
}

int64_t run_plan(const Plan *plan, char *scratch, const Matrix *inputs, int64_t n_rows, char *out, uint8_t *doubts,
                 int64_t *cursor, int64_t block_rows) {
  if (n_rows <= plan->few_rows && plan->exact) scratch += plan->exact_at, plan = plan->exact;
  if (block_rows > plan->block_rows) block_rows = plan->block_rows;
  for (int64_t first = 0;; first += block_rows) {
    if (cursor) first = __atomic_fetch_add(cursor, block_rows, __ATOMIC_RELAXED);
    if (first >= n_rows) return ANSWERED;
    int64_t n = n_rows - first < block_rows ? n_rows - first : block_rows;
    int64_t status = run_block(plan, scratch, inputs, first, n, out, doubts);
    if (status != ANSWERED) return status;
  }
}
