"""From a file of rows to batches of named answers."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from filbert.errors import InputError
from filbert.forest import Forest
from filbert.inputs.faults import RowError
from filbert.model import Model
from filbert.model.untyped_rows import untyped
from filbert.tables.binary import leaves_dtypes_open, read_npy, read_parquet
from filbert.tables.columns import FEWEST_ROWS, Selection, Table
from filbert.tables.partitions import files_in, read_partitioned
from filbert.tables.records import Dialect
from filbert.tables.text import read_csv
from filbert.tables.unseen import UnseenCells
from filbert.tables.writers import FOREIGN_SUFFIXES, PARQUET_SUFFIXES

BATCH_CELLS = 1 << 20
QUIET_SECONDS = 1.0

Columns = Iterator[tuple[str, Any]]


@dataclass(frozen=True)
class Extras:
    proba: bool
    margin: bool
    shap: bool
    reasons: dict[str, Any] | None = None
    """The keywords of `Forest.reasons`."""


def score_file(
    forest: Forest, path: Path, selection: Selection, dialect: Dialect, extras: Extras
) -> Generator[pa.RecordBatch, None, None]:
    """At least one batch: the kept columns, then the answers."""
    cells_per_row = (
        (forest.model.features.n_explained + 1) * forest.n_outputs
        if extras.shap
        else forest.n_features + forest.n_outputs
    )
    step = rows_per_batch(cells_per_row + (2 * extras.reasons["k"] if extras.reasons else 0))
    unseen, done = UnseenCells(forest.model), 0
    try:
        table = read_table(path, forest.model, selection, dialect, step)
        with progress_bar(table) as progress:
            for batch in table.batches:
                for start in range(0, max(1, len(batch.rows)), step):
                    rows, kept = batch.rows[start : start + step], (cells[start : start + step] for cells in batch.kept)
                    with unseen.counting(rows):
                        predictions = forest.predict(rows)
                    answers = _answers(forest, rows, predictions, extras)
                    yield _to_batch([*zip(selection.keep, kept, strict=True), *answers])
                    progress.update(len(rows))
                    done += len(rows)
    except RowError as error:
        raise InputError(f"{path}: data row {done + error.row + 1}: {error.fault}") from error
    except (InputError, pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: {error}") from error
    unseen.report(done)


def progress_bar(table: Table) -> Any:
    """Drawn only on a terminal, and only once a run has gone on for a while."""
    return tqdm(total=table.n_rows, unit=" rows", unit_scale=True, delay=QUIET_SECONDS, disable=None, leave=False)


def rows_per_batch(cells_per_row: int) -> int:
    return max(1, BATCH_CELLS // cells_per_row, min(FEWEST_ROWS, 32 * BATCH_CELLS // cells_per_row))


def is_csv(path: Path) -> bool:
    return not path.is_dir() and path.suffix.lower() not in (*PARQUET_SUFFIXES, ".npy", *FOREIGN_SUFFIXES)


def reading(path: Path, model: Model) -> Model:
    """The model for this file's rows. Where the file does not settle their dtypes, those of training do."""
    return untyped(model) if is_untyped_file(path) else model


def is_untyped_file(path: Path) -> bool:
    if not is_csv(path) and path.suffix.lower() != ".npy":
        with suppress(InputError, pa.ArrowException, OSError, StopIteration):  # Reading the rows reports the fault.
            return leaves_dtypes_open(next(files_in(path)) if path.is_dir() else path)
    return is_csv(path)


def read_table(path: Path, model: Model, selection: Selection, dialect: Dialect, batch_rows: int) -> Table:
    if path.is_dir():
        return read_partitioned(path, model, selection, batch_rows)
    if not path.is_file():
        raise InputError("expected a file or a folder, not a pipe" if path.exists() else "there is no such file")
    if is_csv(path):
        return read_csv(path, model, selection, dialect)
    if (suffix := path.suffix.lower()) in FOREIGN_SUFFIXES:
        raise InputError(f"{suffix} files are not read; save the rows as CSV, Parquet or .npy")
    return (
        read_npy(path, selection, batch_rows) if suffix == ".npy" else read_parquet(path, model, selection, batch_rows)
    )


def _answers(forest: Forest, rows: Any, predictions: Any, extras: Extras) -> Columns:
    model = forest.model
    yield from _columns("prediction", predictions, _numbered(1 if predictions.ndim == 1 else predictions.shape[1]))
    if model.answers.isolation:
        yield "score", forest.score_samples(rows)
    if extras.proba:
        yield from _probabilities(forest, rows)
    if extras.margin:
        yield from _columns("margin", forest.predict_margin(rows), _output_suffixes(model))
    if extras.reasons:
        reasons = forest.reasons(rows, **extras.reasons)
        for place, (reason, value) in enumerate(zip(reasons.names.T, reasons.values.T, strict=True), 1):
            yield f"reason_{place}", reason
            yield f"reason_{place}_value", value
    if extras.shap:
        names = [f"_{name}" for name in model.features.names or range(forest.n_features)]
        values = forest.shap_values(rows)
        for output, suffix in enumerate(_output_suffixes(model)):
            yield from _columns(f"shap{suffix}", values[:, output, :-1], names)
            yield f"bias{suffix}", values[:, output, -1]


def _probabilities(forest: Forest, rows: Any) -> Columns:
    values, classes = forest.predict_proba(rows), forest.model.answers.classes
    if len(classes) == 1:
        yield from _columns("proba", values, _labelled(classes[0]))
    elif forest.model.answers.has_lone_scores:
        yield from _columns("proba", values, _numbered(len(classes)))
    else:
        for target, labels in enumerate(classes):
            yield from _columns(f"proba_{target}", values[target], _labelled(labels))


def _output_suffixes(model: Model) -> list[str]:
    return (
        _labelled(model.answers.classes[0]) if model.answers.has_score_per_class else _numbered(model.answers.n_outputs)
    )


def _labelled(labels: Any) -> list[str]:
    return [f"_{label}" for label in labels]


def _numbered(count: int) -> list[str]:
    return [""] if count == 1 else _labelled(range(count))


def _columns(stem: str, values: Any, suffixes: list[str]) -> Columns:
    by_column = values.reshape(len(values), len(suffixes)).T
    return ((stem + suffix, column) for suffix, column in zip(suffixes, by_column, strict=True))


def _to_batch(columns: list[tuple[str, Any]]) -> pa.RecordBatch:
    names = [name for name, _ in columns]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"the output would have {count} columns named {name!r}")
    return pa.RecordBatch.from_arrays([_to_arrow(cells) for _, cells in columns], names)


def _to_arrow(cells: Any) -> pa.Array:
    """Labels that are Python objects become text, so that every batch has the same type, even an empty one."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "OU":
        return pa.array(cells.astype(str), pa.string())
    return pa.array(cells) if isinstance(cells, np.ndarray) else cells
