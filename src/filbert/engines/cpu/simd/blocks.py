"""How kernels share rows among threads, and follow an address that a plan holds."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from filbert.engines.cpu.simd.jit import inline
from filbert.engines.cpu.simd.memory import DATA, fetch_add, is_null, pointer_to


@inline
def next_block(cursor: Any, following: int, block_rows: int) -> int:
    """The first row of the block to do next: the following one or, among threads, the first unclaimed."""
    return following if is_null(cursor) else fetch_add(pointer_to(np.int64, cursor), block_rows)


@intrinsic(prefer_literal=False)
def at_address(_: Any, address: Any) -> Any:
    return DATA(types.int64), lambda context, builder, _, args: builder.inttoptr(args[0], context.get_value_type(DATA))


@intrinsic
def address_of(_: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda context, builder, _, args: builder.ptrtoint(
        args[0], context.get_value_type(types.int64)
    )
