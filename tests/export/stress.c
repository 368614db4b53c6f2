// Uses a model as a careless program might: stress MODEL SPARE_FILE. It prints nothing unless a check fails.
#define _GNU_SOURCE
#include <assert.h>
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "filbert.h"

enum { N_ROWS = 400, MOST_INPUTS = 16, N_THREADS = 12 };

typedef struct {
  double values[2];
  int class_index, status;
  filbert_reason reasons[2];
  char error[256];
} Answer;

static filbert_model *model;
static filbert_cell rows[N_ROWS][MOST_INPUTS];
static Answer expected[N_ROWS];

static void answer(const filbert_cell *cells, Answer *out) {
  memset(out, 0, sizeof *out);
  out->status = filbert_predict_row(model, cells, out->values) + filbert_classify_row(model, cells, &out->class_index) +
                filbert_explain_row(model, cells, 2, out->reasons);
  if (out->status) strncpy(out->error, filbert_error(), sizeof out->error - 1);
}

static void make_rows(void) {
  static const double odd[] = {NAN, INFINITY, -0.0, 1e300, 5e-324, 0.5, 0x1p53, -0x1p63, 0x1p63};
  static const char *const texts[] = {"CA", "NY", "nurse", "7", "9007199254740993", "", "\xff", "1e999", "-"};
  static char long_text[100000];
  memset(long_text, '9', sizeof long_text - 1);
  for (int row = 0; row < N_ROWS; ++row) {
    for (int place = 0; place < filbert_n_inputs(model); ++place) {
      const char *name = filbert_input_name(model, place);
      filbert_cell *cell = &rows[row][place];
      cell->number = !strcmp(name, "term") ? 36 : !strcmp(name, "owner") ? 1 : rand() % 90000;
      if (filbert_input_kind(model, place) == FILBERT_TEXT) cell->text = texts[strcmp(name, "branch") ? rand() % 2 : 3];
      if (rand() % 12 == 0) *cell = (filbert_cell){odd[rand() % 9], NULL};
      if (rand() % 24 == 0) cell->text = rand() % 4 ? texts[rand() % 9] : long_text;
    }
  }
}

static void *answer_again(void *number) {
  for (int row = 0; row < N_ROWS; ++row) {
    int own = (row + 31 * (int)(long)number) % N_ROWS;
    Answer got;
    if ((long)number % 2) feenableexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO);
    answer(rows[own], &got);
    assert(!memcmp(&got, expected + own, sizeof got));
  }
  return NULL;
}

static void assert_refused(const char *path, const char *bytes, long count) {
  FILE *file = fopen(path, "wb");
  assert(fwrite(bytes, 1, (size_t)count, file) == (size_t)count && !fclose(file));
  assert(!filbert_open(path) && strstr(filbert_error(), path));
}

static void damage(const char *path, const char *spare) {
  static char bytes[1 << 22];
  FILE *file = fopen(path, "rb");
  long size = (long)fread(bytes, 1, sizeof bytes, file);
  assert(size < (long)sizeof bytes - 64 && !fclose(file));
  for (long at = 0; at < size; at += at < 130 ? 1 : 1 + rand() % (size / 50)) {
    assert_refused(spare, bytes, at);
    char flip = (char)(1 << rand() % 8);
    bytes[at] ^= flip;
    assert_refused(spare, bytes, size);
    bytes[at] ^= flip;
  }
  assert_refused(spare, bytes, size - 1);
  assert_refused(spare, bytes, size + 64);
  assert(!unlink(spare) && !filbert_open(spare) && !mkfifo(spare, 0600) && !filbert_open(spare) && !unlink(spare));
  assert(!filbert_open(".") && !filbert_open(NULL));
}

static void misuse(void) {
  double value;
  assert(filbert_predict_row(NULL, rows[0], &value) && filbert_predict_row(model, NULL, &value));
  assert(filbert_predict_row(model, rows[0], NULL) && filbert_predict_batch(model, NULL, NULL, &value));
  assert(filbert_explain_row(model, rows[0], -1, expected->reasons));
  assert(!filbert_n_inputs(NULL) && !filbert_input_name(model, -1) && !filbert_input_name(model, MOST_INPUTS));
  assert(!filbert_label(model, 1, 0) && !filbert_label(NULL, 0, 0) && filbert_input_place(model, NULL) == -1);
  filbert_close(NULL);
}

int main(int argc, char **argv) {
  static struct sigaction before[32], after[32];
  for (int number = 1; number < 32; ++number) sigaction(number, NULL, before + number);
  assert(argc == 3 && (model = filbert_open(argv[1])));
  make_rows();
  int n_answered = 0;
  for (int row = 0; row < N_ROWS; ++row) answer(rows[row], expected + row), n_answered += !expected[row].status;
  assert(n_answered > N_ROWS / 4 && n_answered < N_ROWS);
  pthread_t threads[N_THREADS];
  for (long at = 0; at < N_THREADS; ++at) pthread_create(threads + at, NULL, answer_again, (void *)at);
  for (int number = 0; number < N_THREADS; ++number) pthread_join(threads[number], NULL);
  misuse();
  damage(argv[1], argv[2]);
  filbert_close(model);
  for (int number = 1; number < 32; ++number) {
    sigaction(number, NULL, after + number);
    assert(before[number].sa_handler == after[number].sa_handler);
  }
}
