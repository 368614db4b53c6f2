"""The tables by which `runtime/cells.c` reads a record. They are filled by asking each reader about each value."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.native.library import load_kernel, runtime
from filbert.engines.cpu.plans import Bytes, Float64s, Int32s, Int64s, PackedPlan, address_of, words_of
from filbert.engines.cpu.text_steps import text_steps
from filbert.errors import InputError
from filbert.inputs.cells import as_numbers, raw_codes
from filbert.model import Model
from filbert.model.casts import rounding_first, rounding_of
from filbert.model.categories import Coder, counting_unseen
from filbert.model.ensemble import Doubles, starts_of
from filbert.model.formulas.formula import Formula
from filbert.model.formulas.moments import ZONES, DateCoder
from filbert.model.formulas.sheet import Formulas
from filbert.model.hash_coder import HashCoder

MISSING, NUMBER, INTEGER, BOOLEAN, TEXT = range(5)
UNREAD, NUMBERS, LISTED, HASHED, DATES = range(5)
IS_DECLINED, IS_UNSEEN = 1, 2
ITSELF = math.inf
"""As a code: the cell's own number, or its hash."""
_PRECISIONS = {8: 0, 4: 1, 2: 4}
"""By their sizes, as `runtime/program.h` numbers them."""


class NoSchemaError(Exception):
    """Only Python can read this model's records."""


class KeyTable(NamedTuple):
    n_keys: int
    n_slots: int
    starts: int
    bytes: int
    slots: int


class Field(NamedTuple):
    kind: int
    is_required: bool
    texts: KeyTable
    integers: KeyTable
    fractions: KeyTable
    unseen_kinds: int
    codes: Float64s
    notes: Bytes
    n_seen: int
    seen: Int32s
    precision: int = 0
    has_large_integers: bool = False
    zone: int = 0


class Fields(NamedTuple):
    n_fields: int
    n_readers: int
    fields: Int64s
    takes_other_keys: bool
    missing_value: float
    hash_texts: int
    width: int
    n_text_steps: int
    text_steps: Int64s
    readings: Int64s


class Schema:
    """`readers` are the models that each take a matrix of their own. Raises NoSchemaError."""

    def __init__(self, whole: Model, readers: Sequence[Model]) -> None:
        self._readers, features = readers, whole.features
        self._no_keys = _keys([])
        self.names, self.takes_other_keys = features.column_names, not features.spelling
        if len(set(self.names)) < len(self.names) or any(each.features.coder_of_input is None for each in readers):
            raise NoSchemaError
        fields = [list(words_of(self._field(at, name in features.required))) for at, name in enumerate(self.names)]
        missing_value, hashing = features.reading.missing_value, load_kernel(kernels.HASHES).address
        self.width, readings = features.width, [Formula("length", [Formula("literal", (), "")])] * features.n_readings
        for own in (each.features for each in readers):
            for place, reading in enumerate(own.formulas.readings if own.formulas else (), own.first_reading):
                readings[place] = reading
        steps, outputs = text_steps(readings, _keys)
        facts = self.takes_other_keys, missing_value, hashing, self.width
        plan = Fields(len(fields), len(readers), fields, *facts, len(steps), steps, outputs)
        self.address = PackedPlan(plan).address

    def _field(self, place: int, is_required: bool) -> Field:
        readers = [each for each in self._readers if place in each.features.needed_inputs]
        coders = [(each.features.coder_of_input or {}).get(place) for each in readers]
        none = self._no_keys
        plain = Field(NUMBERS if readers else UNREAD, is_required, none, none, none, 0, [], [], 0, [])
        if all(coder is None for coder in coders):
            return plain
        if isinstance(coders[0], DateCoder):
            return plain._replace(kind=DATES, zone=ZONES.index(coders[0].zone))
        if all(isinstance(coder, HashCoder) for coder in coders):
            return self._hashed(plain, place, readers, [coder for coder in coders if isinstance(coder, HashCoder)])
        if any(isinstance(coder, HashCoder) for coder in coders):
            raise NoSchemaError
        coding = [reader for reader, coder in zip(readers, coders, strict=True) if coder is not None]
        return self._listed(plain, place, coding, [coder for coder in coders if coder is not None])

    def _hashed(self, plain: Field, place: int, readers: list[Model], coders: list[HashCoder]) -> Field:
        """Where an option for unseen values meets several readers, any that one of them never saw is left to Python."""
        has_option = any(
            each.features.unseen or coder.rule.unseen_is_error for each, coder in zip(readers, coders, strict=True)
        )
        lists = [seen for coder in (coders if has_option else coders[:1]) if (seen := coder.seen_hashes) is not None]
        hashes, counts = np.unique(np.concatenate([np.empty(0, np.int32), *lists]), return_counts=True)
        seen = hashes[counts == len(lists)]
        drops = len(readers) == 1 and readers[0].features.unseen == "missing"
        gap, gap_notes = self._asked(place, [None])
        return plain._replace(
            kind=HASHED,
            codes=np.vstack([np.outer([ITSELF, math.nan if drops else ITSELF], np.ones(len(self._readers))), gap]),
            notes=[0, IS_DECLINED if has_option and not drops else IS_UNSEEN, *gap_notes],
            n_seen=len(seen) if lists else -1,
            seen=seen,
        )

    def _listed(self, plain: Field, place: int, readers: list[Model], coders: list[Coder]) -> Field:
        known = dict.fromkeys(value for coder in coders for value in (*coder.known, coder.missing_value))
        texts = [value for value in known if isinstance(value, str)]
        numbers: list[Any] = [value for value in known if isinstance(value, Real | np.bool_) and value == value]
        integers = [int(value) for value in numbers if abs(value) < 2**63 and value == int(value)]
        fractions = [*(float(value) for value in numbers if abs(value) >= 2**63 or value != int(value)), math.nan]
        strange_text = "?" * (1 + max(map(len, texts), default=0))
        strange_number = min(set(range(2, len(integers) + 3)) - set(integers))
        values = [*texts, *integers, *fractions, None]
        codes, notes = self._asked(place, values)

        # One entry stands for all the unseen values that are read as it is.
        unseen, unseen_notes = self._asked(place, [strange_text, strange_number])
        is_open = [getattr((each.features.coder_of_input or {}).get(place), "is_open", True) for each in self._readers]
        unseen[(unseen == strange_number) & is_open] = ITSELF
        first = int(bool(unseen_notes[0] & IS_DECLINED))
        is_alike = np.array_equal(unseen[0], unseen[1], equal_nan=True) and unseen_notes[0] == unseen_notes[1]
        precision, *others = {_precision(reader, place, coder) for reader, coder in zip(readers, coders, strict=True)}
        kinds = (not first) << TEXT | ((not others) << NUMBER | 1 << INTEGER | 1 << BOOLEAN) * bool(first or is_alike)
        return plain._replace(
            kind=LISTED,
            texts=self.text_keys(texts),
            integers=_keys([np.int64(value).tobytes() for value in integers]),
            fractions=_keys([np.float64(value).tobytes() for value in fractions]),
            unseen_kinds=0 if any(coder.has_cut_names for coder in coders) else kinds,
            codes=np.concatenate([codes, unseen[[first]]]),
            notes=np.append(notes, unseen_notes[first]),
            precision=0 if others else precision,
            has_large_integers=any(coder.has_large_integers for coder in coders),
        )

    def _asked(self, place: int, values: list[Any]) -> tuple[Any, Any]:
        """Each reader's code for each value, and the notes on it. Halving finds those that are not as usual."""
        codes = np.zeros((len(values), len(self._readers)))
        try:
            with counting_unseen() as unseen:
                for number, reader in enumerate(self._readers):
                    coder = (reader.features.coder_of_input or {}).get(place)
                    if place in reader.features.needed_inputs:
                        codes[:, number] = raw_codes(values, coder, place, reader) if coder else as_numbers(values)
            note, is_settled = IS_UNSEEN * bool(unseen[place]), unseen[place] in (0, len(values))
        except InputError:
            note, is_settled = IS_DECLINED, len(values) == 1
        if is_settled:
            return codes, np.full(len(values), note, np.uint8)
        halves = self._asked(place, values[: len(values) // 2]), self._asked(place, values[len(values) // 2 :])
        return np.concatenate([halves[0][0], halves[1][0]]), np.concatenate([halves[0][1], halves[1][1]])

    def text_keys(self, texts: Sequence[str]) -> KeyTable:
        """What is no Unicode becomes bytes that no cell can be."""
        return _keys([text.encode(errors="surrogatepass") for text in texts])


def _keys(keys: list[bytes]) -> KeyTable:
    slots = np.zeros(2 << len(keys).bit_length(), np.int32)
    starts, joined = starts_of(list(map(len, keys))), np.frombuffer(b"".join(keys) + b"\0", np.uint8)
    arrays = address_of(starts, np.int64), address_of(joined, np.uint8), address_of(slots, np.int32)
    table = KeyTable(len(keys), len(slots), *arrays)
    runtime().fill_slots(np.array(table, np.int64))
    return table


class TextReader:
    """For `Features.native_texts`."""

    def __init__(self, formulas: Formulas) -> None:
        self._n_inputs, self._width = formulas.n_inputs, formulas.n_inputs + len(formulas.readings)
        steps, outputs = text_steps(formulas.readings, _keys)
        hashing = load_kernel(kernels.HASHES).address
        self._address = PackedPlan(
            Fields(self._n_inputs, 1, [], False, 0, hashing, self._width, len(steps), steps, outputs)
        ).address

    def __call__(self, values: Mapping[int, list[Any]]) -> Doubles | None:
        out = np.empty((len(next(iter(values.values()))), self._width))
        is_read = runtime().read_texts(self._address, tuple(map(values.get, range(self._n_inputs))), out)
        return out[:, self._n_inputs :] if is_read else None


def _precision(reader: Model, place: int, coder: Coder) -> int:
    """That to which a float is rounded before it is looked up."""
    dtype = reader.features.dtypes[place] if reader.features.dtypes else None
    return 0 if dtype is None or rounding_first(coder, dtype) is coder else _PRECISIONS[rounding_of(dtype).itemsize]
