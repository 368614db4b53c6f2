"""Tables of 32-bit words kept as four planes of bytes, so that one byte shuffle looks up a whole vector of rows.

Only this and `words.py` name a processor's own instructions.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from filbert.engines.cpu.native import instruction_sets
from filbert.engines.cpu.simd import target
from filbert.engines.cpu.simd.hints import emit_fence, settled
from filbert.engines.cpu.simd.jit import as_int, inline
from filbert.engines.cpu.simd.shapes import ADDS_CHUNKS, CHUNK_BYTES, IN_HALVES, LANES, SPAN
from filbert.engines.cpu.simd.shuffles import emit_join
from filbert.engines.cpu.simd.vectors import Vector, emit_call, emit_shuffle, reinterpret, where

_BYTE = ir.IntType(8)
_PSHUFB = {
    instruction_sets.AVX512: "llvm.x86.avx512.pshuf.b.512",
    instruction_sets.AVX2: "llvm.x86.avx2.pshuf.b",
    instruction_sets.SSSE3: "llvm.x86.ssse3.pshuf.b.128",
}


def emit_pick(isa: instruction_sets.InstructionSet, builder: Any, table: Any, index: Any) -> Any:
    """Per lane, `table[index % span]`; but where the span is 16, 0 for a negative index."""

    def load(start: int, size: int) -> Any:
        address = builder.gep(table, [ir.IntType(64)(start)])
        return builder.load(builder.bitcast(address, ir.VectorType(_BYTE, size).as_pointer()), align=1)

    def constant(value: int) -> Any:
        return ir.Constant(index.type, [value] * isa.lanes)

    if isa in _PSHUFB:
        entries = load(0, 16)
        repeated = emit_shuffle(builder, entries, entries, [lane % 16 for lane in range(isa.lanes)])
        return emit_call(builder, _PSHUFB[isa], index.type, [repeated, index])
    if isa == instruction_sets.AVX512_VBMI:
        return emit_call(builder, "llvm.x86.avx512.permvar.qi.512", index.type, [load(0, 64), index])
    picked, places = constant(0), builder.and_(index, constant(isa.span - 1))
    if isa == instruction_sets.NEON:
        args = [*(load(start, 16) for start in range(0, 64, 16)), places]
        return emit_call(builder, "llvm.aarch64.neon.tbl4.v16i8", index.type, args)
    for lane in map(ir.IntType(32), range(isa.lanes)):
        entry = builder.load(builder.gep(table, [builder.extract_element(places, lane)]))
        picked = builder.insert_element(picked, entry, lane)
    return picked


def _emit_registers(builder: Any, octets: Any) -> list[Any]:
    starts = range(0, octets.type.count, LANES)
    return [emit_shuffle(builder, octets, octets, range(start, start + LANES)) for start in starts]


@intrinsic
def _pick(_: Any, table: Any, index: Any) -> Any:
    return index(table, index), lambda _, builder, __, args: emit_join(
        builder, [emit_pick(target.TARGET, builder, args[0], part) for part in _emit_registers(builder, args[1])]
    )


@inline
def _joined(so_far: Any, chunk: Any, index: Any, first: int, rest: Any) -> Any:
    """`rest` is `index - first`. Chunks past a lane's own may give 0, and those up to it then add up to its entry."""
    if ADDS_CHUNKS:
        return settled(so_far + _pick(chunk, rest))
    return where(reinterpret(np.uint8, index) >= first, _pick(chunk, index), so_far)


@inline
def look_up_bytes(table: Any, n_chunks: int, index: Any) -> Any:
    """The bytes at LANES indexes below MOST_ENTRIES, in a table of one plane."""
    found = _pick(table, index)
    for first in range(SPAN, n_chunks * SPAN, SPAN):
        found = _joined(found, table + first, index, first, index - first)
    return found


@inline
def look_up(table: Any, n_chunks: int, index: Any) -> tuple[Any, Any, Any, Any]:
    """The words at indexes below MOST_ENTRIES, as four planes, least significant first."""
    picked = (
        _pick(table, index),
        _pick(table + SPAN, index),
        _pick(table + 2 * SPAN, index),
        _pick(table + 3 * SPAN, index),
    )
    return _join_chunks(picked, table, n_chunks, index)


@inline
def add_looked_up(planes: Any, table: Any, n_chunks: int, index: Any) -> tuple[Any, Any, Any, Any]:
    """Adds `look_up`'s planes to these, byte by byte. Where chunks add up, that takes no further registers."""
    found = look_up(table, as_int(1) if ADDS_CHUNKS else n_chunks, index)
    planes = (
        settled(planes[0] + found[0]),
        settled(planes[1] + found[1]),
        settled(planes[2] + found[2]),
        settled(planes[3] + found[3]),
    )
    return _join_chunks(planes, table, n_chunks if ADDS_CHUNKS else as_int(1), index)


@inline
def _join_chunks(planes: Any, table: Any, n_chunks: int, index: Any) -> tuple[Any, Any, Any, Any]:
    (byte0, byte1, byte2, byte3), rest = planes, index
    for chunk in range(1, n_chunks):
        own, first, rest = table + chunk * CHUNK_BYTES, chunk * SPAN, rest - SPAN
        byte0 = _joined(byte0, own, index, first, rest)
        byte1 = _joined(byte1, own + SPAN, index, first, rest)
        byte2 = _joined(byte2, own + 2 * SPAN, index, first, rest)
        byte3 = _joined(byte3, own + 3 * SPAN, index, first, rest)
    return byte0, byte1, byte2, byte3


def _emit_zip(builder: Any, first: Any, second: Any, size: int) -> tuple[Any, Any]:
    """Alternate runs of `size` bytes from the low halves of each 16 bytes, then from the high halves."""
    runs = [start + side * LANES + byte for start in range(0, 8, size) for side in (0, 1) for byte in range(size)]
    low = [block + place for block in range(0, LANES, 16) for place in runs]
    return emit_shuffle(builder, first, second, low), emit_shuffle(builder, first, second, [i + 8 for i in low])


@inline
def place_of_row(row: int) -> int:
    """Of 32 rows IN_HALVES, the first 16 fill the low halves of four registers of words, and the rest the high."""
    return row & -29 | (row & 12) << 1 | (row & 16) >> 2 if IN_HALVES else row


@intrinsic
def mask_bytes(_: Any, mask: Any) -> Any:
    """For rows that are each at their `place_of_row`: a byte for each, in order, of all ones or none."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        if not IN_HALVES:
            return builder.sext(args[0], ir.VectorType(_BYTE, mask.lanes))
        # LLVM would pack the lanes in their order and then move them, with five shuffles across the halves.
        words = builder.sext(args[0], ir.VectorType(ir.IntType(32), mask.lanes))
        parts = _emit_registers(builder, builder.bitcast(words, ir.VectorType(_BYTE, 4 * mask.lanes)))
        parts = [emit_fence(builder, part, LANES) for part in parts]
        for run in 2, 1:
            order = [lane + LANES * bool(lane & run) for lane in range(LANES)]
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [emit_fence(builder, emit_shuffle(builder, low, high, order), LANES) for low, high in pairs]
        order = [half + 4 * word + byte for half in (0, 16) for byte in (0, 2, 1, 3) for word in range(4)]
        return emit_join(builder, [emit_shuffle(builder, part, part, order) for part in parts])

    return Vector(types.int8, mask.lanes)(mask), emit


@intrinsic
def planes_of(_: Any, words: Any) -> Any:
    """Of any number of LANES words, each at its `place_of_row`: their four bytes' vectors, least significant first."""
    result = types.UniTuple(Vector(types.int8, words.lanes), 4)
    by_plane = [block + 4 * word + plane for block in range(0, LANES, 16) for plane in range(4) for word in range(4)]

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        octets, planes = builder.bitcast(args[0], ir.VectorType(_BYTE, 4 * words.lanes)), []
        parts = [emit_shuffle(builder, part, part, by_plane) for part in _emit_registers(builder, octets)]
        parts = [emit_fence(builder, part, LANES) for part in parts]
        for at in range(0, len(parts), 4):
            halves = zip(*(_emit_zip(builder, parts[i], parts[i + 1], 4) for i in (at, at + 2)), strict=True)
            planes += [plane for low, high in halves for plane in _emit_zip(builder, low, high, 8)]
        return context.make_tuple(builder, result, [emit_join(builder, planes[plane::4]) for plane in range(4)])

    return result(words), emit
