// Preloaded into Triton, this hands the backend buffers of kinds that no client can make on a machine with no GPU.
// The file named by BUFFER_KIND says which, by one letter:
//   s  each input in three pieces, cut inside its numbers
//   d  inputs and outputs on GPU 1, at addresses that only cudaMemcpyAsync can use
//   v  the same at their true addresses, as the host shim for CuPy needs
//   c  as d, but copies of 40 bytes fail
//   o  there is no memory for an output of 8 bytes
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

enum { GPU = 2, CARD = 1, INVALID_VALUE = 1, NON_BLOCKING = 1, BY_ADDRESS = 4 };
static const uintptr_t HIDDEN = (uintptr_t)1 << 54;
static _Thread_local int current_card;

static int kind(void) {
  FILE *file = fopen(getenv("BUFFER_KIND"), "r");
  int letter = fgetc(file);
  fclose(file);
  return letter;
}

static void move_to_card(void *data, int *memory, int64_t *device) {
  if (kind() != 'd' && kind() != 'v' && kind() != 'c') return;
  *memory = GPU;
  *device = CARD;
  if (kind() != 'v') *(uintptr_t *)data |= HIDDEN;
}

void *TRITONBACKEND_InputProperties(void *input, void *name, void *type, void *shape, void *n_dims, void *n_bytes,
                                    uint32_t *n_buffers) {
  void *error = NEXT(TRITONBACKEND_InputProperties)(input, name, type, shape, n_dims, n_bytes, n_buffers);
  if (kind() == 's') *n_buffers *= 3;
  return error;
}

void *TRITONBACKEND_InputBuffer(void *input, uint32_t index, char **data, uint64_t *n_bytes, int *memory,
                                int64_t *device) {
  uint32_t n_pieces = kind() == 's' ? 3 : 1, piece = index % n_pieces;
  void *error = NEXT(TRITONBACKEND_InputBuffer)(input, index / n_pieces, data, n_bytes, memory, device);
  *data += *n_bytes * piece / n_pieces;
  *n_bytes = *n_bytes * (piece + 1) / n_pieces - *n_bytes * piece / n_pieces;
  move_to_card(data, memory, device);
  return error;
}

void *TRITONBACKEND_OutputBuffer(void *output, void **data, uint64_t n_bytes, int *memory, int64_t *device) {
  void *error = NEXT(TRITONBACKEND_OutputBuffer)(output, data, n_bytes, memory, device);
  move_to_card(data, memory, device);
  if (kind() == 'o' && n_bytes == 8) *data = NULL;
  return error;
}

int cudaSetDevice(int card) {
  current_card = card;
  return 0;
}

// A copy arrives only when its stream is waited for, and only a non-blocking stream on the tensor's card will do.
typedef struct {
  uintptr_t target, source;
  size_t n_bytes;
} Stream;

int cudaStreamCreateWithFlags(Stream **stream, unsigned flags) {
  if (current_card != CARD || flags != NON_BLOCKING) return INVALID_VALUE;
  *stream = calloc(1, sizeof **stream);
  return 0;
}

int cudaStreamDestroy(Stream *stream) {
  free(stream);
  return 0;
}

int cudaMemcpyAsync(uintptr_t target, uintptr_t source, size_t n_bytes, int direction, Stream *stream) {
  if (!stream || current_card != CARD || direction != BY_ADDRESS) return INVALID_VALUE;
  if (kind() == 'c' && n_bytes == 40) return INVALID_VALUE;
  *stream = (Stream){target & ~HIDDEN, source & ~HIDDEN, n_bytes};
  return 0;
}

int cudaStreamSynchronize(Stream *stream) {
  if (!stream) return INVALID_VALUE;
  if (stream->n_bytes) memcpy((void *)stream->target, (void *)stream->source, stream->n_bytes);
  stream->n_bytes = 0;
  return 0;
}

const char *cudaGetErrorString(int error) { return error == INVALID_VALUE ? "invalid argument" : "another error"; }
