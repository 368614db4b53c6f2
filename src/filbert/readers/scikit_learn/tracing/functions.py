"""The way into tracing: the rules, a journal, and one error that lists every blocker."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from filbert.errors import UnsupportedModelError
from filbert.model.formulas.algebra import make, rewritten, rounded
from filbert.model.formulas.formula import INEXACT, Formula, in_order
from filbert.model.formulas.sheet import Formulas
from filbert.readers.scikit_learn.tracing import (  # noqa: F401  # They add their rules.
    assignments,
    attributes,
    batches,
    date_parsers,
    dates,
    encoders,
    expressions,
    mappings,
    numeric_steps,
    restatements,
    steps,
)
from filbert.readers.scikit_learn.tracing.calls import call
from filbert.readers.scikit_learn.tracing.conversions import as_number
from filbert.readers.scikit_learn.tracing.inputs import Sample
from filbert.readers.scikit_learn.tracing.journal import Journal, Untraceable, journal, new_journal
from filbert.readers.scikit_learn.tracing.stairs import with_stairs
from filbert.readers.scikit_learn.tracing.stand_ins import Invocation


@contextmanager
def tracing(name: str) -> Iterator[Journal]:
    """The code is asked about unseen categories and extreme numbers, which it warns of."""
    with new_journal(name) as own, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            yield own
        except Untraceable as fault:
            own.block(fault)
        raise_blockers()


def raise_blockers() -> None:
    if blockers := journal().blockers:
        raise UnsupportedModelError(
            "\n".join(["these parts of it cannot be compiled:", *(f"- {each}" for each in blockers.values())])
        )


def block_spoilt(formulas: list[Formula]) -> None:
    journal().blockers |= {each.facts[1]: each.facts[1] for each in in_order(formulas) if each.kind == "spoilt"}
    raise_blockers()


def trace_function(function: Callable[[Any], Any], rows: Any, name: str) -> Formulas:
    """For a function from a matrix of floats to another. Its logarithms and the like become the C library's."""

    def in_c(old: Formula, new: Formula) -> Formula:
        if new.kind not in INEXACT or new.facts[0] == "C":
            return new
        return rounded(make(new.kind, *new.operands, facts=["C"]), np.dtype(new.facts[0]))

    with tracing(name) as own:
        given = Sample(pd.DataFrame(rows), lambda frame: frame.to_numpy(copy=True), False).stand_in()
        invocation = Invocation(name, function, [given], {}, function(given.real.copy()))
        outputs = list(map(as_number, steps.by_code(invocation, lambda cells: call(function, cells), given).held))
        block_spoilt(roots := [*own.refusals, *outputs])
        roots = rewritten(with_stairs(roots, dict.fromkeys(roots)), in_c)
        formulas = Formulas(
            rows.shape[1], tuple(roots[len(own.refusals) :]), tuple(zip(roots, own.refusals.values(), strict=False))
        )
        made = formulas.evaluated(rows.astype(np.float64))
        ours = np.hstack([np.broadcast_to(made[output], (len(rows), 1)) for output in formulas.outputs])
        theirs = np.asarray(function(rows.copy()), np.float64).reshape(ours.shape)
        slack = 1e-9 if rows.dtype == np.float64 else 1e-4
        if not np.allclose(ours, theirs, slack, slack * np.median(np.abs(np.nan_to_num(theirs))), equal_nan=True):
            raise Untraceable("it does not give what filbert computes for it")
    return formulas
