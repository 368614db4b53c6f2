"""Holds the native runtime's launches to CuPy's, and the kernel that takes steps to NumPy, before either is used.

What fails is left to CuPy and to the host, which are slower and give the same answers.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.cpu.native.library import runtime
from filbert.engines.cpu.step_table import INEXACT, KINDS
from filbert.engines.gpu.card_forests import LaunchTable
from filbert.engines.gpu.card_plans import CardPlan, CardRuntime, find_runtime
from filbert.engines.gpu.card_table import CardTable
from filbert.engines.gpu.cuda import Card
from filbert.engines.gpu.launcher import Launch, Wanted, launchers_of
from filbert.engines.gpu.sources import STEPS_OPTIONS, steps_source
from filbert.engines.interpreter import interpret
from filbert.engines.protocol import Array
from filbert.ir import operations as ops
from filbert.ir.program import INPUT, Program
from filbert.ir.values import Value
from filbert.model.ensemble import Ensemble
from filbert.model.made_up_rows import probe_rows

_EDGES = (np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, 0.5, -2.5, 3e-45, -1e-39, 1e-310, 3e38, 1e300, 65519.0, 6e-8)
_MISROUNDED = (2.4338, -2.7977, -0.732)
"""The `expf` of glibc does not give the nearest float for these. The kernel must err in the same way as the host."""
_BATCHES = (2, 37, 700)
"""The kernel reads the first in pinned memory, and the last after a copy."""
_ULPS = 8

logger = logging.getLogger("filbert")


@cache
def checked_runtime(card: Card) -> CardRuntime | None:
    """None without the driver. Raises EngineUnusableError where there is no library."""
    runtime()
    native = None
    with _warning_on_failure(card, "CuPy launches its kernels"):
        native = find_runtime(card)
    if native is not None:
        with _warning_on_failure(card, "the host takes the steps of pipelines and wrappers"):
            whole = native._replace(steps=card.compile(steps_source(), ["steps"], STEPS_OPTIONS)["steps"])
            _check_steps(whole)
            native = whole
    return native


def check_launches(native: CardRuntime, table: LaunchTable, wanted: Wanted, ensemble: Ensemble, dtype: Any) -> None:
    """Of each kernel in use, for rows on the host and on the card. It sets `is_native` if all give the same bits."""
    rows = probe_rows(ensemble, 3, dtype)
    with _warning_on_failure(native.card, "CuPy launches some of this forest's kernels"):
        for launch in {launch.kernel: launch for launch in table.in_use() if all(wanted.row_shape)}.values():
            # Each has other rows than the last, whose answers may still lie in the buffers.
            _check_launch(native, launch, wanted, rows := np.roll(rows, 1, axis=0))
        table.is_native = True


def _check_launch(native: CardRuntime, launch: Launch, wanted: Wanted, rows: NDArray[Any]) -> None:
    copying, in_place = (
        native.lone_launch(lambda _: launch, wanted, rows, in_place_bytes=most) for most in (0, 1 << 20)
    )
    # The copies come first, while pinned memory does not yet hold the right answers.
    answers = [*_in_each_memory(copying, [rows]), _answered(in_place, [rows])]
    expected = launchers_of(native.card).run(lambda _: launch, wanted, rows, None)[0]
    if any(answer.tobytes() != expected.tobytes() for answer, _ in answers):
        raise ValueError(f"the kernel {launch.config.kernel!r} gave other answers than through CuPy")


@contextmanager
def _warning_on_failure(card: Card, consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # CuPy, its compiler and the loader each raise their own kinds.
        logger.warning(
            "GPU %d failed a check of filbert's runtime, so %s, which is slower: %s", card.id, consequence, error
        )


def _answered(plan: CardPlan, inputs: list[Array]) -> tuple[NDArray[Any], NDArray[Any]]:
    if (answered := plan.run(inputs)) is None:
        raise ValueError("the driver refused a call")
    return answered if isinstance(answered[0], np.ndarray) else (answered[0].get(), answered[1])


def _in_each_memory(plan: CardPlan, inputs: list[NDArray[Any]]) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    return [_answered(plan, inputs), _answered(plan, list(map(plan.card.upload, inputs)))]


def _check_steps(native: CardRuntime) -> None:
    random = np.random.default_rng(0)
    usual = random.normal(size=(2, _BATCHES[-1], 3)) * 10.0 ** random.integers(-3, 4, (2, _BATCHES[-1], 3))
    cells = np.where(random.random(usual.shape) < 0.2, random.choice(_EDGES, usual.shape), usual)
    cells[0, -1] = _MISROUNDED
    with np.errstate(all="ignore"):
        inputs = [cells[0].astype(np.float32), cells[1], usual[0].astype(np.int32), usual[1].astype(np.int64)]
    given = [Value.of(INPUT, 3, each.dtype, number=number) for number, each in enumerate(inputs)]
    for answer, ulps in _operations(*given):
        plan = CardTable(program := Program(answer), []).plan(native)
        for n_rows in _BATCHES:
            batch = [each[-n_rows:] for each in inputs]
            expected, doubtful = interpret(program, batch, [None], None)  # type: ignore[list-item, arg-type]
            for got, doubts in _in_each_memory(plan, batch):
                limits = np.finfo(expected.dtype if ulps else float)
                is_close = np.isclose(got, expected, ulps * limits.eps, ulps * limits.tiny, equal_nan=True)
                if not (is_close.all() and np.array_equal(doubts, doubtful)):
                    raise ValueError("the kernel 'steps' gave other answers than NumPy")


def _operations(narrow: Value, wide: Value, small: Value, large: Value) -> Iterator[tuple[Value, int]]:
    """Between them these take every kind of step. Each comes with the units in the last place that it may be off by."""
    ufuncs = [each for kind in KINDS if isinstance(each := getattr(np, kind, None), np.ufunc)]
    of_truths, inexact = (np.invert, np.bitwise_and, np.bitwise_or), [getattr(np, kind) for kind in INEXACT]
    edges, heights = ops.Lists([np.array([-1, 0, 0.5, 0.5, np.inf])] * 3), ops.Lists([np.arange(6) / 10] * 3)
    exact: list[Any] = [
        *(ufunc(*[wide, narrow][: ufunc.nin]) for ufunc in ufuncs if ufunc not in (*of_truths, *inexact)),
        *(ufunc(*[wide > 0, narrow > 0][: ufunc.nin]) for ufunc in of_truths),
        *(ops.look_up(ops.search(wide, lists=edges, side=side), lists=heights) for side in ("left", "right")),
        *(ops.total(ops.join(narrow, narrow / 3, narrow * narrow), in_order=in_order) for in_order in (False, True)),
        # A fused multiply-add would show here.
        ops.spread(wide, weights=ops.Weights([0, 1, 2], [0, 0, 1], [1 / 3, 0.7, 2], 2)),
        ops.strongest(narrow, np.array([[0]]), -1.0, width=3, count=2),
        ops.pick(narrow, ops.ranking(wide, count=2)),
        ops.largest(wide),
        np.where(narrow[:, [2, 0, 1]] > 0, wide.astype(np.float16), wide.astype(np.float32)),
    ]
    yield ops.doubt(ops.join(*(each.astype(np.float64) for each in exact)), wide > 100), 0
    yield wide.astype(np.float32), 0
    yield ops.join(ops.first_largest(wide), small + large), 0
    yield large.astype(np.int32), 0
    for cells in narrow, wide:
        yield ops.join(*(ufunc(*[0, cells][-ufunc.nin :]) for ufunc in inexact)), _ULPS
    operands = ([wide, narrow.astype(np.float64)][: 1 + (at < 3)] for at in range(len(ops.C_FUNCTIONS)))
    yield ops.join(*(ops.in_c(*own, name=name) for own, name in zip(operands, ops.C_FUNCTIONS, strict=True))), _ULPS
    yield ops.in_c(narrow, name="exp"), 0
