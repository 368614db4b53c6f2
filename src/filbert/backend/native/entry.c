// What Triton loads: it starts one Python in the server, and forwards Triton's calls to hooks that Python sets.
//
// An installed backend is a copy of this library, and outlives upgrades of the package. So the two files that it reads
// and the order of the hooks never change. All else, `batch.c` too, is taken from the package as the server starts.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "triton.h"

static struct {
  Error (*start_model)(Handle model);
  Error (*stop_model)(Handle model);
  Error (*start_instance)(Handle instance);
  Error (*stop_instance)(Handle instance);
  Error (*execute)(Handle instance, Handle *requests, uint32_t count);
} hooks;

// No header of Python's is used, only its stable ABI, so one build serves every version.
static struct {
  int *utf8_mode;
  int (*is_initialized)(void);
  wchar_t *(*decode)(const char *, size_t *);
  void (*set_program_name)(const wchar_t *);
  void (*initialize)(int handles_signals);
  void *(*save_thread)(void);
  int (*take_gil)(void);
  void (*release_gil)(int);
  int (*run)(const char *, void *flags);
} python;

// Arguments go by address, so that no path needs quoting.
static const char RUN_SCRIPT[] =
    "import ctypes, os, runpy\n"
    "try:\n"
    "    runpy.run_path(os.fsdecode(ctypes.string_at(%p)), {'hooks': %p})\n"
    "except BaseException as error:\n"
    "    text = ' '.join(f'{type(error).__name__}: {error}'.split()).encode(errors='replace')\n"
    "    ctypes.memmove(%p, text, min(len(text), %zu))\n";

__attribute__((format(printf, 1, 2))) static Error cannot_start(const char *format, ...) {
  char message[2 * PATH_MAX] = "filbert cannot start: ";
  size_t used = strlen(message);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message + used, sizeof message - used, format, arguments);
  va_end(arguments);
  return TRITONSERVER_ErrorNew(INTERNAL, message);
}

static Error find(void *library, const char *name, void *place) {
  void *address = dlsym(library, name);
  memcpy(place, &address, sizeof address);
  return address ? NULL : cannot_start("its Python has no %s", name);
}

static Error open_python(const char *path) {
  // Extension modules look for Python's symbols in the global scope.
  void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  if (!library) return cannot_start("%s; run filbert install-backend again", dlerror());
  TRY(find(library, "Py_UTF8Mode", &python.utf8_mode));
  TRY(find(library, "Py_IsInitialized", &python.is_initialized));
  TRY(find(library, "Py_DecodeLocale", &python.decode));
  TRY(find(library, "Py_SetProgramName", &python.set_program_name));
  TRY(find(library, "Py_InitializeEx", &python.initialize));
  TRY(find(library, "PyEval_SaveThread", &python.save_thread));
  TRY(find(library, "PyGILState_Ensure", &python.take_gil));
  TRY(find(library, "PyGILState_Release", &python.release_gil));
  return find(library, "PyRun_SimpleStringFlags", &python.run);
}

// `python.paths` names Python's shared library and then its program, each ending in a zero byte.
static Error start_python(const char *folder) {
  char name[PATH_MAX], paths[2 * PATH_MAX + 2] = "";
  snprintf(name, sizeof name, "%s/python.paths", folder);
  FILE *file = fopen(name, "rbe");
  if (!file) return cannot_start("%s: %s; run filbert install-backend", name, strerror(errno));
  size_t size = fread(paths, 1, sizeof paths - 2, file);
  fclose(file);
  const char *program = paths + strlen(paths) + 1;
  if (program >= paths + size) return cannot_start("%s is damaged; run filbert install-backend again", name);
  // Python would end the whole server if it could not find itself.
  if (access(program, X_OK)) return cannot_start("%s: %s; run filbert install-backend again", program, strerror(errno));
  TRY(open_python(paths));
  if (!python.is_initialized()) {
    *python.utf8_mode = 1;
    python.set_program_name(python.decode(program, NULL));
    python.initialize(0);
    python.save_thread();
  }
  return NULL;
}

// Triton calls this under a lock, and again for the next model if it fails. Python is never finalised.
EXPORT Error TRITONBACKEND_Initialize(Handle backend) {
  int kind;
  const char *folder;
  TRY(TRITONBACKEND_BackendArtifacts(backend, &kind, &folder));
  TRY(start_python(folder));
  char script[PATH_MAX], code[sizeof RUN_SCRIPT + 100], failure[1000] = "";
  snprintf(script, sizeof script, "%s/start.py", folder);
  snprintf(code, sizeof code, RUN_SCRIPT, (void *)script, (void *)&hooks, (void *)failure, sizeof failure - 1);
  int gil = python.take_gil();
  python.run(code, NULL);
  python.release_gil(gil);
  return hooks.execute ? NULL : cannot_start("%s", *failure ? failure : "its Python failed, and has said why above");
}

EXPORT Error TRITONBACKEND_ModelInitialize(Handle model) { return hooks.start_model(model); }

EXPORT Error TRITONBACKEND_ModelFinalize(Handle model) { return hooks.stop_model(model); }

EXPORT Error TRITONBACKEND_ModelInstanceInitialize(Handle instance) { return hooks.start_instance(instance); }

EXPORT Error TRITONBACKEND_ModelInstanceFinalize(Handle instance) { return hooks.stop_instance(instance); }

EXPORT Error TRITONBACKEND_ModelInstanceExecute(Handle instance, Handle *requests, uint32_t count) {
  return hooks.execute(instance, requests, count);
}

// Triton 2.51 does not ask.
EXPORT Error TRITONBACKEND_ModelInstanceReady(Handle instance) { return hooks.execute(instance, NULL, 0); }
