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
  return Py_BuildValue("LLLL", (long long)read_records, (long long)find_key, (long long)run_plan,
                       (long long)run_on_card);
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
  int64_t answer_type, answer_width, base_width;
  int64_t is_busy;  // guarded by the GIL
} Shortcut;

enum { FLOAT32_ROWS, FLOAT64_ROWS, DICTS, WITH_BASE };
enum { ADDRESSES, NAMES };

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

// What a call gives besides its rows. A threshold is the Program's last input, and the same for every row.
typedef struct {
  PyObject *base;
  void *threshold;
  bool is_flat;
} Options;

static PyObject *answer_of(Shortcut *shortcut, Matrix *inputs, int64_t n_rows, Options options) {
  if (options.threshold) inputs[shortcut->plan->n_inputs - 1] = (Matrix){options.threshold, 0, sizeof(double)};
  npy_intp shape[] = {options.is_flat ? n_rows * shortcut->answer_width : n_rows, shortcut->answer_width};
  PyArrayObject *answer = new_array((int)shortcut->answer_type, options.is_flat ? 1 : 2, shape);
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

static PyObject *answer_dicts(Shortcut *shortcut, PyObject *names, PyObject *list, Options options) {
  int64_t n_rows = PyList_Size(list), n_readers = shortcut->schema->n_readers, width = shortcut->schema->width;
  if (!n_rows || n_rows > shortcut->most_rows || !PyDict_CheckExact(PyList_GetItem(list, 0))) return Py_NewRef(Py_None);
  Matrix *inputs = PyMem_Malloc((size_t)(n_readers + 1) * sizeof *inputs + (size_t)(n_readers * n_rows * width) * 8);
  if (!inputs) return PyErr_NoMemory();
  double *rows = (double *)(inputs + n_readers + 1);
  for (int64_t reader = 0; reader < n_readers; ++reader) {
    inputs[reader] = (Matrix){(char *)(rows + reader * n_rows * width), width * 8, 8};
  }
  bool is_read = read_dicts(shortcut->schema, names, list, n_rows, rows);
  PyObject *answer = is_read ? answer_of(shortcut, inputs, n_rows, options) : Py_NewRef(Py_None);
  PyMem_Free(inputs);
  return answer;
}

static PyArrayObject *plain_floats(PyObject *object, int n_dimensions) {
  PyArrayObject *floats = plain_array(object, NPY_FLOAT32, n_dimensions);
  return floats ? floats : plain_array(object, NPY_FLOAT64, n_dimensions);
}

// A model that takes base margins reads one matrix.
static PyObject *answer_from_base(Shortcut *shortcut, Matrix rows, int64_t n_rows, Options options) {
  PyArrayObject *matrix = plain_floats(options.base, 2), *given = matrix ? matrix : plain_floats(options.base, 1);
  if (!given || PyArray_DIM(given, 0) != n_rows || (matrix ? PyArray_DIM(given, 1) : 1) != shortcut->base_width) {
    return Py_NewRef(Py_None);
  }
  PyObject *base = PyArray_FromArray(given, PyArray_DescrFromType(NPY_FLOAT64), 0);
  if (!base) return NULL;
  Matrix inputs[] = {rows, {PyArray_DATA((PyArrayObject *)base), 8 * shortcut->base_width, 8}};
  PyObject *answer = answer_of(shortcut, inputs, n_rows, options);
  Py_DecRef(base);
  return answer;
}

// None for rows that take the long way.
static PyObject *answer_by(PyObject *shortcuts, PyObject *given, Options options) {
  Shortcut **by_form = PyArray_DATA((PyArrayObject *)PyTuple_GetItem(shortcuts, ADDRESSES));
  const bool has_base = options.base != Py_None;
  if (PyList_CheckExact(given) && by_form[DICTS] && !has_base) {
    return answer_dicts(by_form[DICTS], PyTuple_GetItem(shortcuts, NAMES), given, options);
  }
  PyArrayObject *rows = plain_floats(given, 2);
  const int64_t size = rows && PyArray_TYPE(rows) == NPY_FLOAT32 ? 4 : 8;
  Shortcut *shortcut = rows ? by_form[(size == 4 ? FLOAT32_ROWS : FLOAT64_ROWS) + WITH_BASE * has_base] : NULL;
  if (!shortcut || PyArray_DIM(rows, 0) > shortcut->most_rows || PyArray_DIM(rows, 1) != shortcut->n_columns) {
    return Py_NewRef(Py_None);
  }
  Matrix matrix = {PyArray_DATA(rows), size * shortcut->n_columns, size}, inputs[shortcut->plan->n_inputs];
  if (has_base) return answer_from_base(shortcut, matrix, PyArray_DIM(rows, 0), options);
  for (int64_t place = 0; place < shortcut->plan->n_inputs; ++place) inputs[place] = matrix;
  return answer_of(shortcut, inputs, PyArray_DIM(rows, 0), options);
}

MODULE_FUNCTION(answer_at_once) {
  Options options = {.base = Py_None};
  if (!has_arguments(count, 3) || !read_pointer(arguments[2], &options.threshold)) return NULL;
  return answer_by(arguments[0], arguments[1], options);
}

// `self` has the arguments of `with_shortcuts`.
static PyObject *ask(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
  if (!has_arguments(count, 4)) return NULL;
  PyObject *question = arguments[0], *rows = arguments[1], *base = arguments[2], *is_flat = arguments[3];
  PyObject *shortcuts = PyDict_GetItemWithError(PyTuple_GetItem(self, 0), question);
  if (shortcuts) {
    // Another thread may empty the table meanwhile.
    Py_IncRef(shortcuts);
    PyObject *counts = PyList_CheckExact(rows) ? PyObject_CallNoArgs(PyTuple_GetItem(self, 1)) : Py_NewRef(Py_None);
    const Options options = {base, NULL, is_flat == Py_True};
    PyObject *answer = counts == Py_None ? answer_by(shortcuts, rows, options) : counts ? Py_NewRef(Py_None) : NULL;
    Py_DECREF(shortcuts);
    Py_XDECREF(counts);
    if (answer != Py_None) return answer;
    Py_DECREF(answer);
  }
  return PyObject_CallFunctionObjArgs(PyTuple_GetItem(self, 2), question, rows, base, is_flat, NULL);
}

MODULE_FUNCTION(with_shortcuts) {
  static PyMethodDef method = {"ask", (PyCFunction)(void (*)(void))ask, METH_FASTCALL, NULL};
  PyObject *self = has_arguments(count, 3) ? Py_BuildValue("OOO", arguments[0], arguments[1], arguments[2]) : NULL;
  PyObject *function = self ? PyCMethod_New(&method, self, NULL, NULL) : NULL;
  Py_DecRef(self);
  return function;
}
