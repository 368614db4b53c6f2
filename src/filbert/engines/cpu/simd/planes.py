"""Tables of 32-bit words kept as four planes of bytes, so that one byte shuffle looks up a whole vector of rows.

This is the only code that names a processor's own instructions.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from filbert.engines.cpu.simd import target
from filbert.engines.cpu.simd.jit import inline
from filbert.engines.cpu.simd.shapes import CHUNK_BYTES, LANES, SPAN
from filbert.engines.cpu.simd.vectors import Vector, emit_call, emit_shuffle

_BYTE = ir.IntType(8)
_PSHUFB = {
    target.AVX512: "llvm.x86.avx512.pshuf.b.512",
    target.AVX2: "llvm.x86.avx2.pshuf.b",
    target.SSSE3: "llvm.x86.ssse3.pshuf.b.128",
}


def emit_pick(isa: target.InstructionSet, builder: Any, table: Any, index: Any) -> Any:
    """Per lane, `0 if index < 0 else table[index % span]`."""

    def load(start: int, size: int) -> Any:
        address = builder.gep(table, [ir.IntType(64)(start)])
        return builder.load(builder.bitcast(address, ir.VectorType(_BYTE, size).as_pointer()), align=1)

    def constant(value: int) -> Any:
        return ir.Constant(index.type, [value] * isa.lanes)

    if isa in _PSHUFB:
        entries = load(0, 16)
        repeated = emit_shuffle(builder, entries, entries, [lane % 16 for lane in range(isa.lanes)])
        return emit_call(builder, _PSHUFB[isa], index.type, [repeated, index])
    if isa == target.NEON:
        # Keeping the sign bit puts negative lanes out of range, where TBL gives 0.
        args = [*(load(start, 16) for start in range(0, 64, 16)), builder.and_(index, constant(~64))]
        return emit_call(builder, "llvm.aarch64.neon.tbl4.v16i8", index.type, args)
    if isa == target.AVX512_VBMI:
        picked = emit_call(builder, "llvm.x86.avx512.permvar.qi.512", index.type, [load(0, 64), index])
    else:
        picked, places = constant(0), builder.and_(index, constant(isa.span - 1))
        for lane in map(ir.IntType(32), range(isa.lanes)):
            entry = builder.load(builder.gep(table, [builder.extract_element(places, lane)]))
            picked = builder.insert_element(picked, entry, lane)
    return builder.select(builder.icmp_signed("<", index, constant(0)), constant(0), picked)


@intrinsic
def _pick(_: Any, table: Any, index: Any) -> Any:
    return index(table, index), lambda _, builder, __, args: emit_pick(target.TARGET, builder, *args)


@inline
def look_up(table: Any, n_chunks: int, index: Any) -> tuple[Any, Any, Any, Any]:
    """The words at LANES int8 indexes below MOST_ENTRIES, as four planes, least significant first.

    Chunks past a lane's own give 0, and those up to it XOR together to its entry.
    """
    byte0, byte1 = _pick(table, index), _pick(table + SPAN, index)
    byte2, byte3 = _pick(table + 2 * SPAN, index), _pick(table + 3 * SPAN, index)
    while n_chunks > 1:
        n_chunks -= 1
        table += CHUNK_BYTES
        index -= SPAN
        byte0 ^= _pick(table, index)
        byte1 ^= _pick(table + SPAN, index)
        byte2 ^= _pick(table + 2 * SPAN, index)
        byte3 ^= _pick(table + 3 * SPAN, index)
    return byte0, byte1, byte2, byte3


def _emit_zip(builder: Any, first: Any, second: Any, size: int) -> tuple[Any, Any]:
    """Alternate runs of `size` bytes from the low halves of each 16 bytes, then from the high halves."""
    runs = [start + side * LANES + byte for start in range(0, 8, size) for side in (0, 1) for byte in range(size)]
    low = [block + place for block in range(0, LANES, 16) for place in runs]
    return emit_shuffle(builder, first, second, low), emit_shuffle(builder, first, second, [i + 8 for i in low])


def _emit_join(builder: Any, vectors: Any) -> Any:
    while len(vectors) > 1:
        both = range(2 * vectors[0].type.count)
        vectors = [emit_shuffle(builder, vectors[i], vectors[i + 1], both) for i in range(0, len(vectors), 2)]
    return vectors[0]


@intrinsic
def floats_from_planes(_: Any, planes: Any) -> Any:
    """LANES floats, in an order that spares shuffles across a register's halves. `in_row_order` undoes it."""
    result = Vector(types.float32, LANES)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        byte0, byte1, byte2, byte3 = (builder.extract_value(args[0], plane) for plane in range(4))
        halves = zip(_emit_zip(builder, byte0, byte1, 1), _emit_zip(builder, byte2, byte3, 1), strict=True)
        quarters = [quarter for low, high in halves for quarter in _emit_zip(builder, low, high, 2)]
        return builder.bitcast(_emit_join(builder, quarters), context.get_value_type(result))

    return result(planes), emit


@intrinsic
def in_row_order(_: Any, floats: Any) -> Any:
    order = [row % 16 // 4 * (LANES // 4) + row // 16 * 4 + row % 4 for row in range(LANES)]
    return floats(floats), lambda _, builder, __, args: emit_shuffle(builder, args[0], args[0], order)
