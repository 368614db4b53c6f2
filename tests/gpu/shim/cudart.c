// Preloaded into Triton, this stands in for the CUDA runtime, so that the real server places KIND_GPU instances and
// takes CUDA shared memory. There is one card, whose memory is the host's. A region's handle is the name of a file in
// the folder FAKE_CUPY_CARD.
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE = 101 };
enum { PAGE = 4096, MAJOR_VERSION_AT = 360, HOPPER = 9 };

typedef struct {
  char name[64];
} Handle;

#define SUCCEEDS(name) \
  int name(void) { return SUCCESS; }

SUCCEEDS(cudaGetLastError)
SUCCEEDS(cudaStreamDestroy)
SUCCEEDS(cudaStreamSynchronize)

const char *cudaGetErrorString(int error) { return error ? "the stand-in for CUDA refuses" : "no error"; }

int cudaGetDeviceCount(int *count) { return *count = 1, SUCCESS; }

int cudaGetDevice(int *device) { return *device = 0, SUCCESS; }

int cudaSetDevice(int device) { return device ? INVALID_DEVICE : SUCCESS; }

// CUDA 12 and 13 name it differently, and lay it out alike this far.
int cudaGetDeviceProperties(char *properties, int device) {
  memset(properties, 0, MAJOR_VERSION_AT + 2 * sizeof(int));
  *(int *)(properties + MAJOR_VERSION_AT) = HOPPER;
  return cudaSetDevice(device);
}

int cudaGetDeviceProperties_v2(char *properties, int device) { return cudaGetDeviceProperties(properties, device); }

int cudaMemGetInfo(size_t *free, size_t *total) { return *free = *total = (size_t)1 << 34, SUCCESS; }

int cudaMalloc(void **data, size_t n_bytes) { return posix_memalign(data, PAGE, n_bytes) ? OUT_OF_MEMORY : SUCCESS; }

int cudaHostAlloc(void **data, size_t n_bytes) { return cudaMalloc(data, n_bytes); }

int cudaFree(void *data) { return free(data), SUCCESS; }

int cudaFreeHost(void *data) { return cudaFree(data); }

int cudaMemcpy(void *target, const void *source, size_t n_bytes) { return memcpy(target, source, n_bytes), SUCCESS; }

int cudaMemcpyAsync(void *target, const void *source, size_t n_bytes) { return cudaMemcpy(target, source, n_bytes); }

int cudaStreamCreateWithFlags(void **stream) {
  static char any;
  return *stream = &any, SUCCESS;
}

int cudaStreamCreateWithPriority(void **stream) { return cudaStreamCreateWithFlags(stream); }

// A region's file has a page before its bytes, which starts with their number.
int cudaIpcOpenMemHandle(char **data, Handle handle) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%.63s", getenv("FAKE_CUPY_CARD"), handle.name);
  int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) return INVALID_VALUE;
  char *mapped = mmap(NULL, (size_t)lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  *data = mapped + PAGE;
  return mapped == MAP_FAILED ? OUT_OF_MEMORY : SUCCESS;
}

static int address_range(void *base, size_t *n_bytes, const char *data) {
  (void)base;
  return *n_bytes = *(const uint64_t *)(data - PAGE), SUCCESS;
}

int cudaIpcCloseMemHandle(char *data) {
  size_t n_bytes;
  address_range(NULL, &n_bytes, data);
  return munmap(data - PAGE, PAGE + n_bytes) ? INVALID_VALUE : SUCCESS;
}

int cudaGetDriverEntryPoint(const char *name, void **function, uint64_t flags, int *found) {
  (void)flags;
  if (found) *found = SUCCESS;
  // Triton also asks for cuGetErrorString, which it calls only after a failure.
  return *function = strcmp(name, "cuMemGetAddressRange") ? (void *)abort : (void *)address_range, SUCCESS;
}

int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version, uint64_t flags, int *found) {
  (void)version;
  return cudaGetDriverEntryPoint(name, function, flags, found);
}
