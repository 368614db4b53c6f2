"""SIMD vectors for Numba, as portable LLVM IR that each processor splits into its own registers.

Vectors take the usual operators, with a vector or a number on the right. A comparison gives a mask.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

_INDEX = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def emit_shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    """Lane `i` of the result is lane `order[i]` of `first` and `second` laid end to end."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, len(order)), list(order)))


def emit_call(builder: Any, name: str, result: Any, args: Any) -> Any:
    declared = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), args)


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, wanted.dtype), _INDEX(0))
    return emit_shuffle(builder, first, empty, [0] * wanted.lanes)


def _define(operations: tuple[Any, ...], emit: Any, gives_mask: bool = False) -> None:
    class Template(AbstractTemplate):
        def generic(self, args: Any, _: Any) -> Any:
            left, right = args
            if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
                return signature(Vector(types.boolean, left.lanes) if gives_mask else left, left, right)
            return None

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        vector = sig.args[0]
        return emit(builder, vector.dtype, args[0], _as_vector(context, builder, args[1], sig.args[1], vector))

    for operation in operations:
        infer_global(operation)(Template)
        lower_builtin(operation, Vector, Vector)(lower)
        lower_builtin(operation, Vector, types.Number)(lower)


def _define_arithmetic(name: str, signed: str, unsigned: str, floating: str) -> None:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            return getattr(builder, floating)(left, right, flags=["contract"])
        return getattr(builder, signed if getattr(dtype, "signed", False) else unsigned)(left, right)

    _define((getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")), emit)


def _define_comparison(operation: Any, symbol: str) -> None:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, left, right)
        return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, left, right)

    _define((operation,), emit, gives_mask=True)


for _instructions in (
    ("add", "add", "add", "fadd"),
    ("sub", "sub", "sub", "fsub"),
    ("mul", "mul", "mul", "fmul"),
    ("truediv", "", "", "fdiv"),
    ("and", "and_", "and_", ""),
    ("or", "or_", "or_", ""),
    ("xor", "xor", "xor", ""),
    ("lshift", "shl", "shl", ""),
    ("rshift", "ashr", "lshr", ""),
):
    _define_arithmetic(*_instructions)
for _name, _symbol in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define_comparison(getattr(operator, _name), _symbol)


@intrinsic(prefer_literal=True)
def load(_: Any, pointer: Any, lanes: Any) -> Any:
    result = Vector(pointer.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(args[0], context.get_value_type(result).as_pointer()), align=1)

    return result(pointer, lanes), emit


@intrinsic
def load_like(_: Any, pointer: Any, model: Any) -> Any:
    """A vector of the same type as `model`, whatever the pointer's type."""
    return model(pointer, model), lambda _, builder, __, args: builder.load(
        builder.bitcast(args[0], args[1].type.as_pointer()), align=1
    )


@intrinsic
def store(_: Any, pointer: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        builder.store(args[1], builder.bitcast(args[0], args[1].type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(pointer, vector), emit


@intrinsic(prefer_literal=True)
def splat(_: Any, dtype: Any, lanes: Any, value: Any) -> Any:
    result = Vector(dtype.dtype, lanes.literal_value)
    return result(dtype, lanes, value), lambda context, builder, _, args: _as_vector(
        context, builder, args[2], value, result
    )


@intrinsic
def splat_like(_: Any, model: Any, value: Any) -> Any:
    return model(model, value), lambda context, builder, _, args: _as_vector(context, builder, args[1], value, model)


@intrinsic
def vector_of(_: Any, numbers: Any) -> Any:
    result = Vector(numbers.dtype, len(numbers))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector = ir.Constant(context.get_value_type(result), ir.Undefined)
        for lane in range(result.lanes):
            vector = builder.insert_element(vector, builder.extract_value(args[0], lane), _INDEX(lane))
        return vector

    return result(numbers), emit


@intrinsic
def size_of(_: Any, vector: Any) -> Any:
    """In bytes, as a constant."""
    return types.int64(vector), lambda *_: ir.IntType(64)(vector.lanes * vector.dtype.bitwidth // 8)


@intrinsic
def lanes_of(_: Any, vector: Any) -> Any:
    return types.int64(vector), lambda *_: ir.IntType(64)(vector.lanes)


@intrinsic
def bits_as_signs(_: Any, bits: Any, model: Any) -> Any:
    """Integers shaped like `model`; lane `i` is negative if bit `i` is set."""
    width = model.dtype.bitwidth
    result = Vector(types.Integer.from_bitwidth(width), model.lanes)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        repeated = _as_vector(context, builder, args[0], types.int64, result)
        return builder.shl(repeated, ir.Constant(repeated.type, [width - 1 - lane for lane in range(model.lanes)]))

    return result(types.int64, model), emit


@intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Lane by lane. `chosen` may be a number."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(args[0], _as_vector(context, builder, args[1], chosen, other), args[2])

    return other(mask, chosen, other), emit


@intrinsic
def choose(_: Any, condition: Any, chosen: Any, other: Any) -> Any:
    """`chosen if condition else other` for integers, kept from becoming a branch."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        result = builder.select(*args)
        result.set_metadata("unpredictable", builder.module.add_metadata([]))
        return result

    return types.int64(types.boolean, types.int64, types.int64), emit


@intrinsic
def reinterpret(_: Any, dtype: Any, vector: Any) -> Any:
    """The same bits as lanes of another type."""
    result = Vector(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)
    return result(dtype, vector), lambda context, builder, _, args: builder.bitcast(
        args[1], context.get_value_type(result)
    )


@intrinsic
def convert(_: Any, dtype: Any, vector: Any) -> Any:
    """Each lane as another float or integer type: named, or a vector's or pointer's. Signs extend; True is -1."""
    result = Vector(dtype.dtype, vector.lanes)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        if result == vector:
            return args[1]
        grows = result.dtype.bitwidth > getattr(vector.dtype, "bitwidth", 1)
        if isinstance(result.dtype, types.Float) and isinstance(vector.dtype, types.Integer):
            instruction = builder.sitofp
        elif isinstance(result.dtype, types.Float):
            instruction = builder.fpext if grows else builder.fptrunc
        else:
            instruction = builder.sext if grows else builder.trunc
        return instruction(args[1], context.get_value_type(result))

    return result(dtype, vector), emit


@intrinsic
def saturating_difference(_: Any, left: Any, right: Any) -> Any:
    name = f"llvm.ssub.sat.v{left.lanes}i{left.dtype.bitwidth}"
    return left(left, right), lambda _, builder, __, args: emit_call(builder, name, args[0].type, args)


def _emit_by_halves(builder: Any, value: Any, combine: Any) -> Any:
    while (half := value.type.count // 2) > 0:
        value = combine(*(emit_shuffle(builder, value, value, range(start, start + half)) for start in (0, half)))
    return builder.extract_element(value, _INDEX(0))


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of a float vector's lanes, by halves."""
    return vector.dtype(vector), lambda _, builder, __, args: _emit_by_halves(builder, args[0], builder.fadd)


@intrinsic
def greatest(_: Any, vector: Any) -> Any:
    """Among a float vector's lanes, of which none is NaN."""
    return vector.dtype(vector), lambda _, builder, __, args: _emit_by_halves(
        builder, args[0], lambda low, high: builder.select(builder.fcmp_ordered(">", low, high), low, high)
    )
