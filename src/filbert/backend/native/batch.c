// Answers a batch of requests. It moves bytes and counts time; what the bytes mean is Python's to say.
//
// A request is plain if it is one sound matrix in, and asks for the main output alone. The plain ones are joined and
// given to the compiled kernel, without the GIL, or to Python if they are too many for it or it declines. All others,
// and plain ones that failed together, go to Python in one call. `structs.py` mirrors the structs.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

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
  Tensor matrix;  // of a plain request
  uint64_t n_rows, compute_ended;
  bool is_answered, succeeded;
  bool is_counted;  // its answer fits the client's buffers, and the client still waits for it
} Request;

// Returns 0 once it has filled `out`.
typedef int64_t (*Kernel)(const void *plan, void *scratch, const void *rows, int64_t n_rows, void *out);

typedef struct {
  Tensor input, output;  // of a plain request with one row
  int64_t *output_shape;  // the same as `output.shape`, to write each response's rows in
  uint64_t most_plain_rows, most_kernel_rows;
  Kernel kernel;
  const void *plan;
  void *scratch;
  // Neither returns anything, since a ctypes callback that raises returns what happens to be in memory.
  void (*answer_plainly)(const void *rows, int64_t n_rows, void *out, bool *is_answered);
  void (*answer)(Request *requests, uint32_t count);
  Tally tally;
  const bool *card_is_lost;
  bool has_row_axis, is_batched, reads_device_memory;
} Instance;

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

// Python meets the same error again, and words it for that request alone.
static bool fails(Error error) {
  if (error) TRITONSERVER_ErrorDelete(error);
  return error;
}

// The rows of a plain request, if there is room for them, and otherwise 0.
static uint64_t plain_rows(const Instance *instance, Handle request, Tensor *matrix, uint64_t room) {
  uint32_t count;
  const char *wanted;
  const Tensor *row = &instance->input;
  if (fails(TRITONBACKEND_RequestInputCount(request, &count)) || count != 1) return 0;
  if (fails(TRITONBACKEND_RequestOutputCount(request, &count)) || count != 1) return 0;
  if (fails(TRITONBACKEND_RequestOutputName(request, 0, &wanted)) || strcmp(wanted, instance->output.name)) return 0;
  if (fails(describe_input(request, 0, matrix)) || strcmp(matrix->name, row->name)) return 0;
  if (matrix->data_type != row->data_type || matrix->n_dims != row->n_dims) return 0;
  for (uint32_t axis = instance->has_row_axis; axis < row->n_dims; ++axis) {
    if (matrix->shape[axis] != row->shape[axis]) return 0;
  }
  if (matrix->device != ON_HOST && instance->reads_device_memory) return 0;
  uint64_t n_rows = instance->has_row_axis ? (uint64_t)matrix->shape[0] : 1;
  return n_rows <= room && matrix->n_bytes == n_rows * row->n_bytes ? n_rows : 0;
}

static bool join(const Request *requests, uint32_t count, char *rows) {
  for (uint32_t index = 0; index < count; rows += requests[index++].matrix.n_bytes) {
    if (fails(gather_input(&requests[index].matrix, rows))) return false;
  }
  return true;
}

static bool compute(const Instance *instance, const void *rows, uint64_t n_rows, void *out) {
  bool suits_kernel = n_rows <= instance->most_kernel_rows;
  if (suits_kernel && !instance->kernel(instance->plan, instance->scratch, rows, (int64_t)n_rows, out)) return true;
  keep_thread_state();
  bool is_answered = false;
  instance->answer_plainly(rows, (int64_t)n_rows, out, &is_answered);
  return is_answered;
}

// Makes the response, which is sent once it has been counted: a client that has one may take its shared memory back.
static void fill(Request *request, const Tensor *outputs, uint32_t n_outputs, Error error) {
  bool is_cancelled = false;
  if (log_error(TRITONBACKEND_ResponseNew(&request->response, request->handle))) request->response = NULL;
  request->error = error || !request->response ? error : add_outputs(request->response, outputs, n_outputs);
  fails(TRITONBACKEND_RequestIsCancelled(request->handle, &is_cancelled));
  request->is_counted = request->response && !request->error && !is_cancelled;
  request->is_answered = true;
}

static void send(const Instance *instance, Request *request) {
  if (request->error && instance->tally.refused) __atomic_add_fetch(instance->tally.refused, 1, __ATOMIC_RELAXED);
  request->succeeded = send_response(request->response, request->error);
}

static void send_shares(const Instance *instance, Request *requests, uint32_t count, const char *rows,
                        const char *out) {
  uint64_t compute_ended = now();
  Tensor share = instance->output;
  for (Request *request = requests; request < requests + count; ++request) {
    if (instance->has_row_axis) instance->output_shape[0] = (int64_t)request->n_rows;
    share.data = out;
    share.n_bytes = request->n_rows * instance->output.n_bytes;
    request->compute_ended = compute_ended;
    fill(request, &share, 1, NULL);
    if (request->is_counted) {
      add_to_tally(&instance->tally, request->n_rows, rows, instance->input.data_type, out, share.data_type);
    }
    send(instance, request);
    rows += request->matrix.n_bytes;
    out += share.n_bytes;
  }
}

// Answers all of the requests, or none.
static bool answer_plainly(const Instance *instance, Request *requests, uint32_t count, uint64_t n_rows,
                           uint64_t *compute_began) {
  const Tensor *first = &requests->matrix;
  bool is_ready = count == 1 && first->data && first->device == ON_HOST && (uintptr_t)first->data % sizeof(double) == 0;
  char *joined = is_ready ? NULL : malloc(n_rows * instance->input.n_bytes);
  char *out = malloc(n_rows * instance->output.n_bytes);
  bool is_answered = out && (is_ready || (joined && join(requests, count, joined)));
  *compute_began = now();
  const void *rows = is_ready ? first->data : joined;
  is_answered = is_answered && compute(instance, rows, n_rows, out);
  if (is_answered) send_shares(instance, requests, count, rows, out);
  free(joined);
  free(out);
  return is_answered;
}

// Leaves each input in one piece, where the instance can read it.
static Error describe(const Instance *instance, Request *request) {
  uint32_t n_inputs;
  TRY(TRITONBACKEND_RequestInputCount(request->handle, &n_inputs));
  TRY(TRITONBACKEND_RequestOutputCount(request->handle, &request->n_wanted));
  TRY(TRITONBACKEND_RequestParameterCount(request->handle, &request->n_parameters));
  request->inputs = calloc(n_inputs + 1, sizeof *request->inputs);
  request->wanted = calloc(request->n_wanted + 1, sizeof *request->wanted);
  request->parameters = calloc(request->n_parameters + 1, sizeof *request->parameters);
  if (!request->inputs || !request->wanted || !request->parameters) return out_of_memory();
  for (uint32_t index = 0; index < request->n_parameters; ++index) {
    int type;
    const void *value;
    TRY(TRITONBACKEND_RequestParameter(request->handle, index, request->parameters + index, &type, &value));
  }
  for (uint32_t index = 0; index < request->n_wanted; ++index) {
    TRY(TRITONBACKEND_RequestOutputName(request->handle, index, request->wanted + index));
  }
  while (request->n_inputs < n_inputs) {
    Tensor *input = request->inputs + request->n_inputs;
    TRY(describe_input(request->handle, request->n_inputs++, input));
    if (instance->is_batched && input->n_dims) request->n_rows = (uint64_t)input->shape[0];
    if (input->data && input->n_bytes && (input->device == ON_HOST || instance->reads_device_memory)) continue;
    if (!(input->gathered = malloc(input->n_bytes ? input->n_bytes : 1))) return out_of_memory();
    TRY(gather_input(input, input->gathered));
    input->data = input->gathered;
    input->device = ON_HOST;
  }
  return NULL;
}

static void reply(Request *request, Error error) {
  request->compute_ended = now();
  fill(request, request->outputs, request->n_outputs, error);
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
    Error error = describe(instance, request);
    if (error) reply(request, error);
  }
  keep_thread_state();
  *compute_began = now();
  instance->answer(requests, count);
  for (Request *request = requests; request < requests + count; ++request) {
    if (!request->is_answered) reply(request, TRITONSERVER_ErrorNew(INTERNAL, "filbert failed; the log says why"));
    send(instance, request);
    for (uint32_t index = 0; index < request->n_inputs; ++index) free(request->inputs[index].gathered);
    free(request->inputs);
    free(request->wanted);
    free(request->parameters);
  }
}

static void report_and_release(Handle owner, bool is_batched, const Request *requests, uint32_t count, uint64_t began,
                               uint64_t compute_began) {
  uint64_t ended = now(), batch_size = 0, compute_ended = ended;
  for (const Request *request = requests; request < requests + count; ++request) {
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
  uint64_t began = now(), compute_began, n_rows = 0;
  void *state;
  TRY(TRITONBACKEND_ModelInstanceState(owner, &state));
  const Instance *instance = state;
  if (!count) {
    bool is_lost = __atomic_load_n(instance->card_is_lost, __ATOMIC_RELAXED);
    return is_lost ? TRITONSERVER_ErrorNew(INTERNAL, "its card's CUDA context is lost") : NULL;
  }
  Request *requests = calloc(count, sizeof *requests);
  if (!requests) return out_of_memory();

  uint32_t n_plain = 0, first_other = count;
  for (uint32_t index = 0; index < count; ++index) {
    Request request = {.handle = handles[index]};
    request.n_rows = plain_rows(instance, request.handle, &request.matrix, instance->most_plain_rows - n_rows);
    requests[request.n_rows ? n_plain++ : --first_other] = request;
    n_rows += request.n_rows;
  }
  if (n_plain && answer_plainly(instance, requests, n_plain, n_rows, &compute_began)) {
    report_and_release(owner, instance->is_batched, requests, n_plain, began, compute_began);
  } else {
    n_plain = 0;
  }
  if (n_plain < count) {
    answer_in_python(instance, requests + n_plain, count - n_plain, &compute_began);
    report_and_release(owner, instance->is_batched, requests + n_plain, count - n_plain, began, compute_began);
  }
  free(requests);
  return NULL;
}
