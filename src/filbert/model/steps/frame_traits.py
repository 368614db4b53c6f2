"""What traced code reads of a pandas frame besides its cells. Its formulas hold only where that is as in the sample."""

import hashlib
from typing import Any, NamedTuple

OF_FRAME = {
    "order": "the frame does not start with all the sample's columns in their order, and the pipeline's code goes by "
    "their places. Pass X[list(forest.feature_names)]",
    "other columns": "the frame's columns are not just those of the sample, and the pipeline's code picks from all "
    "that it is given. Pass X[list(forest.feature_names)]",
    "index": "the frame's index is not 0, 1, 2 and so on, for which the pipeline's code pairs up cells of different "
    "rows. Pass X.reset_index(drop=True)",
}
OF_COLUMN = {
    "time zone": "is not in the sample's time zone, {}, on which the pipeline's code depends. Convert it",
    "unit": "is not in the sample's unit, {!r}, on which the pipeline's code depends. Use dt.as_unit",
    "categories": "does not have the sample's categories in their order, on which the pipeline's code depends. Give "
    "it the sample's dtype",
}


class FrameTrait(NamedTuple):
    kind: str
    input: int = 0
    value: str = ""
    """For a trait of one column, what the sample has."""


def trait_of(kind: str, dtype: Any) -> str:
    """As text that is the same in every release of pandas."""
    if kind == "time zone":
        return str(getattr(dtype, "tz", None)).removeprefix("Etc/")
    if kind == "unit":
        return str(dtype).partition("[")[2].rstrip("]").partition(",")[0]
    return hashlib.sha256(ascii(list(map(str, getattr(dtype, "categories", ())))).encode()).hexdigest()[:16]
