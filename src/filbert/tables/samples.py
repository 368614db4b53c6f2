"""Rows that are held whole: those of `--sample` and `--background`, and those that `filbert bench` times."""

import csv
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from filbert.errors import InputError
from filbert.model import Model
from filbert.model.made_up_rows import plausible_rows
from filbert.readers.backgrounds import UntypedRows
from filbert.repository.schema import Input, inputs_of
from filbert.tables.columns import Selection, as_features
from filbert.tables.records import Dialect
from filbert.tables.scorer import is_csv, is_untyped_file, read_table

MADE_UP_ROWS = 16384
_MADE_UP_CATEGORIES = 100
_BATCH_ROWS = 1 << 20


def sample_rows(path: Path, model: Model, selection: Selection, dialect: Dialect) -> Any:
    """Those of a CSV file come as lists, which say nothing of training's dtypes."""
    rows = _first_rows(path, model, selection, dialect, sys.maxsize)
    if isinstance(rows, np.ndarray):
        return rows
    if not model.features.names:
        rows = rows.rename_columns(list(map(str, range(rows.num_columns))))
    return rows.to_pydict() if is_csv(path) else _as_frame(rows)


def sample_as_pandas_reads_it(path: Path, dropped: Sequence[str], dialect: Dialect) -> Any:
    """For a pipeline's own code, which most likely had its rows that way in training."""
    import pandas as pd

    try:
        if path.suffix.lower() == ".npy":
            return np.load(path)
        if not is_csv(path):
            return pd.read_parquet(path).drop(columns=dropped, errors="ignore")
        layout = {"sep": dialect.delimiter, "decimal": dialect.decimal, "skiprows": dialect.skip_rows}
        encoding, header = dialect.encoding.replace("utf-8", "utf-8-sig"), None if dialect.header is False else 0
        rows = pd.read_csv(path, engine="python", encoding=encoding, header=header, na_values=dialect.na, **layout)
    except (ValueError, OSError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"{path}: {error}") from error
    return rows.drop(columns=dropped, errors="ignore")


def background_rows(path: Path, model: Model, selection: Selection, dialect: Dialect) -> Any:
    """To be read just as `predict` would read them."""
    rows = _first_rows(path, model, selection, dialect, sys.maxsize)
    return UntypedRows(rows) if is_untyped_file(path) else rows


def real_rows(path: Path, model: Model, dialect: Dialect, most_rows: int) -> Any:
    """A matrix or a frame, as the training library takes."""
    rows = _first_rows(path, model, Selection(), dialect, most_rows)
    return rows if isinstance(rows, np.ndarray) else _as_frame(rows)


def _first_rows(path: Path, model: Model, selection: Selection, dialect: Dialect, most_rows: int) -> Any:
    parts, n_rows = [], 0
    try:
        for batch in read_table(path, model, selection, dialect, min(most_rows, _BATCH_ROWS)).batches:
            parts += [batch.rows] if len(batch.rows) else []
            if (n_rows := n_rows + len(batch.rows)) >= most_rows:
                break
        if not parts:
            raise InputError("it holds no rows")
        if isinstance(parts[0], np.ndarray):
            return np.concatenate(parts)[:most_rows].copy("C")
        return pa.concat_tables(map(pa.table, parts), promote_options="permissive").slice(0, min(n_rows, most_rows))
    except (InputError, pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: {error}") from error


def made_up_rows(model: Model, most_rows: int) -> Any:
    n_rows, features = min(MADE_UP_ROWS, most_rows), model.features
    if features.derivation is None and not (model.members and features.categories):
        return plausible_rows(model.ensemble, n_rows)
    rng = np.random.default_rng(0)
    rows = pa.table(as_features([_made_up_column(each, n_rows, rng) for each in inputs_of(model)], model))
    return _as_frame(rows) if features.names or features.categories else np.column_stack(rows.columns)


def _made_up_column(described: Input, n_rows: int, rng: np.random.Generator) -> pa.Array:
    """Numbers are positive, since some steps take no others."""
    if described.type == "date":
        raise InputError(f"its column {described.name!r} holds dates, which are not made up; give rows with --data")
    if described.type not in ("category", "text"):
        return pa.array(rng.lognormal(size=n_rows))
    known = [value for value in described.categories or () if value is not None and value == value]
    values = [value for value in known if isinstance(value, str)] or known or list(range(_MADE_UP_CATEGORIES))
    return pa.array(values).take(rng.integers(len(values), size=n_rows))


def _as_frame(rows: pa.Table) -> Any:
    return rows.to_pandas() if find_spec("pandas") else rows
