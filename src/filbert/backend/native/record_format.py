"""What a RecordReader knows, as `runtime/records.h` takes it."""

from typing import NamedTuple

from filbert.backend.native.triton import DATA_TYPES
from filbert.backend.records import MAX_RECORD_BYTES, RecordReader
from filbert.engines.cpu.plans import Int64s, PackedPlan
from filbert.engines.cpu.schema import Keys, Schema


class RecordFormat(NamedTuple):
    schema: int
    keys: Keys
    names: Int64s
    takes_other_keys: bool
    most_cell_bytes: int


def record_format(reader: RecordReader, schema: Schema) -> PackedPlan:
    """It is good for as long as the schema is."""
    keys = [*schema.names, *sorted(reader.unread.difference(schema.names))]

    def facts(key: str) -> tuple[int, ...]:
        coder = reader.coders.get(key)
        takes_text = coder is not None and coder.is_text and not coder.is_mixed
        return key in reader.needed, DATA_TYPES.get(reader.data_types.get(key, ""), 0), coder is not None, takes_text

    takes_others = reader.ignores_any and schema.takes_other_keys
    names = list(map(facts, keys))
    return PackedPlan(RecordFormat(schema.address, schema.text_keys(keys), names, takes_others, MAX_RECORD_BYTES))
