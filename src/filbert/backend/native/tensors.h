// Tensors on their way from a request, and into its response. `structs.py` mirrors the struct.
#pragma once

#include "../../runtime/records.h"
#include "triton.h"

enum { ON_HOST = -1 };

typedef struct {
  const char *name;
  const int64_t *shape;
  const void *data;  // NULL for an input that does not lie in one piece
  uint64_t n_bytes;
  int64_t device;
  uint32_t n_dims;
  int data_type;
  Handle input;
  uint32_t n_buffers;
  void *gathered;  // memory of its own, which the caller frees
} Tensor;

Error describe_input(Handle request, uint32_t index, Tensor *tensor);

// Copies all of an input's buffers, wherever they are, to `n_bytes` of host memory.
Error gather_input(const Tensor *tensor, char *target);

// Adds it to the response, and points it at the buffer that Triton gives for it.
Error open_output(Handle response, Tensor *tensor);

// Copies each into its buffer. Some may be open already, since an output cannot be taken back out of a response.
Error add_outputs(Handle response, const Tensor *outputs, uint32_t n_outputs, const Tensor *open, uint32_t n_open);

// Sends its outputs or, if there is one, the error, which it takes over. Tells whether the outputs went.
bool send_response(Handle response, Error error);

// Unlike a key's destructor, the function runs while Python and CUDA can still find the thread's state.
void at_thread_exit(void (*function)(void *), void *argument);

Error out_of_memory(void);

static inline double number_at(const void *cells, int type, uint64_t index) {
  switch (type) {
    case TYPE_FP32: return ((const float *)cells)[index];
    case TYPE_FP64: return ((const double *)cells)[index];
    case TYPE_INT32: return ((const int32_t *)cells)[index];
    default: return (double)((const int64_t *)cells)[index];
  }
}

// For an error that Python will meet again, and word for its request alone. Tells whether there was one.
bool fails(Error error);

// For an error that no client can be told of. Tells whether there was one.
bool log_error(Error error);
