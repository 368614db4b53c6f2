"""Takes both models through a file side by side. Each reads it for itself, since a cell's meaning is the model's."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path

import pyarrow as pa

from filbert.comparisons.comparison import Comparison
from filbert.comparisons.contender import Contender
from filbert.errors import InputError
from filbert.tables import scorer
from filbert.tables.columns import Batch, Selection, Table
from filbert.tables.records import Dialect


def compare_on_file(comparison: Comparison, path: Path, selections: list[Selection], dialect: Dialect) -> None:
    """The old model's selection comes first. What it keeps, if anything, is the rows' id."""
    old, new = contenders = comparison.old, comparison.new
    width = sum(each.forest.n_features + each.forest.n_outputs for each in contenders)
    step, tables = scorer.rows_per_batch(width), []
    for contender, selection in zip(contenders, selections, strict=True):
        with _naming_faults(path, contender):
            tables.append(scorer.read_table(path, contender.model, selection, dialect, step))
    with scorer.progress_bar(tables[0]) as progress:
        for before, after in zip_longest(_batches(path, old, tables[0]), _batches(path, new, tables[1])):
            if not (before and after and len(before.rows) == len(after.rows)):
                raise InputError(f"{path}: the two models were given different rows; did it change as it was read?")
            for start in range(0, max(1, len(before.rows)), step):
                rows = slice(start, start + step)
                old_rows, new_rows = before.rows[rows], after.rows[rows]
                with _naming_faults(path, old):
                    old_outcome = old.outcome(old_rows)
                with _naming_faults(path, new):
                    new_outcome = new.outcome(new_rows)
                comparison.add(
                    old_rows, old_outcome, new_rows, new_outcome, before.kept[0][rows] if before.kept else None
                )
                progress.update(len(old_rows))


def _batches(path: Path, contender: Contender, table: Table) -> Iterator[Batch]:
    with _naming_faults(path, contender):
        yield from table.batches


@contextmanager
def _naming_faults(path: Path, contender: Contender) -> Iterator[None]:
    try:
        yield
    except (InputError, pa.ArrowException, OSError) as error:
        # The readers advise in the flags of `filbert predict`.
        fault = str(error).replace(" --keep ", " --id ")
        raise InputError(f"{path}, as {contender.side} reads it: {fault}") from error
