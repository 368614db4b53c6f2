"""The way into a kernel from Python: a built-in function, as LLVM IR. Through ctypes a call would cost microseconds.

It reads an array's address straight from the object, where NumPy's ABI puts it: right after the header.
"""

from collections.abc import Sequence

KERNEL_SYMBOL, METHOD_SYMBOL = "filbert_kernel", "filbert_method"

PYTHON_FUNCTIONS = {
    "PyErr_BadArgument": "i32 @{}()",
    "PyErr_Occurred": "i8* @{}()",
    "PyEval_RestoreThread": "void @{}(i8*)",
    "PyEval_SaveThread": "i8* @{}()",
    "PyLong_AsLongLong": "i64 @{}(i8*)",
    "PyLong_FromLongLong": "i8* @{}(i64)",
}
_METH_FASTCALL = 0x80

_MODULE = """
{declarations}
declare i64 @{kernel}({types})

@name = private constant [7 x i8] c"kernel\\00"
@{method} = constant {{[7 x i8]*, i8* (i8*, i8**, i64)*, i32, i8*}}
    {{[7 x i8]* @name, i8* (i8*, i8**, i64)* @enter, i32 {flags}, i8* null}}

define internal i8* @data_of(i8* %array, i8* %none) {{
  %is_none = icmp eq i8* %array, %none
  br i1 %is_none, label %absent, label %present
absent:
  ret i8* null
present:
  %field = getelementptr i8, i8* %array, i64 {header}
  %typed = bitcast i8* %field to i8**
  %data = load i8*, i8** %typed
  ret i8* %data
}}

; The function is bound to None, which so arrives as its `self`.
define internal i8* @enter(i8* %none, i8** %objects, i64 %count) {{
  %is_counted = icmp eq i64 %count, {count}
  br i1 %is_counted, label %read, label %miscounted
miscounted:
  call i32 @PyErr_BadArgument()
  ret i8* null
read:
{reads}
  %error = call i8* @PyErr_Occurred()
  %is_read = icmp eq i8* %error, null
  br i1 %is_read, label %run, label %unread
unread:
  ret i8* null
run:
  %thread = call i8* @PyEval_SaveThread()
  %result = call i64 @{kernel}({arguments})
  call void @PyEval_RestoreThread(i8* %thread)
  %boxed = call i8* @PyLong_FromLongLong(i64 %result)
  ret i8* %boxed
}}
"""
_READ = """
  %place{0} = getelementptr i8*, i8** %objects, i64 {0}
  %object{0} = load i8*, i8** %place{0}
  %argument{0} = call """
_AS_INTEGER, _AS_POINTER = "i64 @PyLong_AsLongLong(i8* %object{0})", "i8* @data_of(i8* %object{0}, i8* %none)"


def entry_ir(are_integers: Sequence[bool]) -> str:
    """For a kernel whose arguments are each an int64 or a pointer."""
    types = ["i64" if is_integer else "i8*" for is_integer in are_integers]
    reads = [_READ + (_AS_INTEGER if is_integer else _AS_POINTER) for is_integer in are_integers]
    return _MODULE.format(
        declarations="\n".join(f"declare {text.format(name)}" for name, text in PYTHON_FUNCTIONS.items()),
        kernel=KERNEL_SYMBOL,
        method=METHOD_SYMBOL,
        flags=_METH_FASTCALL,
        header=object.__basicsize__,
        count=len(types),
        types=", ".join(types),
        reads="".join(read.format(place) for place, read in enumerate(reads)),
        arguments=", ".join(f"{kind} %argument{place}" for place, kind in enumerate(types)),
    )
