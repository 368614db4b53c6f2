// The shortest way from Python to a forest's kernel and back, for one row of a matrix.
#include "arrays.h"

#include "kernels.h"
#include "module.h"

typedef struct {
  ForestKernel *kernel;
  int64_t plan, form;
  void *scratch;
  int row_type, answer_type, answer_dimensions;
  npy_intp n_features, answer_shape[2];
  bool releases_gil;
  bool is_busy;  // Guarded by the GIL.
} RowCall;

// The answer; or None for anything but such a row, for a near tie, and while another thread has the scratch.
static PyObject *answer_row(PyObject *self, PyObject *given) {
  RowCall *call = PyCapsule_GetPointer(self, NULL);
  PyArrayObject *row = plain_array(given, call->row_type, 2);
  if (!row || PyArray_DIM(row, 0) != 1 || PyArray_DIM(row, 1) != call->n_features) return Py_NewRef(Py_None);
  PyArrayObject *answer = new_array(call->answer_type, call->answer_dimensions, call->answer_shape);
  if (!answer) return NULL;
  if (!call->is_busy) {
    void *cells = PyArray_DATA(row), *out = PyArray_DATA(answer);
    call->is_busy = true;
    PyThreadState *thread = call->releases_gil ? PyEval_SaveThread() : NULL;
    const int64_t n_unsettled = call->kernel((void *)call->plan, call->scratch, cells, 1, call->form, NULL, out, NULL);
    if (thread) PyEval_RestoreThread(thread);
    call->is_busy = false;
    if (!n_unsettled) return (PyObject *)answer;
  }
  Py_DecRef((PyObject *)answer);
  return Py_NewRef(Py_None);
}

static void free_call(PyObject *self) { PyMem_Free(PyCapsule_GetPointer(self, NULL)); }

// The kernel and its plan are addresses. `row` and `answer` are arrays like those that the function is to take and
// give, and `owner` is whatever must live as long as it does.
MODULE_FUNCTION(new_row_function) {
  static PyMethodDef method = {"answer_row", answer_row, METH_O, NULL};
  RowCall call = {0};
  int64_t kernel, releases_gil;
  if (!has_arguments(count, 8) || !read_integer(arguments[0], &kernel) || !read_integer(arguments[1], &call.plan) ||
      !read_pointer(arguments[2], &call.scratch) || !read_integer(arguments[3], &call.form) ||
      !read_integer(arguments[6], &releases_gil)) {
    return NULL;
  }
  PyArrayObject *row = (PyArrayObject *)arguments[4], *answer = (PyArrayObject *)arguments[5];
  if (!PyArray_Check(arguments[4]) || !PyArray_Check(arguments[5]) || PyArray_NDIM(row) != 2 ||
      PyArray_NDIM(answer) > 2) {
    return PyErr_Format(PyExc_TypeError, "expected a matrix of one row, and an answer of at most two dimensions");
  }
  call.kernel = (ForestKernel *)kernel;
  call.releases_gil = releases_gil;
  call.row_type = PyArray_TYPE(row);
  call.n_features = PyArray_DIM(row, 1);
  call.answer_type = PyArray_TYPE(answer);
  call.answer_dimensions = PyArray_NDIM(answer);
  for (int axis = 0; axis < call.answer_dimensions; ++axis) call.answer_shape[axis] = PyArray_DIM(answer, axis);

  RowCall *kept = PyMem_Malloc(sizeof call);
  if (!kept) return PyErr_NoMemory();
  *kept = call;
  PyObject *self = PyCapsule_New(kept, NULL, free_call);
  if (!self) PyMem_Free(kept);
  // A function keeps alive whatever is given as its module.
  PyObject *function = self ? PyCMethod_New(&method, self, arguments[7], NULL) : NULL;
  Py_DecRef(self);
  return function;
}
