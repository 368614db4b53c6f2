"""Raw pointers for kernels, and plans: tuples of arrays and numbers that a kernel gets as one address.

Numba spends about 0.1 microseconds on each array argument, and one row takes only a few in all.
"""

import operator
from collections.abc import Iterator
from typing import Annotated, Any, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import NativeValue, intrinsic, lower_builtin, models, register_model, unbox
from numpy.typing import NDArray

CACHE_LINE = 64

# An array in a plan; inside a kernel, a pointer to its first element.
Bytes = Annotated[Any, np.uint8]
Shorts = Annotated[Any, np.uint16]
Int32s = Annotated[Any, np.int32]
Int64s = Annotated[Any, np.int64]
Float32s = Annotated[Any, np.float32]
Float64s = Annotated[Any, np.float64]


class Pointer(types.Type):
    """Supports `p[i]`, `p[i] = x` and `p + i`. Integers are read as int64, so that signs never mix."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.read_as = types.int64 if isinstance(dtype, types.Integer) else dtype
        super().__init__(f"Pointer({dtype})")


DATA = Pointer(types.uint8)
"""The type of a kernel argument that takes a contiguous NumPy array, or None for a null pointer."""


@register_model(Pointer)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pointer: Pointer) -> None:
        super().__init__(manager, pointer, manager.lookup(pointer.dtype).get_data_type().as_pointer())


@unbox(Pointer)
def _unbox_array(pointer: Pointer, array: Any, boxing: Any) -> Any:
    builder, pointer_type = boxing.builder, boxing.context.get_value_type(pointer)
    result = numba.core.cgutils.alloca_once_value(builder, pointer_type(None))
    with builder.if_then(builder.icmp_unsigned("!=", array, boxing.pyapi.borrow_none())):
        # PyArray_DATA: NumPy's ABI puts the data pointer right after the object's header.
        field = builder.gep(builder.bitcast(array, ir.IntType(8).as_pointer()), [ir.IntType(64)(object.__basicsize__)])
        builder.store(builder.load(builder.bitcast(field, pointer_type.as_pointer())), result)
    return NativeValue(builder.load(result))


@infer_global(operator.getitem)
class _Read(AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        return signature(args[0].read_as, args[0], types.int64) if isinstance(args[0], Pointer) else None


@infer_global(operator.setitem)
class _Write(AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        return signature(types.none, args[0], types.int64, args[0].dtype) if isinstance(args[0], Pointer) else None


@infer_global(operator.add)
@infer_global(operator.iadd)
class _Advance(AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        return signature(args[0], args[0], types.int64) if isinstance(args[0], Pointer) else None


@lower_builtin(operator.getitem, Pointer, types.Integer)
def _read(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return context.cast(builder, builder.load(builder.gep(args[0], [args[1]])), sig.args[0].dtype, sig.return_type)


@lower_builtin(operator.setitem, Pointer, types.Integer, types.Any)
def _write(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    builder.store(args[2], builder.gep(args[0], [args[1]]))
    return context.get_dummy_value()


@lower_builtin(operator.add, Pointer, types.Integer)
@lower_builtin(operator.iadd, Pointer, types.Integer)
def _advance(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return builder.gep(args[0], [args[1]])


@intrinsic
def pointer_to(_: Any, dtype: Any, pointer: Any) -> Any:
    """The same address, read as another type."""
    result = Pointer(dtype.dtype)
    return result(dtype, pointer), lambda context, builder, _, args: builder.bitcast(
        args[1], context.get_value_type(result)
    )


@intrinsic(prefer_literal=True)
def local_integers(_: Any, size: Any) -> Any:
    """An int64 array on the stack. Indexed only by loops of constant length, it lives in registers."""
    return Pointer(types.int64)(size), lambda _, builder, __, ___: numba.core.cgutils.alloca_once(
        builder, ir.IntType(64), size.literal_value
    )


@intrinsic
def is_null(_: Any, pointer: Any) -> Any:
    return types.boolean(pointer), lambda _, builder, __, args: numba.core.cgutils.is_null(builder, args[0])


@intrinsic
def fetch_add(_: Any, counter: Any, step: Any) -> Any:
    """Atomically adds to an int64, and returns what it held."""
    return types.int64(counter, types.int64), lambda _, builder, __, args: builder.atomic_rmw("add", *args, "monotonic")


@intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address, flag = builder.bitcast(args[0], ir.IntType(8).as_pointer()), ir.IntType(32)
        declared = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = numba.core.cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(3), flag(1)])
        return context.get_dummy_value()

    return types.none(pointer), emit


@intrinsic
def open_plan(_: Any, kind: Any, address: Any) -> Any:
    """The plan of that NamedTuple class which `PackedPlan` left at the address."""
    result = _numba_type(kind.instance_class)
    return result(kind, address), lambda context, builder, _, args: builder.load(
        builder.bitcast(args[1], context.get_value_type(result).as_pointer())
    )


class PackedPlan:
    """A plan laid out as 8-byte words, for `open_plan`. It keeps the arrays alive that the words point to."""

    def __init__(self, plan: Any) -> None:
        self._arrays: list[NDArray[Any]] = []
        self.words = np.array(list(self._flatten(plan, type(plan))), np.int64)

    def _flatten(self, value: Any, hint: Any) -> Iterator[int]:
        if hint is float:
            yield int(np.float64(value).view(np.int64))
        elif hint in (int, bool):
            yield int(value)
        elif hasattr(hint, "__metadata__"):
            array = aligned_zeros(np.size(value), hint.__metadata__[0])
            array[:] = np.ravel(value)
            self._arrays.append(array)
            yield array.ctypes.data
        else:
            for part, part_hint in zip(value, _field_hints(hint), strict=True):
                yield from self._flatten(part, part_hint)


def aligned_zeros(size: int, dtype: Any = np.uint8) -> NDArray[Any]:
    """An array that starts on a cache line, with a spare line after it for vector loads that overshoot."""
    n_bytes = size * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + 2 * CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % CACHE_LINE
    return raw[skip : skip + n_bytes].view(dtype)


def carve(*sizes: int) -> list[int]:
    """Where parts of these sizes in bytes start in one scratch buffer, each on a cache line; last, its size."""
    return [0, *np.cumsum([-(-size // CACHE_LINE) * CACHE_LINE for size in sizes]).tolist()]


def _field_hints(kind: Any) -> list[Any]:
    return list(get_type_hints(kind, include_extras=True).values())


def _numba_type(hint: Any) -> Any:
    if hint in (int, bool, float):
        return types.float64 if hint is float else types.int64
    if hasattr(hint, "__metadata__"):
        return Pointer(numba.from_dtype(np.dtype(hint.__metadata__[0])))
    return types.NamedTuple([_numba_type(part) for part in _field_hints(hint)], hint)
