"""Ways to keep LLVM from what it would do by itself, where that is slower."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from filbert.engines.cpu.simd.vectors import emit_call


@intrinsic
def stay_a_call(_: Any) -> Any:
    """Keeps the routine that has it out of its caller, where its loops would be left too few registers."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        builder.function.attributes.discard("alwaysinline")  # Numba hands it down from the caller.
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return types.none(), emit


@intrinsic
def opaque(_: Any, number: Any) -> Any:
    """The same integer in a register, of whose origin LLVM knows nothing."""
    word = ir.IntType(64)
    return types.int64(types.int64), lambda _, builder, __, args: builder.asm(
        ir.FunctionType(word, [word]), "", "=r,0", args, side_effect=False
    )


def emit_fence(builder: Any, vector: Any, n_bytes: int) -> Any:
    floats = ir.VectorType(ir.FloatType(), n_bytes // 4)
    name = f"llvm.arithmetic.fence.v{floats.count}f32"
    return builder.bitcast(emit_call(builder, name, floats, [builder.bitcast(vector, floats)]), vector.type)


@intrinsic
def settled(_: Any, vector: Any) -> Any:
    """The same vector. LLVM would regroup a chain of operations into a tree, which takes more registers."""
    n_bytes = vector.lanes * vector.dtype.bitwidth // 8
    return vector(vector), lambda _, builder, __, args: emit_fence(builder, args[0], n_bytes)
