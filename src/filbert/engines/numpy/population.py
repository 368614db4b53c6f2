"""Counts a population's patterns, and explains rows against those. `filbert.model.population` gives the method."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.engines.numpy.splits import Splits
from filbert.model.ensemble import Doubles, Ensemble, Ints, starts_of
from filbert.model.population import WORD_BITS, LeafPaths, Population, shapley_weights

BLOCK_CELLS = 1 << 18
_MOST_MEETINGS = 1 << 21
"""Of rows with one leaf's patterns, at a time."""
_TELLING_SHARE = 0.02
"""Of the leaves. Trees are taken in no order, so that the first are like the rest."""


class PopulationExplainer:
    def __init__(self, ensemble: Ensemble, splits: Splits) -> None:
        assert ensemble.population is not None
        self._ensemble, self._population, self._splits = ensemble, ensemble.population, splits
        self._paths = paths = LeafPaths(ensemble)
        self._word_start, self._count_start = paths.starts(self._population)
        self._gain, self._loss = shapley_weights(paths.most_players)
        self._bias = paths.mean_margin(self._population)

    def explain(self, rows: NDArray[Any]) -> NDArray[Any]:
        ensemble, paths = self._ensemble, self._paths
        out = np.empty((len(rows), ensemble.n_outputs, ensemble.n_features + 1), rows.dtype)
        step = max(1, _MOST_MEETINGS // (self._population.n_patterns.max(initial=0) + out[:1].size + 1))
        for start in range(0, len(rows), step):
            values = self._splits.read_columns(rows[start : start + step]).T
            totals = np.zeros((ensemble.n_features + 1, ensemble.n_outputs, values.shape[1]))
            for leaves, patterns in _patterns(ensemble, paths, self._splits, values):
                for leaf, own in zip(leaves.tolist(), patterns, strict=True):
                    features = paths.features[paths.player_start[leaf] : paths.player_start[leaf + 1]]
                    outputs = slice(paths.output[leaf], paths.output[leaf] + ensemble.leaf_width)
                    shares = self._shares(leaf, _words(own, paths.n_words[leaf]))
                    totals[features, outputs] += shares.T[:, None] * ensemble.leaves.value[leaf, :, None]
            out[start : start + step] = totals.T / ensemble.response.divisor[:, None]
        out[..., -1] = self._bias
        return out

    def _shares(self, leaf: int, own: NDArray[np.uint16]) -> Doubles:
        """(rows, players) shares of the leaf's value, for the (words, rows) of their own patterns."""
        population, n_players = self._population, self._paths.n_players[leaf]
        counts = population.counts[self._count_start[leaf] : self._count_start[leaf + 1]]
        words = population.words[self._word_start[leaf] : self._word_start[leaf + 1]].reshape(-1, len(counts))
        failed, taken = _bits(own, n_players), _bits(words, n_players)
        reaching = (failed @ taken.T == 0) * counts / population.n_rows
        sizes = failed.sum(axis=1, keepdims=True).astype(np.intp), taken.sum(axis=1).astype(np.intp)
        gains, losses = reaching * self._gain[sizes], reaching * self._loss[sizes]
        return gains @ taken - losses.sum(axis=1, keepdims=True) * failed


def count_patterns(
    ensemble: Ensemble, values: Doubles, missing_value: float, spend: Callable[[int, float], None]
) -> Population:
    """For the (columns, rows) that its splits read.

    `spend` is told of the bytes before they are kept, and of about how many more will follow, once that can be told.
    """
    paths = LeafPaths(ensemble)
    spend(paths.n_bytes, 0)
    n_counted = n_bytes = 0
    words, counts = [np.empty(0, np.uint16)] * (len(paths.node) + 1), [np.empty(0, np.int32)] * (len(paths.node) + 1)
    for leaves, patterns in _patterns(ensemble, paths, Splits(ensemble), values):
        # For short integers, the stable sort is a radix sort.
        patterns.sort(axis=1, kind="stable" if patterns.itemsize <= 2 else None)
        is_first = np.ones(patterns.shape, np.bool_)
        is_first[:, 1:] = patterns[:, 1:] != patterns[:, :-1]
        firsts, n_words = np.flatnonzero(is_first), paths.n_words[leaves]
        starts = firsts.searchsorted(starts_of([values.shape[1]] * len(leaves)))
        size = int(np.diff(starts) @ (2 * n_words + 4))
        n_counted, n_bytes = n_counted + len(leaves), n_bytes + size
        spend(size, n_bytes * (len(paths.node) / n_counted - 1) * (n_counted >= _TELLING_SHARE * len(paths.node)))
        distinct = _words(patterns.ravel()[firsts], n_words.max())
        runs = np.diff(firsts, append=patterns.size).astype(np.int32)
        for leaf, start, end, width in zip(leaves.tolist(), starts, starts[1:], n_words, strict=False):
            words[leaf], counts[leaf] = distinct[:width, start:end].flatten(), runs[start:end]
    n_patterns = np.array(list(map(len, counts[:-1])), np.int32)
    return Population(values.shape[1], missing_value, n_patterns, np.concatenate(words), np.concatenate(counts))


def _patterns(
    ensemble: Ensemble, paths: LeafPaths, splits: Splits, values: Doubles
) -> Iterator[tuple[Ints, NDArray[Any]]]:
    """All leaves, some at a time, with their (leaves, rows) patterns. Those of over 64 bits are Python's integers."""
    nodes, routes = ensemble.nodes, paths.routes
    roots = ensemble.trees.start[np.random.default_rng(0).permutation(ensemble.n_trees)]
    waiting: list[tuple[Any, Any]] = [(roots, np.broadcast_to(np.uint8(0), (len(roots), values.shape[1])))]
    while waiting:
        level, patterns = waiting.pop()
        if patterns.size > BLOCK_CELLS and (half := len(level) // 2):
            waiting += (level[half:], patterns[half:]), (level[:half], patterns[:half])
            continue
        if (is_leaf := nodes.column[level] < 0).any():
            yield nodes.child[level[is_leaf]], patterns[is_leaf]
        if len(inner := level[~is_leaf]):
            left = nodes.child[inner]
            dtype = np.min_scalar_type((1 << int(routes.n_players[left].max())) - 1)
            above, bit = patterns[~is_leaf].astype(dtype), np.ones(1, dtype) << routes.place[left, None].astype(dtype)
            failing_left = bit * splits.goes_right(inner[:, None], values[nodes.column[inner]])
            below = np.concatenate([above | failing_left, above | failing_left ^ bit])
            waiting.append((np.concatenate([left, left + 1]), below))


def _words(patterns: NDArray[Any], n_words: int) -> NDArray[np.uint16]:
    patterns = patterns.astype(np.result_type(patterns.dtype, np.uint16))
    return np.array([patterns >> WORD_BITS * word & (1 << WORD_BITS) - 1 for word in range(n_words)], np.uint16)


def _bits(words: NDArray[np.uint16], n_players: int) -> Doubles:
    """(patterns, players) ones and zeros."""
    word, bit = np.divmod(np.arange(n_players), WORD_BITS)
    return (words.T[:, word] >> bit & 1).astype(np.float64)
