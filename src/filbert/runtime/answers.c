// Runs Programs for Python: on matrices that it has made ready, or straight from a caller's array or dicts.
#include "arrays.h"

#include "card.h"
#include "cells.h"
#include "module.h"
#include "program.h"
#include "records.h"

MODULE_FUNCTION(run_plan_on_arrays) {
  int64_t plan, block_rows;
  void *scratch, *out, *doubts, *cursor;
  if (!has_arguments(count, 7) || !read_integer(arguments[0], &plan) || !read_pointer(arguments[1], &scratch) ||
      !read_pointer(arguments[3], &out) || !read_pointer(arguments[4], &doubts) ||
      !read_pointer(arguments[5], &cursor) || !read_integer(arguments[6], &block_rows)) {
    return NULL;
  }
  Py_ssize_t n_inputs = PyTuple_Size(arguments[2]);
  Matrix *inputs = n_inputs < 0 ? NULL : PyMem_Malloc((size_t)n_inputs * sizeof *inputs);
  if (!inputs) return n_inputs < 0 ? NULL : PyErr_NoMemory();
  for (Py_ssize_t place = 0; place < n_inputs; ++place) {
    PyArrayObject *array = (PyArrayObject *)PyTuple_GetItem(arguments[2], place);
    inputs[place] = (Matrix){PyArray_DATA(array), PyArray_STRIDE(array, 0), PyArray_STRIDE(array, 1)};
  }
  int64_t n_rows = PyArray_DIM((PyArrayObject *)arguments[3], 0);
  PyThreadState *thread = PyEval_SaveThread();
  int64_t status = run_plan((const Plan *)plan, scratch, inputs, n_rows, out, doubts, cursor, block_rows);
  PyEval_RestoreThread(thread);
  PyMem_Free(inputs);
  return PyBool_FromLong(status != ANSWERED);
}

MODULE_FUNCTION(list_functions) {
  (void)arguments, (void)count;
  return Py_BuildValue("LLLL", (long long)read_records, (long long)find_key, (long long)run_plan, (long long)run_on_card);
}

MODULE_FUNCTION(fill_key_slots) {
  void *keys;
  if (!has_arguments(count, 1) || !read_pointer(arguments[0], &keys)) return NULL;
  fill_slots(keys);
  return Py_NewRef(Py_None);
}

// As in `engines/cpu/shortcuts.py`.
typedef struct {
  const Plan *plan;
  const Schema *schema;  // for dicts
  char *scratch;
  int64_t most_rows, rows_under_gil, n_columns;
  int64_t answer_type, answer_width;
  int64_t is_busy;  // guarded by the GIL
} Shortcut;

enum { FLOAT32_ROWS, FLOAT64_ROWS, DICTS };

static bool cell_of(PyObject *object, Cell *cell) {
  *cell = (Cell){MISSING};
  if (object == Py_None) return true;
  if (PyFloat_Check(object)) {
    *cell = (Cell){NUMBER, .number = PyFloat_AsDouble(object)};
  } else if (PyUnicode_CheckExact(object)) {
    Py_ssize_t length = 0;
    const char *text = PyUnicode_AsUTF8AndSize(object, &length);
    if (!text) return PyErr_Clear(), false;
    *cell = (Cell){TEXT, .text = text, .length = length};
  } else if (PyLong_CheckExact(object) || PyBool_Check(object)) {
    int overflows;
    int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflows);
    *cell = (Cell){PyBool_Check(object) ? BOOLEAN : INTEGER, .number = (double)integer, .integer = integer};
    return !overflows;
  } else {
    return false;
  }
  return true;
}

// A new reference, or NULL. Of a date it is the ISO text.
static PyObject *value_in(PyObject *dict, PyObject *name, const Field *field) {
  PyObject *object = PyDict_GetItemWithError(dict, name);
  bool is_date = object && field->kind == DATES && object != Py_None && !PyUnicode_CheckExact(object);
  return is_date && !PyFloat_Check(object) ? PyObject_CallMethod(object, "isoformat", NULL) : object ? Py_NewRef(object) : NULL;
}

// A dict that leaves a column out may have no other key, which could be that one misspelt.
static bool read_dict(const Schema *schema, PyObject *names, PyObject *dict, double *row, int64_t reader_stride) {
  int64_t n_known = 0, n_read = 0, n_absent = 0, n_held = 0, place = 0;
  // Readings need every cell at once.
  Cell cells[schema->n_text_steps ? schema->n_fields : 1];
  PyObject *held[schema->n_text_steps ? schema->n_fields : 1];
  bool is_read = true;
  for (; is_read && place < schema->n_fields; ++place) {
    const Field *field = schema->fields + place;
    PyObject *object = held[n_held] = value_in(dict, PyTuple_GetItem(names, place), field);
    Cell *cell = cells + n_held;
    *cell = (Cell){MISSING, .is_absent = !object};
    if (!object && PyErr_Occurred()) PyErr_Clear(), is_read = false;
    if (object && (field->kind != UNREAD || field->is_required)) is_read = cell_of(object, cell);
    is_read = is_read && !(read_cell(schema, field, cell, row + place, reader_stride) & IS_DECLINED);
    n_known += object != NULL;
    if (field->kind != UNREAD) ++*(object ? &n_read : &n_absent);
    if (schema->n_text_steps) ++n_held; else Py_DecRef(object);
  }
  is_read = is_read && !read_texts(schema, cells, row, reader_stride, &place);
  while (n_held) Py_DecRef(held[--n_held]);
  return is_read && n_read && (n_known == PyDict_Size(dict) || (!n_absent && schema->takes_other_keys));
}

// Fills a matrix for each reader.
static bool read_dicts(const Schema *schema, PyObject *names, PyObject *list, int64_t n_rows, double *rows) {
  bool is_read = true;
  for (int64_t row = 0; is_read && row < n_rows; ++row) {
    // A key's own `__eq__` could change the list.
    PyObject *dict = Py_NewRef(row < PyList_Size(list) ? PyList_GetItem(list, row) : Py_None);
    is_read = PyDict_CheckExact(dict) &&
              read_dict(schema, names, dict, rows + row * schema->width, n_rows * schema->width);
    Py_DecRef(dict);
  }
  return is_read;
}

MODULE_FUNCTION(read_dicts_into_array) {
  int64_t schema;
  if (!has_arguments(count, 4) || !read_integer(arguments[0], &schema)) return NULL;
  PyArrayObject *rows = (PyArrayObject *)arguments[3];
  int64_t n_rows = PyArray_DIM(rows, 1);
  return PyBool_FromLong(read_dicts((const Schema *)schema, arguments[1], arguments[2], n_rows, PyArray_DATA(rows)));
}

// A threshold is the Program's last input, and the same for every row.
MODULE_FUNCTION(read_texts_in_lists) {
  int64_t address, field;
  if (!has_arguments(count, 3) || !read_integer(arguments[0], &address)) return NULL;
  const Schema *schema = (const Schema *)address;
  PyArrayObject *out = (PyArrayObject *)arguments[2];
  Cell cells[schema->n_fields];
  bool is_read = true;
  for (int64_t row = 0; is_read && row < PyArray_DIM(out, 0); ++row) {
    for (int64_t place = 0; is_read && place < schema->n_fields; ++place) {
      PyObject *list = PyTuple_GetItem(arguments[1], place);
      is_read = cell_of(list == Py_None ? list : PyList_GetItem(list, row), cells + place);
    }
    is_read = is_read && !read_texts(schema, cells, (double *)PyArray_DATA(out) + row * schema->width, 0, &field);
  }
  return PyBool_FromLong(is_read);
}

static PyObject *answer_of(Shortcut *shortcut, Matrix *inputs, int64_t n_rows, void *threshold) {
  if (threshold) inputs[shortcut->plan->n_inputs - 1] = (Matrix){threshold, 0, sizeof(double)};
  PyArrayObject *answer = new_array((int)shortcut->answer_type, 2, (npy_intp[]){n_rows, shortcut->answer_width});
  if (!answer) return NULL;
  int64_t status = DECLINED;
  if (!shortcut->is_busy) {
    char *out = PyArray_DATA(answer);
    shortcut->is_busy = true;
    PyThreadState *thread = n_rows > shortcut->rows_under_gil ? PyEval_SaveThread() : NULL;
    status = run_plan(shortcut->plan, shortcut->scratch, inputs, n_rows, out, NULL, NULL, INT64_MAX);
    if (thread) PyEval_RestoreThread(thread);
    shortcut->is_busy = false;
  }
  if (status == ANSWERED) return (PyObject *)answer;
  Py_DecRef((PyObject *)answer);
  return Py_NewRef(Py_None);
}

static PyObject *answer_dicts(Shortcut *shortcut, PyObject *names, PyObject *list, void *threshold) {
  int64_t n_rows = PyList_Size(list), n_readers = shortcut->schema->n_readers, width = shortcut->schema->width;
  if (!n_rows || n_rows > shortcut->most_rows || !PyDict_CheckExact(PyList_GetItem(list, 0))) return Py_NewRef(Py_None);
  Matrix *inputs = PyMem_Malloc((size_t)(n_readers + 1) * sizeof *inputs + (size_t)(n_readers * n_rows * width) * 8);
  if (!inputs) return PyErr_NoMemory();
  double *rows = (double *)(inputs + n_readers + 1);
  for (int64_t reader = 0; reader < n_readers; ++reader) {
    inputs[reader] = (Matrix){(char *)(rows + reader * n_rows * width), width * 8, 8};
  }
  bool is_read = read_dicts(shortcut->schema, names, list, n_rows, rows);
  PyObject *answer = is_read ? answer_of(shortcut, inputs, n_rows, threshold) : Py_NewRef(Py_None);
  PyMem_Free(inputs);
  return answer;
}

// Takes an int64 array with the address of a Shortcut, or 0, for each form of rows; the columns' names; what keeps
// those alive; the rows; and a threshold's doubles, or None.
MODULE_FUNCTION(answer_at_once) {
  void *threshold;
  if (!has_arguments(count, 5) || !read_pointer(arguments[4], &threshold)) return NULL;
  Shortcut **shortcuts = PyArray_DATA((PyArrayObject *)arguments[0]);
  PyObject *given = arguments[3];
  if (PyList_CheckExact(given) && shortcuts[DICTS]) {
    return answer_dicts(shortcuts[DICTS], arguments[1], given, threshold);
  }
  PyArrayObject *floats = plain_array(given, NPY_FLOAT32, 2);
  PyArrayObject *rows = floats ? floats : plain_array(given, NPY_FLOAT64, 2);
  Shortcut *shortcut = rows ? shortcuts[floats ? FLOAT32_ROWS : FLOAT64_ROWS] : NULL;
  if (!shortcut || PyArray_DIM(rows, 0) > shortcut->most_rows || PyArray_DIM(rows, 1) != shortcut->n_columns) {
    return Py_NewRef(Py_None);
  }
  int64_t size = floats ? 4 : 8;
  Matrix inputs[shortcut->plan->n_inputs];
  for (int64_t place = 0; place < shortcut->plan->n_inputs; ++place) {
    inputs[place] = (Matrix){PyArray_DATA(rows), size * shortcut->n_columns, size};
  }
  return answer_of(shortcut, inputs, PyArray_DIM(rows, 0), threshold);
}
