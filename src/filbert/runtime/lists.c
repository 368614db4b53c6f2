// Reads lists of Python's own numbers. It runs none of Python's code and keeps the GIL, so nothing changes under it.
//
// A call for each cell takes most of the time. Python's macros avoid that, but hold only for the version whose headers
// they came from, so any other version gets the calls.
#define CHECKS_PYTHONS_VERSION
#define NDEBUG 1
#include "arrays.h"

#include <math.h>

#include "module.h"

#define EXACT_IN_FLOAT32 (1 << 24)
#define AHEAD_BYTES 2048

#ifdef PyFloat_AS_DOUBLE
#define MACROS_HOLD (Py_Version >> 16 == PY_VERSION_HEX >> 16)
#else
#define MACROS_HOLD false
#define PyFloat_AS_DOUBLE PyFloat_AsDouble
#define PySequence_Fast_GET_SIZE(sequence) 0
#define PySequence_Fast_ITEMS(sequence) NULL
#endif

static inline bool is_sequence(PyObject *object, Py_ssize_t length, bool by_macro) {
  if (!PyList_CheckExact(object) && !PyTuple_CheckExact(object)) return false;
  if (by_macro) return PySequence_Fast_GET_SIZE(object) == length;
  return (PyList_CheckExact(object) ? PyList_Size(object) : PyTuple_Size(object)) == length;
}

static inline PyObject *item_of(PyObject *sequence, Py_ssize_t index) {
  return PyList_CheckExact(sequence) ? PyList_GetItem(sequence, index) : PyTuple_GetItem(sequence, index);
}

// It is compiled once for each way of reading.
__attribute__((always_inline)) static inline bool fill(PyObject *rows, Py_ssize_t n_rows, Py_ssize_t width,
                                                       double *out, bool by_macro) {
  if (!is_sequence(rows, n_rows, by_macro)) return false;
  PyObject **listed_rows = by_macro ? PySequence_Fast_ITEMS(rows) : NULL;
  bool has_floats = false, has_large_integers = false;
  for (Py_ssize_t index = 0; index < n_rows; ++index) {
    PyObject *row = by_macro ? listed_rows[index] : item_of(rows, index);
    if (!is_sequence(row, width, by_macro)) return false;
    PyObject **cells = by_macro ? PySequence_Fast_ITEMS(row) : NULL;
    for (Py_ssize_t place = 0; place < width; ++place, ++out) {
      PyObject *cell = by_macro ? cells[place] : item_of(row, place);
      // Numbers that were made in turn mostly lie in turn.
      __builtin_prefetch((const void *)((uintptr_t)cell + AHEAD_BYTES));
      if (PyFloat_CheckExact(cell)) {
        *out = by_macro ? PyFloat_AS_DOUBLE(cell) : PyFloat_AsDouble(cell);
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
  if (!matrix) return NULL;
  double *out = PyArray_DATA(matrix);
  if (MACROS_HOLD ? fill(arguments[0], n_rows, width, out, true) : fill(arguments[0], n_rows, width, out, false)) {
    return (PyObject *)matrix;
  }
  Py_DecRef((PyObject *)matrix);
  return Py_BuildValue("");  // None, whose count the macros of another version might get wrong.
}
