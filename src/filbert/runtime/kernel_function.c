// The way into any kernel from Python. Through ctypes, a call would cost microseconds.
#include "arrays.h"

#include <string.h>

#include "kernels.h"
#include "module.h"
#include "processor.h"

#define MOST_PARAMETERS 16

// On both architectures a pointer is passed as an int64_t is, and a callee ignores what follows its own parameters.
typedef int64_t Word;
typedef int64_t AnyKernel(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word,
                          Word);

typedef struct {
  AnyKernel *function;
  Py_ssize_t n_parameters;
  bool is_pointer[MOST_PARAMETERS];
} Signature;

// `self` is a bytes object that holds the Signature.
static PyObject *run_kernel(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  Signature kernel;
  memcpy(&kernel, PyBytes_AsString(self), sizeof kernel);
  if (!has_arguments(count, kernel.n_parameters)) return NULL;
  Word w[MOST_PARAMETERS] = {0};
  for (Py_ssize_t place = 0; place < count; ++place) {
    void *pointer;
    if (!kernel.is_pointer[place]) {
      if (!read_integer(arguments[place], &w[place])) return NULL;
    } else {
      if (!read_pointer(arguments[place], &pointer)) return NULL;
      w[place] = (Word)pointer;
    }
  }
  PyThreadState *thread = PyEval_SaveThread();
  const int64_t result = kernel.function(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11],
                                         w[12], w[13], w[14], w[15]);
  PyEval_RestoreThread(thread);
  return PyLong_FromLongLong(result);
}

MODULE_FUNCTION(new_kernel_function) {
  static PyMethodDef method = {"kernel", (PyCFunction)(void (*)(void))run_kernel, METH_FASTCALL, NULL};
  int64_t address;
  if (!has_arguments(count, 2) || !read_integer(arguments[0], &address)) return NULL;
  Signature kernel = {.function = (AnyKernel *)address};
  const char *parameters = PyUnicode_AsUTF8AndSize(arguments[1], &kernel.n_parameters);
  if (!parameters) return NULL;
  if (kernel.n_parameters > MOST_PARAMETERS) {
    return PyErr_Format(PyExc_ValueError, "a kernel may have at most %d parameters", MOST_PARAMETERS);
  }
  for (Py_ssize_t place = 0; place < kernel.n_parameters; ++place) kernel.is_pointer[place] = parameters[place] == 'p';
  PyObject *self = PyBytes_FromStringAndSize((const char *)&kernel, sizeof kernel);
  PyObject *function = self ? PyCMethod_New(&method, self, NULL, NULL) : NULL;
  Py_DecRef(self);
  return function;
}

MODULE_FUNCTION(list_features) {
  (void)arguments;
  PyObject *features = has_arguments(count, 0) ? PySet_New(NULL) : NULL;
  for (size_t place = 0; features && feature_name(place); ++place) {
    if (!has_feature(feature_name(place))) continue;
    PyObject *name = PyUnicode_FromString(feature_name(place));
    if (!name || PySet_Add(features, name) < 0) {
      Py_DecRef(features);
      features = NULL;
    }
    Py_DecRef(name);
  }
  return features;
}

MODULE_FUNCTION(list_kernels) {
  (void)arguments;
  PyObject *table = has_arguments(count, 0) ? PyDict_New() : NULL;
  for (const Kernel *kernel = filbert_kernels; table && kernel->name; ++kernel) {
    PyObject *key = Py_BuildValue("ss", kernel->instruction_set, kernel->name);
    PyObject *value = key ? Py_BuildValue("Ls", (long long)kernel->function, kernel->parameters) : NULL;
    if (!value || PyDict_SetItem(table, key, value) < 0) {
      Py_DecRef(table);
      table = NULL;
    }
    Py_DecRef(key);
    Py_DecRef(value);
  }
  return table;
}
