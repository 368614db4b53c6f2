"""The one lock for all that is imported, linked or packed on first use.

A fork waits for it. Otherwise the child would find locks, Python's and LLVM's too, held by a thread that it lacks.
Helper threads must never take it: their caller may hold it while it waits for them.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

PREPARING = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=PREPARING.acquire, after_in_parent=PREPARING.release, after_in_child=PREPARING.release)


@contextmanager
def standing_aside() -> Iterator[None]:
    """Gives the lock up, however often this thread holds it, for a long wait that must stall nobody else.

    As after `Condition.wait`, another thread may meanwhile have made what this one was making.
    """
    depth = 0
    try:
        with suppress(RuntimeError):
            while True:
                PREPARING.release()
                depth += 1
        yield
    finally:
        for _ in range(depth):
            PREPARING.acquire()


class Prepared(dict[Key, Value]):
    """Makes each key's value when it is first asked for, and keeps the first that is made."""

    def __init__(self, make: Callable[[Key], Value]) -> None:
        self._make = make

    def __missing__(self, key: Key) -> Value:
        with PREPARING:
            if key not in self:
                self.setdefault(key, self._make(key))
        return self[key]


class prepared_property(cached_property[Value]):
    """Avoids the lock in Python 3.11's `cached_property`, which a fork or a thread standing aside must not hold."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        made = vars(instance)
        with PREPARING:
            if self.attrname not in made:
                made.setdefault(self.attrname, self.func(instance))
        return made[self.attrname]
