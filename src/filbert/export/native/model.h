// An exported model in memory. `export/contents.py` packs all that is const here, and says what it means.
#pragma once

#include <stdatomic.h>

#include "cells.h"
#include "filbert.h"
#include "program.h"

typedef struct {
  const char *name, *expected;
  int64_t kind, is_required, is_hashed, takes_digits, is_date;
  Keys spellings;
  const Cell *spelt;
} Input;

typedef struct {
  const Plan *plan;
  int64_t scratch_bytes, width;
  const char *const *refusals;
  const char *why_not;
} Answerer;

enum { VALUES, CLASSES, REASONS, N_QUESTIONS };

typedef struct {
  const char *instruction_set;
  const char *const *features;
  int64_t n_inputs;
  const Input *inputs;
  Keys names;
  int64_t has_names;
  const char *spelling;
  int64_t is_plain, n_readers;
  const Schema *const *schemas;
  Answerer answerers[N_QUESTIONS];
  int64_t n_targets;
  const int64_t *label_starts;
  const char *const *labels, *const *reason_names;
  int64_t most_reasons;
} Contents;

// What one call at a time works in. Each has a cache line to itself.
typedef struct {
  _Alignas(64) atomic_bool is_taken;
  char *memory[N_QUESTIONS];
} Workspace;

enum { N_WORKSPACES = 512 };

struct filbert_model {
  Contents contents;
  char *file;
  Workspace *workspaces;
};

// Sets this thread's error, and returns false. The arguments may point into the error that it replaces.
bool fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

// The name's number among the model's keys, or -1.
int64_t find_name(const Contents *contents, const char *name);

typedef struct {
  bool (*read)(const Contents *contents, const void *source, int64_t row, Cell *cells);
  const void *source;
  int64_t count;
  bool is_batch;  // whose errors name the row. Otherwise the source is one row of filbert_cell.
} Rows;

// `out` is as the question's functions in filbert.h have it, and `k` is that of reasons.
bool answer(const filbert_model *model, int question, const Rows *rows, int k, void *out);
