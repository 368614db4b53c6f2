// Reads lists of Python's own numbers. It runs none of Python's code and keeps the GIL, so nothing changes under it.
#include "arrays.h"

#include <math.h>

#include "module.h"

#define EXACT_IN_FLOAT32 (1 << 24)
#define AHEAD_BYTES 2048

typedef PyObject *ItemReader(PyObject *, Py_ssize_t);

// NULL unless it is a list or a tuple of that length.
static ItemReader *reader_of(PyObject *sequence, Py_ssize_t length) {
  if (PyList_CheckExact(sequence)) return PyList_Size(sequence) == length ? PyList_GetItem : NULL;
  return PyTuple_CheckExact(sequence) && PyTuple_Size(sequence) == length ? PyTuple_GetItem : NULL;
}

static bool fill(PyObject *rows, Py_ssize_t n_rows, Py_ssize_t width, double *out) {
  ItemReader *row_at = reader_of(rows, n_rows);
  if (!row_at) return false;
  bool has_floats = false, has_large_integers = false;
  for (Py_ssize_t index = 0; index < n_rows; ++index) {
    PyObject *row = row_at(rows, index);
    ItemReader *cell_at = reader_of(row, width);
    if (!cell_at) return false;
    for (Py_ssize_t place = 0; place < width; ++place, ++out) {
      PyObject *cell = cell_at(row, place);
      // Numbers that were made in turn mostly lie in turn.
      __builtin_prefetch((const void *)((uintptr_t)cell + AHEAD_BYTES));
      if (PyFloat_CheckExact(cell)) {
        *out = PyFloat_AsDouble(cell);
        has_floats = true;
      } else if (PyLong_CheckExact(cell)) {
        int overflow;
        *out = (double)PyLong_AsLongLongAndOverflow(cell, &overflow);
        has_large_integers |= fabs(*out) > EXACT_IN_FLOAT32;
        if (overflow) return false;
      } else if (cell == Py_None) {
        *out = NAN;
      } else {
        return false;
      }
    }
  }
  return has_floats || !has_large_integers;
}

// It gives None for whatever could be read otherwise in the dtype that NumPy would choose.
MODULE_FUNCTION(read_lists) {
  int64_t n_rows, width;
  if (!has_arguments(count, 3) || !read_integer(arguments[1], &n_rows) || !read_integer(arguments[2], &width)) {
    return NULL;
  }
  PyArrayObject *matrix = new_array(NPY_FLOAT64, 2, (npy_intp[]){n_rows, width});
  if (!matrix || fill(arguments[0], n_rows, width, PyArray_DATA(matrix))) return (PyObject *)matrix;
  Py_DecRef((PyObject *)matrix);
  return Py_NewRef(Py_None);
}
