// What Python tells the library of one of Triton's instances, and of a request. `structs.py` mirrors the structs.
#pragma once

#include "../../runtime/card.h"
#include "../../runtime/records.h"
#include "tally.h"
#include "tensors.h"

typedef struct {
  Tensor *inputs;
  const char **wanted, **parameters;  // the names of outputs, and of the request's parameters
  uint32_t n_inputs, n_wanted, n_parameters;
  // Python sets either the outputs or the failure.
  const Tensor *outputs;
  const char *failure;
  uint32_t n_outputs;
  int failure_code;
  Handle handle, response;
  Error error;  // that the response will carry
  uint64_t n_rows, compute_ended;
  uint64_t extracts;  // a bit for each that it asks for, or 0 if only Python can read it
  Tensor *buffers;  // of the outputs that were added to the response before they were computed
  uint32_t n_buffers;
  bool is_on_card, is_answered, succeeded;
  bool is_counted;  // its answer fits the client's buffers, and the client still waits for it
} Request;

typedef struct {
  const Plan *plan;
  char *scratch;
  uint64_t most_rows;  // Python runs the Program for more, on threads, unless the card takes them.
  uint64_t row_bytes;
  const CardPlan *card_plan;
  uint64_t fewest_host_rows, most_host_rows;  // for the card
} Question;

// One output, as `backend/answers.py` has it.
typedef struct {
  Tensor row;
  int64_t *shape;  // the same as `row.shape`, to write each response's rows in
  uint64_t question, first_byte, n_bytes;  // its part of a row of the answer
  // Of text: where each column's texts start among all, and each text among the bytes. -1 is a column's last one.
  const int64_t *first_texts, *starts;
  const char *texts;
  uint64_t n_columns;
  int cell_type;
} Extract;

enum { MOST_EXTRACTS = 16 };

typedef struct {
  Tensor input;  // with one row: the matrix, or the JSON records
  uint64_t most_rows, most_text_bytes;
  uint64_t n_readers, row_bytes;  // Each reader has a matrix, which for records is its own.
  const RecordFormat *format;  // NULL for a matrix
  __typeof__(read_records) *read_records;
  __typeof__(find_key) *find_key;
  __typeof__(run_plan) *run_plan;
  __typeof__(run_on_card) *run_on_card;
  Lane *lane;
  int64_t card;
  uint64_t card_extracts;  // a bit for each that the card can give for rows in GPU memory
  const Question *questions;
  const Extract *extracts;
  uint64_t n_extracts;
  const char *asks_for_last;  // NULL, or the parameter by which a request asks for the last of them too
  // Neither returns anything, since a ctypes callback that raises returns what happens to be in memory.
  void (*run)(uint64_t question, bool is_last, const void *rows, int64_t n_rows, uint64_t reader_stride, void *out,
              bool *is_answered);
  void (*answer)(Request *requests, uint32_t count);
  Tally tally;
  const bool *card_is_lost;
  bool has_row_axis, is_batched, reads_device_memory;
  bool run_counts_unseen;  // for all of a joined matrix, on its last question
} Instance;
