// Reading NumPy's arrays, and making them. All of these need the GIL.
#pragma once

#include "python_api.h"

// The object as an array of that type (NPY_FLOAT32 and so on) whose cells C can read in turn: contiguous, aligned and
// in this machine's byte order. Otherwise NULL, with no error set. A subclass may hide cells, and so does not count.
static inline PyArrayObject *plain_array(PyObject *object, int type, int n_dimensions) {
  PyArrayObject *array = (PyArrayObject *)object;
  if (!PyArray_CheckExact(object) || PyArray_NDIM(array) != n_dimensions) return NULL;
  return PyArray_TYPE(array) == type && PyArray_ISCARRAY_RO(array) ? array : NULL;
}

// A C-contiguous array whose cells are not yet set; or NULL, with an error set.
static inline PyArrayObject *new_array(int type, int n_dimensions, const npy_intp *shape) {
  return (PyArrayObject *)PyArray_SimpleNew(n_dimensions, shape, type);
}

// Finds where any array's cells start, which for None is NULL. For anything else it sets a TypeError and gives false.
static inline bool read_pointer(PyObject *object, void **pointer) {
  if (object != Py_None && !PyArray_Check(object)) {
    PyErr_Format(PyExc_TypeError, "expected an array or None, but got %R", (PyObject *)Py_TYPE(object));
    return false;
  }
  *pointer = object == Py_None ? NULL : PyArray_DATA((PyArrayObject *)object);
  return true;
}

// Reads a whole number, such as a size or an address. For anything else it sets an error and gives false.
static inline bool read_integer(PyObject *object, int64_t *integer) {
  *integer = PyLong_AsLongLong(object);
  return *integer != -1 || !PyErr_Occurred();
}
