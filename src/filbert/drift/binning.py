"""Chooses each column's bins from a sample. What is kept is counts and round numbers, and no cell of any row."""

import math
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.drift.cells import CellReader, category_coder
from filbert.inputs import read_rows
from filbert.model import Model
from filbert.model.baseline import MOST_MARKS, Baseline, Distribution
from filbert.model.forests import forests_in
from filbert.model.hash_coder import HashCoder

FEWEST_SAMPLE_ROWS = 100
"""Fewer would differ from their own population by as much as drift does."""
MOST_COLUMNS = 4096
_MOST_CELLS = 1 << 24
"""Of a larger sample, rows are drawn at random."""
_MOST_QUANTILES, _ROWS_PER_QUANTILE = MOST_MARKS - 2, 50
_FEWEST_IN_BIN, _FEWEST_OF_CATEGORY = 20, 10
_LEAST_GAP = 2.0**-20
"""Relative to the two values. Rounding to float32 could take one of them across an edge in a narrower gap."""
_LARGEST = 1e300


def baseline_of(model: Model, sample: Any) -> Baseline | None:
    """None if the sample is too small."""
    reader, places = CellReader(model), _by_use(model)[:MOST_COLUMNS]
    if (n_rows := read_rows(sample, reader.model).count) < FEWEST_SAMPLE_ROWS or not places:
        return None
    random, share = np.random.default_rng(0), _MOST_CELLS / (n_rows * len(places))
    blocks = [block[:, random.random(block.shape[1]) < share] for block in reader.blocks(sample, places)]
    return tuple(_distribution(model, *pair) for pair in zip(places, np.concatenate(blocks, axis=1), strict=True))


def _by_use(model: Model) -> list[int]:
    """The inputs that it reads, by how many splits each one feeds."""
    splits = np.zeros(model.features.n_inputs)
    for forest in forests_in(model):
        ensemble, credits = forest.ensemble, forest.features.credits
        features = ensemble.columns.feature[ensemble.nodes.column[ensemble.nodes.column >= 0]]
        np.add.at(splits, credits.input, np.bincount(features, minlength=ensemble.n_features)[credits.feature])
    return [place for place in np.argsort(-splits, kind="stable").tolist() if place in model.features.needed_inputs]


def _distribution(model: Model, place: int, cells: NDArray[np.float64]) -> Distribution:
    coder = category_coder(model, place)
    values, counts = np.unique(cells[np.abs(cells) < _LARGEST], return_counts=True)
    if coder is not None and coder.is_date:
        # Dates always drift, so only their gaps are counted.
        column = Distribution(place, False, (), ())
    elif coder is None:
        column = Distribution(place, False, _edges(values, counts), ())
    else:
        order, is_unseen = np.argsort(-counts, kind="stable"), coder.is_unseen(values)
        common = values[order][((counts >= _FEWEST_OF_CATEGORY) & ~is_unseen)[order]].tolist()
        marks = tuple(_known_to_all(model, place, common)[:MOST_MARKS])
        column = Distribution(place, True, marks, (), int(counts[is_unseen | (counts == 1)].sum()))
    return replace(column, counts=tuple(column.count(cells).tolist()))


def _known_to_all(model: Model, place: int, codes: list[float]) -> list[float]:
    """The server counts by the codes of one of a wrapper's members, whose folds may have seen other categories."""
    whole = category_coder(model, place)
    if whole is None or isinstance(whole, HashCoder):
        return codes
    coders = filter(None, (category_coder(forest, place) for forest in forests_in(model)))
    shared = set(whole.known).intersection(*(coder.known for coder in coders))
    return [code for code in codes if 0 <= code < len(whole.known) and whole.known[int(code)] in shared]


def _edges(values: NDArray[np.float64], counts: NDArray[Any]) -> tuple[float, ...]:
    """Near the quantiles, and one beyond either end, since even a constant column can move."""
    if (total := int(counts.sum())) < _FEWEST_IN_BIN:
        return ()
    below, sizes = counts.cumsum()[:-1], np.maximum(np.abs(values[:-1]), np.abs(values[1:]))
    is_wide = np.diff(values) > _LEAST_GAP * sizes
    gaps = np.flatnonzero(is_wide & (np.minimum(below, total - below) >= _FEWEST_IN_BIN))
    n_bins = min(_MOST_QUANTILES, max(2, total // _ROWS_PER_QUANTILE))
    # No value may weigh more than a bin, or a column that is mostly zero would have one bin for all its amounts.
    weights = counts.astype(np.float64)
    while weights.max() > max(_FEWEST_IN_BIN, 1.01 * weights.sum() / n_bins):
        weights = np.minimum(weights, max(_FEWEST_IN_BIN, weights.sum() / n_bins))
    ranks, gap_ranks = np.arange(1, n_bins) * weights.sum() / n_bins if len(gaps) else (), weights.cumsum()[gaps]
    chosen: list[int] = []
    for gap in (gaps[np.abs(gap_ranks - rank).argmin()] for rank in ranks):
        if not chosen or below[gap] - below[chosen[-1]] >= _FEWEST_IN_BIN:
            chosen.append(gap)
    low, high = values[0], values[-1]
    reach = max(high - low, abs(high) / 1e3) if high > low else abs(high) or 1.0
    inner = (_round_number_between(values[gap], values[gap + 1]) for gap in chosen)
    # Clients write 0 or -1 for what they lack, so those must lie below a column that never holds them.
    floor = low - reach if low < 0 else max(low - reach, 0.0 if low else -1.0)
    return _round_number_between(floor, low), *inner, _round_number_between(high, high + reach)


def _round_number_between(low: float, high: float) -> float:
    """In the middle half, so that it is neither of them."""
    middle, slack = float(low + high) / 2, float(high - low) / 4
    candidates = (round(middle, digits) for digits in count(-math.ceil(math.log10(high - low))))
    return next(each for each in candidates if abs(each - middle) <= slack) + 0.0
