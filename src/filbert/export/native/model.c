// Opens the file that `export/image.py` describes, and tells what the model in it is.
#define _POSIX_C_SOURCE 200809L
#include "model.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels.h"
#include "processor.h"

typedef struct {
  char magic[8];
  uint64_t checksum;
  int64_t n_bytes;
  char build[40];
  int64_t n_pointers, n_kernels, places_at;
  const Contents *const *contents;  // for each instruction set, best first, and then NULL
} Header;

enum { LINE = 64 };
#define AGAIN "; export the model again"

static _Thread_local char last_error[2048];

bool fail(const char *format, ...) {
  char message[sizeof last_error] = "";
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  memcpy(last_error, message, sizeof message);
  return false;
}

const char *filbert_error(void) { return last_error; }

static bool fail_by_errno(void) {
  if (errno == EISDIR || errno == ESPIPE) return fail("it is no file; expected the path of a model.filbert");
  char reason[256] = "it cannot be read";
  strerror_r(errno, reason, sizeof reason);
  return fail("%s", reason);
}

static bool read_bytes(int file, void *bytes, int64_t count) {
  for (int64_t done = 0; done < count;) {
    ssize_t n_read = pread(file, (char *)bytes + done, (size_t)(count - done), done);
    if (n_read < 0 && errno == EINTR) continue;
    if (n_read <= 0) return n_read ? fail_by_errno() : fail("it is cut short" AGAIN);
    done += n_read;
  }
  return true;
}

// A mapped file that someone cut would kill the process, so it is copied.
static bool read_file(filbert_model *model, int file) {
  Header header;
  if (file < 0) return fail_by_errno();
  if (!read_bytes(file, header.magic, sizeof header.magic)) return false;
  if (memcmp(header.magic, "filbert", sizeof header.magic)) return fail("it is not a file that filbert export wrote");
  if (!read_bytes(file, &header, sizeof header)) return false;
  int64_t size = lseek(file, 0, SEEK_END);  // fstat would need glibc 2.33.
  if (header.n_bytes != size || size % LINE) {
    return fail("it is cut short or damaged, with %" PRId64 " bytes in place of %" PRId64 AGAIN, size, header.n_bytes);
  }
  if (!(model->file = aligned_alloc(LINE, (size_t)header.n_bytes))) return fail("out of memory");
  if (!read_bytes(file, model->file, header.n_bytes)) return false;
  const uint64_t *words = (const uint64_t *)model->file;
  uint64_t sum = 0;
  for (int64_t place = 2; place < header.n_bytes / 8; ++place) {
    uint64_t word = words[place] + (uint64_t)place * 0x9E3779B97F4A7C15u;
    word = (word ^ word >> 32) * 0xD6E8FEB86659FD93u;
    sum += word ^ word >> 29;
  }
  if (sum != header.checksum) return fail("it is damaged, since its checksum is wrong" AGAIN);
  return !memcmp(header.build, BUILD, sizeof header.build) ||
         fail("it is from another build of filbert than this libfilbert.so; use the library that was exported with it");
}

static const Kernel *find_kernel(const char *instruction_set, const char *name) {
  for (const Kernel *kernel = filbert_kernels; kernel->name; ++kernel) {
    if (!strcmp(kernel->instruction_set, instruction_set) && !strcmp(kernel->name, name)) return kernel;
  }
  return NULL;
}

// As in Python, the variable names the best set that may be used.
static const Contents *choose(const Contents *const *contents) {
  const char *best = getenv("FILBERT_INSTRUCTION_SET");
  for (const Contents *const *each = contents; best && *each; ++each) {
    if (!strcmp((*each)->instruction_set, best)) contents = each;
  }
  for (; *contents; ++contents) {
    const char *const *feature = (*contents)->features;
    while (*feature && has_feature(*feature)) ++feature;
    if (!*feature) return *contents;
    fail("it needs %s, which this processor lacks; export it from a build with FILBERT_BUILD_SETS=all", *feature);
  }
  return NULL;
}

static bool relocate(filbert_model *model) {
  const Header *header = (const Header *)model->file;
  const int64_t *places = (const int64_t *)(model->file + header->places_at);
  for (int64_t index = 0; index < header->n_pointers; ++index) {
    char **pointer = (char **)(model->file + places[index]);
    *pointer = model->file + (intptr_t)*pointer;
  }
  const Contents *chosen = choose(header->contents);
  for (int64_t index = 0; chosen && index < header->n_kernels; ++index) {
    char **pointer = (char **)(model->file + places[index]);
    memcpy(pointer, &find_kernel(chosen->instruction_set, *pointer)->function, sizeof *pointer);
  }
  if (chosen) model->contents = *chosen;
  return chosen;
}

filbert_model *filbert_open(const char *path) {
  if (!path) return fail("the path is NULL"), NULL;
  filbert_model *model = calloc(1, sizeof *model);
  if (!model) return fail("out of memory"), NULL;
  if ((model->workspaces = aligned_alloc(LINE, N_WORKSPACES * sizeof(Workspace)))) {
    memset(model->workspaces, 0, N_WORKSPACES * sizeof(Workspace));
  }
  // Opening a pipe would otherwise wait for a writer.
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  bool is_open = model->workspaces ? read_file(model, file) && relocate(model) : fail("out of memory");
  if (file >= 0) close(file);
  if (is_open) return model;
  filbert_close(model);
  return fail("%.1000s: %s", path, last_error), NULL;
}

void filbert_close(filbert_model *model) {
  if (!model) return;
  for (int place = 0; model->workspaces && place < N_WORKSPACES; ++place) {
    for (int question = 0; question < N_QUESTIONS; ++question) free(model->workspaces[place].memory[question]);
  }
  free(model->workspaces);
  free(model->file);
  free(model);
}

int64_t find_name(const Contents *contents, const char *name) {
  int64_t length = (int64_t)strlen(name), key = find_key(&contents->names, name, length);
  char *spelt = key < 0 ? strdup(name) : NULL;
  for (char *at = spelt; at && *at; ++at) *at = contents->spelling[(uint8_t)*at];
  if (spelt) key = find_key(&contents->names, spelt, length);
  free(spelt);
  return key;
}

int filbert_n_inputs(const filbert_model *model) { return model ? (int)model->contents.n_inputs : 0; }
int filbert_n_values(const filbert_model *model) { return model ? (int)model->contents.answerers[VALUES].width : 0; }
int filbert_n_targets(const filbert_model *model) { return model ? (int)model->contents.n_targets : 0; }
int filbert_most_reasons(const filbert_model *model) { return model ? (int)model->contents.most_reasons : 0; }

const char *filbert_input_name(const filbert_model *model, int place) {
  return place >= 0 && place < filbert_n_inputs(model) ? model->contents.inputs[place].name : NULL;
}

int filbert_input_kind(const filbert_model *model, int place) {
  return filbert_input_name(model, place) ? (int)model->contents.inputs[place].kind : FILBERT_UNREAD;
}

int filbert_input_place(const filbert_model *model, const char *name) {
  int64_t key = model && name ? find_name(&model->contents, name) : -1;
  return key < 0 ? -1 : (int)(key % model->contents.n_inputs);
}

const char *filbert_label(const filbert_model *model, int target, int class_index) {
  if (target < 0 || target >= filbert_n_targets(model) || class_index < 0) return NULL;
  const int64_t *start = model->contents.label_starts + target;
  return class_index < start[1] - start[0] ? model->contents.labels[start[0] + class_index] : NULL;
}
