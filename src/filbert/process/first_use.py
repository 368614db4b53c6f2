"""The one lock for all that is imported, loaded or packed on first use.

A fork waits for it. Otherwise the child would find locks, Python's too, held by a thread that it lacks.
Importing the CPU engine takes it, so a thread must hold it before that import, or two could wait for each other.
Helper threads must never take it: their caller may hold it while it waits for them.
"""

import os
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

PREPARING = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=PREPARING.acquire, after_in_parent=PREPARING.release, after_in_child=PREPARING.release)


class Prepared(dict[Key, Value]):
    """Makes each key's value when it is first asked for."""

    def __init__(self, make: Callable[[Key], Value]) -> None:
        self._make = make

    def __missing__(self, key: Key) -> Value:
        with PREPARING:
            if key not in self:
                self[key] = self._make(key)
        return self[key]


class Cache(dict[Key, Value]):
    """For keys that callers can vary without end. It forgets all once it is full, which takes no lock."""

    MOST = 64

    def keep(self, key: Key, value: Value) -> Value:
        if len(self) >= self.MOST:
            self.clear()
        self[key] = value
        return value


class prepared_property(cached_property[Value]):
    """Avoids the lock in Python 3.11's `cached_property`, which a fork must not hold."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        made = vars(instance)
        with PREPARING:
            if self.attrname not in made:
                made[self.attrname] = self.func(instance)
        return made[self.attrname]
