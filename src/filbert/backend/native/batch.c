// Answers a batch of requests. It moves bytes and counts time; what the bytes mean is Python's to say.
//
// Sound requests that ask for the same outputs are joined, and the runtime answers them without the GIL, on the CPU or
// on the card. Python runs the Program where host rows are too many for that, or the runtime declines them. All other
// requests, and those that failed together, go to Python in one call.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>

#include "card_batch.h"
#include "requests.h"

static uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

enum { GIL_WAS_HELD, GIL_WAS_FREE };

static void drop_thread_state(void *unused) {
  (void)unused;
  void (*release)(int) = dlsym(RTLD_DEFAULT, "PyGILState_Release");
  int (*ensure)(void) = dlsym(RTLD_DEFAULT, "PyGILState_Ensure");
  ensure();
  release(GIL_WAS_HELD);
  release(GIL_WAS_FREE);
}

// Otherwise each call into Python would make and destroy a thread state, and CuPy's per-thread objects with it.
static void keep_thread_state(void) {
  static _Thread_local bool is_kept;
  if (is_kept) return;
  int (*ensure)(void) = dlsym(RTLD_DEFAULT, "PyGILState_Ensure");
  void *(*save)(void) = dlsym(RTLD_DEFAULT, "PyEval_SaveThread");
  ensure();
  save();
  is_kept = true;
  at_thread_exit(drop_thread_state, NULL);
}

static void swap(Request *one, Request *other) {
  Request kept = *one;
  *one = *other;
  *other = kept;
}

static void send(const Instance *instance, Request *request) {
  if (request->error && instance->tally.refused) __atomic_add_fetch(instance->tally.refused, 1, __ATOMIC_RELAXED);
  request->succeeded = send_response(request->response, request->error);
}

typedef struct {
  Request *requests;
  uint32_t count;
  uint64_t n_rows, reader_stride;
  char *rows, *joined, *answers[MOST_EXTRACTS];
  uint8_t *notes;
} Batch;

// A request that cannot be read leaves the batch, for Python to word its error.
static bool join(const Instance *instance, Batch *batch) {
  const Tensor *first = batch->requests->inputs;
  if (batch->requests->is_on_card) return true;
  if (!instance->format && batch->count == 1 && first->data && first->device == ON_HOST &&
      (uintptr_t)first->data % sizeof(double) == 0) {
    batch->rows = (char *)first->data;
    return true;
  }
  uint64_t n_cells = instance->format ? (uint64_t)instance->format->schema->n_fields : 0, n_rows = 0;
  uint64_t matrix_bytes = batch->n_rows * instance->row_bytes;
  uint64_t notes_at = instance->format ? instance->n_readers * matrix_bytes : matrix_bytes;
  if (!(batch->rows = batch->joined = malloc(notes_at + batch->n_rows * n_cells))) return false;
  if (instance->format) batch->reader_stride = matrix_bytes, batch->notes = (uint8_t *)batch->rows + notes_at;
  for (Request *request = batch->requests; request < batch->requests + batch->count;) {
    uint8_t *notes = batch->notes ? batch->notes + n_rows * n_cells : NULL;
    if (read_request(instance, request, batch->rows + n_rows * instance->row_bytes, batch->reader_stride, notes)) {
      n_rows += request++->n_rows;
    } else {
      request->extracts = 0;
      swap(request, batch->requests + --batch->count);
    }
  }
  return (batch->n_rows = n_rows) > 0;
}

static bool compute(const Instance *instance, const Batch *batch, uint64_t number, bool is_last) {
  const Question *question = instance->questions + number;
  char *out = batch->answers[number];
  int64_t n_rows = (int64_t)batch->n_rows, cell_bytes = instance->input.data_type == TYPE_FP32 ? 4 : 8;
  if (batch->n_rows <= question->most_rows) {
    Matrix inputs[instance->n_readers];
    for (uint64_t reader = 0; reader < instance->n_readers; ++reader) {
      inputs[reader] = (Matrix){batch->rows + reader * batch->reader_stride, (int64_t)instance->row_bytes, cell_bytes};
    }
    int64_t status = instance->run_plan(question->plan, question->scratch, inputs, n_rows, out, NULL, NULL, INT64_MAX);
    if (status == ANSWERED) return true;
  } else if (batch->n_rows >= question->fewest_host_rows && batch->n_rows <= question->most_host_rows) {
    if (send_to_card(instance, question, batch->rows, batch->reader_stride, batch->n_rows, out)) return true;
  }
  keep_thread_state();
  bool is_answered = false;
  instance->run(number, is_last, batch->rows, n_rows, batch->reader_stride, out, &is_answered);
  return is_answered;
}

static bool compute_all(const Instance *instance, Batch *batch) {
  uint64_t questions = 0;
  for (uint64_t place = 0; place < instance->n_extracts; ++place) {
    questions |= (batch->requests->extracts >> place & 1) << instance->extracts[place].question;
  }
  for (uint64_t number = 0; questions; ++number, questions >>= 1) {
    if (!(questions & 1)) continue;
    char **answer = batch->answers + number;
    if (batch->requests->is_on_card) {
      if (!compute_on_card(instance, batch->requests, batch->count, batch->n_rows, number, answer)) return false;
    } else {
      *answer = malloc(batch->n_rows * instance->questions[number].row_bytes + 1);
      if (!*answer || !compute(instance, batch, number, questions == 1)) return false;
    }
  }
  return true;
}

static void send_shares(const Instance *instance, const Batch *batch) {
  uint64_t compute_ended = now(), row = 0;
  const Extract *main = instance->extracts;
  for (Request *request = batch->requests; request < batch->requests + batch->count; row += request++->n_rows) {
    request->compute_ended = compute_ended;
    fill_from_answers(instance, request, batch->answers, row);
    if (request->is_counted && instance->tally.rows && request->is_on_card) {
      count_scores(&instance->tally, request->n_rows, NULL, 0);
    } else if (request->is_counted && instance->tally.rows) {
      if (batch->notes) {
        count_notes(&instance->tally, request->n_rows, batch->notes + row * instance->tally.n_columns);
      } else {
        const char *cells = batch->rows + row * instance->row_bytes;
        count_cells(&instance->tally, request->n_rows, cells, instance->input.data_type);
      }
      for (uint64_t at = row; instance->tally.n_watched && at < row + request->n_rows; ++at) {
        const uint8_t *notes = batch->notes ? batch->notes + at * instance->tally.n_columns : NULL;
        int type = notes ? TYPE_FP64 : instance->input.data_type;
        count_bins(&instance->tally, batch->rows + at * instance->row_bytes, type, batch->reader_stride, notes);
      }
      const char *scores = request->extracts & 1 ? batch->answers[main->question] + row * main->row.n_bytes : NULL;
      count_scores(&instance->tally, request->n_rows, scores, main->row.data_type);
    }
    send(instance, request);
  }
}

// Answers those from `first` on that ask for the same, as far as they fit one batch. Puts them first, and counts them.
static uint32_t answer_alike(const Instance *instance, Request *first, const Request *end, uint64_t *compute_began) {
  Batch batch = {.requests = first};
  for (Request *request = first; request < end; ++request) {
    bool is_alike = request->extracts == first->extracts && request->is_on_card == first->is_on_card;
    if (!is_alike || request->n_rows > instance->most_rows - batch.n_rows) continue;
    batch.n_rows += request->n_rows;
    swap(request, first + batch.count++);
  }
  bool is_read = join(instance, &batch);
  *compute_began = now();
  if (is_read && compute_all(instance, &batch)) {
    send_shares(instance, &batch);
  } else {
    while (batch.count) first[--batch.count].extracts = 0;
  }
  free(batch.joined);
  for (uint64_t place = 0; place < instance->n_extracts; ++place) free(batch.answers[place]);
  return batch.count;
}

static void reply(Request *request, Error error) {
  request->compute_ended = now();
  fill_response(request, request->outputs, request->n_outputs, error);
}

// Python calls this once a batch, while it still holds the outputs. Tells whether any of them will reach no client.
EXPORT int filbert_fill_responses(Request *requests, uint32_t count) {
  bool is_any_lost = false;
  for (Request *request = requests; request < requests + count; ++request) {
    if (request->is_answered) continue;
    reply(request, request->failure ? TRITONSERVER_ErrorNew(request->failure_code, request->failure) : NULL);
    is_any_lost |= !request->failure && !request->is_counted;
  }
  return is_any_lost;
}

static void answer_in_python(const Instance *instance, Request *requests, uint32_t count, uint64_t *compute_began) {
  for (Request *request = requests; request < requests + count; ++request) {
    Error error = request->is_answered ? NULL : gather_inputs(instance, request);
    if (error) reply(request, error);
  }
  keep_thread_state();
  *compute_began = now();
  instance->answer(requests, count);
  for (Request *request = requests; request < requests + count; ++request) {
    if (!request->is_answered) reply(request, TRITONSERVER_ErrorNew(INTERNAL, "filbert failed; the log says why"));
    send(instance, request);
  }
}

static void report_and_release(Handle owner, bool is_batched, Request *requests, uint32_t count, uint64_t began,
                               uint64_t compute_began) {
  uint64_t ended = now(), batch_size = 0, compute_ended = ended;
  for (Request *request = requests; request < requests + count; ++request) {
    forget_request(request);
    if (request->succeeded) {
      batch_size += is_batched ? request->n_rows : 1;
      if (request->compute_ended < compute_ended) compute_ended = request->compute_ended;
    }
    log_error(TRITONBACKEND_ModelInstanceReportStatistics(owner, request->handle, request->succeeded, began,
                                                          compute_began, request->compute_ended, ended));
    log_error(TRITONBACKEND_RequestRelease(request->handle, RELEASE_ALL));
  }
  if (!batch_size) return;
  log_error(
      TRITONBACKEND_ModelInstanceReportBatchStatistics(owner, batch_size, began, compute_began, compute_ended, ended));
}

// If this returns an error, Triton answers and releases the requests itself. An empty batch asks if it is ready.
EXPORT Error filbert_execute(Handle owner, Handle *handles, uint32_t count) {
  uint64_t began = now(), compute_began;
  void *state;
  TRY(TRITONBACKEND_ModelInstanceState(owner, &state));
  const Instance *instance = state;
  if (!count) {
    bool is_lost = __atomic_load_n(instance->card_is_lost, __ATOMIC_RELAXED);
    return is_lost ? TRITONSERVER_ErrorNew(INTERNAL, "its card's CUDA context is lost") : NULL;
  }
  Request *requests = calloc(count, sizeof *requests);
  if (!requests) return out_of_memory();

  for (uint32_t index = 0; index < count; ++index) {
    requests[index].handle = handles[index];
    Error error = describe_request(instance, requests + index);
    if (error) reply(requests + index, error);
  }
  Request *next = requests, *for_python = requests + count;
  while (next < for_python) {
    if (!next->extracts) {
      swap(next, --for_python);
      continue;
    }
    uint32_t n_answered = answer_alike(instance, next, for_python, &compute_began);
    report_and_release(owner, instance->is_batched, next, n_answered, began, compute_began);
    next += n_answered;
  }
  if ((count -= (uint32_t)(next - requests))) {
    answer_in_python(instance, next, count, &compute_began);
    report_and_release(owner, instance->is_batched, next, count, began, compute_began);
  }
  free(requests);
  return NULL;
}
