"""CatBoost's categories. It keeps no list of them: a value's code is a hash of its text, whatever the value."""

import functools
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import InputError
from filbert.model.categories import CategoryRule, Coder
from filbert.model.counters import Keys, hashes_of_keys, keys_of_hashes
from filbert.process.first_use import prepared_property

SMALL_INTEGERS = range(-1000, 100_000)
_EXACT_IN_FLOAT32 = 1 << 24


class HashCoder(Coder):
    """Takes text, bytes, integers and booleans. An integer is the same category as its digits, and True as 1."""

    is_open = True
    code_texts: Callable[[Any], NDArray[np.float64]] | None = None
    """Where there is a kernel: the codes of an Arrow `large_string` array with no nulls."""

    def __init__(self, counted: Sequence[Keys], one_hot_hashes: Sequence[int]) -> None:
        """`counted` has the keys of each table on this input alone. Only those list all that training saw."""
        super().__init__((), np.nan, CategoryRule(keeps_unseen=True, missing_is_error=True))
        self.is_text = True
        self._counted, self._one_hot_hashes = counted, one_hot_hashes

    def code_values(self, values: Sequence[Any]) -> NDArray[np.float64]:
        texts, gaps = _texts(values)
        try:
            codes = hashes_of(texts).astype(np.float64)
        except UnicodeEncodeError as error:
            raise InputError(f"holds {error.object!r:.60}, which is not valid Unicode") from None
        if gaps:
            codes[gaps] = np.nan
        return codes

    def code_cells(self, cells: NDArray[Any]) -> NDArray[np.float64]:
        distinct, place = np.unique(cells, return_inverse=True)
        values = distinct.tolist()
        return self.code_values([*map(self._as_integer, values)] if cells.dtype.kind == "f" else values)[place]

    def is_unseen(self, codes: NDArray[np.float64]) -> NDArray[np.bool_]:
        unseen = ~np.isnan(codes) & bool(self._counted)
        wanted = keys_of_hashes(np.nan_to_num(codes))
        for keys in self._counted:
            unseen &= keys[np.searchsorted(keys, wanted)] != wanted
        return unseen

    @property
    def seen_hashes(self) -> NDArray[np.int32] | None:
        """In ascending order, or None if the model does not tell."""
        hashes = [hashes_of_keys(keys[:-1]) for keys in self._counted]
        return np.unique(np.concatenate(hashes).astype(np.int32)) if hashes else None

    @prepared_property
    def holds_small_integers(self) -> bool:
        """Whether the hashes in the model show that training's categories were SMALL_INTEGERS."""
        hashes = np.concatenate([np.array(self._one_hot_hashes, int), *(hashes_of_keys(k[:-1]) for k in self._counted)])
        small = _hashes_of_small_integers()
        return bool(len(hashes) and (small.take(small.searchsorted(hashes), mode="clip") == hashes).all())

    def _as_integer(self, cell: float) -> int | None:
        """A matrix of floats is all that a tensor can be, so it is read wherever it can mean only one thing."""
        if cell != cell:
            return None
        if not self.holds_small_integers:
            raise InputError(
                "is categorical, and a matrix of floats cannot stand for its categories, since CatBoost keeps no list "
                "of them; pass a frame, dicts or rows that hold the categories themselves, as text or integers"
            )
        if not (cell.is_integer() and abs(cell) < _EXACT_IN_FLOAT32):
            raise InputError(
                f"holds {cell!r}; a float can stand for a category only if it is a whole number "
                f"below {_EXACT_IN_FLOAT32:,} in size"
            )
        return int(cell)


def hashes_of(texts: Iterable[Any]) -> NDArray[np.int32]:
    """The low 32 bits of CityHash64, as it was in release 1.0.2, of each text's UTF-8."""
    # The wheel's build imports this module, and has only NumPy and Numba.
    from clickhouse_cityhash.cityhash import CityHash64

    return np.fromiter(map(CityHash64, texts), np.uint64).astype(np.int32)


def _texts(values: Sequence[Any]) -> tuple[list[Any], list[int]]:
    """What is hashed for each value, and the places of those that are missing."""
    texts, gaps = list(values), []
    for place in [place for place, value in enumerate(texts) if type(value) is not str]:
        value = texts[place]
        if type(value) is int and value.bit_length() < 64:
            texts[place] = str(value)
        elif value is None or (isinstance(value, float | np.floating) and value != value):
            texts[place] = ""
            gaps.append(place)
        else:
            texts[place] = _rarer_text(value)
    return texts, gaps


def _rarer_text(value: Any) -> str | bytes:
    if isinstance(value, str | bytes):
        return value
    if not (isinstance(value, int | np.integer | np.bool_) or _is_whole_decimal(value)):
        raise InputError(f"holds {value!r:.60}, but CatBoost takes only text and integers as categories")
    if not -(2**63) <= int(value) < 2**64:
        raise InputError("holds an integer of over 64 bits, which CatBoost takes as a category only as text")
    return str(int(value))


def _is_whole_decimal(value: Any) -> bool:
    """CatBoost reads a Decimal by way of a float."""
    return isinstance(value, Decimal) and value.is_finite() and abs(value) <= 2**53 and value == int(value)


@functools.cache
def _hashes_of_small_integers() -> NDArray[np.int64]:
    return np.sort(hashes_of(map(str, SMALL_INTEGERS))).astype(np.int64)
