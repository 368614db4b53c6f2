// The part of Triton's backend API that the library calls. The server itself provides every symbol.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

typedef void *Handle;
typedef struct TRITONSERVER_Error *Error;  // NULL for success

enum { INTERNAL = 1 };
enum { TYPE_INT32 = 8, TYPE_FP32 = 11, TYPE_FP64 = 12 };
enum { MEMORY_CPU = 0, MEMORY_GPU = 2 };
enum { RESPONSE_FINAL = 1, RELEASE_ALL = 1 };

#pragma GCC visibility push(default)

Error TRITONSERVER_ErrorNew(int code, const char *message);
void TRITONSERVER_ErrorDelete(Error error);
const char *TRITONSERVER_ErrorMessage(Error error);
Error TRITONSERVER_LogMessage(int level, const char *file, int line, const char *message);

Error TRITONBACKEND_BackendArtifacts(Handle backend, int *kind, const char **folder);
Error TRITONBACKEND_ModelInstanceState(Handle instance, void **state);
Error TRITONBACKEND_ModelInstanceReportStatistics(Handle instance, Handle request, bool succeeded, uint64_t began,
                                                  uint64_t compute_began, uint64_t compute_ended, uint64_t ended);
Error TRITONBACKEND_ModelInstanceReportBatchStatistics(Handle instance, uint64_t batch_size, uint64_t began,
                                                       uint64_t compute_began, uint64_t compute_ended, uint64_t ended);

Error TRITONBACKEND_RequestInputCount(Handle request, uint32_t *count);
Error TRITONBACKEND_RequestInputByIndex(Handle request, uint32_t index, Handle *input);
Error TRITONBACKEND_RequestOutputCount(Handle request, uint32_t *count);
Error TRITONBACKEND_RequestOutputName(Handle request, uint32_t index, const char **name);
Error TRITONBACKEND_RequestParameterCount(Handle request, uint32_t *count);
Error TRITONBACKEND_RequestParameter(Handle request, uint32_t index, const char **key, int *type, const void **value);
Error TRITONBACKEND_RequestIsCancelled(Handle request, bool *is_cancelled);
Error TRITONBACKEND_RequestRelease(Handle request, uint32_t flags);
Error TRITONBACKEND_InputProperties(Handle input, const char **name, int *data_type, const int64_t **shape,
                                    uint32_t *n_dims, uint64_t *n_bytes, uint32_t *n_buffers);
Error TRITONBACKEND_InputBuffer(Handle input, uint32_t index, const void **data, uint64_t *n_bytes, int *memory,
                                int64_t *device);

Error TRITONBACKEND_ResponseNew(Handle *response, Handle request);
Error TRITONBACKEND_ResponseOutput(Handle response, Handle *output, const char *name, int data_type,
                                   const int64_t *shape, uint32_t n_dims);
Error TRITONBACKEND_OutputBuffer(Handle output, void **data, uint64_t n_bytes, int *memory, int64_t *device);
Error TRITONBACKEND_ResponseSend(Handle response, uint32_t flags, Error error);

#pragma GCC visibility pop

#define TRY(call)                  \
  do {                             \
    Error failure_ = (call);       \
    if (failure_) return failure_; \
  } while (0)
