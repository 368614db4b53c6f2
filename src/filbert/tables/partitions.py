"""A folder of Parquet files, as Spark, Hive and pandas write it: the names of its folders may hold columns."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import parquet

from filbert.errors import InputError
from filbert.model import Model
from filbert.tables.binary import read_parquet
from filbert.tables.cells import Named, TextCells
from filbert.tables.columns import Batch, Selection, Table
from filbert.tables.records import Dialect

_NULL = "__HIVE_DEFAULT_PARTITION__"
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "_spark_metadata": "Spark streaming"}
_SUMMARIES = ("_metadata", "_common_metadata")


def read_partitioned(folder: Path, model: Model, selection: Selection, batch_rows: int) -> Table:
    """Each file is matched to the model by itself, so one that lacks a column is refused, and not read as missing."""
    names = [path.relative_to(folder) for path in files_in(folder)]
    if not names:
        raise InputError("the folder holds no Parquet files")
    n_rows, schemas = 0, {}
    for name in names:
        try:
            metadata = parquet.read_metadata(folder / name)
        except pa.ArrowInvalid as error:
            raise InputError(f"a folder must hold only Parquet files, and {name} is none ({error!s:.200})") from error
        n_rows += metadata.num_rows
        schema = metadata.schema.to_arrow_schema()
        schemas[tuple(schema)] = schema
    if len({tuple(schema.names) for schema in schemas.values()}) > 1 and not model.features.names:
        raise InputError("its files differ in their columns, and the model has no names to match them by")
    kept_types = [_common_type(list(schemas.values()), kept) for kept in selection.keep]
    cells = TextCells(model, Dialect())

    def read_keys(keys: Mapping[int, Named]) -> dict[int, pa.Array]:
        return {feature: _as_trained(value, feature, model) for feature, value in cells.read(keys).items()}

    def batches() -> Iterator[Batch]:
        for name in names:
            pairs = (part.split("=", 1) for part in name.parent.parts if "=" in part)
            keys = {unquote(key): None if text == _NULL else unquote(text) for key, text in pairs}
            try:
                for batch in read_parquet(folder / name, model, selection, batch_rows, keys, read_keys).batches:
                    kept = zip(batch.kept, kept_types, strict=True)
                    yield Batch(batch.rows, [column.cast(kind) for column, kind in kept])
            except (InputError, pa.ArrowException, OSError) as error:
                raise InputError(f"{name}: {error}") from error

    return Table(batches(), n_rows)


def files_in(folder: Path, is_hidden: bool = False, above: Sequence[Path] = ()) -> Iterator[Path]:
    """In order, by way of links too. Whatever could hold rows is either read or refused."""
    if (real := folder.resolve()) in above:
        raise InputError(f"{folder} is a link to a folder that holds it")
    # One partition of a table may be named alone.
    for table in real, *(part.parent for part in (real, *real.parents) if "=" in part.name and not above):
        for log, kind in _TABLE_LOGS.items():
            if (table / log).exists():
                raise InputError(f"{table} is a {kind} table, which keeps discarded rows too; export it as Parquet")
    for path in sorted(folder.iterdir()):
        hides = is_hidden or (path.name.startswith((".", "_")) and not (path.is_dir() and "=" in path.name))
        if path.is_dir():
            yield from files_in(path, hides, [*above, real])
        elif not path.is_file():
            raise InputError(f"{path} is {'neither a file nor a folder' if path.exists() else 'a broken link'}")
        elif not hides:
            yield path
        elif path.name not in _SUMMARIES and _is_parquet(path):
            raise InputError(
                f"{path} holds rows, but a name that starts with . or _ marks it as unfinished or left over; "
                "rename it, or move it out of the folder"
            )


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _as_trained(value: pa.Array, feature: int, model: Model) -> pa.Array:
    """A folder's name has no dtype, though the columns in its files do."""
    dtype = model.features.dtypes[feature] if model.features.dtypes else None
    if dtype is not None and dtype.kind in "iuf" and value.type == pa.float64():
        with suppress(pa.ArrowException):
            return value.cast(pa.from_numpy_dtype(dtype))
    return value


def _common_type(schemas: list[pa.Schema], kept: str) -> pa.DataType:
    """The output has one type for a column, though a file where it is all null, say, has another."""
    exact = {field.type for schema in schemas for field in schema if field.name == kept}
    types = exact or {field.type for schema in schemas for field in schema if field.name.casefold() == kept.casefold()}
    plain = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types] or [pa.string()]
    return pa.unify_schemas([pa.schema([(kept, kind)]) for kind in plain], promote_options="permissive")[0].type
