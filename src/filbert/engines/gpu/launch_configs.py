"""Chooses a kernel and its launch config from the forest, the batch and the card. Pure arithmetic.

`kernels/batch.cu` explains tiles, slices, parts and groups.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from filbert.engines.gpu.structs import LAYOUT

SCORE_KERNELS = ("tiled", "staged", "deep", "direct", "classes")
BLOCK_SIZES = (32, 128, 256, 512, 1024)
SHAP_THREADS, STEPS_THREADS = 64, 128

SCRATCH_BYTES = 128 << 20
"""The most scratch memory that a launch takes, unless a single block needs more."""
TICKETS = 1 << 14

_WARP = 32
_BUSY_THREADS = 1024
"""Threads per multiprocessor that hide the latency of lockstep walks."""
_BUSY_SHAP_THREADS = 384
_RESERVED_SHARED = 1024
"""CUDA keeps this much shared memory per block for itself."""
_STAGE_BYTES = 32 << 10
_MANY_OUTPUTS = 16
_FEW_PARTS, _SHORT_TILE = 16, 8
_SUM_BYTES = 8
_BUNDLE_BYTES = 16
_VISIT_CYCLES, _GATHER_CYCLES = 300, 100
"""A lone thread's time for one visit of a SHAP traversal, and for one of the loads that add up the parts."""


class Capacity(NamedTuple):
    multiprocessors: int
    shared_per_block: int
    shared_per_multiprocessor: int


class ForestShape(NamedTuple):
    """What the choice of a kernel needs to know about a packed forest."""

    n_bundles: int
    n_outputs: int
    vector_leaves: bool
    n_columns: int
    key_bytes: int
    bundle_bytes: int
    """Of the largest bundle's nodes."""
    total_depth: int
    lopsided: bool


class Variant(NamedTuple):
    """A kernel variant. With the forest, batch and card it settles a LaunchConfig."""

    kernel: str
    threads: int
    spread: bool = True
    """Whether several blocks may share the trees of one tile, when there are too few tiles to fill the card."""

    def __str__(self) -> str:
        return f"{self.kernel}/{self.threads}{'/spread' * self.spread}"


VARIANTS = tuple(
    Variant(k, threads, spread) for k in SCORE_KERNELS for threads in BLOCK_SIZES for spread in (True, False)
)


@dataclass(frozen=True)
class LaunchConfig:
    kernel: str
    threads: int
    tile_rows: int
    parts: int = 1
    groups_per_tile: int = 1
    shared_bytes: int = 0
    group_scratch: int = 0
    row_reads: float = math.inf
    """How often the launch reads each cell from where the rows lie."""
    layout: bytes = b""
    """`Layout` in batch.cu."""

    @property
    def groups_per_launch(self) -> int:
        return max(1, min(TICKETS, SCRATCH_BYTES // self.group_scratch)) if self.group_scratch else 1 << 30


class _Memory:
    """Lays out one block's regions, by the rule stated on `Layout` in batch.cu."""

    def __init__(self, capacity: Capacity, threads: int, busy_threads: int) -> None:
        fair_share = capacity.shared_per_multiprocessor * threads // busy_threads - _RESERVED_SHARED
        self.room = min(capacity.shared_per_block, fair_share) // 16 * 16
        self.shared = self.scratch = 0

    def take(self, n_bytes: int, shared: bool) -> int:
        n_bytes = _aligned(n_bytes)
        if shared:
            self.room -= n_bytes
            self.shared += n_bytes
            return self.shared - n_bytes
        self.scratch += n_bytes
        return ~(self.scratch - n_bytes)

    def take_best(self, n_bytes: int) -> int:
        return self.take(n_bytes, n_bytes <= self.room)


def default_config(forest: ForestShape, capacity: Capacity, n_rows: int) -> LaunchConfig:
    """The config for scores when nothing has been timed."""
    for variant, least_rows in _preferences(forest, capacity, n_rows):
        config = configure_scores(variant, forest, capacity, n_rows)
        if config is not None and config.tile_rows >= least_rows:
            return config
    raise AssertionError("the direct kernel fits every forest")


def _preferences(forest: ForestShape, capacity: Capacity, n_rows: int) -> Iterator[tuple[Variant, int]]:
    """Variants from best to worst, each with the fewest rows per tile that make it so."""
    short_tile, warp_of_rows = min(_SHORT_TILE, _power_above(n_rows)), min(_WARP, _power_above(n_rows))
    if forest.n_columns <= 2 * forest.total_depth:
        if forest.n_outputs > _MANY_OUTPUTS:
            yield from ((Variant("classes", threads), short_tile) for threads in (256, 512, 1024))
            yield Variant("classes", 1024), 1
        yield from ((Variant("staged", threads), 256) for threads in (512, 1024))
        if n_rows * forest.n_bundles < capacity.multiprocessors * _BUSY_THREADS:
            yield Variant("tiled", 128), short_tile
        kernel = "deep" if forest.lopsided and n_rows > _BUSY_THREADS else "tiled"
        yield from ((Variant(kernel, threads), warp_of_rows) for threads in (256, 512, 1024))
        yield Variant(kernel, 1024), 1
    yield Variant("direct", 256), 1


def configure_scores(variant: Variant, forest: ForestShape, capacity: Capacity, n_rows: int) -> LaunchConfig | None:
    """The variant with the tallest useful tile that fits in shared memory, if any does."""
    threads = variant.threads
    # Neighbouring threads of a direct walk gain from sharing a row's cache lines; of a tiled one, a tree's.
    filling = _filling_rows(capacity, n_rows * threads, _BUSY_THREADS)
    useful = 1 if variant.kernel == "direct" else max(_WARP, filling)
    by_output = variant.kernel == "classes" and not forest.vector_leaves
    n_tasks = forest.n_outputs if by_output else forest.n_bundles
    tile_rows = min(threads, _power_above(n_rows), max(useful, threads // _power_above(n_tasks)))
    while tile_rows:
        config = _fit_scores(variant, forest, capacity, n_rows, tile_rows, n_tasks)
        # One block adds up all the parts, so past a few it is quicker to have more tiles, and shorter.
        if config is not None and (config.parts <= _FEW_PARTS or tile_rows <= _SHORT_TILE):
            return config
        tile_rows //= 2
    return None


def _fit_scores(
    variant: Variant, forest: ForestShape, capacity: Capacity, n_rows: int, tile_rows: int, n_tasks: int
) -> LaunchConfig | None:
    kernel, threads = variant.kernel, variant.threads
    memory = _Memory(capacity, threads, _BUSY_THREADS)
    totals_bytes = _SUM_BYTES * forest.n_outputs * tile_rows
    sums_bytes = totals_bytes if kernel == "classes" else _SUM_BYTES * forest.n_outputs * threads
    sums = memory.take(sums_bytes, sums_bytes <= memory.room // 2)
    tile_bytes = 0 if kernel == "direct" else forest.n_columns * forest.key_bytes * tile_rows
    # Softmax reuses the tile, for a double per thread.
    tile = memory.take(max(tile_bytes, 8 * threads), True)

    stage_size, work_bytes = threads // tile_rows, 0
    if kernel == "staged":
        stage_size *= max(1, min(memory.room, _STAGE_BYTES) // max(1, stage_size * forest.bundle_bytes))
        work_bytes = min(stage_size, forest.n_bundles) * forest.bundle_bytes
    elif kernel == "classes" and forest.vector_leaves:
        work_bytes = _BUNDLE_BYTES * threads
    work = memory.take(work_bytes, True)
    if memory.room < 0:
        return None

    parts = 1
    if variant.spread:
        blocks = _divide_up(n_rows, tile_rows)
        parts = _parts(capacity, blocks * threads, _divide_up(n_tasks, stage_size), memory.scratch + totals_bytes)
    partial = memory.take(totals_bytes * (parts > 1), False)
    layout = _layout(memory.scratch, (sums, tile, work, partial), threads, tile_rows, stage_size, forest.key_bytes)
    row_reads = math.inf if kernel == "direct" else parts
    return LaunchConfig(kernel, threads, tile_rows, parts, 1, memory.shared, memory.scratch * parts, row_reads, layout)


def configure_each_tree(n_trees: int, capacity: Capacity, n_rows: int) -> LaunchConfig:
    threads = 256
    tile_rows = _power_above(threads // max(1, n_trees))
    blocks = _divide_up(n_rows, tile_rows)
    parts = _parts(capacity, blocks * threads, _divide_up(tile_rows * n_trees, threads), 0)
    return LaunchConfig(
        "each_tree", threads, tile_rows, parts, layout=_layout(0, (0, 0, 0, 0), threads, tile_rows, 0, 0)
    )


def configure_steps(capacity: Capacity, n_rows: int, row_reads: float) -> LaunchConfig:
    """Few rows are spread over the multiprocessors, so that the rest of each block can share out the columns."""
    tile_rows = min(STEPS_THREADS, _power_above(n_rows // capacity.multiprocessors))
    return LaunchConfig("steps", STEPS_THREADS, tile_rows, row_reads=row_reads)


class ShapOutline(NamedTuple):
    n_outputs: int
    most_trees: int
    """Of any one output."""
    tree_visits: int
    """Of an average tree, over all its quadrature points."""
    n_slots: int
    n_columns: int
    key_bytes: int
    stack_bytes: int
    """Of one thread's stack."""


class ShapVariant(NamedTuple):
    tile_rows: int
    spread: float = 1.0
    """Scales the number of parts from what the estimate finds best."""

    def __str__(self) -> str:
        return f"shap/{self.tile_rows}/{self.spread:g}"


SHAP_VARIANTS = tuple(ShapVariant(rows, spread) for rows in (1, 4, 16, 32, 64) for spread in (0.5, 1.0, 3.0))


def default_shap_config(forest: ShapOutline, capacity: Capacity, n_rows: int) -> LaunchConfig:
    """The config when nothing has been timed."""
    filling = _filling_rows(capacity, n_rows * forest.n_outputs * SHAP_THREADS, _BUSY_SHAP_THREADS)
    tile_rows = max(_WARP, filling, SHAP_THREADS // _power_above(forest.most_trees))
    return configure_shap(ShapVariant(tile_rows), forest, capacity, n_rows)


def configure_shap(variant: ShapVariant, forest: ShapOutline, capacity: Capacity, n_rows: int) -> LaunchConfig:
    threads = SHAP_THREADS
    tile_rows = min(threads, _power_above(n_rows), variant.tile_rows)
    # Kernels find a key by a 32-bit offset into the tile.
    while forest.n_columns * forest.key_bytes * tile_rows >= 1 << 31:
        tile_rows //= 2
    memory = _Memory(capacity, threads, _BUSY_SHAP_THREADS)
    work = memory.take_best(forest.stack_bytes * threads)
    tile = memory.take_best(forest.n_columns * forest.key_bytes * tile_rows)
    sums = memory.take_best(_SUM_BYTES * forest.n_slots * threads)
    totals_bytes = _SUM_BYTES * forest.n_slots * tile_rows
    groups = _divide_up(n_rows, tile_rows) * forest.n_outputs
    rounds = _divide_up(forest.most_trees, threads // tile_rows)
    # More parts shorten each one's traversals, but one block must add them all up. This balances the two.
    gather_cycles = _GATHER_CYCLES * max(1, _divide_up(forest.n_slots * tile_rows, threads))
    balanced = math.ceil(variant.spread * math.sqrt(rounds * forest.tree_visits * _VISIT_CYCLES / gather_cycles))
    parts = _parts(capacity, groups * threads, min(rounds, balanced), memory.scratch + totals_bytes)
    partial = memory.take(totals_bytes * (parts > 1), False)
    layout = _layout(memory.scratch, (sums, tile, work, partial), threads, tile_rows, 0, forest.key_bytes)
    scratch, row_reads = memory.scratch * parts, forest.n_outputs * parts
    return LaunchConfig("shap", threads, tile_rows, parts, forest.n_outputs, memory.shared, scratch, row_reads, layout)


def _filling_rows(capacity: Capacity, row_threads: int, busy_threads: int) -> int:
    """The height of tile at which the batch just fills the card, given rows times threads per block."""
    return 1 << max(0, round(math.log2(row_threads / (capacity.multiprocessors * busy_threads))))


def _parts(capacity: Capacity, threads_in_all: int, rounds: int, block_scratch: int) -> int:
    """Over how many blocks to spread a group that one block would finish in so many rounds."""
    idle = capacity.multiprocessors * _BUSY_THREADS // threads_in_all
    return max(1, min(idle, rounds, capacity.multiprocessors, SCRATCH_BYTES // max(1, block_scratch)))


def _layout(
    scratch: int, regions: tuple[int, int, int, int], threads: int, tile_rows: int, stage_size: int, key_bytes: int
) -> bytes:
    return LAYOUT.pack(
        {
            "block_scratch": scratch,
            **dict(zip(("sums", "tile", "work", "partial"), regions, strict=True)),
            "thread_shift": threads.bit_length() - 1,
            "row_shift": tile_rows.bit_length() - 1,
            "stage_size": stage_size,
            "column_bytes": tile_rows * key_bytes,
        }
    )


def _power_above(n: int) -> int:
    return 1 << max(0, n - 1).bit_length()


def _divide_up(n: int, divisor: int) -> int:
    return -(-n // divisor)


def _aligned(n_bytes: int) -> int:
    return _divide_up(n_bytes, 16) * 16
