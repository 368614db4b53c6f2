// Each operation of `ir/operations.py` again, for the CPU (`program.c`) and for a GPU (`kernels/steps.cu`).
//
// The CPU takes a step for all the rows of a block. A GPU's thread has one row, and a share of the result's columns.
// So each of the two first defines:
//
//   own_rows(block, place)   the matrix of the rows that it has
//   EACH_OWN(place)          a loop over its own columns
//   EACH_WHOLE_ROW           a loop over the rows for which it writes every column
//   EACH_FLAT, FLAT          a loop over its own cells in any order, and one of those
//   widened, narrowed        the casts between a float and a double
//   IN_FLOATS(function, x)   that function of a float
#pragma once

// For the kinds that it takes in its own way. Like `take_step`, it gives false to refuse the rows.
INLINE bool take_own_step(const Step *step, Block *block, Matrix out, Matrix a, Matrix b);

#define EACH_ROW for (int64_t row = 0; row < n; ++row)
#define EACH_COLUMN(place) for (int64_t column = 0; column < (place).width; ++column)

INLINE double to_half(double x) {
  int exponent;
  frexp(x, &exponent);
  double unit = ldexp(1.0, (exponent < -13 ? -13 : exponent) - 11), rounded = rint(x / unit) * unit;
  return !isfinite(x) ? x : fabs(rounded) > 65504 ? copysign((double)INFINITY, x) : rounded;
}

INLINE double in(int64_t precision, double x) { return precision == FLOAT32 ? widened(narrowed(x)) : x; }

INLINE double real_at(int64_t type, Matrix a, int64_t row, int64_t column) {
  return type == FLOAT32 ? widened(CELL(float, a, row, column)) : AT(a, row, column);
}

INLINE void round_cells(const Step *step, const Block *block, int64_t n, Matrix out) {
  if (step->precision == FLOAT32) EACH_FLAT(step->out) FLAT(out) = widened(narrowed(FLAT(out)));
  if (step->precision == FLOAT16) EACH_FLAT(step->out) FLAT(out) = to_half(FLAT(out));
}

// NumPy's order, in which NaN comes last.
INLINE bool is_before(double x, double y) { return x < y || (y != y && x == x); }

// One side is doubles by column. `number` is the first column of the target that is written.
INLINE void copy(const Step *step, const Block *block, int64_t n, Matrix out, Matrix a) {
  enum { TILE = 16 };
  out.data += step->number * out.column_stride;
#define COPY_AS(to, from, cast)                                         \
  for (int64_t top = 0; top < n; top += TILE) {                         \
    EACH_OWN(step->b) {                                                 \
      int64_t source = step->places ? step->places[column] : column;    \
      for (int64_t row = top; row < n && row < top + TILE; ++row) {     \
        CELL(to, out, row, column) = cast(CELL(from, a, row, source));  \
      }                                                                 \
    }                                                                   \
  }                                                                     \
  return
  if (step->a.type == FLOAT32) { COPY_AS(double, float, widened); }
  if (step->a.type == INT64) { COPY_AS(double, int64_t, (double)); }
  if (step->a.type == INT32) { COPY_AS(double, int32_t, (double)); }
  if (step->out.type == FLOAT32) { COPY_AS(float, double, narrowed); }
  if (step->out.type == INT32) { COPY_AS(int32_t, double, (int32_t)); }
  if (step->out.type == INT64) { COPY_AS(int64_t, double, (int64_t)); }
  COPY_AS(double, double, (double));
}

// Halves the list for all rows in step and with no branch, so that their loads overlap.
INLINE void search(const double *list, int64_t length, int64_t n, const double *xs, bool is_right, double *out) {
  int64_t places[ON_CARD ? 1 : n];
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
INLINE double pairwise_sum(Matrix a, int64_t row, int64_t first, int64_t count, int64_t precision) {
#if !ON_CARD
  if (count > 128) {
    int64_t half = count / 2 - count / 2 % 8;
    double left = pairwise_sum(a, row, first, half, precision);
    return in(precision, left + pairwise_sum(a, row, first + half, count - half, precision));
  }
#endif
  double sums[8] = {0};
  int64_t done = count - count % 8;
  for (int64_t index = 0; index < done; index += 8) {
    for (int lane = 0; lane < 8; ++lane) sums[lane] = in(precision, sums[lane] + AT(a, row, first + index + lane));
  }
  for (int gap = 1; gap < 8 && done; gap *= 2) {
    for (int lane = 0; lane < 8; lane += 2 * gap) sums[lane] = in(precision, sums[lane] + sums[lane + gap]);
  }
  while (done < count) sums[0] = in(precision, sums[0] + AT(a, row, first + done++));
  return sums[0];
}

// As in NumPy, the first NaN is the largest.
INLINE int64_t first_largest(Matrix a, int64_t row, int64_t width) {
  int64_t best = 0;
  for (int64_t column = 1; column < width; ++column) {
    best = is_before(AT(a, row, best), AT(a, row, column)) ? column : best;
  }
  return best;
}

INLINE void rank(const Step *step, int64_t row, Matrix out, Matrix a) {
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
INLINE void find_strongest(const Step *step, int64_t row, Matrix out, Matrix a, double start, double sign) {
  const int64_t count = step->out.width / 2 - 1;
  const int64_t first = start > 0 && start <= (double)(step->a.width - step->number) ? (int64_t)start : 0;
  double rise = 0, fall = 0, weakest = 0;
  for (int64_t place = 0; place < count; ++place) AT(out, row, place) = -1, AT(out, row, count + place) = 0;
  for (int64_t column = 0; column < step->number; ++column) {
    double x = sign * real_at(step->a.type, a, row, first + column);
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
INLINE double remainder_of(double x, double y) {
  double rest = fmod(x, y);
  return !rest ? copysign(0.0, y) : (y < 0) != (rest < 0) ? rest + y : rest;
}

INLINE double floor_divide(double x, double y) {
  double rest = fmod(x, y), quotient = (x - rest) / y - (rest && (y < 0) != (rest < 0));
  return !y ? x / y : !quotient ? copysign(0.0, x / y) : floor(quotient) + (quotient - floor(quotient) > 0.5);
}

// In the order of C_FUNCTIONS.
#define EACH_OF_TWO(F) F(pow) F(atan2) F(hypot)
#define EACH_OF_ONE(F)                                                                \
  F(exp) F(exp2) F(expm1) F(log) F(log2) F(log10) F(log1p) F(cbrt) F(sin) F(cos) F(tan) \
  F(sinh) F(cosh) F(tanh) F(asin) F(acos) F(atan) F(asinh) F(acosh) F(atanh)

// `x` and `y` are the operands' cells. Each kind of stride has a loop of its own, which the compiler can vectorise.
#define EACH_CELL(result)                                                                  \
  EACH_OWN(step->out) {                                                                    \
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
#define EACH_ALONE(result)  \
  EACH_FLAT(step->out) {    \
    double x = FLAT(a);     \
    FLAT(out) = (result);   \
  }                         \
  break
#define EACH_OUT EACH_OWN(step->out) EACH_ROW AT(out, row, column)

INLINE bool take_step(const Step *step, Block *block) {
  const Matrix out = own_rows(block, &step->out), a = own_rows(block, &step->a), b = own_rows(block, &step->b);
  const int64_t n = ON_CARD ? 1 : block->n, *starts = step->starts, precision = step->precision;
  const double *numbers = step->numbers;
  switch (step->kind) {
    case COPY: return copy(step, block, n, out, a), true;
    case SEARCH:
      EACH_OWN(step->out) {
        const int64_t first = starts[column];
        search(numbers + first, starts[column + 1] - first, n, &AT(a, 0, column), step->number, &AT(out, 0, column));
      }
      break;
    case LOOK_UP:
      EACH_OWN(step->out) EACH_ROW {
        double place = AT(a, row, column);
        if (!(place >= 0 && place < (double)(starts[column + 1] - starts[column]))) return false;
        AT(out, row, column) = numbers[starts[column] + (int64_t)place];
      }
      break;
    case PICK:
      // It also reads a kernel's floats where they lie. The class of a doubtful row can be any number.
      EACH_OWN(step->out) EACH_ROW {
        double wanted = AT(b, row, column);
        int64_t place = wanted > 0 && wanted < (double)step->a.width ? (int64_t)wanted : 0;
        AT(out, row, column) = real_at(step->a.type, a, row, place);
      }
      break;
    case SPREAD:
      EACH_OWN(step->out) {
        EACH_ROW AT(out, row, column) = 0;
        for (int64_t entry = starts[column]; entry < starts[column + 1]; ++entry) {
          EACH_ROW AT(out, row, column) += numbers[entry] * AT(a, row, step->places[entry]);
        }
      }
      break;
    case TOTAL:
      EACH_WHOLE_ROW {
        double sum = step->number ? 0 : pairwise_sum(a, row, 0, step->a.width, precision);
        if (step->number) EACH_COLUMN(step->a) sum = in(precision, sum + AT(a, row, column));
        AT(out, row, 0) = sum;
      }
      break;
    case LARGEST: EACH_OUT = AT(a, row, first_largest(a, row, step->a.width)); break;
    case FIRST_LARGEST: EACH_OUT = (double)first_largest(a, row, step->a.width); break;
    case RANKING: EACH_WHOLE_ROW rank(step, row, out, a); break;
    case STRONGEST:
      EACH_WHOLE_ROW find_strongest(step, row, out, a, AT(b, row, 0), AT(own_rows(block, &step->c), row, 0));
      break;
    case SELECT: {
      const Matrix c = own_rows(block, &step->c);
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
    case LOGADDEXP: EACH_CELL(x == y ? x + log(2.0) : fmax(x, y) + log1p(exp(-fabs(x - y))));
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
    case EXP: EACH_ALONE(precision == FLOAT32 ? IN_FLOATS(exp, x) : exp(x));
    case EXPM1: EACH_ALONE(expm1(x));
    case LOG: EACH_ALONE(precision == FLOAT32 ? IN_FLOATS(log, x) : log(x));
    case LOG1P: EACH_ALONE(precision == FLOAT32 ? IN_FLOATS(log1p, x) : log1p(x));
    case FLOOR_DIVIDE: EACH_CELL(floor_divide(x, y));
    case REMAINDER: EACH_CELL(remainder_of(x, y));
    default: if (!take_own_step(step, block, out, a, b)) return false;
  }
  round_cells(step, block, n, out);
  return true;
}
