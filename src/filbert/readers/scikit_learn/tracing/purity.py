"""Which code is followed, and which calls cannot depend on the clock, on chance or on the world outside."""

import datetime
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from filbert.readers.scikit_learn.tracing.journal import BY_BATCH, Untraceable, journal
from filbert.readers.scikit_learn.tracing.stand_ins import (
    Batchwide,
    clock_fault,
    names_the_clock,
    shown,
    standing_for,
)
from filbert.readers.scikit_learn.tracing.variants import just

_SCIENTIFIC = ("numpy", "pandas", "scipy", "sklearn", "category_encoders", "optbinning", "dateutil", "pytz")
_PURE = {
    *(*_SCIENTIFIC, "builtins", "math", "re", "operator", "functools", "itertools", "collections", "copy", "datetime"),
    *("calendar", "string", "typing", "dataclasses", "enum", "numbers", "decimal", "bisect", "json", "contextlib"),
    *("abc", "statistics", "unicodedata", "inspect", "warnings", "logging", "zoneinfo", "gc", "hashlib"),
}
_CLOCKS = ("now", "today", "utcnow")
_SUSPECT_NAMES = {*_CLOCKS, "time", "random", "environ", "getenv", "open"}
LOGGERS = ("logging", "warnings", "loguru", "structlog")
_CHANCES = ("sample", "shuffle", "permutation", "rvs", "resample")
_OUTSIDE = ("open", "input", "eval", "exec", "load", "loadtxt", "genfromtxt", "fromfile", "hash", "id", "globals")
_PARSERS = ("parse", "Timestamp", "to_datetime")
_TIMES = (datetime.date, np.datetime64, pd.DatetimeIndex, pd.Period, pd.PeriodIndex)


def is_followed(function: Any) -> bool:
    return isinstance(function, FunctionType) and (
        _is_users(function.__code__, function.__globals__) or function.__module__ == f"{__package__}.restatements"
    )


def _is_users(code: CodeType, names: dict[str, Any]) -> bool:
    package = str(names.get("__name__")).partition(".")[0]
    # A user's module may be named like one of Python's.
    is_standard = package in sys.stdlib_module_names and code.co_filename.startswith(("<", sys.base_prefix))
    return package not in (*_SCIENTIFIC, *LOGGERS, "filbert") and not is_standard


def is_logger(value: Any) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    kinds = [module, *(kind.__module__ for kind in type(value).__mro__)]
    return value is print or any(str(each).partition(".")[0].lstrip("_") in LOGGERS for each in kinds)


def block_unseen_clocks(run: Callable[[], Any]) -> None:
    """A library may call the user's code, as a callback or a special method, where it is not followed."""
    entered: set[CodeType] = set()

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and not _SUSPECT_NAMES.isdisjoint(frame.f_code.co_names):
            entered.update([frame.f_code] * _is_users(frame.f_code, frame.f_globals))

    # A thread of its own leaves the caller's profiler alone.
    with ThreadPoolExecutor(1, initializer=sys.setprofile, initargs=(note,)) as pool:
        pool.submit(run).result()
    for code in entered - journal().followed.keys():
        if "site-packages" not in code.co_filename:
            with journal().changed(step="the pipeline", lines=[(code.co_filename, code.co_firstlineno)]):
                name = min(_SUSPECT_NAMES.intersection(code.co_names))
                journal().block(Untraceable(f"{code.co_name} is called by a library, and uses {name}", BY_BATCH))


def call_plainly(package: str, name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    method = name.rpartition(".")[2]
    if method in _CLOCKS or package == "time":
        return Batchwide(function(*args, **kwargs), clock_fault(name))
    if package in ("random", "secrets", "uuid") or method in _CHANCES:
        fault = Untraceable(f"{shown(name)} depends on chance", "Leave it out of transform")
        if method == "shuffle":
            raise fault
        return Batchwide(function(*args, **kwargs), fault)
    if package not in _PURE or (method in _OUTSIDE and name != "json.loads") or method.startswith("read_"):
        raise Untraceable(f"{shown(name)} reaches outside the model, or is not known not to", BY_BATCH)
    made = function(*args, **kwargs)
    is_time = isinstance(made, _TIMES) or (isinstance(made, np.ndarray | pd.Series) and made.dtype.kind == "M")
    if is_time and (
        names_the_clock([getattr(function, "__self__", None), *args], kwargs)
        or (method in _PARSERS and _has_lent_its_year(made, args))
    ):
        return Batchwide(made, clock_fault(name))
    # Code often starts from an empty frame, and assigns its columns.
    if function is pd.DataFrame and not len(made):
        return standing_for(made, [just(np.nan)] * made.shape[1])
    return made


def _has_lent_its_year(made: Any, args: Sequence[Any]) -> bool:
    """Whether the clock has, to a text such as "Jan 1"."""
    year = datetime.date.today().year
    return getattr(made, "year", None) == year and any(
        isinstance(own, str) and str(year)[2:] not in own for own in args[:1]
    )
