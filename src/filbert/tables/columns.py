"""Which of a file's columns are the model's features, and which are copied to the output."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from filbert.errors import InputError, listed
from filbert.inputs import match_columns
from filbert.model import Model

FEWEST_ROWS = 512
"""In a batch. Each costs time for every column, so wider files must not come in more of them."""

_NO_NAME = re.compile(r"|Unnamed: \d+(\.\d+)*|__index_level_\d+__")
"""A frame's index, under the names that pandas makes up for it, or what a delimiter at the end of each line leaves."""


@dataclass(frozen=True)
class Batch:
    rows: Any
    """Anything that a Forest takes."""
    kept: Sequence[pa.Array] = ()


@dataclass(frozen=True)
class Table:
    batches: Iterator[Batch]
    n_rows: int | None
    """For the progress bar, so an estimate will do."""


@dataclass(frozen=True)
class Selection:
    """Columns named on the command line. Where features are matched by position, they are all the others."""

    keep: Sequence[str] = ()
    drop: Sequence[str] = ()
    may_lack: bool = False
    """Whether those to drop were named for another file, as the data's are for a sample."""


@dataclass(frozen=True)
class Places:
    features: Sequence[int | None]
    """None for one that is absent, and that the model can do without."""
    kept: list[int]

    @property
    def present(self) -> list[int]:
        return [place for place in self.features if place is not None]


def find_places(names: Sequence[str], model: Model, selection: Selection, by_position: bool = False) -> Places:
    if selection.may_lack:
        held = () if model.features.names and not by_position else {name.casefold() for name in names}
        selection = replace(selection, drop=[name for name in selection.drop if name.casefold() in held])
    keep, drop = ([_as_in_file(name, names) for name in given] for given in (selection.keep, selection.drop))
    if repeated := [name for name in keep if names.count(name) > 1]:
        raise InputError(f"{names.count(repeated[0])} columns are named {repeated[0]!r}")
    kept = [names.index(name) for name in keep]
    if model.features.names and not by_position:
        features = _match_names(names, model)
        read = {names[features[feature] or 0] for feature in model.features.needed_inputs}
        if needed := [name for name in drop if name in read]:
            raise InputError(f"--drop names {listed(needed)}, which the model needs")
        return Places(features, kept)

    others = {*keep, *drop}
    candidates = [place for place, name in enumerate(names) if name not in others and not _NO_NAME.fullmatch(name)]
    n_features = model.features.n_inputs
    if len(candidates) != n_features:
        advice = "; name the others with --keep or --drop" if len(candidates) > n_features else ""
        raise InputError(
            f"it has {len(candidates)} columns ({listed([names[place] for place in candidates])}); with no names to "
            f"match them by, expected just the model's {n_features} features, in training order{advice}"
        )
    return Places(candidates, kept)


def _as_in_file(name: str, names: Sequence[str]) -> str:
    """Like a feature, a named column is found whatever its case."""
    matches = {name} if name in names else {each for each in names if each.casefold() == name.casefold()}
    if not matches:
        raise InputError(f"there is no column {name!r}; the columns are {listed(names)}")
    if len(matches) > 1:
        raise InputError(f"{name!r} could be any of the columns {listed(sorted(matches))}")
    return matches.pop()


def _match_names(names: Sequence[str], model: Model) -> list[int | None]:
    """Exactly if possible, else whatever the case: databases export their column names in capitals."""
    try:
        return match_columns(names, model.features)
    except InputError:
        folded = replace(model.features, names=tuple(name.casefold() for name in model.features.names or ()))
        with suppress(InputError):
            return match_columns([name.casefold() for name in names], folded)
        raise


def as_features(columns: Sequence[pa.Array], model: Model) -> pa.RecordBatch:
    """Columns in the model's order, under the model's own names."""
    names = model.features.names or [f"feature {number}" for number in range(1, len(columns) + 1)]
    return pa.RecordBatch.from_arrays(columns, names=names)
