"""Tables of 32-bit words, for processors that look up whole words (PERMUTES_WORDS)."""

from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from filbert.engines.cpu.simd.jit import inline
from filbert.engines.cpu.simd.shapes import WORD_LANES, WORD_SPAN
from filbert.engines.cpu.simd.shuffles import emit_join
from filbert.engines.cpu.simd.vectors import emit_call, emit_shuffle, where

_WORDS = ir.VectorType(ir.IntType(32), WORD_LANES)


def _emit_by_register(builder: Any, table: Any, index: Any, span: int) -> Any:
    registers = builder.bitcast(table, _WORDS.as_pointer())
    entries = [builder.load(builder.gep(registers, [ir.IntType(64)(i)]), align=1) for i in range(span // WORD_LANES)]
    name = "llvm.x86.avx512.permvar.si.512" if span == WORD_LANES else "llvm.x86.avx512.vpermi2var.d.512"
    starts = range(0, index.type.count, WORD_LANES)
    parts = [emit_shuffle(builder, index, index, range(start, start + WORD_LANES)) for start in starts]
    return emit_join(builder, [emit_call(builder, name, _WORDS, [entries[0], part, *entries[1:]]) for part in parts])


@intrinsic
def look_up_few_words(_: Any, table: Any, index: Any) -> Any:
    """Per int32 lane, `table[index % WORD_LANES]`."""
    return index(table, index), lambda _, builder, __, args: _emit_by_register(builder, args[0], args[1], WORD_LANES)


@intrinsic
def _pick(_: Any, table: Any, index: Any) -> Any:
    return index(table, index), lambda _, builder, __, args: _emit_by_register(builder, args[0], args[1], WORD_SPAN)


@inline
def look_up_words(table: Any, n_spans: int, index: Any) -> Any:
    """Per int32 lane, `table[index % (n_spans * WORD_SPAN)]`, for a table of 1, 2 or 4 spans, given by its bytes."""
    found = _pick(table, index)
    if n_spans > 1:
        is_odd = index & WORD_SPAN != 0
        found = where(is_odd, _pick(table + 4 * WORD_SPAN, index), found)
        if n_spans > 2:
            later = where(is_odd, _pick(table + 12 * WORD_SPAN, index), _pick(table + 8 * WORD_SPAN, index))
            found = where(index & 2 * WORD_SPAN != 0, later, found)
    return found
