"""How kernels with `Program`'s calling convention share rows among threads, and call each other."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from filbert.engines.cpu.plans import Callee
from filbert.engines.cpu.simd.jit import inline
from filbert.engines.cpu.simd.memory import DATA, fetch_add, is_null, pointer_to


@inline
def next_block(cursor: Any, following: int, block_rows: int) -> int:
    """The first row of the block to do next: the following one or, among threads, the first unclaimed."""
    return following if is_null(cursor) else fetch_add(pointer_to(np.int64, cursor), block_rows)


@intrinsic
def call_address(_: Any, address: Any, arguments: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        values = [builder.extract_value(args[1], place) for place in range(len(arguments))]
        function = ir.FunctionType(ir.IntType(64), [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], function.as_pointer()), values)

    return types.int64(address, arguments), emit


@intrinsic(prefer_literal=False)
def at_address(_: Any, address: Any) -> Any:
    return DATA(types.int64), lambda context, builder, _, args: builder.inttoptr(args[0], context.get_value_type(DATA))


@inline
def call(callee: Callee, scratch: Any, rows: Any, n_rows: int, form: int, base: Any, out: Any, last: Any) -> int:
    """Runs another program, in its own part of the caller's scratch."""
    plan, own_scratch = at_address(callee.plan), scratch + callee.scratch_at
    return call_address(callee.function, (plan, own_scratch, rows, n_rows, form, base, out, last))
