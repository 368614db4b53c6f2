"""Codes the categories in a matrix as operations of a Program, for rows that the host does not read first."""

from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import InputError
from filbert.ir.operations import Lists, guard, join, look_up, search
from filbert.ir.values import Cells, columns
from filbert.model import Features
from filbert.model.categories import Coder, counting_unseen


def with_codes(features: Features, rows: Cells) -> Cells:
    """As `Features.matrix_with_codes`, for known values and gaps. It refuses any other, which is the host's to read."""
    dtype = rows.dtype if features.derivation is None else np.dtype(np.float64)
    if not (coders := features.coder_of_input):
        return rows.astype(dtype)
    tables = [_table(features, place, coder, rows.dtype) for place, coder in coders.items()]
    values, codes, are_usual = map(Lists, zip(*tables, strict=True))
    cells = columns(rows, list(coders)).astype(np.float64)
    places = search(cells, lists=values, side="left")
    found = look_up(places, lists=values)
    is_found = ((found == cells) & (np.signbit(found) == np.signbit(cells))) | np.isnan(cells)
    is_strange = ~(is_found & look_up(places, lists=are_usual))
    coded = guard(look_up(places, lists=codes), is_strange, fault=lambda _: InputError("an unusual category"))
    order = np.arange(rows.shape[1])
    order[list(coders)] = rows.shape[1] + np.arange(len(coders))
    return columns(join(rows.astype(dtype), coded.astype(dtype)), order)


def _table(features: Features, place: int, coder: Coder, dtype: np.dtype[Any]) -> tuple[NDArray[Any], ...]:
    """The known values in order and then NaN, their codes, and whether each is neither refused nor counted."""
    known = range(len(coder.known)) if coder.is_text else [each for each in coder.known if isinstance(each, Real)]
    with np.errstate(over="ignore"):
        values = np.unique(np.array([*known, np.nan], np.float64).astype(dtype))
    codes, are_usual = np.zeros(len(values)), np.zeros(len(values), bool)
    for part in slice(-1), slice(-1, None):
        with suppress(InputError), counting_unseen() as counts:
            codes[part] = features.settled(place, coder, coder.code_cells(values[part]), values[part].item, "")
            are_usual[part] = not counts
    return values.astype(np.float64), codes, are_usual
