// Times calls of any C function of up to eight integers or pointers, one by one.
#include <stdint.h>
#include <time.h>

typedef int64_t Word;
typedef int Function(Word, Word, Word, Word, Word, Word, Word, Word);

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

// Counts the calls that fail. Each time includes one reading of the clock.
int time_calls(Function *function, const Word (*arguments)[8], int64_t count, int64_t *nanoseconds) {
  int n_failed = 0;
  for (int64_t call = 0; call < count; ++call) {
    const Word *w = arguments[call];
    int64_t start = now();
    n_failed += function(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7]) != 0;
    nanoseconds[call] = now() - start;
  }
  return n_failed;
}
