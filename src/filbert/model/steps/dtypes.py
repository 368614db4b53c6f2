"""Which dtype each step computes in.

scikit-learn scales a float32 column in float32, unless it shares a step with a wider one. Thresholds often lie exactly
on a scaled training value, so that last bit decides whole groups of rows. It depends on the rows of each call.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from filbert.model.derivation import FOREIGN_FLOAT32

Dtype = np.dtype[Any]

FLOAT16, FLOAT32, FLOAT64, OBJECT = map(np.dtype, ("f2", "f4", "f8", "O"))
PRECISIONS = (FLOAT16, FLOAT32, FLOAT64)
UNKNOWN = np.dtype([("unknown", "f4")])
"""What becomes of FOREIGN_FLOAT32 in a step that does not convert it: that varies with its library and release."""


class Promotion(NamedTuple):
    """A dtype that follows from earlier ones. They are numbered from the inputs' on, in the order they are listed."""

    rule: str
    """A key of RULES, or the name of a dtype that depends on nothing."""
    of: tuple[int, ...] = ()


def _common(dtypes: set[Dtype]) -> Dtype:
    plain = dtypes - {FOREIGN_FLOAT32, UNKNOWN}
    common = np.result_type(*plain, *[FLOAT32] * (plain != dtypes))
    return UNKNOWN if plain != dtypes and common == FLOAT32 else common


def _float(dtypes: set[Dtype]) -> Dtype:
    common = FLOAT64 if FOREIGN_FLOAT32 in dtypes else _common(dtypes)
    return common if common.kind == "f" or common == UNKNOWN else FLOAT64


def _unless(kinds: str, dtype: Dtype) -> Callable[[set[Dtype]], Dtype]:
    return lambda dtypes: dtype if (common := _common(dtypes)).kind in kinds else common


RULES: dict[str, Callable[[set[Dtype]], Dtype]] = {
    "common": _common,
    # pandas holds booleans among numbers as objects.
    "frame as array": lambda dtypes: OBJECT if len(dtypes) > 1 and np.dtype(bool) in dtypes else _common(dtypes),
    "float": _float,
    "float32 or 64": lambda dtypes: FLOAT64 if (common := _float(dtypes)) == FLOAT16 else common,
    "least float": lambda dtypes: _unless("O", FLOAT64)(dtypes | {FLOAT16}),
    "number": _unless("O", FLOAT64),
    "no boolean": _unless("b", np.dtype(np.int64)),
    "integers as float32": _unless("biu", FLOAT32),
}
FIXED = {np.dtype(code).name for code in "?bhiqBHIQefdO"}


def resolve(promotions: Sequence[Promotion], inputs: Sequence[Dtype]) -> list[Dtype]:
    dtypes = list(inputs)
    for rule, of in promotions:
        dtypes.append(RULES[rule]({dtypes[earlier] for earlier in of}) if of else np.dtype(rule))
    return dtypes


def is_fixed(number: int, n_inputs: int, promotions: Sequence[Promotion]) -> bool:
    """Whether that dtype is the same for any rows."""
    return number >= n_inputs and not promotions[number - n_inputs].of


def precision_of(dtype: Dtype) -> Dtype:
    """What results are rounded to. Integers and objects lose nothing that a double holds."""
    return dtype if dtype in PRECISIONS else FLOAT64
