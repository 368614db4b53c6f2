"""A baseline's bins as `tally.h` takes them: with each category as the number that the library will see."""

from collections.abc import Sequence
from ctypes import Array

import numpy as np

from filbert.backend.answers import DTYPES
from filbert.backend.instance import Instance
from filbert.backend.native import structs
from filbert.drift.cells import categories_of, category_coder
from filbert.inputs.cells import is_gap
from filbert.model.baseline import Distribution
from filbert.model.hash_coder import HashCoder


def watched_columns(instance: Instance, columns: Sequence[Distribution]) -> Array[structs.Watched]:
    table = (structs.Watched * len(columns))()
    for watched, column in zip(table, columns, strict=True):
        watched.place, watched.is_category, watched.n_marks = column.place, column.is_category, len(column.marks)
        watched.gap_code, marks = np.nan, list(column.marks)
        if instance.contract.takes_records:
            watched.reader, marks = _in_records(instance, column)
        elif column.is_category:
            watched.gap_code, marks = _in_matrices(instance, column)
        watched.marks[:] = marks + [np.nan] * (len(watched.marks) - len(marks))
    return table


def _in_records(instance: Instance, column: Distribution) -> tuple[int, list[float]]:
    """The first of the readers that needs the column, and its own codes."""
    readers = [source.features for source in instance.runner.sources_of_records()]
    number = next(number for number, each in enumerate(readers) if column.place in each.needed_inputs)
    coder = (readers[number].coder_of_input or {}).get(column.place)
    if not column.is_category or coder is None or isinstance(coder, HashCoder):
        return number, list(column.marks)
    return number, coder.code_values(categories_of(instance.model, column)).tolist()


def _in_matrices(instance: Instance, column: Distribution) -> tuple[float, list[float]]:
    """The code of a gap that training took for a category, and what clients send for each category."""
    coder = category_coder(instance.model, column.place)
    assert coder is not None
    if instance.model.features.looks_up_matrices and (isinstance(coder, HashCoder) or not coder.is_text):
        return np.nan, np.array(categories_of(instance.model, column), DTYPES[instance.contract.precision]).tolist()
    return next((code for code, value in enumerate(coder.known) if is_gap(value)), np.nan), list(column.marks)
