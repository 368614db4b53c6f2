// Runs a table of steps on the CPU, a block of rows at a time.
#include <math.h>
#include <string.h>

#include "steps.h"

INLINE double widened(float x) { return x; }
INLINE float narrowed(double x) { return (float)x; }

#define own_rows find
#define EACH_OWN(place) for (int64_t column = ((void)block, 0), width = (place).width; column < width; ++column)
#define EACH_WHOLE_ROW EACH_ROW
#define EACH_FLAT(place) for (int64_t index = ((void)block, 0), count = n * (place).width; index < count; ++index)
#define FLAT(matrix) ((double *)(matrix).data)[index]
#define IN_FLOATS(function, x) function##f((float)x)

#include "operations.h"

typedef struct Kernel {
  Callee by_row, sliced;
  const uint8_t *is_sliced;  // by the number of rows
  int64_t form, adds_to_zeros;
} Kernel;

double rounded_to(int64_t precision, double x) { return precision == FLOAT16 ? to_half(x) : in(precision, x); }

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
// Among many cells, few pass the second so far, and so a branch is cheaper.
#define LEADERS_BY_BRANCH(type)                                                               \
  EACH_ROW {                                                                                  \
    type top = -INFINITY, second = top;                                                       \
    int64_t place = 0;                                                                        \
    for (int64_t column = 0, width = step->a.width; column < width; ++column) {               \
      const type x = CELL(type, a, row, column);                                              \
      if (__builtin_expect(x <= second, true)) continue;                                      \
      if (x != x) {                                                                           \
        top = second = NAN, place = 0;                                                        \
        break;                                                                                \
      }                                                                                       \
      second = x > top ? top : x, place = x > top ? column : place, top = x > top ? x : top;  \
    }                                                                                         \
    AT(out, row, 0) = (double)place, AT(out, row, 1) = top, AT(out, row, 2) = second;         \
  }
  if (step->a.width >= (n == 1 ? 16 : 256)) {
    if (step->a.type == FLOAT32) { LEADERS_BY_BRANCH(float) } else { LEADERS_BY_BRANCH(double) }
  } else if (step->a.type == FLOAT32) {
    LEADERS_OF(float, int32_t, LANE(float, 0), LANE(float, 1), LANE(float, 2), LANE(float, 3))
  } else {
    LEADERS_OF(double, int64_t, LANE(double, 0), LANE(double, 1))
  }
}

#define OF_DOUBLES(function) function,
#define OF_FLOATS(function) function##f,
static double (*const OF_TWO_DOUBLES[])(double, double) = {EACH_OF_TWO(OF_DOUBLES)};
static double (*const OF_DOUBLE[])(double) = {EACH_OF_ONE(OF_DOUBLES)};
static float (*const OF_TWO_FLOATS[])(float, float) = {EACH_OF_TWO(OF_FLOATS)};
static float (*const OF_FLOAT[])(float) = {EACH_OF_ONE(OF_FLOATS)};

INLINE bool take_own_step(const Step *step, Block *block, Matrix out, Matrix a, Matrix b) {
  const int64_t n = block->n, precision = step->precision, at = step->number;
  switch (step->kind) {
    case KERNEL: call_kernel(step, block, out, a, b, find(block, &step->c)); break;
    case OF_LEAVES: look_up_leaves(step, n * step->a.width, out.data, (const int32_t *)a.data); break;
    case TOTALS: add_in_order(step, n, out, a, b); break;
    case LEADERS: find_leaders(step, n, out, a); break;
    case IN_C:
      if (at < 3) {
        EACH_CELL(precision == FLOAT32 ? OF_TWO_FLOATS[at]((float)x, (float)y) : OF_TWO_DOUBLES[at](x, y));
      }
      EACH_ALONE(precision == FLOAT32 ? OF_FLOAT[at - 3]((float)x) : OF_DOUBLE[at - 3](x));
    case GUARD:
    case DOUBT: {
      int any = 0;
      EACH_FLAT(step->a) any |= FLAT(a) != 0;
      if (!any) break;
      if (step->kind == GUARD) {
        block->refusal = REFUSED + step->number + first_largest(a, 0, step->a.width);
        return false;
      }
      EACH_COLUMN(step->a) EACH_ROW block->doubts[row] |= AT(a, row, column) != 0;
      block->has_doubts = true;
    }
  }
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
  for (int64_t row = 0, run; status == ANSWERED && row < n; row += run) {
    run = 1;
    if (!block.doubts[row]) continue;
    if (plan->exact) {
      while (run < plan->exact->block_rows && row + run < n && block.doubts[row + run]) ++run;
      status = run_block(plan->exact, scratch + plan->exact_at, inputs, first + row, run, out, NULL);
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
