"""Rows for `filbert bench`: a matrix for a bare forest, and otherwise a frame, as its library takes."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from filbert.cli.tables.columns import Selection, as_features
from filbert.cli.tables.records import Dialect
from filbert.cli.tables.scoring import read_table
from filbert.errors import InputError
from filbert.model import Model
from filbert.model.made_up_rows import plausible_rows
from filbert.repository.schema import Input, inputs_of

MADE_UP_ROWS = 16384
_MADE_UP_CATEGORIES = 100


def real_rows(path: Path, model: Model, most_rows: int) -> Any:
    parts: list[Any] = []
    try:
        with read_table(path, model, Selection(), Dialect(None, ".", "utf-8", 0, None, (), None), most_rows) as table:
            for batch in filter(lambda batch: len(batch.rows), table.batches):
                parts.append(batch.rows)
                if sum(map(len, parts)) >= most_rows:
                    break
        if not parts:
            raise InputError("it holds no rows")
        if isinstance(parts[0], np.ndarray):
            return np.array(parts[0], order="C")
        tables = [pa.table(part) for part in parts]
        return _as_frame(pa.concat_tables(tables, promote_options="permissive")[:most_rows])
    except (InputError, pa.ArrowException) as error:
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
    if described.type != "category":
        return pa.array(rng.lognormal(size=n_rows))
    known = [value for value in described.categories or () if value is not None and value == value]
    values = [value for value in known if isinstance(value, str)] or known or list(range(_MADE_UP_CATEGORIES))
    return pa.array(values).take(rng.integers(len(values), size=n_rows))


def _as_frame(rows: pa.Table) -> Any:
    return rows.to_pandas() if find_spec("pandas") else rows
