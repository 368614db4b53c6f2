"""Raw pointers for kernels, and the plans that they point to."""

import operator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

from filbert.engines.cpu.plans import field_hints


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
    return Pointer(types.int64)(size), lambda _, builder, __, ___: cgutils.alloca_once(
        builder, ir.IntType(64), size.literal_value
    )


@intrinsic
def is_null(_: Any, pointer: Any) -> Any:
    return types.boolean(pointer), lambda _, builder, __, args: cgutils.is_null(builder, args[0])


@intrinsic
def fetch_add(_: Any, counter: Any, step: Any) -> Any:
    """Atomically adds to an int64, and returns what it held."""
    return types.int64(counter, types.int64), lambda _, builder, __, args: builder.atomic_rmw("add", *args, "monotonic")


@intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address, flag = builder.bitcast(args[0], ir.IntType(8).as_pointer()), ir.IntType(32)
        declared = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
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


def _numba_type(hint: Any) -> Any:
    if hint in (int, bool, float):
        return types.float64 if hint is float else types.int64
    if hasattr(hint, "__metadata__"):
        return Pointer(numba.from_dtype(np.dtype(hint.__metadata__[0])))
    return types.NamedTuple([_numba_type(part) for part in field_hints(hint)], hint)
