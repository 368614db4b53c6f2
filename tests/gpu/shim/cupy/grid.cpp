// Runs a grid on the host. Each CUDA thread is a fiber that runs until its next barrier.
//
// Blocks run in shuffled order and threads in alternating directions, each block's shared memory is
// poisoned and of exactly the size asked for, and subnormal floats are flushed as CuPy has them.

#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

struct Dim3 {
  unsigned x, y, z;
};

extern "C" {
Dim3 threadIdx, blockIdx, blockDim, gridDim;
char* shim_shared;
}

namespace {

constexpr int FINISHED = -1, MOST_THREADS = 1024, STACK_BYTES = 128 << 10;

struct Fiber {
  void* place[5];
  bool started;
  int site;  // the barrier that it waits at
};

Fiber fibers[MOST_THREADS];
void* scheduler[5];
void (*kernel)(void**);
void** arguments;
int votes, verdict;
std::mt19937 chance;

// The built-in jumps, unlike swapcontext, make no system call.
[[gnu::noinline]] void jump(void** place) { __builtin_longjmp(place, 1); }

[[gnu::noinline]] void pause_at(int site) {
  fibers[threadIdx.x].site = site;
  if (!__builtin_setjmp(fibers[threadIdx.x].place)) jump(scheduler);
}

void serve() {
  while (true) {
    kernel(arguments);
    pause_at(FINISHED);
  }
}

[[gnu::noinline]] void start() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = malloc(STACK_BYTES), .ss_flags = 0, .ss_size = STACK_BYTES};
  makecontext(&context, serve, 0);
  fibers[threadIdx.x].started = true;
  setcontext(&context);
}

[[gnu::noinline]] void resume() {
  if (__builtin_setjmp(scheduler)) return;
  if (!fibers[threadIdx.x].started) start();
  jump(fibers[threadIdx.x].place);
}

// False if the threads did not all stop at the same barrier.
bool run_block() {
  const unsigned n = blockDim.x;
  do {
    const bool backward = chance() & 1;
    votes = 0;
    for (unsigned i = 0; i < n; ++i) {
      threadIdx = {backward ? n - 1 - i : i, 0, 0};
      resume();
    }
    verdict = votes;
    if (std::any_of(fibers, fibers + n, [](const Fiber& fiber) { return fiber.site != fibers[0].site; })) {
      for (Fiber& fiber : fibers) fiber.started = false;
      return false;
    }
  } while (fibers[0].site != FINISHED);
  return true;
}

struct FlushSubnormals {
#if defined(__x86_64__)
  const unsigned before = __builtin_ia32_stmxcsr();
  FlushSubnormals(bool flushes) { __builtin_ia32_ldmxcsr(before | 0x8040 * flushes); }
  ~FlushSubnormals() { __builtin_ia32_ldmxcsr(before); }
#else
  const unsigned before = __builtin_aarch64_get_fpcr();
  FlushSubnormals(bool flushes) { __builtin_aarch64_set_fpcr(before | flushes << 24); }
  ~FlushSubnormals() { __builtin_aarch64_set_fpcr(before); }
#endif
};

}  // namespace

extern "C" int shim_barrier(int site, int vote) {
  votes |= vote != 0;
  pause_at(site);
  return verdict;
}

extern "C" bool shim_run(void (*call)(void**), void** given, unsigned x, unsigned y, unsigned threads, size_t shared,
                         bool flushes) {
  const FlushSubnormals flush(flushes);
  kernel = call, arguments = given;
  gridDim = {x, y, 1}, blockDim = {threads, 1, 1};
  std::vector<size_t> order(size_t(x) * y);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), chance);
  std::vector<char> memory(shared);
  shim_shared = memory.data();
  return std::all_of(order.begin(), order.end(), [&](size_t block) {
    blockIdx = {unsigned(block % x), unsigned(block / x), 0};
    std::fill(memory.begin(), memory.end(), 0xa5 + 0x5a * (chance() & 1));
    return run_block();
  });
}
