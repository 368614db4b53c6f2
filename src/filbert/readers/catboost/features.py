"""A model's features, whichever format lists them: the inputs, and the columns that splits read."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.model import Categories, Features, limits
from filbert.model.assemble import check_dimensions, require
from filbert.model.counters import NO_KEY, Above, Counters, Element, Equals, Hash, Lookup, keys_of_hashes
from filbert.model.ensemble import Bools, Doubles, Reading, thresholds_above
from filbert.model.hashing import HashCoder
from filbert.readers.catboost.counters import Combination, Counted, Counter, CountTable, tabulate
from filbert.readers.checks import numbers

_MOST_ELEMENTS = 256
"""Of a combination. Training adds at most one for each level of a tree."""


@dataclass(frozen=True, eq=False)
class Input:
    index: int
    """Among the features of its own type."""
    place: int
    name: str
    borders: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    nan_is_above: bool = False


@dataclass(frozen=True, eq=False)
class Listing:
    floats: Sequence[Input]
    categorical: Sequence[Input]
    one_hot: Sequence[tuple[int, NDArray[np.int32]]]
    """Categorical features by index, with the hashes that they are compared with."""
    counters: Sequence[Counter]
    tables: Mapping[Counted, CountTable]
    least_width: int = 0

    @property
    def has_categories(self) -> bool:
        """That anything reads."""
        return bool(self.counters) or any(len(hashes) for _, hashes in self.one_hot)


class Splits(NamedTuple):
    column: NDArray[Any]
    border: Doubles
    """For a one-hot column, the place of the split's hash in its list."""


class Layout:
    """With no categories, the columns are the inputs. Otherwise they are those of `Counters`."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        n_inputs, names = _width_and_names(listing)
        self._floats = {each.index: each for each in listing.floats}
        self._place_of_category = {each.index: each.place for each in listing.categorical}
        self._counter_columns = [0] * len(listing.counters)
        if listing.has_categories:
            used = [each for each in listing.floats if len(each.borders)]
            self.column_of_float = {each.index: column for column, each in enumerate(used)}
            counters = Counters(tuple(each.place for each in used), self._lookups(len(used)))
            categories = self._categories(counters)
            self.features = Features(
                n_inputs, Reading(float32=True), names, categories, counters.needed, derivation=counters
            )
        else:
            used = []
            self.column_of_float = {each.index: each.place for each in listing.floats}
            self.features = Features(n_inputs, Reading(float32=True), names)
        self.n_columns = self.features.n_features
        self.one_hot_columns = range(len(used), len(used) + len(listing.one_hot) * listing.has_categories)
        self.nan_is_above: Bools = np.zeros(self.n_columns, np.bool_)
        for index, column in self.column_of_float.items():
            self.nan_is_above[column] = self._floats[index].nan_is_above

    @property
    def input_thresholds(self) -> dict[int, Doubles] | None:
        if self.features.derivation is None:
            return None
        return {each.place: thresholds_above(each.borders) for each in self._listing.floats}

    def numbered_splits(self, chosen: NDArray[Any]) -> Splits:
        """CatBoost numbers every possible split: the floats' borders, the one-hot values, the counters' borders."""
        listing = self._listing
        runs: list[tuple[int, NDArray[Any]]] = [
            *((self.column_of_float.get(each.index, 0), each.borders) for each in listing.floats),
            *zip(self.one_hot_columns, (np.arange(len(hashes)) for _, hashes in listing.one_hot), strict=False),
            *zip(self._counter_columns, (counter.borders for counter in listing.counters), strict=True),
        ]
        column = np.repeat([column for column, _ in runs], [len(borders) for _, borders in runs])
        require(((chosen >= 0) & (chosen < len(column))).all(), "a split's feature is not in the model")
        return Splits(column[chosen], np.concatenate([borders for _, borders in runs], dtype=np.float64)[chosen])

    def _lookups(self, first_column: int) -> tuple[Lookup, ...]:
        listing, sharing = self._listing, defaultdict(list)
        for number, counter in enumerate(listing.counters):
            require(counter.counted in listing.tables, "the table of a counter is missing")
            sharing[counter.counted].append(number)
        n_values = sum(len(listing.tables[counted].keys) * len(users) for counted, users in sharing.items())
        require(
            n_values <= limits.MAX_LEAF_VALUES,
            f"its counters have {n_values:,} values; the limit is {limits.MAX_LEAF_VALUES:,}",
        )
        lookups = [self._one_hot_lookup(*one_hot) for one_hot in listing.one_hot]
        for counted, users in sharing.items():
            keys, values = tabulate(listing.tables[counted], [listing.counters[number] for number in users])
            lookups.append(Lookup(self._elements(counted.combination), keys, values))
        in_order = (number for users in sharing.values() for number in users)
        for column, number in enumerate(in_order, first_column + len(listing.one_hot)):
            self._counter_columns[number] = column
        return tuple(lookups)

    def _one_hot_lookup(self, index: int, hashes: NDArray[np.int32]) -> Lookup:
        """Its one feature is the place of a category in the list, or for any other category the list's length."""
        keys = np.append(keys_of_hashes(hashes), NO_KEY)
        order = np.argsort(keys)
        require(len(np.unique(keys)) == len(keys) <= 1 << 24, "a feature's one-hot values repeat, or are too many")
        return Lookup((Hash(self._category(index)),), keys[order], order[:, None].astype(np.float32))

    def _elements(self, combination: Combination) -> tuple[Element, ...]:
        categories, borders, one_hot_values = combination
        require(
            len(categories) > 0 and sum(map(len, combination)) <= _MOST_ELEMENTS,
            "a combination of features has no categorical one, or too many parts",
        )
        require(all(index in self._floats for index, _ in borders), "a combination's feature is not in the model")
        return (
            *(Hash(self._category(index)) for index in categories),
            *(
                Above(self._floats[index].place, border, self._floats[index].nan_is_above and border < np.inf)
                for index, border in borders
            ),
            *(Equals(self._category(index), code) for index, code in one_hot_values),
        )

    def _category(self, index: int) -> int:
        require(index in self._place_of_category, "a categorical feature that it reads is not in the model")
        return self._place_of_category[index]

    def _categories(self, counters: Counters) -> Categories:
        counted, one_hot = defaultdict(list), {self._category(index): hashes for index, hashes in self._listing.one_hot}
        for lookup in counters.lookups[len(self._listing.one_hot) :]:
            if len(lookup.elements) == 1:
                counted[lookup.elements[0].input].append(lookup.keys)
        places = tuple(sorted(set(counters.needed) & set(self._place_of_category.values())))
        coders = tuple(HashCoder(counted[place], list(one_hot.get(place, ()))) for place in places)
        return Categories(((),) * len(places), places, in_matrices=True, coders=coders)


def _width_and_names(listing: Listing) -> tuple[int, tuple[str, ...] | None]:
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
