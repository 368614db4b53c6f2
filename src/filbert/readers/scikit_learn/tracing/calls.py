"""What becomes of each call in the code that is followed.

A user's function is followed in turn. A library's is looked up among the rules if it is given any rows. Otherwise it
is simply called, provided that its result cannot depend on the clock, on chance or on the world outside.
"""

import datetime
import inspect
import operator
import os
import sys
from collections.abc import Callable, Iterator, Sequence, ValuesView
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from filbert.readers.scikit_learn.tracing import bytecode
from filbert.readers.scikit_learn.tracing.characters import Characters, is_plain_text, of_characters
from filbert.readers.scikit_learn.tracing.dummies import used_too_soon
from filbert.readers.scikit_learn.tracing.journal import BY_BATCH, Untraceable, journal
from filbert.readers.scikit_learn.tracing.loops import (
    RowLoop,
    by_presence,
    cursor_loop,
    is_at_cursor,
    loop_over,
    may_be_absent,
    read_at_cursor,
    zipped,
)
from filbert.readers.scikit_learn.tracing.stand_ins import (
    N_ROWS,
    RULES,
    Accessor,
    Batchwide,
    CellStandIn,
    RowStandIn,
    StandIn,
    Traced,
    clock_fault,
    invoke,
    names_the_clock,
    reals,
    row_count,
    shown,
    standing_for,
    substituted,
    traced_in,
)
from filbert.readers.scikit_learn.tracing.variants import BOOLEAN, Varying, just

MACROS: dict[str, Callable[..., Any]] = {}
"""Like rules, but for calls that change their arguments or call the user's code, so nothing is run before them."""

_SCIENTIFIC = ("numpy", "pandas", "scipy", "sklearn", "category_encoders", "optbinning", "dateutil", "pytz")
_PURE = {
    *(*_SCIENTIFIC, "builtins", "math", "re", "operator", "functools", "itertools", "collections", "copy", "datetime"),
    *("calendar", "string", "typing", "dataclasses", "enum", "numbers", "decimal", "bisect", "json", "contextlib"),
    *("abc", "statistics", "unicodedata", "inspect", "warnings", "logging", "zoneinfo", "gc", "hashlib"),
}
_CLOCKS = ("now", "today", "utcnow")
_SUSPECT_NAMES = {*_CLOCKS, "time", "random", "environ", "getenv", "open"}
_LOGGERS = ("logging", "warnings", "loguru", "structlog")
_CHANCES = ("sample", "shuffle", "permutation", "rvs", "resample")
_OUTSIDE = ("open", "input", "eval", "exec", "load", "loadtxt", "genfromtxt", "fromfile", "hash", "id", "globals")
_CARRIERS = {
    *(
        "list",
        "tuple",
        "dict",
        "zip",
        "enumerate",
        "reversed",
        "iter",
        "next",
        "slice",
        "sum",
        "min",
        "max",
        "any",
        "all",
    ),
    *("sorted", "map", "filter", "len", "isinstance", "type"),
}
"""They only hold their arguments, or use them through operators."""
_BY_KEY = ("getitem", "get", "contains", "pop", "setdefault")
_PARSERS = ("parse", "Timestamp", "to_datetime")
_TIMES = (datetime.date, np.datetime64, pd.DatetimeIndex, pd.Period, pd.PeriodIndex)
_DESCRIPTIONS = ("columns", "dtypes", "dtype", "name", "ndim", "__class__")


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(function, _Method) or str(getattr(function, "__module__", None)).startswith(str(__package__)):
        return function(*args, **kwargs)
    if args and isinstance(args[-1], Characters) and (made := of_characters(function, *args)) is not NotImplemented:
        return made
    if isinstance(function, partial):
        return call(function.func, *function.args, *args, **function.keywords | kwargs)
    if isinstance(function, np.vectorize):
        return dispatch("numpy.vectorize", lambda own, *cells: own(*cells), function, *args)
    is_of_step = isinstance(function, MethodType) and hasattr(function.__self__, "fit")
    if is_of_step and (result := MACROS["step"](function, *args, **kwargs)) is not NotImplemented:
        return result
    if isinstance(function, MethodType) and is_followed(function.__func__):
        function, args = function.__func__, (function.__self__, *args)
    function = function.__wrapped__ if hasattr(function, "cache_info") else function
    if is_followed(function):
        return bytecode.interpret(sys.modules[__name__], function, args, kwargs)
    if type(function) is type and is_followed(function.__init__) and not issubclass(function, BaseException):  # type: ignore[misc]
        made = function.__new__(function)
        call(function.__init__, made, *args, **kwargs)
        return made
    if is_followed(type(function).__call__):
        return call(type(function).__call__, function, *args, **kwargs)
    return _call_library(function, args, kwargs)


def is_followed(function: Any) -> bool:
    return isinstance(function, FunctionType) and _is_users(function.__code__, function.__globals__)


def _is_users(code: CodeType, names: dict[str, Any]) -> bool:
    package = str(names.get("__name__")).partition(".")[0]
    # A user's module may be named like one of Python's.
    is_standard = package in sys.stdlib_module_names and code.co_filename.startswith(("<", sys.base_prefix))
    return package not in (*_SCIENTIFIC, *_LOGGERS, "filbert") and not is_standard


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


def dispatch(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if name in MACROS:
        return MACROS[name](*args, **kwargs)
    if kwargs.pop("inplace", False):
        return MACROS["inplace"](name, function, *args, **kwargs)
    return invoke(name, function, *args, **kwargs)


def _call_library(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    package, name, owner = _identity(function)
    method = name.rpartition(".")[2]
    if function is getattr or function is hasattr:
        return _attribute(*args) if function is getattr else _attribute(*args, _identity) is not _identity
    if function is setattr:
        return _set_attribute(*args)
    if function is print or (
        package in _LOGGERS and method.islower() and "_" not in method and method != "simplefilter"
    ):
        return None
    first = args[0] if args else None
    if owner is os.environ or first is os.environ:
        raise Untraceable("os.environ reaches outside the model", BY_BATCH)
    frame: Any = journal().open_frames.get(id(first), [first])[-1]
    if function is operator.contains and _is_dummy_label(frame, args[1]):
        # Some batch has the value that the sample lacks.
        return args[1] in frame.real or MACROS["operator.setitem"](frame, args[1], 0) is None
    if function is operator.getitem and is_at_cursor(args[1]):
        return read_at_cursor(*args)
    if function is range and args[:-1] in ((), (0,)) and getattr(args[-1], "is_row_count", False):
        return cursor_loop(range(N_ROWS))
    if function is operator.getitem and isinstance(first, Accessor | RowStandIn):
        return function(*args)
    if function in (iter, filter) and is_plain_text(args[-1]):
        return call(function, *args[:-1], Characters(args[-1]))
    if method == "join" and isinstance(owner, str) and isinstance(first, CellStandIn):
        args = [list(first)]
    is_by_row = isinstance(first, RowLoop) or (isinstance(first, StandIn) and not first.is_by_column)
    if (is_by_row or (isinstance(first, Batchwide) and first.is_index)) and function in (iter, zip):
        return loop_over(first) if function is iter else zipped(*args, **kwargs)
    if is_by_row and function is enumerate and len(args) == 1 and not kwargs:
        return zipped(cursor_loop(range(N_ROWS)), first)
    if is_by_row and function is list:
        return first if isinstance(first, RowLoop) or isinstance(args[0].real, list) else MACROS[".tolist"](first)
    if (
        isinstance(first, Batchwide)
        and function in (list, tuple, sorted, dict)
        and not np.ndim(first.real) & bool(first.flags)
    ):
        return invoke(name, function, *args, **kwargs)
    is_holder = isinstance(first if package == "operator" else owner, list | dict | tuple)
    if (package == "builtins" and name == f"builtins.{method}" and method in _CARRIERS) or package in (
        "functools",
        "itertools",
    ):
        if not (isinstance(first, Traced) and name in (*RULES, *MACROS)):
            kwargs |= (
                {"key": partial(call, kwargs["key"])}
                if method in ("sorted", "min", "max") and kwargs.get("key")
                else {}
            )
            return function(*(partial(call, each) if _is_callback(each, method) else each for each in args), **kwargs)
    else:
        args = [list(each) if isinstance(each, Iterator | ValuesView) else each for each in args]
    if next(traced_in((args, kwargs, owner if is_holder else ())), None) is None:
        return _call_plainly(package, name, function, args, kwargs)
    if isinstance(function, type) and issubclass(function, BaseException):
        return function(*substituted(args, lambda _: "..."))
    key = args[package == "operator" :][:1]
    if is_holder and not (
        method in ("getitem", "get", "contains", "index", "count") and any(True for _ in traced_in(key))
    ):
        holder, rest = (first, args[1:]) if package == "operator" else (owner, args)
        if isinstance(holder, dict) and method in _BY_KEY and may_be_absent(holder.get(rest[0])):
            return by_presence(holder, method, partial(function, *args, **kwargs), *rest)
        return function(*args, **kwargs)
    if package == "operator" and name not in (*MACROS, "operator.getitem", "operator.is_", "operator.contains"):
        name = name.replace("__", "").removesuffix("_")
    if owner is not None:
        return dispatch(name, lambda own, *rest, **named: getattr(own, method)(*rest, **named), owner, *args, **kwargs)
    return dispatch(name, function, *args, **kwargs)


def _is_dummy_label(frame: Any, label: Any) -> bool:
    return isinstance(frame, StandIn) and bool(frame.dummies) and str(label).startswith(tuple(frame.dummies))


def _is_callback(argument: Any, method: str) -> bool:
    return method in ("map", "filter", "reduce") and callable(argument)


def _identity(function: Any) -> tuple[str, str, Any]:
    """Its package, its name as the rules have it, and the object whose method it is."""
    own, owner = getattr(function, "__name__", type(function).__name__), getattr(function, "__self__", None)
    if isinstance(function, np.ufunc):
        return "numpy", f"{'numpy' if hasattr(np, own) else 'scipy'}.{own}", None
    if owner is None or isinstance(owner, ModuleType) or isinstance(function, type):
        module = getattr(function, "__module__", None) or getattr(
            getattr(function, "__objclass__", type(function)), "__module__", ""
        )
        package = module.partition(".")[0].lstrip("_")
        if hasattr(function, "__objclass__"):
            return package, f"cell.{own}", None
        return "random" if ".random" in module else package, f"{package}.{own}", None
    kind = owner if isinstance(owner, type) else type(owner)
    kind = next((each for each in kind.__mro__ if own in vars(each)), kind)
    package = "random" if ".random" in kind.__module__ else kind.__module__.partition(".")[0].lstrip("_")
    return package, f"{kind.__name__}.{own}", owner


def _call_plainly(package: str, name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    method = name.rpartition(".")[2]
    if method in _CLOCKS or package == "time":
        return Batchwide(function(*args, **kwargs), clock_fault(name))
    if package in ("random", "secrets", "uuid") or method in _CHANCES:
        return Batchwide(
            function(*args, **kwargs), Untraceable(f"{shown(name)} depends on chance", "Leave it out of transform")
        )
    if package not in _PURE or (method in _OUTSIDE and name != "json.loads") or method.startswith("read_"):
        raise Untraceable(f"{shown(name)} reaches outside the model, or is not known not to", BY_BATCH)
    made = function(*args, **kwargs)
    if isinstance(made, _TIMES) and (
        names_the_clock(args, kwargs) or (method in _PARSERS and _has_lent_its_year(made, args))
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


class _Method:
    def __init__(self, name: str, owner: Traced, find: Callable[[Any], Any]) -> None:
        self._name, self._owner, self._find = name, owner, find

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args = tuple(list(each) if isinstance(each, Iterator) else each for each in args)
        return dispatch(
            self._name, lambda real, *rest, **named: self._find(real)(*rest, **named), self._owner, *args, **kwargs
        )


def _attribute(owner: Any, name: str, *default: Any) -> Any:
    try:
        if isinstance(owner, RowStandIn):
            return owner.attribute(name)
        if isinstance(owner, Traced):
            return _traced_attribute(owner, name)
        journal().attributes_read.add((id(owner), name))
        found = inspect.getattr_static(type(owner), name, None)
        if isinstance(found, property) and is_followed(found.fget):
            return call(found.fget, owner)
        is_kept = hasattr(owner, "fit") and (name in vars(owner) or not isinstance(found, property))
        return journal().watch(getattr(owner, name), name) if is_kept else getattr(owner, name)
    except AttributeError:
        if default:
            return default[0]
        raise


def _traced_attribute(owner: Any, name: str) -> Any:
    prefix, path = "", name
    if isinstance(owner, Accessor):
        owner, prefix, path = owner.owner, f".{owner.name}", f"{owner.name}.{name}"
    find = operator.attrgetter(path)
    found: Any
    if isinstance(owner, CellStandIn):
        values = [
            each.example if isinstance(each, Varying) and each.formula.kind != "match" else each
            for each in owner.column.options
        ]
        prefix, found = (
            "cell",
            next((find(each) for each in values if hasattr(each, name)), len if name.startswith("group") else None),
        )
    else:
        found = find(owner.real)
    if isinstance(owner, StandIn) and not prefix:
        if isinstance(owner.real, pd.DataFrame) and not hasattr(pd.DataFrame, name):
            return owner[name]
        if name == "columns" and owner.dummies:
            journal().open_frames[id(found)] = found, owner
        if name == "empty" and owner.chosen_rows:
            return replace(count := row_count(owner), real=not count.real, is_all=True)
        if name in _DESCRIPTIONS or name == "empty":
            return found
        if name == "shape":
            is_rows = (at == owner.is_transposed and size == N_ROWS for at, size in enumerate(found))
            return tuple(row_count(owner) if own else size for own, size in zip(is_rows, found, strict=True))
        if name == "index" and owner.labels is not None:
            return owner.labels
        if name == "index":
            fault = Untraceable("it uses the batch's index", "Send that in a column")
            if owner.chosen_rows:
                holds, picked = owner.chosen_rows
                mask = standing_for(pd.Series(picked, found), [just(Varying(holds, BOOLEAN))])
                return Batchwide(found[picked], fault, mask=mask)
            return Batchwide(found, fault, is_index=True)
        if name in ("str", "dt", "cat", "loc", "iloc", "at", "iat"):
            return Accessor(owner, name)
        prefix = {pd.DatetimeIndex: ".dt", pd.TimedeltaIndex: ".dt", pd.Categorical: ".cat"}.get(type(owner.real), "")
        prefix = prefix if f"{prefix}.{name}" in RULES else ""
    return _Method(f"{prefix}.{name}", owner, find) if callable(found) else invoke(f"{prefix}.{name}", find, owner)


def _set_attribute(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, StandIn):
        if name == "columns" and owner.dummies:
            raise used_too_soon("renaming")
        if name in ("columns", "name") or (name == "index" and getattr(value, "is_index", False)):
            return setattr(owner.real, name, reals(value))
        if name == "index" and isinstance(value, StandIn) and not value.chosen_rows:
            owner.labels = standing_for(pd.Index(value.real), value.held)
            return None
        if isinstance(owner.real, pd.DataFrame) and name in owner.real.columns:
            return call(operator.setitem, owner, name, value)
    if isinstance(owner, Traced):
        raise Untraceable(f"it sets the rows' {name}")
    before = vars(owner).get(name, _identity)
    is_unchanged = next(traced_in(value), None) is None and repr(before) == repr(value)
    if (id(owner), name) in journal().attributes_read and before is not _identity and not is_unchanged:
        journal().block(
            Untraceable(f"it reads {name!r} and then changes it, so it remembers earlier batches", BY_BATCH)
        )
    undo = partial(vars(owner).pop, name, None) if before is _identity else partial(setattr, owner, name, before)
    journal().undo.append(undo)
    journal().watched.setdefault(id(value), None)
    return setattr(owner, name, value)
