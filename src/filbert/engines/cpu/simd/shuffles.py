"""Fixed rearrangements of vectors' lanes."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from filbert.engines.cpu.simd.vectors import Vector, emit_shuffle


def emit_join(builder: Any, vectors: Any) -> Any:
    while len(vectors) > 1:
        both = range(2 * vectors[0].type.count)
        vectors = [emit_shuffle(builder, vectors[i], vectors[i + 1], both) for i in range(0, len(vectors), 2)]
    return vectors[0]


def _emit_zip(builder: Any, first: Any, second: Any, run: int) -> list[Any]:
    """Alternate lanes from the low halves of each run of lanes, then from the high halves."""
    lanes = first.type.count
    low = [start + i + side for start in range(0, lanes, run) for i in range(run // 2) for side in (0, lanes)]
    return [emit_shuffle(builder, first, second, [lane + half for lane in low]) for half in (0, run // 2)]


def _emit_transpose(builder: Any, vectors: list[Any]) -> list[Any]:
    """Of each square of as many lanes as there are vectors."""
    size = len(vectors)
    for _ in range(size.bit_length() - 1):
        pairs = zip(vectors[: size // 2], vectors[size // 2 :], strict=True)
        vectors = [half for first, second in pairs for half in _emit_zip(builder, first, second, size)]
    return vectors


@intrinsic
def joined(_: Any, vectors: Any) -> Any:
    """End to end, as one vector."""
    result = Vector(vectors.dtype.dtype, vectors.dtype.lanes * len(vectors))
    return result(vectors), lambda _, builder, __, args: emit_join(
        builder, [builder.extract_value(args[0], place) for place in range(len(vectors))]
    )


@intrinsic
def transpose_lanes(_: Any, vectors: Any) -> Any:
    """Lane `j` of vector `i` trades places with lane `i` of vector `j`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        size, lanes = len(vectors), vectors.dtype.lanes
        rows = [builder.extract_value(args[0], place) for place in range(size)]
        # Ever longer runs trade places, so that few shuffles cross the halves of a register.
        for run in (1 << bit for bit in range(size.bit_length() - 1)):
            low = [lane + (lanes - run) * bool(lane & run) for lane in range(lanes)]
            orders = low, [lane + run for lane in low]
            rows = [emit_shuffle(builder, rows[i & ~run], rows[i | run], orders[bool(i & run)]) for i in range(size)]
        return context.make_tuple(builder, vectors, rows)

    return vectors(vectors), emit


def _emit_columns(context: Any, builder: Any, result: Any, pointer: Any, offsets: list[Any]) -> Any:
    four = context.get_value_type(Vector(result.dtype.dtype, 4)).as_pointer()
    rows = [builder.load(builder.bitcast(builder.gep(pointer, [offset]), four), align=1) for offset in offsets]
    vectors = _emit_transpose(builder, [emit_join(builder, rows[row::4]) for row in range(4)])
    return context.make_tuple(builder, result, vectors)


@intrinsic(prefer_literal=True)
def load_columns(_: Any, pointer: Any, stride: Any, n_rows: Any) -> Any:
    """Four neighbouring columns of rows that lie `stride` elements apart, as a vector each."""
    result = types.UniTuple(Vector(pointer.dtype, n_rows.literal_value), 4)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        offsets = [builder.mul(args[1], args[1].type(row)) for row in range(n_rows.literal_value)]
        return _emit_columns(context, builder, result, args[0], offsets)

    return result(pointer, types.int64, n_rows), emit


@intrinsic
def load_columns_apart(_: Any, pointer: Any, stride: Any, gap: Any) -> Any:
    """Likewise for four rows, and for the four that start `gap` elements on."""
    result = types.UniTuple(Vector(pointer.dtype, 8), 4)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        offsets = [builder.mul(args[1], args[1].type(row)) for row in range(4)]
        return _emit_columns(context, builder, result, args[0], offsets + [builder.add(at, args[2]) for at in offsets])

    return result(pointer, types.int64, types.int64), emit


@intrinsic
def zip_fours(_: Any, first: Any, second: Any) -> Any:
    """Alternate lanes from the first two of each four, and likewise from the last two."""
    result = types.UniTuple(first, 2)
    return result(first, second), lambda context, builder, _, args: context.make_tuple(
        builder, result, _emit_zip(builder, args[0], args[1], 4)
    )


@intrinsic
def zip_pairs(_: Any, first: Any, second: Any) -> Any:
    """Two lanes from each in turn, as one vector. It puts back in order the pairs that `zip_fours` made."""
    order = [start + side + i for start in range(0, first.lanes, 2) for side in (0, first.lanes) for i in (0, 1)]
    return Vector(first.dtype, 2 * first.lanes)(first, second), lambda _, builder, __, args: emit_shuffle(
        builder, args[0], args[1], order
    )


@intrinsic
def zipped(_: Any, first: Any, second: Any) -> Any:
    """A lane from each in turn, as one vector."""
    order = [side + lane for lane in range(first.lanes) for side in (0, first.lanes)]
    return Vector(first.dtype, 2 * first.lanes)(first, second), lambda _, builder, __, args: emit_shuffle(
        builder, args[0], args[1], order
    )


@intrinsic
def lane_numbers(_: Any, model: Any) -> Any:
    return model(model), lambda _, __, ___, args: args[0].type(list(range(model.lanes)))
