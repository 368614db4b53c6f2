// As much of CUDA C++ as the kernels use, for g++. It includes no header, just as NVRTC has none.

struct Dim3 {
  unsigned x, y, z;
};

extern "C" {
extern Dim3 threadIdx, blockIdx, blockDim, gridDim;
extern char (*shim_shared)[];
int shim_barrier(int site, int vote);
}

#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define shared_memory (*shim_shared)
#define __syncthreads() shim_barrier(__COUNTER__, 0)
#define __syncthreads_or(vote) shim_barrier(__COUNTER__, vote)

// Threads take turns and blocks run one after another, so these need no locking.
inline void __threadfence() {}
inline unsigned atomicInc(unsigned* at, unsigned top) {
  const unsigned old = *at;
  *at = old >= top ? 0 : old + 1;
  return old;
}
inline void atomicMin(unsigned* at, unsigned value) { *at = value < *at ? value : *at; }
template <class T>
T __ldcg(const T* at) {
  return *at;
}

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline float __fdividef(float x, float y) { return x / y; }
inline unsigned min(unsigned x, unsigned y) { return x < y ? x : y; }
inline unsigned max(unsigned x, unsigned y) { return x > y ? x : y; }
#define offsetof __builtin_offsetof
#define isfinite __builtin_isfinite
#define signbit __builtin_signbit

extern "C" {
double acos(double), acosh(double), asin(double), asinh(double), atan(double), atanh(double), cbrt(double), ceil(double);
double cos(double), cosh(double), exp(double), exp2(double), expm1(double), fabs(double), floor(double), log(double);
double log10(double), log1p(double), log2(double), rint(double), sin(double), sinh(double), sqrt(double), tan(double);
double tanh(double), trunc(double), frexp(double, int*), ldexp(double, int);
double atan2(double, double), copysign(double, double), fmax(double, double), fmod(double, double);
double hypot(double, double), pow(double, double);
float expf(float), log1pf(float);
}

// For each kernel: the sizes of its parameters, and a call that takes them as the driver does.
#define SHIM_EXPORT(kernel)                                                          \
  extern "C" void kernel##_sizes(unsigned long* sizes) { shim_sizes(kernel, sizes); } \
  extern "C" void kernel##_call(void** arguments) { shim_call(kernel, arguments); }

template <class... Parameters>
void shim_sizes(void (*)(Parameters...), unsigned long* sizes) {
  ((*sizes++ = sizeof(Parameters)), ...);
}

template <class... Parameters>
void shim_call(void (*kernel)(Parameters...), void** arguments) {
  // Unlike a call's, the arguments in braces are evaluated in order.
  struct Call {
    Call(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
  };
  Call{kernel, *static_cast<Parameters*>(*arguments++)...};
}
