// Runs a Program on a GPU, as a list of kernel launches. `engines/gpu/card_plans.py` writes the list.
#pragma once

#include "program.h"

typedef struct CardPlan CardPlan;

// The stream and the buffers of one call at a time. A `Launcher` owns them, and grows them when it is asked to.
typedef struct {
  void *stream, *tickets;
  char *scratch, *pinned, *mirror;  // Kernels can reach pinned host memory too. Its mirror is on the card.
  int64_t scratch_bytes, staged_bytes;
  void (*reserve)(void *owner, int64_t scratch_bytes, int64_t staged_bytes);
  void *owner;
} Lane;

enum { ON_THIS_CARD, ON_OTHER_CARD, IN_HOST_MEMORY };

typedef struct {
  char *data;
  int64_t n_bytes, place;
} Span;

// A contiguous matrix in one or more parts. An input's parts are all on the host or all on cards, and one that has
// a single row on the host stands for as many as are wanted.
typedef struct {
  const Span *spans;
  int64_t n_spans;
} Parts;

enum { DOUBTFUL = REFUSED };

// Launches everything behind the stream's other work, and then waits for it. DECLINED means that the batch is too
// large or that the driver failed. After DOUBTFUL, the lane's pinned memory starts with a flag for the batch, and then
// has one for each row that a guard refused or that must be answered again.
int64_t run_on_card(const CardPlan *plan, Lane *lane, void *stream, const Parts *inputs, int64_t n_rows, Parts out);
