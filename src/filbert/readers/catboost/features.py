"""A model's features, as either format lists them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from filbert.model.assembly import check_dimensions, require
from filbert.readers.catboost.counters import Counted, Counter, CountTable
from filbert.readers.checks import numbers


@dataclass(frozen=True, eq=False)
class CatBoostInput:
    index: int
    """Among the features of its own type."""
    place: int
    name: str
    borders: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    nan_is_above: bool = False


@dataclass(frozen=True, eq=False)
class Listing:
    floats: Sequence[CatBoostInput]
    categorical: Sequence[CatBoostInput]
    one_hot: Sequence[tuple[int, NDArray[np.int32]]]
    """Categorical features by index, with the hashes that they are compared with."""
    counters: Sequence[Counter]
    tables: Mapping[Counted, CountTable]
    least_width: int = 0

    @property
    def has_categories(self) -> bool:
        """That anything reads."""
        return bool(self.counters) or any(len(hashes) for _, hashes in self.one_hot)


def width_and_names(listing: Listing) -> tuple[int, tuple[str, ...] | None]:
    """Dropping unused features leaves gaps."""
    listed = [*listing.floats, *listing.categorical]
    places = numbers([each.place for each in listed], np.int32, "flat_feature_index")
    for features in (listing.floats, listing.categorical):
        for numbering in ([each.index for each in features], [each.place for each in features]):
            in_order = (np.diff(numbers(numbering, np.int32, "feature_index"), prepend=-1) > 0).all()
            require(in_order, "its features are not numbered in order")
    require(len(np.unique(places)) == len(places), "its features are not numbered in order")
    count = max(int(places.max(initial=-1)) + 1, listing.least_width)
    check_dimensions(count, 1)
    name_at = {each.place: each.name for each in listed}
    # CatBoost too calls a feature without a name by its number.
    names = tuple(name_at.get(place, str(place)) for place in range(count)) if all(name_at.values()) else None
    return count, names
