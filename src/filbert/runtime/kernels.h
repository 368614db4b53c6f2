// The kernels that are linked into the library. They are written in Python, in engines/cpu, and need no Python to run.
#pragma once

#include <stdint.h>

typedef struct {
  const char *instruction_set, *name;
  void (*function)(void);
  const char *parameters;  // A letter for each: 'i' for an int64_t and 'p' for a pointer. All return an int64_t.
} Kernel;

// The build writes this table. A row of nulls ends it.
extern const Kernel filbert_kernels[];

// The convention of engines/cpu/bound_kernel.py. Scratch is zeroed before its first use, and starts on a 64-byte line.
typedef int64_t ForestKernel(const void *plan, void *scratch, const void *rows, int64_t n_rows, int64_t form,
                             const void *base_margins, void *out, void *shared_cursor);
