"""To Arrow, a line of spaces is a ragged row. Skipping it takes a Python callback, which Arrow handles carelessly."""

import atexit
import gc
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_PATIENCE_SECONDS = 2.0


def blank_row_skipper() -> Callable[[Any], str]:
    """An `invalid_row_handler` for one reader."""

    def handle(row: Any) -> str:
        return "error" if row.text.strip() else "skip"

    atexit.register(_wait_for_release, weakref.ref(handle))
    return handle


def _wait_for_release(handler: Callable[[], object]) -> None:
    """Arrow may let go of it from a thread of its own. If Python is shutting down by then, the process aborts."""
    if handler() is not None:
        gc.collect()  # After a fault, its traceback holds the reader in a cycle.
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while handler() is not None and time.monotonic() < deadline:
        time.sleep(0.001)


@contextmanager
def without_decoding_tracebacks() -> Iterator[None]:
    """Arrow decodes a ragged row for the handler. If it cannot, it prints a traceback before raising its own error."""
    report = sys.unraisablehook
    sys.unraisablehook = lambda fault: None if fault.exc_type is UnicodeDecodeError else report(fault)
    try:
        yield
    finally:
        sys.unraisablehook = report
