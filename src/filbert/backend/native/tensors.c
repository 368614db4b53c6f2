#define _GNU_SOURCE
#include "tensors.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

enum { LOG_ERROR = 2, COPY_BY_ADDRESS = 4, NON_BLOCKING = 1, MOST_CARDS = 64 };

// The server's own CUDA runtime, since CUDA shared memory can also reach an instance that has no CuPy.
static struct {
  int (*set_device)(int);
  int (*new_stream)(void **stream, unsigned flags);
  int (*drop_stream)(void *stream);
  int (*copy)(void *, const void *, size_t, int, void *stream);
  int (*synchronize)(void *stream);
  const char *(*explain)(int);
  bool is_found;
} cuda;

// By card. Each instance has a thread, and so these, to itself. The default stream would wait for every other model.
static _Thread_local void *streams[MOST_CARDS];

static void drop_stream(void *card) {
  if (!cuda.set_device((int)(intptr_t)card)) cuda.drop_stream(streams[(intptr_t)card]);
}

static void find_cuda(void) {
  cuda.is_found = (cuda.set_device = dlsym(RTLD_DEFAULT, "cudaSetDevice")) &&
                  (cuda.new_stream = dlsym(RTLD_DEFAULT, "cudaStreamCreateWithFlags")) &&
                  (cuda.drop_stream = dlsym(RTLD_DEFAULT, "cudaStreamDestroy")) &&
                  (cuda.copy = dlsym(RTLD_DEFAULT, "cudaMemcpyAsync")) &&
                  (cuda.synchronize = dlsym(RTLD_DEFAULT, "cudaStreamSynchronize")) &&
                  (cuda.explain = dlsym(RTLD_DEFAULT, "cudaGetErrorString"));
}

// `device` is the card that holds either end, or ON_HOST.
static Error copy(void *target, const void *source, uint64_t n_bytes, int64_t device) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (!n_bytes) return NULL;
  if (device == ON_HOST) {
    memcpy(target, source, n_bytes);
    return NULL;
  }
  pthread_once(&once, find_cuda);
  if (!cuda.is_found || (uint64_t)device >= MOST_CARDS) {
    return TRITONSERVER_ErrorNew(INTERNAL, "a tensor is in GPU memory that the server's CUDA runtime cannot copy");
  }
  int status = cuda.set_device((int)device);
  if (!status && !streams[device] && !(status = cuda.new_stream(streams + device, NON_BLOCKING))) {
    at_thread_exit(drop_stream, (void *)(intptr_t)device);
  }
  if (!status) status = cuda.copy(target, source, n_bytes, COPY_BY_ADDRESS, streams[device]);
  if (!status) status = cuda.synchronize(streams[device]);
  return status ? TRITONSERVER_ErrorNew(INTERNAL, cuda.explain(status)) : NULL;
}

static Error find_buffer(Handle input, uint32_t index, const void **data, uint64_t *n_bytes, int64_t *device) {
  int memory = MEMORY_CPU;
  *device = 0;
  TRY(TRITONBACKEND_InputBuffer(input, index, data, n_bytes, &memory, device));
  if (memory != MEMORY_GPU) *device = ON_HOST;
  return NULL;
}

Error describe_input(Handle request, uint32_t index, Tensor *tensor) {
  *tensor = (Tensor){.device = ON_HOST};
  TRY(TRITONBACKEND_RequestInputByIndex(request, index, &tensor->input));
  TRY(TRITONBACKEND_InputProperties(tensor->input, &tensor->name, &tensor->data_type, &tensor->shape, &tensor->n_dims,
                                    &tensor->n_bytes, &tensor->n_buffers));
  if (tensor->n_buffers != 1) return NULL;
  return find_buffer(tensor->input, 0, &tensor->data, &tensor->n_bytes, &tensor->device);
}

Error gather_input(const Tensor *tensor, char *target) {
  uint64_t missing = tensor->n_bytes;
  for (uint32_t index = 0; index < tensor->n_buffers; ++index) {
    const void *data;
    uint64_t n_bytes;
    int64_t device;
    TRY(find_buffer(tensor->input, index, &data, &n_bytes, &device));
    if (n_bytes > missing) return TRITONSERVER_ErrorNew(INTERNAL, "an input's buffers hold more than its size");
    TRY(copy(target + (tensor->n_bytes - missing), data, n_bytes, device));
    missing -= n_bytes;
  }
  return missing ? TRITONSERVER_ErrorNew(INTERNAL, "an input's buffers hold less than its size") : NULL;
}

Error open_output(Handle response, Tensor *tensor) {
  Handle output;
  void *target;
  // This is only a wish: the client's shared memory, or the protocol, decides.
  int memory = tensor->device == ON_HOST ? MEMORY_CPU : MEMORY_GPU;
  int64_t device = tensor->device == ON_HOST ? 0 : tensor->device;
  TRY(TRITONBACKEND_ResponseOutput(response, &output, tensor->name, tensor->data_type, tensor->shape, tensor->n_dims));
  TRY(TRITONBACKEND_OutputBuffer(output, &target, tensor->n_bytes, &memory, &device));
  tensor->data = target, tensor->device = memory == MEMORY_GPU ? device : ON_HOST;
  return !target && tensor->n_bytes ? out_of_memory() : NULL;
}

Error add_outputs(Handle response, const Tensor *outputs, uint32_t n_outputs, const Tensor *open, uint32_t n_open) {
  for (const Tensor *output = outputs; output < outputs + n_outputs; ++output) {
    uint32_t at = 0;
    while (at < n_open && (strcmp(open[at].name, output->name) || open[at].n_bytes != output->n_bytes)) ++at;
    Tensor target = at < n_open ? open[at] : *output;
    if (at == n_open) TRY(open_output(response, &target));
    int64_t device = target.device == ON_HOST ? output->device : target.device;
    TRY(copy((void *)target.data, output->data, output->n_bytes, device));
  }
  return NULL;
}

bool send_response(Handle response, Error error) {
  bool is_sent = response && !log_error(TRITONBACKEND_ResponseSend(response, RESPONSE_FINAL, error));
  if (error) TRITONSERVER_ErrorDelete(error);
  return is_sent && !error;
}

EXPORT int __cxa_thread_atexit_impl(void (*function)(void *), void *argument, void *in_library);

void at_thread_exit(void (*function)(void *), void *argument) {
  static char in_library;
  __cxa_thread_atexit_impl(function, argument, &in_library);
}

Error out_of_memory(void) { return TRITONSERVER_ErrorNew(INTERNAL, "out of memory"); }

bool fails(Error error) {
  if (error) TRITONSERVER_ErrorDelete(error);
  return error;
}

bool log_error(Error error) {
  if (!error) return false;
  Error further = TRITONSERVER_LogMessage(LOG_ERROR, "filbert", 0, TRITONSERVER_ErrorMessage(error));
  if (further) TRITONSERVER_ErrorDelete(further);
  TRITONSERVER_ErrorDelete(error);
  return true;
}
