"""Gives each of a model's forests its Population: counted from the caller's rows, or as a sidecar holds it."""

import base64
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.engines.numpy.population import count_patterns
from filbert.engines.numpy.splits import Splits
from filbert.errors import ConfigError, InputError
from filbert.inputs import read_rows
from filbert.inputs.sparse import is_sparse
from filbert.inputs.streams import whole
from filbert.model import Model
from filbert.model.assembly import require
from filbert.model.ensemble import Doubles
from filbert.model.forests import forests_in
from filbert.model.linear import is_linear_model
from filbert.model.population import MAX_POPULATION_BYTES, Population, with_population
from filbert.model.untyped_rows import untyped
from filbert.readers.codecs import items, typed

_ARRAYS = {"n_patterns": "<i4", "words": "<u2", "counts": "<i4", "means": "<f8"}


class UntypedRows(NamedTuple):
    """From a file that does not settle their dtypes, so that those of training do."""

    rows: Any


def count_populations(model: Model, background: Any) -> tuple[Population, ...]:
    if isinstance(background, UntypedRows):
        model, background = untyped(model), background.rows
    background, room = whole(background), MAX_POPULATION_BYTES
    if isinstance(background, str | bytes) or not (is_sparse(background) or hasattr(background, "__len__")):
        raise ConfigError(f"background is a {type(background).__name__}; expected rows, in a form that predict takes")

    def spend(n_bytes: int, foreseen: float) -> None:
        nonlocal room
        # What is far past the limit is refused long before all is counted.
        if (room := room - n_bytes) < foreseen / 3:
            raise _too_large("its counts for trees of this size")

    def counted(forest: Model) -> Population:
        values, means = _columns(forest, background)
        population = count_patterns(forest.ensemble, values, forest.features.reading.missing_value, spend)
        if not is_linear_model(forest.ensemble):
            return population
        if not np.isfinite(means).all():
            raise InputError("it gives a linear model missing or infinite values")
        return replace(population, means=means)

    try:
        return tuple(map(counted, forests_in(model)))
    except InputError as error:
        raise ConfigError(f"it cannot read the background: {error}") from None


def with_populations(model: Model, populations: Sequence[Population]) -> Model:
    require(len(populations) == len(forests_in(model)), "its background does not fit its members")
    forests = []
    for forest, population in zip(forests_in(model), populations, strict=True):
        population, missing_value = (
            replace(population, n_forests=len(populations)),
            forest.features.reading.missing_value,
        )
        forests.append(replace(forest, ensemble=with_population(forest.ensemble, population, missing_value)))
    return replace(model, ensemble=forests[0].ensemble, members=tuple(forests) if model.members else ())


def encode_populations(populations: Sequence[Population]) -> list[dict[str, Any]]:
    def as_text(array: NDArray[Any]) -> str:
        return base64.b64encode(zlib.compress(array.data, 1)).decode()

    return [
        {"n_rows": each.n_rows, "missing_value": repr(each.missing_value)}
        | {name: as_text(np.ascontiguousarray(getattr(each, name), dtype)) for name, dtype in _ARRAYS.items()}
        for each in populations
    ]


def decode_populations(stored: Any) -> tuple[Population, ...]:
    room = MAX_POPULATION_BYTES

    def as_array(text: Any, dtype: str) -> Any:
        nonlocal room
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(typed(text, str), validate=True), room + 1)
        except zlib.error as error:
            raise ValueError(f"its background cannot be unpacked: {error}") from error
        room -= len(data)
        require(room >= 0, f"its background takes more than the limit of {MAX_POPULATION_BYTES:,} bytes")
        return np.frombuffer(data, dtype)

    return tuple(
        Population(
            typed(each["n_rows"], int),
            float(typed(each["missing_value"], str)),
            **{name: as_array(each[name], dtype) for name, dtype in _ARRAYS.items()},
        )
        for each in items(stored, dict)
    )


def _columns(forest: Model, background: Any) -> tuple[Doubles, Doubles]:
    """(columns, rows), as its splits read them, and the mean of each feature."""
    rows, splits, start = read_rows(background, forest), Splits(forest.ensemble), 0
    if not rows.count:
        raise ConfigError("the background has no rows")
    if 8 * (len(forest.ensemble.columns.feature) + 1) * rows.count > MAX_POPULATION_BYTES:
        raise _too_large(f"its {rows.count:,} rows")
    values = np.empty((len(forest.ensemble.columns.feature), rows.count))
    sums = np.zeros(forest.ensemble.n_features)
    for block in rows.blocks:
        with np.errstate(all="ignore"):
            derived = rows.features.derived(block, rows.dtypes, rows.is_sparse)
            sums += derived.sum(axis=0) if is_linear_model(forest.ensemble) else 0
        values[:, start : start + len(block)], start = splits.read_columns(derived).T, start + len(block)
    return values, sums / rows.count


def _too_large(what: str) -> ConfigError:
    return ConfigError(
        f"the background is too large: {what} would take more than the limit of {MAX_POPULATION_BYTES:,} bytes. "
        "Give a random sample of its rows"
    )
