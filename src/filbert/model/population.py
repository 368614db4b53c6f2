"""The population that interventional SHAP values are measured against, as counts that hold none of its rows.

A row's *pattern* at a leaf has a bit for each player on the leaf's path, which is set if the row fails any of that
player's splits. A blend of a row and a member of the population reaches the leaf only if no player fails in both, and
then only by taking from the row the `a` players that the member fails, and from the member the `c` that the row fails.
Shapley's formula gives each of the `a` the share `(a - 1)! c! / (a + c)!` of the leaf's value, and each of the `c`
minus `a! (c - 1)! / (a + c)!`. So a member matters only by its patterns, and it is enough to count them.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from filbert.errors import ConfigError
from filbert.model.assembly import require
from filbert.model.ensemble import Doubles, Ensemble, Ints, Offsets, starts_of
from filbert.model.linear import is_linear_model
from filbert.model.shapley import expected_margin, trace_routes
from filbert.process.first_use import prepared_property

WORD_BITS = 16
MAX_POPULATION_BYTES = 1 << 30
"""For the counts of all a model's forests. The columns that one forest reads are held to it too, as it is counted."""
_EDGE_BYTES = 32


@dataclass(frozen=True, eq=False)
class Population:
    n_rows: int
    missing_value: float
    """The one that its rows were read with."""
    n_patterns: Ints
    """For each leaf, how many distinct ones its rows have."""
    words: NDArray[np.uint16]
    """For each leaf, its ascending patterns as (words, patterns)."""
    counts: Ints
    """For each of those patterns, its rows."""
    means: Doubles = field(default_factory=partial(np.empty, 0))
    """Of each feature, for a linear model."""
    n_forests: int = 1
    """Of the model. They share what memory an engine may spend on tables."""


class LeafPaths:
    """The players on each leaf's path. Each has the bit of its place among them, from the root down."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble, self.routes = ensemble, trace_routes(ensemble)
        self.node = np.flatnonzero(ensemble.nodes.column < 0)
        self.output = np.repeat(ensemble.trees.output, np.diff(ensemble.leaf_start))
        self.n_players = self.routes.n_players[self.node]
        self.n_words = np.maximum(1, -(-self.n_players // WORD_BITS))
        self.most_players = int(self.n_players.max(initial=0))
        self.player_start = starts_of(self.n_players)

    @property
    def n_bytes(self) -> int:
        """About what an engine takes to hold them."""
        return _EDGE_BYTES * int(self._ensemble.nodes.depth[self.node].sum()) + 16 * self.most_players**2

    def edges(self) -> tuple[Ints, Ints]:
        """Each leaf with each node on its path, but for the root."""
        parent, levels = self.routes.parent, [np.empty((2, 0), np.int32)]
        level = np.array([np.arange(len(self.node)), self.node], np.int32)
        while (level := level[:, parent[level[1]] >= 0]).size:
            levels.append(level.copy())
            level[1] = parent[level[1]]
        leaf, node = np.hstack(levels)
        return leaf, node

    @prepared_property
    def features(self) -> Ints:
        """From each leaf's `player_start` on, the feature that is credited with each player's share."""
        ensemble, routes, (leaf, node) = self._ensemble, self.routes, self.edges()
        leaf, node = (each[routes.previous[node] < 0] for each in (leaf, node))
        features = np.empty(len(node), np.int32)
        column = ensemble.nodes.column[routes.parent[node]]
        features[self.player_start[leaf] + routes.place[node]] = ensemble.columns.feature[column]
        return features

    def starts(self, population: Population) -> tuple[Offsets, Offsets]:
        """Of each leaf's words, and of its counts."""
        return starts_of(population.n_patterns * self.n_words.astype(np.int64)), starts_of(population.n_patterns)

    def mean_margin(self, population: Population) -> Doubles:
        """A leaf is reached by the rows that fail nothing, whose pattern comes first."""
        (word_start, count_start), is_zero = self.starts(population), np.ones(len(self.node), np.bool_)
        for word in range(self.n_words.max(initial=0)):
            is_zero &= (
                population.words[word_start[:-1] + np.minimum(word, self.n_words - 1) * np.diff(count_start)] == 0
            )
        return expected_margin(self._ensemble, is_zero * population.counts[count_start[:-1]] / population.n_rows)


def shapley_weights(most_players: int) -> tuple[Doubles, Doubles]:
    """By `[c, a]`: the share that each of the `a` players gains, and the one that each of the `c` loses."""
    c, a = np.ogrid[: most_players + 1, : most_players + 1]
    orders = np.cumprod(np.maximum(a, 1) / (a + c + 1), axis=1)  # a! c! / (a + c + 1)!
    return np.pad(orders[:, :-1], ((0, 0), (1, 0))), np.pad(orders[:-1], ((1, 0), (0, 0)))


def with_population(ensemble: Ensemble, population: Population, missing_value: float) -> Ensemble:
    """For one that was stored, perhaps for more rounds than are in use. Kernels trust all that this checks."""
    paths = LeafPaths(ensemble)
    if len(population.n_patterns) < len(paths.node):
        raise ConfigError(
            "its background was counted for fewer rounds than iteration_limit asks for; give the two together"
        )
    if str(population.missing_value) != str(missing_value):
        raise ConfigError(
            f"its background was counted with the missing value {population.missing_value}, not {missing_value}; "
            "give the two together"
        )
    fault, n_patterns = "the counts of its background do not fit its trees", population.n_patterns[: len(paths.node)]
    word_start, count_start = paths.starts(replace(population, n_patterns=n_patterns))
    words, counts = population.words[: word_start[-1]], population.counts[: count_start[-1]]
    require((n_patterns > 0).all() and (len(words), len(counts)) == (word_start[-1], count_start[-1]), fault)
    require((np.add.reduceat(counts, count_start[:-1], dtype=np.int64) == population.n_rows).all(), fault)
    last_words = np.stack([word_start[:-1], word_start[1:] - n_patterns], axis=1).ravel()
    bits = np.bitwise_or.reduceat(words, last_words)[1::2]
    require(population.n_rows > 0 and not (bits >> (paths.n_players - WORD_BITS * (paths.n_words - 1))).any(), fault)
    require(len(population.means) == ensemble.n_features * is_linear_model(ensemble), fault)
    return replace(ensemble, population=replace(population, n_patterns=n_patterns, words=words, counts=counts))
