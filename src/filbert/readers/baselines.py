"""The baseline for drift, as a sidecar holds it."""

import logging
from dataclasses import asdict, replace
from typing import Any

from filbert.drift.binning import FEWEST_SAMPLE_ROWS, baseline_of
from filbert.drift.cells import category_coder
from filbert.model import Model
from filbert.model.assembly import require
from filbert.model.baseline import MOST_MARKS, Baseline, Distribution
from filbert.readers.codecs import items, typed
from filbert.readers.notes import Saved

logger = logging.getLogger("filbert")


def with_baseline(saved: Saved, model: Model, sample: Any) -> Saved:
    """With no sample, a stored version keeps the one that it has."""
    if sample is None:
        return saved
    if (baseline := baseline_of(model, sample)) is None:
        logger.info("a sample of under %d rows gives no baseline for drift", FEWEST_SAMPLE_ROWS)
        return saved
    return replace(saved, notes=replace(saved.notes, baseline=baseline))


def checked_baseline(baseline: Baseline | None, model: Model) -> Baseline | None:
    for column in baseline or ():
        is_sound = (
            column.place in model.features.needed_inputs
            and len(column.counts) - 2 == len(column.marks) <= MOST_MARKS
            and len(set(column.marks)) == len(column.marks)
            and min(column.counts) >= 0 < sum(column.counts)
            and 0 <= column.n_rare <= column.counts[0]
            and not (column.is_category and category_coder(model, column.place) is None)
        )
        require(is_sound, f"its baseline for drift does not fit its column {column.place}")
    return baseline


def encode_baseline(baseline: Baseline) -> list[dict[str, Any]]:
    return list(map(asdict, baseline))


def decode_baseline(stored: Any) -> Baseline:
    return tuple(
        Distribution(
            typed(each["place"], int),
            typed(each["is_category"], bool),
            items(each["marks"], float),
            items(each["counts"], int),
            typed(each["n_rare"], int),
        )
        for each in items(stored, dict)
    )
