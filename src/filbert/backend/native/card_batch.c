#include "card_batch.h"

#include <stdlib.h>

#include "requests.h"

static Span span_of(const Instance *instance, const Tensor *tensor) {
  int64_t place = tensor->device == instance->card ? ON_THIS_CARD : ON_OTHER_CARD;
  return (Span){(char *)tensor->data, (int64_t)tensor->n_bytes, tensor->device == ON_HOST ? IN_HOST_MEMORY : place};
}

// NULL unless only one of those that are wanted comes from the question, and is its answer as it stands.
static const Extract *whole_answer(const Instance *instance, uint64_t extracts, uint64_t question) {
  const Extract *found = NULL;
  for (const Extract *extract = instance->extracts; extracts; ++extract, extracts >>= 1) {
    if (!(extracts & 1) || extract->question != question) continue;
    if (found || !is_whole_answer(extract, instance->questions[question].row_bytes)) return NULL;
    found = extract;
  }
  return found;
}

static bool run(const Instance *instance, const Question *question, const Parts *inputs, uint64_t n_rows, Parts out) {
  Lane *lane = instance->lane;
  return instance->run_on_card(question->card_plan, lane, lane->stream, inputs, (int64_t)n_rows, out) == ANSWERED;
}

bool compute_on_card(const Instance *instance, Request *requests, uint32_t count, uint64_t n_rows, uint64_t question,
                     char **answer) {
  const Extract *whole = whole_answer(instance, requests->extracts, question);
  const uint64_t n_bytes = n_rows * instance->questions[question].row_bytes;
  Span *spans = malloc(2 * count * sizeof *spans);
  if (!spans || (!whole && !(*answer = malloc(n_bytes)))) return free(spans), false;
  Span *outs = spans + count;
  *outs = (Span){*answer, (int64_t)n_bytes, IN_HOST_MEMORY};
  for (uint32_t index = 0; index < count; ++index) {
    spans[index] = span_of(instance, requests[index].inputs);
    if (!whole) continue;
    const Tensor *buffer = open_extract(instance, requests + index, whole);
    if (!buffer) return free(spans), false;
    outs[index] = span_of(instance, buffer);
  }
  Parts inputs[instance->n_readers];
  for (uint64_t reader = 0; reader < instance->n_readers; ++reader) inputs[reader] = (Parts){spans, count};
  bool is_answered = run(instance, instance->questions + question, inputs, n_rows, (Parts){outs, whole ? count : 1});
  free(spans);
  return is_answered;
}

bool send_to_card(const Instance *instance, const Question *question, char *rows, uint64_t reader_stride,
                  uint64_t n_rows, char *out) {
  Span answer = {out, (int64_t)(n_rows * question->row_bytes), IN_HOST_MEMORY}, spans[instance->n_readers];
  Parts inputs[instance->n_readers];
  for (uint64_t reader = 0; reader < instance->n_readers; ++reader) {
    spans[reader] = (Span){rows + reader * reader_stride, (int64_t)(n_rows * instance->row_bytes), IN_HOST_MEMORY};
    inputs[reader] = (Parts){reader_stride ? spans + reader : spans, 1};
  }
  return run(instance, question, inputs, n_rows, (Parts){&answer, 1});
}
