"""Lays out the columns that a model's splits read, and says which column each possible split tests.

With no categories, the columns are the inputs. Otherwise they are the floats in use, a column for each one-hot feature,
and the counters. A model has hundreds of counters, nearly all with a border or two, and each column costs an engine
time. So such counters share a column, each as one digit of a small code, and their splits test for sets of codes.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.model import Categories, Features, limits
from filbert.model.assembly import require
from filbert.model.counters import NO_KEY, Above, Counters, Element, Equals, Hash, Lookup, keys_of_hashes
from filbert.model.ensemble import Bools, CategorySets, Doubles, Reading, starts_of, thresholds_above
from filbert.model.hash_coder import HashCoder
from filbert.readers.catboost.counters import Combination, Counter, tabulate
from filbert.readers.catboost.features import Listing, width_and_names

_MOST_ELEMENTS = 256
"""Of a combination. Training adds at most one for each level of a tree."""
_MOST_CODES = 16
"""Of a shared column. Up to this many cost an engine no more than two."""


class ObliviousSplits(NamedTuple):
    column: NDArray[Any]
    border: Doubles
    """As the file has it, or 0 for a one-hot split."""
    category_set: NDArray[Any]
    """In `Layout.category_sets`, or -1 for a split that compares its column with the border."""

    def take(self, chosen: NDArray[Any]) -> "ObliviousSplits":
        return ObliviousSplits(*(part[chosen] for part in self))


class _Seat(NamedTuple):
    """Where a counter goes."""

    column: int
    unit: int | None
    """What the code grows by for each border that the counter is above. None if the column is the counter itself."""


class FeatureLayout:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._floats = {each.index: each for each in listing.floats}
        self._place_of_category = {each.index: each.place for each in listing.categorical}
        self._one_hot = [(index, hashes) for index, hashes in listing.one_hot if len(hashes)]
        n_inputs, names = width_and_names(listing)
        used = [each for each in listing.floats if len(each.borders)]
        self._one_hot_columns = range(len(used), len(used) + len(self._one_hot))
        self._seats = _seat_counters(listing, self._one_hot_columns.stop)
        if listing.has_categories:
            self.column_of_float = {each.index: column for column, each in enumerate(used)}
            n_columns = max((seat.column + 1 for seat in self._seats), default=self._one_hot_columns.stop)
            counters = Counters(tuple(each.place for each in used), self._lookups(), n_columns)
            categories = self._categories(counters)
            self.features = Features(
                n_inputs, Reading(float32=True), names, categories, counters.needed, derivation=counters
            )
        else:
            self.column_of_float = {each.index: each.place for each in listing.floats}
            self.features = Features(n_inputs, Reading(float32=True), names)
        read = self.features.coder_of_input or {}
        spare = tuple(each.place for each in listing.categorical if each.place not in read)
        self.features = replace(self.features, spare_categories=spare)
        self.n_columns = self.features.n_features
        self.nan_is_above: Bools = np.zeros(self.n_columns, np.bool_)
        for index, column in self.column_of_float.items():
            self.nan_is_above[column] = self._floats[index].nan_is_above
        self._splits, self.category_sets = self._all_splits()

    @property
    def input_thresholds(self) -> dict[int, Doubles] | None:
        if self.features.derivation is None:
            return None
        return {each.place: thresholds_above(each.borders) for each in self._listing.floats}

    def numbered_splits(self, chosen: NDArray[Any]) -> ObliviousSplits:
        require(((chosen >= 0) & (chosen < len(self._splits.column))).all(), "a split's feature is not in the model")
        return self._splits.take(chosen)

    def is_one_hot(self, splits: ObliviousSplits) -> Bools:
        return (splits.column >= self._one_hot_columns.start) & (splits.column < self._one_hot_columns.stop)

    def _all_splits(self) -> tuple[ObliviousSplits, CategorySets]:
        """In the order that CatBoost numbers them: the floats' borders, the one-hot values, the counters' borders."""
        runs: list[tuple[int, NDArray[Any], bool]] = [
            (self.column_of_float.get(each.index, 0), each.borders, False) for each in self._listing.floats
        ]
        sets: list[list[int]] = []
        for column, (_, hashes) in zip(self._one_hot_columns, self._one_hot, strict=True):
            runs.append((column, np.zeros(len(hashes)), True))
            sets += [[place] for place in range(len(hashes))]
        for (column, unit), counter in zip(self._seats, self._listing.counters, strict=True):
            runs.append((column, counter.borders, unit is not None))
            if unit is not None:
                digits = [code // unit % (len(counter.borders) + 1) for code in range(_MOST_CODES)]
                sets += [[code for code, digit in enumerate(digits) if digit > k] for k in range(len(counter.borders))]
        columns, borders, by_set = zip((0, np.empty(0), False), *runs, strict=True)
        sizes = list(map(len, borders))
        has_set = np.repeat(by_set, sizes)
        splits = ObliviousSplits(
            np.repeat(columns, sizes), np.concatenate(borders), np.where(has_set, has_set.cumsum() - 1, -1)
        )
        members = np.array([code for codes in sets for code in codes], np.int32)
        return splits, CategorySets(starts_of(list(map(len, sets))), members)

    def _lookups(self) -> tuple[Lookup, ...]:
        tables, sharing = self._listing.tables, defaultdict(list)
        for counter, seat in zip(self._listing.counters, self._seats, strict=True):
            require(counter.counted in tables, "the table of a counter is missing")
            sharing[counter.counted].append((counter, seat))
        n_values = sum(len(tables[counted].keys) * len(users) for counted, users in sharing.items())
        require(
            n_values <= limits.MAX_LEAF_VALUES,
            f"its counters have {n_values:,} values; the limit is {limits.MAX_LEAF_VALUES:,}",
        )
        lookups = [
            self._one_hot_lookup(*one_hot, column)
            for one_hot, column in zip(self._one_hot, self._one_hot_columns, strict=True)
        ]
        for counted, users in sharing.items():
            keys, values = tabulate(tables[counted], [counter for counter, _ in users])
            added: dict[int, NDArray[np.float32]] = {}
            for (counter, seat), of_counter in zip(users, values, strict=True):
                added[seat.column] = _seated(of_counter, counter, seat) + added.get(seat.column, 0)
            elements = self._elements(counted.combination)
            lookups.append(Lookup(elements, keys, np.column_stack(list(added.values())), tuple(added)))
        return tuple(lookups)

    def _one_hot_lookup(self, index: int, hashes: NDArray[np.int32], column: int) -> Lookup:
        """It gives the place of a category in the list, or for any other category the list's length."""
        keys = np.append(keys_of_hashes(hashes), NO_KEY)
        order = np.argsort(keys)
        require(len(np.unique(keys)) == len(keys) <= 1 << 24, "a feature's one-hot values repeat, or are too many")
        return Lookup((Hash(self._category(index)),), keys[order], order[:, None].astype(np.float32), (column,))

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
        counted, one_hot = defaultdict(list), {self._category(index): hashes for index, hashes in self._one_hot}
        for lookup in counters.lookups[len(self._one_hot) :]:
            if len(lookup.elements) == 1:
                counted[lookup.elements[0].input].append(lookup.keys)
        places = tuple(sorted(set(counters.needed) & set(self._place_of_category.values())))
        coders = tuple(HashCoder(counted[place], list(one_hot.get(place, ()))) for place in places)
        return Categories(((),) * len(places), places, in_matrices=True, coders=coders)


def _seat_counters(listing: Listing, n_columns: int) -> list[_Seat]:
    """Counters share a column only if they share their SHAP values among the same inputs."""
    seats: list[_Seat] = []
    filling: dict[tuple[int, ...], tuple[int, int]] = {}
    for counter in listing.counters:
        require((counter.borders[:-1] <= counter.borders[1:]).all(), "a counter's borders are not in order")
        n_digits, inputs = len(counter.borders) + 1, counter.counted.combination.categories
        column, n_codes = filling.get(inputs, (n_columns, 1))
        if 2 * n_digits > _MOST_CODES:
            seats.append(_Seat(n_columns, None))
        else:
            column, unit = (column, n_codes) if n_codes * n_digits <= _MOST_CODES else (n_columns, 1)
            seats.append(_Seat(column, unit))
            filling[inputs] = column, unit * n_digits
        n_columns = max(n_columns, seats[-1].column + 1)
    return seats


def _seated(values: NDArray[np.float32], counter: Counter, seat: _Seat) -> NDArray[np.float32]:
    if seat.unit is None:
        return values
    return (values > counter.borders[:, None]).sum(axis=0, dtype=np.uint8) * np.float32(seat.unit)
