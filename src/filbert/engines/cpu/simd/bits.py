"""Sets of up to 64 lanes, as the bits of an integer."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


@intrinsic
def lane_bits(_: Any, mask: Any) -> Any:
    return types.int64(mask), lambda _, builder, __, args: builder.zext(
        builder.bitcast(args[0], ir.IntType(mask.lanes)), ir.IntType(64)
    )


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Its place, for bits that are not all zero."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(1))
