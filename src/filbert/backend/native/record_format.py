"""What a RecordReader knows, as `runtime/records.h` takes it."""

from typing import NamedTuple

from filbert.backend.native.triton import DATA_TYPES
from filbert.backend.records import MAX_RECORD_BYTES, RecordReader, letters_of
from filbert.engines.cpu.plans import Bytes, Int64s, PackedPlan
from filbert.engines.cpu.schema import KeyTable, Schema

TEXT_IS_DECLINED, TEXT_IS_CATEGORY, TEXT_IS_NUMBER = range(3)


class RecordFormat(NamedTuple):
    schema: int
    keys: KeyTable
    names: Int64s
    letters: KeyTable
    spelling: Bytes
    takes_other_keys: bool
    most_cell_bytes: int


def record_format(reader: RecordReader, schema: Schema) -> PackedPlan | None:
    """It is good for as long as the schema is. There is none if the library respells more than ASCII's marks."""
    marks = [mark for pair in reader.spelling.replacements for mark in pair]
    if not all(len(mark) == 1 and mark.isascii() and not mark.isalnum() for mark in marks):
        return None
    keys = [*schema.names, *sorted(reader.unread.difference(schema.names))]

    def facts(key: str) -> tuple[int, ...]:
        coder = reader.coders.get(key)
        text = TEXT_IS_DECLINED
        if coder is not None and not (coder.is_text and coder.is_mixed):
            text = TEXT_IS_CATEGORY if coder.is_text else TEXT_IS_NUMBER
        return key in reader.needed, DATA_TYPES.get(reader.data_types.get(key, ""), 0), coder is not None, text

    letters = schema.text_keys([letters_of(name).encode("ascii", "replace").decode() for name in schema.names])
    spelling = [ord(reader.spelling.of(chr(byte))) for byte in range(256)]
    names = schema.text_keys(keys), list(map(facts, keys)), letters, spelling
    return PackedPlan(RecordFormat(schema.address, *names, reader.ignores_any, MAX_RECORD_BYTES))
