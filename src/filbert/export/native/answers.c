// Takes rows through a model's Programs, a block at a time. With no Python to take over, what they decline is an error.
#define _POSIX_C_SOURCE 200809L
#include <inttypes.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "json.h"
#include "model.h"

// A caller may flush tiny numbers to zero, as -ffast-math does, or have NaN raise a signal.
#ifdef __x86_64__
enum { USUAL_MODES = 0x1F80, FLAGS = 0x3F };
static uint64_t get_modes(void) { return __builtin_ia32_stmxcsr() & ~(unsigned)FLAGS; }
static void set_modes(uint64_t modes) { __builtin_ia32_ldmxcsr((unsigned)modes); }
#else
enum { USUAL_MODES };
static uint64_t get_modes(void) {
  uint64_t modes;
  __asm__ volatile("mrs %0, fpcr" : "=r"(modes));
  return modes;
}
static void set_modes(uint64_t modes) { __asm__ volatile("msr fpcr, %0" : : "r"(modes)); }
#endif

// A thread goes back to the one that it had last, so threads seldom meet, and a model has no more than it ever needed.
static Workspace *take_workspace(const filbert_model *model) {
  static _Thread_local int last;
  for (int place = last, next = 0;; place = next++ % N_WORKSPACES) {
    Workspace *workspace = model->workspaces + place;
    if (!atomic_load_explicit(&workspace->is_taken, memory_order_relaxed) &&
        !atomic_exchange_explicit(&workspace->is_taken, true, memory_order_acquire)) {
      return last = place, workspace;
    }
    if (next == N_WORKSPACES) next = 0, sched_yield();
  }
}

static bool refuse(const Input *input, const Cell *cell) {
  char shown[80];
  if (cell->kind == MISSING || (cell->kind == NUMBER && isnan(cell->number))) {
    return fail("column '%.200s' has a missing value, %s", input->name,
                input->is_required ? "but the model was added to require it" : "which the model refuses there");
  } else if (cell->kind == TEXT && !is_utf8(cell->text, cell->length)) {
    return fail("column '%.200s' holds text that is not UTF-8", input->name);
  } else if (cell->kind == TEXT) {
    int length = cell->length < 60 ? (int)cell->length : 60;
    while (!is_utf8(cell->text, length)) --length;
    snprintf(shown, sizeof shown, "'%.*s'", length, length ? cell->text : "");
  } else if (cell->kind == NUMBER) {
    snprintf(shown, sizeof shown, "%.15g", cell->number);
  } else if (cell->kind >= MOMENT) {
    snprintf(shown, sizeof shown, "a date %s a time zone", cell->kind == MOMENT ? "without" : "with");
  } else {
    snprintf(shown, sizeof shown, "%" PRId64, cell->integer);
  }
  return fail("column '%.200s' holds %s; expected %s", input->name, shown, input->expected);
}

// A caller has only doubles and text, either of which may stand for an integer.
static bool settle(const Input *input, Cell *cell) {
  Cell number = *cell;
  if (cell->kind == TEXT) {
    if (input->takes_digits && spells_number(&number) && number.kind == INTEGER) return *cell = number, true;
    return is_utf8(cell->text, cell->length) || refuse(input, cell);
  }
  if (input->is_hashed && cell->kind == NUMBER && fabs(cell->number) < 0x1p53 && cell->number == trunc(cell->number)) {
    cell->kind = INTEGER, cell->integer = (int64_t)cell->number;
  }
  return true;
}

// The parts of a workspace's memory for one question. Each reader has a matrix of so many rows.
typedef struct {
  int64_t n_rows;
  char *scratch;
  Matrix *inputs;
  Cell *cells;
  double *rows, *out;
} Block;

static bool find_block(const Contents *contents, const Answerer *answerer, char **memory, Block *block) {
  enum { MOST_CELLS = 1 << 21, LINE = 64 };
  int64_t n_cells = contents->n_readers * contents->schemas[0]->width, n_rows = answerer->plan->block_rows;
  while (n_rows > 1 && n_rows * (n_cells + answerer->width) > MOST_CELLS) n_rows /= 2;
  int64_t size = LINE + answerer->scratch_bytes + contents->n_readers * (int64_t)sizeof(Matrix) +
                 contents->n_inputs * (int64_t)sizeof(Cell) + 8 * n_rows * (n_cells + answerer->width);
  // Of so much as a batch needs, a row touches only a few pages.
  if (!*memory && !(*memory = calloc(1, (size_t)size))) return fail("out of memory");
  block->n_rows = n_rows;
  block->scratch = *memory + -(uintptr_t)*memory % LINE;
  block->inputs = (Matrix *)(block->scratch + answerer->scratch_bytes);
  block->cells = (Cell *)(block->inputs + contents->n_readers);
  block->rows = (double *)(block->cells + contents->n_inputs);
  block->out = block->rows + n_rows * n_cells;
  return true;
}

static double *row_in(const Contents *contents, const Block *block, int64_t reader, int64_t row) {
  return block->rows + (reader * block->n_rows + row) * contents->schemas[0]->width;
}

static bool code_cells(const Contents *contents, const Block *block, int64_t row) {
  for (int64_t place = 0; place < contents->n_inputs; ++place) {
    const Input *input = contents->inputs + place;
    if (input->kind == FILBERT_TEXT && !settle(input, block->cells + place)) return false;
  }
  for (int64_t reader = 0; reader < contents->n_readers; ++reader) {
    const Schema *schema = contents->schemas[reader];
    double *codes = row_in(contents, block, reader, row);
    for (int64_t place = 0; place < contents->n_inputs; ++place) {
      if (read_cell(schema, schema->fields + place, block->cells + place, codes + place, 0) & IS_DECLINED) {
        return refuse(contents->inputs + place, block->cells + place);
      }
    }
    int64_t place;
    const char *fault = read_texts(schema, block->cells, codes, 0, &place);
    if (fault) return fail("column '%.200s' %s", contents->inputs[place].name, fault);
  }
  return true;
}

static bool run(const Contents *contents, const Answerer *answerer, const Block *block, int64_t first, int64_t n) {
  for (int64_t reader = 0, width = contents->schemas[0]->width; reader < contents->n_readers; ++reader) {
    block->inputs[reader] = (Matrix){(char *)row_in(contents, block, reader, first), 8 * width, 8};
  }
  char *out = (char *)(block->out + first * answerer->width);
  int64_t status = run_plan(answerer->plan, block->scratch, block->inputs, n, out, NULL, NULL, INT64_MAX);
  if (status == ANSWERED) return true;
  return fail("%s", status == DECLINED ? "the model has no answer for it" : answerer->refusals[status - REFUSED]);
}

// A row of reasons has the places of their names, or -1, and then their values.
static void deliver(const Contents *contents, int question, const double *row, int64_t number, int k, void *out) {
  int64_t width = contents->answerers[question].width;
  for (int64_t at = 0; question == VALUES && at < width; ++at) ((double *)out)[number * width + at] = row[at];
  for (int64_t at = 0; question == CLASSES && at < width; ++at) ((int *)out)[number * width + at] = (int)row[at];
  for (int64_t at = 0; at < k; ++at) {
    filbert_reason *reason = (filbert_reason *)out + number * k + at;
    *reason = (filbert_reason){"", 0};
    if (2 * at < width && row[at] >= 0) {
      *reason = (filbert_reason){contents->reason_names[(int64_t)row[at]], row[width / 2 + at]};
    }
  }
}

// Cell by cell, the general way would take half as long as a small forest does.
static bool copy_numbers(const filbert_cell *cells, int64_t count, double *row) {
  uintptr_t texts = 0;
  for (int64_t place = 0; place < count; ++place) {
    row[place] = cells[place].number, texts |= (uintptr_t)cells[place].text;
  }
  return !texts;
}

static bool fail_in(const Rows *rows, int64_t row) {
  return rows->is_batch && fail("row %" PRId64 ": %s", row, filbert_error());
}

static bool answer_in(char **memory, const Contents *contents, int question, const Rows *rows, int k, void *out) {
  const Answerer *answerer = contents->answerers + question;
  Block block = {0};
  if (!find_block(contents, answerer, memory, &block)) return false;
  for (int64_t first = 0; first < rows->count; first += block.n_rows) {
    int64_t n = rows->count - first < block.n_rows ? rows->count - first : block.n_rows;
    bool is_read = contents->is_plain && !rows->is_batch && copy_numbers(rows->source, contents->n_inputs, block.rows);
    for (int64_t row = 0; !is_read && row < n; ++row) {
      if (!rows->read(contents, rows->source, first + row, block.cells) || !code_cells(contents, &block, row)) {
        return fail_in(rows, first + row);
      }
    }
    bool is_answered = run(contents, answerer, &block, 0, n);
    for (int64_t row = 0; row < n; ++row) {
      if (!is_answered && !run(contents, answerer, &block, row, 1)) return fail_in(rows, first + row);
      deliver(contents, question, block.out + row * answerer->width, first + row, k, out);
    }
  }
  return true;
}

bool answer(const filbert_model *model, int question, const Rows *rows, int k, void *out) {
  if (!model || !rows->source || (!out && rows->count)) return fail("an argument is NULL");
  const Contents *contents = &model->contents;
  if (!contents->answerers[question].plan) return fail("%s", contents->answerers[question].why_not);
  if (question == REASONS && (k < 1 || k > contents->most_reasons)) {
    return fail("k is %d; expected 1 to %" PRId64 ", as the model was exported with --reasons", k,
                contents->most_reasons);
  }
  uint64_t modes = get_modes();
  if (modes != USUAL_MODES) set_modes(USUAL_MODES);
  Workspace *workspace = take_workspace(model);
  bool is_answered = answer_in(workspace->memory + question, contents, question, rows, k, out);
  atomic_store_explicit(&workspace->is_taken, false, memory_order_release);
  if (modes != USUAL_MODES) set_modes(modes);
  return is_answered;
}

static bool read_cells(const Contents *contents, const void *source, int64_t row, Cell *cells) {
  const filbert_cell *given = (const filbert_cell *)source + row * contents->n_inputs;
  for (int64_t place = 0; place < contents->n_inputs; ++place) {
    const char *text = given[place].text;
    double number = given[place].number, absent = FILBERT_ABSENT;
    cells[place] = text            ? (Cell){TEXT, .text = text, .length = (int64_t)strlen(text)}
                   : isnan(number) ? (Cell){MISSING, .is_absent = !memcmp(&number, &absent, sizeof number)}
                                   : (Cell){NUMBER, .number = number};
  }
  return true;
}

static int answer_row(const filbert_model *model, int question, const filbert_cell *cells, int k, void *out) {
  return answer(model, question, &(Rows){read_cells, cells, 1, false}, k, out) ? 0 : -1;
}

int filbert_predict_row(const filbert_model *model, const filbert_cell *cells, double *values) {
  return answer_row(model, VALUES, cells, 0, values);
}

int filbert_classify_row(const filbert_model *model, const filbert_cell *cells, int *class_indexes) {
  return answer_row(model, CLASSES, cells, 0, class_indexes);
}

int filbert_explain_row(const filbert_model *model, const filbert_cell *cells, int k, filbert_reason *reasons) {
  return answer_row(model, REASONS, cells, k, reasons);
}
