// Python's stable ABI and NumPy's C API, so that one library serves Python 3.11 and NumPy 1.26 and all that follow.
// A file that touches Python's objects includes this first.
#pragma once

#ifndef CHECKS_PYTHONS_VERSION
#define Py_LIMITED_API 0x030B0000
#endif
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_25_API_VERSION
#define NPY_TARGET_VERSION NPY_1_25_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL filbert_numpy_api
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/ndarrayobject.h>
#include <stdbool.h>
#include <stdint.h>

// A function of the module, as METH_FASTCALL calls it.
#define MODULE_FUNCTION(name) PyObject *name(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count)

// Whether so many arguments came. If not, a TypeError is set.
static inline bool has_arguments(Py_ssize_t count, Py_ssize_t expected) {
  if (count != expected) PyErr_Format(PyExc_TypeError, "expected %zd arguments, but got %zd", expected, count);
  return count == expected;
}
