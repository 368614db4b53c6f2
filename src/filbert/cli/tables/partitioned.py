"""A folder of Parquet files, as Spark, Hive and pandas write it: the names of its folders may hold columns."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import parquet

from filbert.cli.tables.binary import read_parquet
from filbert.cli.tables.columns import Batch, Selection, Table
from filbert.errors import InputError
from filbert.model import Model

_NULL = "__HIVE_DEFAULT_PARTITION__"
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}


def read_partitioned(folder: Path, model: Model, selection: Selection, batch_rows: int) -> Table:
    """Each file is matched to the model by itself, so one that lacks a column is refused, and not read as missing."""
    for log, kind in _TABLE_LOGS.items():
        if (folder / log).exists():
            raise InputError(f"it is a {kind} table, whose folder keeps deleted rows too; export it as Parquet")
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    names = [name for name in names if not any(part.startswith((".", "_")) and "=" not in part for part in name.parts)]
    if not names:
        raise InputError("the folder holds no Parquet files")
    n_rows, orders = 0, set()
    for name in names:
        try:
            metadata = parquet.read_metadata(folder / name)
        except pa.ArrowInvalid as error:
            raise InputError(f"a folder must hold only Parquet files, and {name} is none ({error!s:.200})") from error
        n_rows += metadata.num_rows
        orders.add(tuple(metadata.schema.names))
    if len(orders) > 1 and not model.features.names:
        raise InputError("its files differ in their columns, and the model has no names to match them by")
    return Table(_batches(folder, names, model, selection, batch_rows), n_rows)


def _batches(folder: Path, names: list[Path], model: Model, selection: Selection, batch_rows: int) -> Iterator[Batch]:
    schemas = [parquet.read_schema(folder / name) for name in names if selection.keep]
    kept_types = [_common_type(schemas, kept) for kept in selection.keep]
    for name in names:
        pairs = (part.split("=", 1) for part in name.parent.parts if "=" in part)
        keys = {unquote(key): None if text == _NULL else unquote(text) for key, text in pairs}
        try:
            for batch in read_parquet(folder / name, model, selection, batch_rows, keys).batches:
                kept = zip(batch.kept, kept_types, strict=True)
                yield Batch(batch.rows, [cells.cast(kind) for cells, kind in kept])
        except (InputError, pa.ArrowException) as error:
            raise InputError(f"{name}: {error}") from error


def _common_type(schemas: list[pa.Schema], kept: str) -> pa.DataType:
    """The output has one type for a column, though a file where it is all null, say, has another."""
    exact = {field.type for schema in schemas for field in schema if field.name == kept}
    types = exact or {field.type for schema in schemas for field in schema if field.name.casefold() == kept.casefold()}
    plain = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types] or [pa.string()]
    return pa.unify_schemas([pa.schema([(kept, kind)]) for kind in plain], promote_options="permissive")[0].type
