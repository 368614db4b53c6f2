// The part of Python 3.11's stable ABI that the runtime and NumPy's headers use, for building on a machine that lacks
// Python's own headers, as Debian does without python3-dev. Tests hold each declaration to the real one.
#pragma once

#ifndef Py_PYTHON_H
#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef intptr_t Py_ssize_t, Py_hash_t, Py_intptr_t;
typedef uintptr_t Py_uintptr_t;
typedef struct _typeobject PyTypeObject;
typedef struct _ts PyThreadState;
typedef struct {
  Py_ssize_t ob_refcnt;
  PyTypeObject *ob_type;
} PyObject;
typedef struct {
  int slot;
  void *pfunc;
} PyType_Slot;

typedef PyObject *(*PyCFunction)(PyObject *, PyObject *);
typedef struct {
  const char *ml_name;
  PyCFunction ml_meth;
  int ml_flags;
  const char *ml_doc;
} PyMethodDef;
typedef struct {
  struct {
    PyObject ob_base;
    PyObject *(*m_init)(void);
    Py_ssize_t m_index;
    PyObject *m_copy;
  } m_base;
  const char *m_name, *m_doc;
  Py_ssize_t m_size;
  PyMethodDef *m_methods;
  void *m_slots, *m_traverse, *m_clear, *m_free;
} PyModuleDef;

#define PY_VERSION_HEX 0x030B0000
#define Py_LIMITED_API 0x030B0000
#define PY_LONG_LONG long long
#define Py_USING_UNICODE
#define METH_O 0x8
#define METH_FASTCALL 0x80
#define PyObject_HEAD PyObject ob_base;
#define PyModuleDef_HEAD_INIT {{1, NULL}, NULL, 0, NULL}
#define Py_UNUSED(name) unused_##name __attribute__((unused))
#define Py_None (&_Py_NoneStruct)
#define Py_True ((PyObject *)&_Py_TrueStruct)
#define Py_TYPE(object) (((PyObject *)(object))->ob_type)
#define Py_INCREF(object) Py_IncRef((PyObject *)(object))
#define Py_DECREF(object) Py_DecRef((PyObject *)(object))
#define Py_XDECREF Py_DECREF
#define PyObject_TypeCheck(object, type) (Py_TYPE(object) == (type) || PyType_IsSubtype(Py_TYPE(object), type))
#define PyBool_Check(object) (Py_TYPE(object) == &PyBool_Type)
#define PyBytes_CheckExact(object) (Py_TYPE(object) == &PyBytes_Type)
#define PyCapsule_CheckExact(object) (Py_TYPE(object) == &PyCapsule_Type)
#define PyDict_CheckExact(object) (Py_TYPE(object) == &PyDict_Type)
#define PyFloat_Check(object) PyObject_TypeCheck(object, &PyFloat_Type)
#define PyFloat_CheckExact(object) (Py_TYPE(object) == &PyFloat_Type)
#define PyList_CheckExact(object) (Py_TYPE(object) == &PyList_Type)
#define PyLong_CheckExact(object) (Py_TYPE(object) == &PyLong_Type)
#define PyTuple_CheckExact(object) (Py_TYPE(object) == &PyTuple_Type)
#define PyUnicode_CheckExact(object) (Py_TYPE(object) == &PyUnicode_Type)

extern struct _longobject _Py_TrueStruct;
PyObject *Py_NewRef(PyObject *);
#endif

extern PyObject _Py_NoneStruct;
extern PyTypeObject PyBool_Type, PyBytes_Type, PyCapsule_Type, PyDict_Type, PyFloat_Type, PyList_Type, PyLong_Type,
    PyTuple_Type, PyUnicode_Type;
extern PyObject *PyExc_AttributeError, *PyExc_ImportError, *PyExc_ModuleNotFoundError, *PyExc_RuntimeError,
    *PyExc_TypeError, *PyExc_ValueError;

PyObject *PyBool_FromLong(long);
char *PyBytes_AsString(PyObject *);
PyObject *PyBytes_FromStringAndSize(const char *, Py_ssize_t);
PyObject *PyCMethod_New(PyMethodDef *, PyObject *, PyObject *, PyTypeObject *);
void *PyCapsule_GetPointer(PyObject *, const char *);
PyObject *PyCapsule_New(void *, const char *, void (*)(PyObject *));
PyObject *PyDict_GetItemWithError(PyObject *, PyObject *);
PyObject *PyDict_New(void);
int PyDict_SetItem(PyObject *, PyObject *, PyObject *);
Py_ssize_t PyDict_Size(PyObject *);
void PyErr_Clear(void);
int PyErr_ExceptionMatches(PyObject *);
PyObject *PyErr_Format(PyObject *, const char *, ...);
PyObject *PyErr_NoMemory(void);
PyObject *PyErr_Occurred(void);
void PyErr_Print(void);
void PyErr_SetString(PyObject *, const char *);
void PyEval_RestoreThread(PyThreadState *);
PyThreadState *PyEval_SaveThread(void);
double PyFloat_AsDouble(PyObject *);
PyObject *PyImport_ImportModule(const char *);
PyObject *PyList_GetItem(PyObject *, Py_ssize_t);
Py_ssize_t PyList_Size(PyObject *);
long long PyLong_AsLongLong(PyObject *);
long long PyLong_AsLongLongAndOverflow(PyObject *, int *);
PyObject *PyLong_FromLongLong(long long);
void PyMem_Free(void *);
void *PyMem_Malloc(size_t);
PyObject *PyModuleDef_Init(PyModuleDef *);
PyObject *PyObject_CallFunctionObjArgs(PyObject *, ...);
PyObject *PyObject_CallMethod(PyObject *, const char *, const char *, ...);
PyObject *PyObject_CallNoArgs(PyObject *);
PyObject *PyObject_GetAttrString(PyObject *, const char *);
int PySet_Add(PyObject *, PyObject *);
PyObject *PySet_New(PyObject *);
PyObject *PyTuple_GetItem(PyObject *, Py_ssize_t);
Py_ssize_t PyTuple_Size(PyObject *);
int PyType_IsSubtype(PyTypeObject *, PyTypeObject *);
const char *PyUnicode_AsUTF8AndSize(PyObject *, Py_ssize_t *);
PyObject *PyUnicode_FromString(const char *);
PyObject *Py_BuildValue(const char *, ...);
void Py_DecRef(PyObject *);
void Py_IncRef(PyObject *);
