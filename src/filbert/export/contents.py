"""All that the C library must know of a model, packed for one instruction set as `native/model.h` has it."""

from collections.abc import Iterable, Sequence
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from filbert.engines import choose_engines
from filbert.engines.cpu import schema as cells
from filbert.engines.cpu.plans import Address, Bytes, Int64s, PackedPlan, address_of, words_of
from filbert.engines.cpu.schema import KeyTable, Schema
from filbert.engines.cpu.simd.target import TARGET
from filbert.engines.cpu.step_table import NeedsNumpyError
from filbert.errors import UnsupportedModelError, listed
from filbert.execution.questions import Question
from filbert.execution.runner import Runner
from filbert.inputs.cells import is_gap
from filbert.ir.values import Value
from filbert.model import Features, Model
from filbert.model.derivation import CellError
from filbert.model.ensemble import starts_of
from filbert.model.formulas.moments import DateCoder
from filbert.model.hash_coder import HashCoder

UNREAD, NUMBER, TEXT = range(3)


class _Input(NamedTuple):
    name: int
    expected: int
    """What an error says that a cell should have been."""
    kind: int
    is_required: bool
    is_hashed: bool
    takes_digits: bool
    is_date: bool
    spellings: KeyTable
    """The texts by which a column of one type gives the numbers among mixed categories."""
    spelt: Int64s
    """The cell for each of those numbers."""


class _Answerer(NamedTuple):
    plan: int = 0
    scratch_bytes: int = 0
    width: int = 0
    refusals: int = 0
    """The message for each column of each of the plan's guards."""
    why_not: int = 0
    """Where there is no plan."""


class _Contents(NamedTuple):
    instruction_set: int
    features: int
    n_inputs: int
    inputs: Int64s
    names: KeyTable
    """The inputs' and, if those are only numbers, the ones that the training library makes up."""
    has_names: bool
    spelling: Bytes
    """For each byte of a name, the one that the model's own names have for it."""
    is_plain: bool
    """Whether a row of numbers is already the one matrix that its Programs read."""
    n_readers: int
    schemas: Int64s
    """One for each reader, since readers that took a column in different ways could not share one."""
    values: _Answerer
    classes: _Answerer
    reasons: _Answerer
    n_targets: int
    label_starts: Int64s
    labels: int
    reason_names: int
    most_reasons: int


def pack_contents(model: Model, questions: Sequence[Question | str]) -> Address:
    """The questions are those of values, classes and reasons. A text says why the model has no answer to one."""
    runner, features = Runner(model, choose_engines("cpu", 1, None)), model.features
    assert runner.cpu is not None
    readers = [reader.for_untyped_rows for reader in runner.cpu.readers]
    schemas, names, classes = (
        [Schema(model, [reader]) for reader in readers],
        features.column_names,
        model.answers.classes,
    )
    made_up = [f"{prefix}{name}" for name in names] if (prefix := features.spelling.made_up_prefix) else []
    picker = None if isinstance(questions[2], str) else questions[2].detail
    contents = _Contents(
        _text(TARGET.name),
        _texts(TARGET.features),
        len(names),
        [list(words_of(_input(features, readers, schemas[0], place))) for place in range(len(names))],
        schemas[0].text_keys([*names, *([] if features.names else made_up)]),
        bool(features.names),
        [ord(features.spelling.of(chr(byte))) for byte in range(256)],
        len(readers) == 1 and readers[0].features.derivation is None and not (features.coders or features.required),
        len(readers),
        [schema.address for schema in schemas],
        _answerer(runner, questions[0]),
        _answerer(runner, questions[1]),
        _answerer(runner, questions[2]),
        len(classes),
        starts_of(list(map(len, classes))),
        _texts(label for labels in classes for label in labels),
        _texts(picker.names if picker else []),
        picker.count if picker else 0,
    )
    return PackedPlan(contents).address


def _input(features: Features, readers: Sequence[Model], schema: Schema, place: int) -> _Input:
    own = [reader.features for reader in readers if place in reader.features.needed_inputs]
    coders = [coder for each in own if (coder := (each.coder_of_input or {}).get(place)) is not None]
    is_hashed = any(isinstance(coder, HashCoder) for coder in coders)
    is_date = any(isinstance(coder, DateCoder) for coder in coders)
    takes_digits = any(coder.has_large_integers and not coder.is_text for coder in coders)
    known = list(dict.fromkeys(value for coder in coders for value in coder.known if not is_gap(value)))
    expected = "a number"
    if is_date:
        expected = "a date as in training, in ISO 8601"
    elif known:
        expected = f"a category such as training saw: {listed(known)}" + ", with its digits as text" * takes_digits
    elif is_hashed:
        expected = "text or a whole number" + " that training saw" * (features.unseen == "error")
    spellings = {text: value for coder in coders for text, value in coder.spellings.items() if text != value}
    return _Input(
        _text(name := features.column_names[place]),
        _text(expected),
        TEXT if takes_digits or any(coder.is_text for coder in coders) else NUMBER if own else UNREAD,
        name in features.required,
        is_hashed,
        takes_digits,
        is_date,
        schema.text_keys(list(spellings)),
        list(map(_cell, spellings.values())),
    )


def _cell(number: Any) -> list[int]:
    """As in `runtime/cells.h`. Parsing it there would depend on the caller's locale."""
    is_integer, bits = abs(number) < 2**63 and number == int(number), int(np.float64(number).view(np.int64))
    return [cells.INTEGER, bits, int(number), 0, 0, 0] if is_integer else [cells.NUMBER, bits, 0, 0, 0, 0]


def _answerer(runner: Runner, question: Question | str) -> _Answerer:
    if isinstance(question, str):
        return _Answerer(why_not=_text(question))
    natives = runner.execution(question, runner.sources_of_records()).natives
    assert natives is not None
    try:
        native = natives.alone()
    except NeedsNumpyError as error:
        raise UnsupportedModelError(
            f"the model cannot be exported, since only NumPy gives the last bits of {error}, which its trees can tell. "
            "Train it on float64 columns, or serve it from Python"
        ) from None

    def message(guard: Value, column: int) -> Exception:
        fault = guard.attributes["fault"](np.eye(1, guard.operands[1].shape[1], column, bool))
        return runner.model.features.fault_in(fault.place, fault) if isinstance(fault, CellError) else fault

    return _Answerer(native.address, native.scratch_bytes, native.width, _texts(starmap(message, native.refusals)))


def _text(value: Any) -> Address:
    text = value if isinstance(value, bytes) else str(value).encode(errors="replace")
    return address_of(np.frombuffer(text + b"\0", np.uint8), np.uint8)


def _texts(values: Iterable[Any]) -> Address:
    """A null pointer ends them."""
    return address_of([*map(_text, values), 0], np.int64)
