"""Columns on their way through a pipeline: where each came from, what has been done to it, and its dtype."""

import copy
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.model.steps.dtypes import FLOAT64, Promotion
from filbert.model.steps.operations import Operation
from filbert.model.training.lattices import Evidence
from filbert.readers.scikit_learn.steps.value_maps import AsText, Encode, Flag, Refuse, Valuewise, plain_number

AS_SPARSE = Operation("add", (0.0,))
"""Leaves every zero out, since -0.0 + 0.0 is 0.0."""
_AS_TEXT = AsText()
BINARY_KINDS = ("one hot", "equals", "above")


class TracedColumn(NamedTuple):
    input: int
    dtype: int | None
    """None where it is float64 whatever the rows are."""
    valuewise: tuple[Valuewise, ...] = ()
    operations: tuple[Operation, ...] = ()

    @property
    def is_raw(self) -> bool:
        """Whether it still holds the caller's values, apart from those that were filled in."""
        return not self.operations and not any(isinstance(one, Flag | Encode) for one in self.valuewise)

    @property
    def is_binary(self) -> bool:
        if self.operations:
            return self.operations[-1].kind in BINARY_KINDS
        return bool(self.valuewise) and isinstance(self.valuewise[-1], Flag)

    def then(self, *operations: Operation) -> "TracedColumn":
        return self._replace(operations=self.operations + operations)

    def by_value(self, one: Valuewise) -> "TracedColumn":
        if self.is_raw:
            return self._replace(valuewise=(*self.valuewise, one))
        return self.then(*one.operations(plain_number))

    def typed(self, dtype: int | None) -> "TracedColumn":
        return self._replace(dtype=dtype)


class Holder(Enum):
    FRAME = "a frame, with a dtype for each column"
    ARRAY = "an array"
    SPARSE = "a sparse matrix"


class Sheet(NamedTuple):
    """What one step gives the next."""

    columns: list[TracedColumn]
    holder: Holder


@dataclass
class Trace:
    """What is gathered on the way."""

    n_inputs: int
    promotions: dict[Promotion, int] = field(default_factory=dict)
    checked: list[TracedColumn] = field(default_factory=list)
    """Each column at a step that can raise an error, even if it goes no further."""
    evidence: list[tuple[int, Evidence]] = field(default_factory=list)
    """Of the dtypes in training, by their numbers."""
    _floats: set[int] = field(default_factory=set)

    def promoted(self, rule: str, dtypes: Iterable[int | None]) -> int | None:
        given = set(dtypes)
        of = tuple(sorted(dtype for dtype in given if dtype is not None))
        if len(of) < len(given) or not of:
            return None
        if len(of) == 1 and of[0] in self._floats and rule != "float32 or 64":
            return of[0]
        dtype = self._numbered(Promotion(rule, of))
        if "float" in rule:
            self._floats.add(dtype)
        return dtype

    def joint(self, rule: str, sheet: Sheet) -> int | None:
        return self.promoted(rule, (column.dtype for column in sheet.columns))

    def fixed(self, dtype: Any) -> int | None:
        return None if np.dtype(dtype) in (FLOAT64, object) else self._numbered(Promotion(np.dtype(dtype).name))

    def _numbered(self, promotion: Promotion) -> int:
        return self.promotions.setdefault(promotion, self.n_inputs + len(self.promotions))

    def refusing(self, sheet: Sheet, step: str, *kinds: str) -> Sheet:
        """The sheet after a step's check for "infinite" or "missing" cells."""
        columns = list(sheet.columns)
        for kind in kinds:
            refusal = Refuse(Operation(f"refuse {kind}", step=step))
            for place, column in enumerate(columns):
                if not (column.is_binary or (kind == "infinite" and _is_known_finite(column))):
                    columns[place] = column.by_value(refusal)
                    self.checked.append(columns[place])
        return Sheet(columns, sheet.holder)


def _is_known_finite(column: TracedColumn) -> bool:
    for one in reversed((*column.valuewise, *column.operations)):
        operation = one.operation if isinstance(one, Refuse) else one
        if isinstance(operation, Encode | Flag):
            return True
        if isinstance(operation, Operation) and operation is not AS_SPARSE:
            return operation.kind in ("refuse infinite", *BINARY_KINDS)
    return False


def dense_holder(step: Any) -> Holder:
    from sklearn.utils._set_output import _get_output_config

    output = _get_output_config("transform", step)["dense"]
    if output not in ("default", "pandas"):
        raise UnsupportedModelError(
            f"{type(step).__name__} is set to give {output} frames; only arrays and pandas frames are supported"
        )
    return Holder.ARRAY if output == "default" else Holder.FRAME


def holder_after(step: Any, sheet: Sheet) -> Holder:
    """For a step that keeps a sparse matrix sparse."""
    return Holder.SPARSE if sheet.holder is Holder.SPARSE else dense_holder(step)


def from_array(columns: list[TracedColumn], holder: Holder) -> Sheet:
    """What a step gives when it has made an array, which may hold objects, and is set to give `holder`."""
    pandas = sys.modules.get("pandas")
    if holder is Holder.FRAME and pandas and pandas.DataFrame(np.array([["a"], [None]], object)).iloc[1, 0] is not None:
        columns = [column.by_value(_AS_TEXT) for column in columns]
    return Sheet(columns, holder)


def as_sparse(columns: Iterable[TracedColumn]) -> list[TracedColumn]:
    return [column if column.is_binary else column.then(AS_SPARSE) for column in columns]


def bare(step: Any, **changes: Any) -> Any:
    """A shallow copy that takes and gives arrays."""
    step = copy.copy(step)
    vars(step).pop("feature_names_in_", None)
    vars(step).update(changes, _sklearn_output_config={"transform": "default"})
    return step
