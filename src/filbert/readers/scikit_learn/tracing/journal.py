"""What is gathered while code is followed: why it cannot be compiled, and for which rows it raises an error."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from io import IOBase
from pathlib import Path
from types import CellType, CodeType
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import NO, all_of
from filbert.model.formulas.formula import Formula

HERE = str(Path(__file__).parent)
BY_BATCH = "Learn it in fit and keep it on the step, so that a row's answer is its own"
REWRITE = "Write it with the operations that filbert compiles, or compute it before the rows are sent"


class Untraceable(BaseException):
    """No `except Exception` in a library can swallow it."""

    def __init__(self, reason: str, advice: str = REWRITE) -> None:
        self.place = journal().place
        self.blocker = f"{self.place}: {reason}. {advice}."


@dataclass
class Journal:
    step: str = ""
    path: str = ""
    """Of the step, as `set_params` has it."""
    lines: list[tuple[str, int]] = field(default_factory=list)
    """The file and line of each call that is being followed, outermost first."""
    blockers: dict[str, str] = field(default_factory=dict)
    suspects: dict[str, None] = field(default_factory=dict)
    """Blockers to name if the formulas then fail their check."""
    refusals: dict[Formula, str] = field(default_factory=dict)
    guards: set[Formula] = field(default_factory=set)
    """The refusals that hold even if no feature is made from their columns, as the code goes another way for them."""
    n_trying: int = 0
    """How many of the functions being followed catch errors."""
    conditions: list[Formula] = field(default_factory=list)
    """Of the rows that reach this code."""
    decide: Callable[[Formula], bool] | None = None
    """While a function is followed for one row: the way to take at a branch."""
    decide_for_batch: Callable[[Formula], bool] | None = None
    """Whether to go on as if some row of the batch met a condition."""
    most_items: int = 0
    """How far a loop over the parts of one cell is followed."""
    has_cut_a_list: bool = False
    written: dict[Any, Any] = field(default_factory=dict)
    """In a loop over the rows' places: for each lane, what it is part of, and the cell that this row now has."""
    views: list[Any] = field(default_factory=list)
    """In such a loop, the rows that show what is written."""
    records: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    """Each dict that a loop has been given as a row, and the lanes of its list."""
    borrowed: list[Any] = field(default_factory=list)
    """The lanes of arrays that are views of a series."""
    widened: dict[Formula, Formula] = field(default_factory=dict)
    """For a column of integers, the rows that would make it one of floats."""
    encoded: set[Formula] = field(default_factory=set)
    """The texts of which an encoder has a list."""
    spelt: set[int] = field(default_factory=set)
    """The inputs whose numbers become text, in which 3 is not 3.0."""
    attributes_read: set[tuple[int, str]] = field(default_factory=set)
    watched: dict[int, tuple[Any, Any, Untraceable] | None] = field(default_factory=dict)
    """Each list, dict or set that outlives the call, with a copy of it and the blocker if it then changes."""
    followed: dict[CodeType, str] = field(default_factory=dict)
    """Each function that was followed, and where it starts."""
    own_cells: dict[int, CellType] = field(default_factory=dict)
    """Those of closures that were made meanwhile, and so do not outlive the call."""
    open_frames: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    """The labels of each frame that has the columns of `get_dummies`, and that frame."""
    dummies: dict[str, Any] = field(default_factory=dict)
    """All that it has made."""
    has_listed_dummies: bool = False
    """Whether the code has gone through such labels, so that a list of its own may depend on the batch."""
    undo: list[Callable[[], Any]] = field(default_factory=list)
    n_instructions: int = 0
    remembered: dict[Any, Any] = field(default_factory=dict)
    """The result of each call on cells that had no effects, and its arguments."""
    n_effects: int = 0
    """Counts branches and refusals, which depend on the way that is being followed."""

    @property
    def place(self) -> str:
        """The user's own line, if one leads here."""
        own = [
            line for line in self.lines if "site-packages" not in line[0] and not line[0].startswith(HERE)
        ] or self.lines
        return f"{self.step}, {Path(own[-1][0]).name}:{own[-1][1]}" if own else self.step

    def block(self, fault: Untraceable) -> None:
        """A second one on a line mostly follows from the first."""
        self.blockers.setdefault(fault.place, fault.blocker)

    def watch(self, value: Any, name: str) -> Any:
        if isinstance(value, Iterator) and not isinstance(value, IOBase) and id(value) not in self.watched:
            raise Untraceable(f"it draws from {name!r}, so it remembers earlier batches", BY_BATCH)
        is_holder = isinstance(value, list | dict | set | deque | pd.Index) or (
            isinstance(value, np.ndarray) and value.ndim
        )
        if is_holder and id(value) not in self.watched:
            fault = Untraceable(f"it changes {name!r}, so it remembers earlier batches", BY_BATCH)
            self.watched[id(value)] = value, copy.copy(value), fault
        return value

    def block_changes(self) -> None:
        """Also undoes them."""
        for value, before, fault in filter(None, self.watched.values()):
            if isinstance(value, np.ndarray):
                if value.tobytes() != before.tobytes():
                    self.block(fault)
                    value[...] = before
            elif len(value) != len(before) or any(map(_differ, _items(value), _items(before))):
                self.block(fault)
                value.clear()
                (value.update if isinstance(value, dict | set) else value.extend)(before)

    def refuse(self, condition: Formula, what: str, is_guard: bool = False) -> None:
        self.n_effects += condition is not NO
        if condition is not NO and (condition := all_of([*self.conditions, condition])) is not NO:
            self.refusals.setdefault(condition, f"gives {self.place} {what}")
            self.guards.update([condition] * bool(is_guard or self.decide or self.n_trying))

    @contextmanager
    def changed(self, **changes: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in changes}
        vars(self).update(changes)
        try:
            yield
        finally:
            vars(self).update(before)


def _items(holder: Any) -> Any:
    return holder.values() if isinstance(holder, dict) else () if isinstance(holder, set) else holder


def _differ(one: Any, other: Any) -> bool:
    return one is not other and repr(one) != repr(other)


_JOURNAL: ContextVar[Journal] = ContextVar("journal")
journal = _JOURNAL.get


@contextmanager
def new_journal(step: str) -> Iterator[Journal]:
    token = _JOURNAL.set(own := Journal(step))
    try:
        yield own
    finally:
        _JOURNAL.reset(token)
        for undo in reversed(own.undo):
            undo()


def refused_with(error: BaseException) -> str:
    return f"a value for which it raises {type(error).__name__}: {error!s:.200}".removesuffix(": ")
