"""Between a vector's lanes and the bits of an integer."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from filbert.engines.cpu.native import instruction_sets
from filbert.engines.cpu.simd import target
from filbert.engines.cpu.simd.vectors import Vector, emit_shuffle


@intrinsic
def any_bit(_: Any, vector: Any) -> Any:
    whole = ir.IntType(vector.lanes * vector.dtype.bitwidth)
    return types.boolean(vector), lambda _, builder, __, args: builder.icmp_unsigned(
        "!=", builder.bitcast(args[0], whole), whole(0)
    )


@intrinsic
def count_lanes(_: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lanes, word = mask.lanes, ir.IntType(64)
        if target.TARGET != instruction_sets.AVX2:
            return builder.zext(builder.ctpop(builder.bitcast(args[0], ir.IntType(lanes))), word)
        # LLVM would keep the lanes in order, with three more shuffles. Here each takes two bytes, in any order.
        words = builder.sext(args[0], ir.VectorType(ir.IntType(32), lanes))
        halves = builder.bitcast(words, ir.VectorType(ir.IntType(16), 2 * lanes))
        blended = emit_shuffle(builder, halves, halves, [lane + lane % 2 * lanes for lane in range(lanes)])
        octets = builder.bitcast(blended, ir.VectorType(ir.IntType(8), 2 * lanes))
        bits = builder.bitcast(builder.icmp_signed("<", octets, octets.type(None)), ir.IntType(2 * lanes))
        return builder.lshr(builder.zext(builder.ctpop(bits), word), word(1))

    return types.int64(mask), emit


@intrinsic(prefer_literal=True)
def load_mask(_: Any, pointer: Any, lanes: Any) -> Any:
    """From a bit for each lane."""
    n_lanes, byte = lanes.literal_value, ir.IntType(8)
    result = Vector(types.boolean, n_lanes)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        bits = builder.load(builder.bitcast(args[0], ir.IntType(n_lanes).as_pointer()), align=1)
        if "avx512bw" in target.TARGET.features:
            return builder.bitcast(bits, context.get_value_type(result))
        # With no registers for masks, LLVM would take the bits apart one by one.
        octets = builder.bitcast(bits, ir.VectorType(byte, n_lanes // 8))
        spread = emit_shuffle(builder, octets, octets, [lane // 8 for lane in range(n_lanes)])
        own_bits = ir.Constant(spread.type, [1 << lane % 8 for lane in range(n_lanes)])
        return builder.icmp_unsigned("==", builder.and_(spread, own_bits), own_bits)

    return result(pointer, lanes), emit
