// Takes a run of a Program's steps, by the very source that the CPU runs.
//
// A block has a tile of rows, and each thread one of those. The threads of a row are its slices, which share out the
// columns of each step. It must be compiled with no fused multiply-add, which would round otherwise than NumPy does.

typedef long long int64_t;
typedef int int32_t;
typedef unsigned char uint8_t;

#define ON_CARD 1
#define INLINE __device__ __forceinline__
#define restrict
#ifndef INFINITY
#define INFINITY __longlong_as_double(0x7ff0000000000000ll)
#endif

#include "steps.h"

// Under CuPy's -ftz=true a cast would take a subnormal float for zero. Nothing else here computes with floats.
#ifdef __CUDA_ARCH__
INLINE double widened(float x) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(x));
  return wide;
}

INLINE float narrowed(double x) {
  float narrow;
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(narrow) : "d"(x));
  return narrow;
}
#else
INLINE double widened(float x) { return x; }
INLINE float narrowed(double x) { return float(x); }
#endif

INLINE Matrix own_rows(const Block* block, const Place* place) {
  Matrix matrix = find(block, place);
  matrix.data += block->row * matrix.row_stride;
  return matrix;
}

#define EACH_OWN(place) for (int64_t column = block->slice; column < (place).width; column += block->n_slices)
#define EACH_WHOLE_ROW for (int64_t row = block->slice; row < 1; ++row)
#define EACH_FLAT(place) EACH_OWN(place)
#define FLAT(matrix) AT(matrix, 0, column)
#define IN_FLOATS(function, x) function(x)

#include "operations.h"

// glibc's `expf` is not always rounded correctly, and XGBoost's probabilities carry its last bit. So this takes
// the same cubic, of what is left after whole 32nds of a doubling. It fails if glibc, which may fuse the operations,
// could round the other way.
INLINE bool take_exp_of_float(double x, double* result) {
  const double scaled = (x < -104 ? -104 : x > 89 ? 89 : x) * (32 * 0x1.71547652b82fep+0), whole = rint(scaled);
  const double rest = (scaled - whole) / 32;
  const double cubic = ((0x1.c6af84b912394p-5 * rest + 0x1.ebfce50fac4f3p-3) * rest + 0x1.62e42ff0c52d6p-1) * rest + 1;
  *result = cubic * exp2(whole / 32);
  return !(in(FLOAT32, *result * (1 - 0x1p-44)) < in(FLOAT32, *result * (1 + 0x1p-44)));
}

INLINE double in_c(int number, double x, double y) {
#define OF_TWO(function) if (!number--) return function(x, y);
#define OF_ONE(function) if (!number--) return function(x);
  EACH_OF_TWO(OF_TWO) EACH_OF_ONE(OF_ONE)
  return x;
}

// A row fails at a guard as at a doubt. The host then answers it again, or words the error.
INLINE bool take_own_step(const Step* step, Block* block, Matrix out, Matrix a, Matrix b) {
  bool passes = true;
  if (step->kind != IN_C) {
    EACH_OWN(step->a) passes &= FLAT(a) == 0;
  } else if (step->precision == FLOAT32) {
    EACH_OWN(step->out) passes &= take_exp_of_float(FLAT(a), &FLAT(out));
  } else {
#pragma unroll 1
    EACH_OWN(step->out) FLAT(out) = in_c(int(step->number), FLAT(a), b.data ? FLAT(b) : 0);
  }
  return passes;
}

struct Steps {
  const Step* first;
  int64_t count;
};

extern "C" __global__ void __launch_bounds__(THREADS, 4) steps(const Steps table, const CardBlock batch) {
  const unsigned tile_rows = unsigned(batch.tile_rows);
  Block block = {};
  block.values = batch.values, block.out = batch.out, block.inputs = batch.inputs, block.n = batch.n_rows;
  block.row = int64_t(blockIdx.x) * tile_rows + threadIdx.x % tile_rows;
  block.slice = threadIdx.x / tile_rows, block.n_slices = THREADS / tile_rows;
  bool passes = true;
#pragma unroll 1
  for (const Step* step = table.first; step < table.first + table.count; ++step) {
    if (block.row < batch.n_rows) passes &= take_step(step, &block);
    __syncthreads();
  }
  // They are in host memory, so only those that are raised are written.
  if (!passes) batch.flags[0] = batch.flags[1 + block.row] = 1;
}
