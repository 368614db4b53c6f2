"""Classes that never differ from the training library's.

Engines add trees in any order, so a margin can differ from the library's in its last bits. The few rows for which that
could change the class are added up again, in the library's own order and precision: by the engine's kernel where it
can, and else here, where the link function is applied as the library applies it.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.placement import device_of, like, to_host
from filbert.engines.protocol import MARGIN, Array, Engine
from filbert.engines.rounding import RoundingBound
from filbert.model import Decision, Model
from filbert.model.ensemble import Doubles, Ints, Offsets, starts_of
from filbert.model.links import Link, apply_link
from filbert.process.preparing import prepared_property

_BLOCK_CELLS = 1 << 18
_KEPT_RULES = 16


class TieBreaker:
    """Rows and base margins are engine-ready, on the host or the engine's device. Answers lie where the rows do."""

    def __init__(self, model: Model) -> None:
        self._features, self._ensemble, self._answers = model.features, model.ensemble, model.answers
        self.rule = lru_cache(_KEPT_RULES)(RoundingBound(model).class_rule)

    def class_indexes(self, engine: Engine, rows: Array, base: Array | None, decision: Decision) -> Array:
        indexes, ties = engine.classes(rows, self.rule(decision, rows.dtype), base)
        for tied, scores in self._library_scores(engine, rows, base, ties, decision) if len(ties) else ():
            indexes[like(engine, rows, tied)] = like(engine, rows, self._answers.class_indexes(scores, decision))
        return indexes

    def labels(self, engine: Engine, rows: Array, base: Array | None) -> Array:
        """Those that are not numbers lie on the host."""
        decision = self._answers.decision
        if isinstance(rows, np.ndarray) or self._label_table is None:
            return self._answers.labels_of(to_host(engine, self.class_indexes(engine, rows, base, decision)))
        labels, ties = device_of(engine).labels(rows, self.rule(decision, rows.dtype), base, self._label_table)
        labels = labels.ravel() if self._answers.n_targets == 1 else labels
        for tied, scores in self._library_scores(engine, rows, base, ties, decision):
            settled = self._answers.labels_of(self._answers.class_indexes(scores, decision))
            labels[like(engine, rows, tied)] = like(engine, rows, settled.astype(labels.dtype))
        return labels

    def anomaly_scores(self, engine: Engine, rows: Array, offset: float) -> Array:
        """An isolation forest's scores less an offset. Less the model's own, their signs agree with its classes."""
        decision, response = self._answers.decision, self._ensemble.response
        margins = to_host(engine, engine.scores(rows, MARGIN, None))
        values = apply_link(response.link, response.link_scale, margins.astype(np.float64))
        ties = self.rule(decision, rows.dtype).classes(margins, rows, None).near_ties
        for tied, scores in self._library_scores(engine, rows, None, ties, decision):
            values[tied] = scores
        return like(engine, rows, (-offset - values).ravel().astype(rows.dtype))

    def warm_up(self, engine: Engine, dtype: np.dtype[Any]) -> None:
        row = np.zeros((1, self._ensemble.n_features), dtype)
        self.class_indexes(engine, row, None, self._answers.decision)
        self._leaf_values(engine, row)

    def _library_scores(
        self, engine: Engine, rows: Array, base: Array | None, ties: NDArray[Any], decision: Decision
    ) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """The tied rows' numbers and the training library's own scores for them, a block at a time."""
        if not len(ties):
            return
        ensemble = self._ensemble
        step = max(1, _BLOCK_CELLS // (ensemble.n_trees * ensemble.leaf_width + ensemble.n_features))
        for start in range(0, len(ties), step):
            tied = ties[start : start + step]
            picked = like(engine, rows, tied)
            leaf_values = self._leaf_values(engine, to_host(engine, rows[picked]))
            tied_base = ensemble.response.base if base is None else to_host(engine, base[picked])
            with np.errstate(over="ignore", invalid="ignore"):
                scores = self._scores(self._totals(leaf_values, tied_base), decision.on_margin)
            yield tied, scores

    def _leaf_values(self, engine: Engine, rows: NDArray[Any]) -> Doubles:
        """(rows, trees, width) doubles, whatever the dtype of the rows."""
        ensemble = self._ensemble
        if ensemble.leaves.linear is not None:
            return engine.per_tree(self._features.keep_missing(rows.astype(np.float64), rows.dtype))
        tree_start, leaf_of_number = self._leaves_by_number
        return ensemble.leaves.value.take(leaf_of_number.take(tree_start + engine.leaves(rows)), axis=0)

    def _totals(self, leaf_values: Doubles, base: Doubles) -> NDArray[Any]:
        ensemble, response = self._ensemble, self._ensemble.response
        totals = np.zeros((len(leaf_values), ensemble.n_outputs), "f4" if response.sums_in_float32 else "f8")
        base = (base * response.divisor).astype(totals.dtype)
        totals[:] = 0 if response.adds_base_last else base
        outputs = (ensemble.trees.output[:, None] + np.arange(ensemble.leaf_width)).ravel()
        places = np.arange(0, totals.size, ensemble.n_outputs)[:, None] + outputs
        # Unlike a sum, this adds one term at a time, in order.
        np.add.at(totals.ravel(), places.ravel(), leaf_values.astype(totals.dtype, copy=False).ravel())
        return totals + base if response.adds_base_last else totals

    def _scores(self, totals: NDArray[Any], as_margins: bool) -> NDArray[Any]:
        response, isolation = self._ensemble.response, self._answers.isolation
        if isolation is not None and not as_margins:
            return 2 ** -(totals / (response.divisor * isolation.usual_depth))
        margins = totals / response.divisor.astype(totals.dtype)
        if as_margins:
            return margins
        if response.sums_in_float32 and response.link in (Link.SIGMOID, Link.SOFTMAX, Link.EXP):
            return _float32_values(response.link, margins * np.float32(response.link_scale))
        return apply_link(response.link, response.link_scale, margins)

    @prepared_property
    def _leaves_by_number(self) -> tuple[Offsets, Ints]:
        """A table from the leaf numbers that engines report back to the Ensemble's leaves; and each tree's start."""
        number, leaf_start = self._ensemble.leaves.number, self._ensemble.leaf_start
        start = starts_of(np.maximum.reduceat(number, leaf_start[:-1]) + 1)
        table = np.zeros(start[-1], np.int32)
        table[np.repeat(start[:-1], np.diff(leaf_start)) + number] = np.arange(len(number))
        return start[:-1], table

    @prepared_property
    def _label_table(self) -> NDArray[Any] | None:
        """(targets, classes) labels, if they are numbers that a device can hold."""
        classes = self._answers.classes
        if any(labels.dtype.kind not in "biuf" or labels.itemsize > 8 for labels in classes):
            return None
        return np.stack([np.resize(labels, max(map(len, classes))) for labels in classes])


def _float32_values(link: Link, margins: NDArray[np.float32]) -> NDArray[np.float32]:
    """As C computes them. NumPy calls C's `expf` only for complex numbers, and any other `exp` could move a tie."""
    exponents = -margins if link is Link.SIGMOID else margins
    if link is Link.SOFTMAX:
        exponents = margins - margins.max(axis=1, keepdims=True)
    powers = np.exp(exponents.astype(np.complex64)).real
    if link is Link.EXP:
        return powers
    if link is Link.SIGMOID:
        return np.float32(1) / (np.float32(1) + powers)
    return powers / powers.sum(axis=1, keepdims=True, dtype=np.float64).astype(np.float32)
