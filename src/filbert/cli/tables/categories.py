"""Text in a file as the categories that training saw."""

import re
import unicodedata
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from filbert.errors import InputError
from filbert.model import Model
from filbert.model.categories import Coder
from filbert.model.hashing import HashCoder

_EXACT_INTEGERS = 2**53
_WHOLE_NUMBER = r"^\+?(-?\d+)(?:\.0*)?$"
_TRUTHS = {"true": "1", "false": "0"}


def is_read_as_text(coder: Coder) -> bool:
    """Large integers are, too: as floats they would merge with their neighbours."""
    return coder.is_text or any(type(value) is int and abs(value) >= _EXACT_INTEGERS for value in coder.known)


class Categories:
    """Tidies columns of text. What training saw stays as it is, even "NA"; the rest is trimmed, and may be missing."""

    def __init__(self, model: Model, missing: Sequence[str]) -> None:
        self._coders = model.features.coder_of_input or {}
        self._known = {feature: _texts([coder]) for feature, coder in self._coders.items()}
        self._decomposed = {
            feature: pa.array([unicodedata.normalize("NFD", text) for text in known.to_pylist()])
            for feature, known in self._known.items()
            if pc.string_is_ascii(known).false_count
        }
        self._known_anywhere = _texts(model.features.coders)
        self._missing = pa.array(missing, pa.string())

    def tidy(self, feature: int, name: str, cells: pa.Array) -> pa.Array:
        if cells.type != pa.string():
            return cells
        coder = self._coders.get(feature)
        if isinstance(coder, HashCoder):
            encoded, missing = cells.dictionary_encode(), set(self._missing.to_pylist())
            return pa.array(_as_hashed(encoded.dictionary.to_pylist(), coder, missing), pa.string()).take(
                encoded.indices
            )
        known = self._known.get(feature, self._known_anywhere)
        cells = pc.if_else(pc.is_in(cells, known), cells, pc.utf8_trim_whitespace(cells))
        if feature in self._decomposed:
            composed = known.take(pc.index_in(cells, self._decomposed[feature]))
            cells = pc.if_else(pc.is_in(cells, known), cells, pc.coalesce(composed, cells))
        cells = pc.if_else(pc.and_not(pc.is_in(cells, self._missing), pc.is_in(cells, known)), None, cells)
        return cells if coder is None or coder.is_text else _as_integers(cells, name, coder)


def _texts(coders: Sequence[Coder]) -> pa.Array:
    return pa.array([value for coder in coders for value in coder.spellings], pa.string())


def _as_integers(cells: pa.Array, name: str, coder: Coder) -> pa.Array:
    is_unsigned = any(type(value) is int and value >= 2**63 for value in coder.known)
    try:
        return pc.replace_substring_regex(cells, _WHOLE_NUMBER, r"\1").cast(pa.uint64() if is_unsigned else pa.int64())
    except pa.ArrowInvalid as error:
        raise InputError(f"column {name!r} has whole numbers for categories: {error!s:.200}") from error


def _as_hashed(texts: list[str], coder: HashCoder, missing: set[str]) -> Sequence[str | None]:
    """CatBoost knows the integer 3 as "3" and True as "1", which a file may spell otherwise."""
    trimmed = [text.strip() for text in texts]
    integers = [_TRUTHS.get(text.lower()) or re.sub(_WHOLE_NUMBER, r"\1", text) for text in trimmed]
    if coder.holds_small_integers:
        return [None if text in missing else text for text in integers]
    tidied = [None if text in missing else text for text in trimmed]
    # Of the spellings that training saw, the last here is the nearest to the file's.
    for spelt in (integers, [unicodedata.normalize("NFC", text) for text in trimmed], trimmed, texts):
        unseen = coder.is_unseen(coder.code_values(spelt))
        tidied = [before if is_unseen else text for before, text, is_unseen in zip(tidied, spelt, unseen, strict=True)]
    return tidied
