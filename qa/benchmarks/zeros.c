// A native backend that answers every row with 0, and so shows the most that any backend could reach.
#include <string.h>

#include "tensors.h"

EXPORT Error TRITONBACKEND_ModelInstanceExecute(Handle instance, Handle *requests, uint32_t count) {
  for (Handle *request = requests; request < requests + count; ++request) {
    Handle input, response, output;
    const int64_t *given;
    TRITONBACKEND_RequestInputByIndex(*request, 0, &input);
    TRITONBACKEND_InputProperties(input, NULL, NULL, &given, NULL, NULL, NULL);

    int64_t shape[2] = {given[0], 1}, device = 0;
    uint64_t n_bytes = sizeof(float) * (uint64_t)given[0];
    int memory = MEMORY_CPU;
    void *zeros;
    TRITONBACKEND_ResponseNew(&response, *request);
    TRITONBACKEND_ResponseOutput(response, &output, "output__0", TYPE_FP32, shape, 2);
    TRITONBACKEND_OutputBuffer(output, &zeros, n_bytes, &memory, &device);
    memset(zeros, 0, n_bytes);
    TRITONBACKEND_ResponseSend(response, RESPONSE_FINAL, NULL);
    TRITONBACKEND_ModelInstanceReportStatistics(instance, *request, true, 0, 0, 0, 0);
    TRITONBACKEND_RequestRelease(*request, RELEASE_ALL);
  }
  return NULL;
}
