"""What text means to a model: the cells of a CSV file, and the names of a Parquet file's folders."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from filbert.errors import InputError
from filbert.inputs.faults import located
from filbert.model import Model
from filbert.model.categories import GAP_WORDS, Coder
from filbert.model.hash_coder import HashCoder
from filbert.tables.records import Dialect

_TRUTHS = {"true": "1", "True": "1", "TRUE": "1", "false": "0", "False": "0", "FALSE": "0"}
_NUMBER = re.compile(r"[-+]?([.,]?\d[\d.,]*(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"^\+?(-?\d+)(?:\.0*)?$")
_PADDING = re.compile(r'^\s+"(.*)"\s*$')
_EXACT_INTEGERS = 2**53

Named = tuple[str, pa.Array]


class TextCells:
    """A category that training saw stays as it is, even "NA". All else is trimmed, and may be missing."""

    def __init__(self, model: Model, dialect: Dialect) -> None:
        self._features, self._decimal = model.features, dialect.decimal
        words = _TRUTHS | dict.fromkeys([*GAP_WORDS, *(text.strip() for text in dialect.na)])
        self._missing = {"nan", "NaN", *(word for word, meaning in words.items() if meaning is None)}
        self._words, self._meanings = pa.array(words), pa.array(words.values(), pa.string())
        self._coders = model.features.coder_of_input
        self._texts = {feature for feature, coder in (self._coders or {}).items() if _is_read_as_text(coder)}
        self._wordy = {feature for feature, coder in (self._coders or {}).items() if _has_only_words(coder)}
        """Those whose categories are all words, until the file has shown a word there."""
        self._unread: set[int] = set()
        self._known = cache(self._spellings)
        self._untidy = set(range(model.features.n_inputs) if dialect.na or dialect.decimal != "." else ())
        """The columns of numbers that Arrow cannot be given as they are."""

    def could_be_row(self, names: Iterable[str]) -> bool:
        """Of the model's columns. One value is enough: the rest may be text that a later row would be refused for."""
        return self._texts.issuperset(self._features.needed_inputs) or any(map(self._is_value, names))

    def read(self, columns: Mapping[int, Named]) -> dict[int, pa.Array]:
        """By feature. One that the model never reads may hold anything, and is numbers only if all its cells are."""
        return {feature: self._column(feature, name, cells) for feature, (name, cells) in columns.items()}

    def _column(self, feature: int, name: str, cells: pa.Array) -> pa.Array:
        if self._coders is None and feature not in self._texts and self._shows_text(feature, cells):
            self._texts.add(feature)
        if feature in self._texts and not self._could_be_codes(feature, cells):
            return self._categories(feature, name, cells.fill_null(""))
        if feature in self._unread:
            return cells
        if feature not in self._untidy:
            with suppress(pa.ArrowInvalid):
                return cells.cast(pa.float64())
            self._untidy.add(feature)
        try:
            return self._numbers(cells)
        except InputError as error:
            if feature not in self._features.needed_inputs:
                self._unread.add(feature)
                return cells
            raise located(error, lambda some: self._numbers(cells[some]), slice(0, len(cells)), name) from None

    def _could_be_codes(self, feature: int, cells: pa.Array) -> bool:
        """They are then given as numbers, which the model refuses there, as it does from any other file."""
        if feature not in self._wordy:
            return False
        texts = {text.strip() for text in cells.drop_null().unique().to_pylist()} - self._missing
        if not all(map(_NUMBER.fullmatch, texts)):
            self._wordy.remove(feature)
        return bool(texts) and feature in self._wordy

    def _shows_text(self, feature: int, cells: pa.Array) -> bool:
        """Where the model does not say which columns its categories belong to. It checks what is found here."""
        categories, texts = self._features.categories, set(cells.drop_null().unique().to_pylist())
        words = {text for text in texts if not self._is_value(text.strip())}
        if categories and categories.clues and feature in categories.clues.declared:
            return bool(words) or any(text in self._known(None) for text in texts)
        return any(word in self._known(None) or word.strip() in self._known(None) for word in words)

    def _is_value(self, text: str) -> bool:
        return text in self._missing or text in _TRUTHS or _NUMBER.fullmatch(text) is not None

    def _numbers(self, cells: pa.Array) -> pa.Array:
        texts = pc.ascii_trim_whitespace(cells)
        if (word := pc.index_in(texts, self._words)).null_count < len(texts):
            texts = pc.if_else(word.is_null(), texts, self._meanings.take(word))
        if self._decimal == ",":
            # A point would then be a thousands separator, so it is made into something that no number has.
            texts = pc.replace_substring(pc.replace_substring(texts, ".", " "), ",", ".")
        try:
            return texts.cast(pa.float64())
        except pa.ArrowInvalid:
            raise InputError(
                f"holds {cells[0].as_py()!r:.60}; expected a plain number, such as -1234{self._decimal}5; "
                "--decimal sets the decimal mark, and --na names a text that means missing"
            ) from None

    def _categories(self, feature: int, name: str, cells: pa.Array) -> pa.Array:
        coder, encoded = (self._coders or {}).get(feature), cells.dictionary_encode()
        texts: list[str] = encoded.dictionary.to_pylist()
        trimmed = [_PADDING.sub(r"\1", text).strip() for text in texts]
        values: list[Any] = [None if text in self._missing else text for text in trimmed]
        if isinstance(coder, HashCoder):
            values = _as_hashed(texts, trimmed, values, coder)
        elif coder and coder.rule.is_free_text:
            # The pipeline's own code says what spaces mean.
            values = [None if text in self._missing and text not in coder.known else text for text in texts]
        elif coder is None or coder.is_text:
            known = self._known(coder)
            values = [
                known.get(text, known.get(bare, value))
                for text, bare, value in zip(texts, trimmed, values, strict=True)
            ]
        else:
            integers = pa.array([text and _as_integer(text) for text in values], pa.string())
            is_signed = pc.any(pc.starts_with(integers, "-")).as_py()
            try:
                return integers.cast(pa.int64() if is_signed else pa.uint64()).take(encoded.indices)
            except pa.ArrowInvalid as error:
                raise InputError(f"column {name!r} has whole numbers for categories: {error!s:.200}") from error
        return pa.array(values, pa.string()).take(encoded.indices)

    def _spellings(self, coder: Coder | None) -> dict[str, str]:
        """Of one column's categories, or of all. macOS may write a text with its accents decomposed."""
        texts = [text for each in ([coder] if coder else self._features.coders) for text in each.spellings]
        return {unicodedata.normalize("NFD", text): text for text in texts} | {text: text for text in texts}


def _is_read_as_text(coder: Coder) -> bool:
    """Large integers are, too: as floats they would merge with their neighbours."""
    return coder.is_text or any(type(value) is int and abs(value) >= _EXACT_INTEGERS for value in coder.known)


def _has_only_words(coder: Coder) -> bool:
    return (
        coder.is_text
        and not (coder.is_open or coder.rule.is_free_text)
        and not any(map(_NUMBER.fullmatch, coder.spellings))
    )


def _as_integer(text: str) -> str:
    return _TRUTHS.get(text) or _WHOLE_NUMBER.sub(r"\1", text)


def _as_hashed(texts: list[str], trimmed: list[str], values: list[Any], coder: HashCoder) -> list[Any]:
    """CatBoost knows the integer 3 as "3" and True as "1", which a file may spell otherwise."""
    integers = list(map(_as_integer, trimmed))
    if coder.holds_small_integers:
        return [value and integer for value, integer in zip(values, integers, strict=True)]
    # Of the spellings that training saw, the last here is the nearest to the file's.
    for spelt in (integers, [unicodedata.normalize("NFC", text) for text in trimmed], trimmed, texts):
        unseen = coder.is_unseen(coder.code_values(spelt))
        values = [before if is_unseen else text for before, text, is_unseen in zip(values, spelt, unseen, strict=True)]
    return values
