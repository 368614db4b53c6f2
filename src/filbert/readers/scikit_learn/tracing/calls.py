"""What becomes of each call in the code that is followed.

A user's function is followed in turn. A library's is looked up among the rules if it is given any rows, and is
otherwise simply called.
"""

import operator
import os
import sys
from collections.abc import Callable, Iterator, ValuesView
from functools import partial
from types import MethodType, ModuleType
from typing import Any

import numpy as np

from filbert.readers.scikit_learn.tracing import bytecode
from filbert.readers.scikit_learn.tracing.characters import Characters, is_plain_text, of_characters
from filbert.readers.scikit_learn.tracing.holders import N_ROWS
from filbert.readers.scikit_learn.tracing.journal import BY_BATCH, Untraceable, journal
from filbert.readers.scikit_learn.tracing.loop_indices import is_at_loop_index, read_at_loop_index
from filbert.readers.scikit_learn.tracing.loops import (
    RowLoop,
    by_presence,
    index_loop,
    loop_over,
    may_be_absent,
    zipped,
)
from filbert.readers.scikit_learn.tracing.purity import LOGGERS, call_plainly, is_followed
from filbert.readers.scikit_learn.tracing.stand_ins import (
    RULES,
    Accessor,
    Batchwide,
    CellStandIn,
    RowStandIn,
    StandIn,
    Traced,
    as_cell,
    invoke,
    option_taken,
    spoil,
    substituted,
    traced_in,
)
from filbert.readers.scikit_learn.tracing.variants import just

MACROS: dict[str, Callable[..., Any]] = {}
"""Like rules, but for calls that change their arguments or call the user's code, so nothing is run before them."""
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
_CHANGES = ("setitem", "delitem", "ior", "update", "pop", "popitem", "setdefault", "clear", "__setitem__")


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if str(getattr(function, "__module__", None)).startswith(str(__package__)) and not is_followed(function):
        return function(*args, **kwargs)
    if args and isinstance(args[-1], Characters) and (made := of_characters(function, *args)) is not NotImplemented:
        return made
    if isinstance(function, CellStandIn):
        return call(option_taken(function.column), *args, **kwargs)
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


def dispatch(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if name in MACROS:
        return MACROS[name](*args, **kwargs)
    if name.startswith("numpy.") and isinstance(kwargs.get("out"), StandIn):
        return MACROS["out"](name, function, *args, **kwargs)
    if kwargs.pop("inplace", False):
        return MACROS["inplace"](name, function, *args, **kwargs)
    return invoke(name, function, *args, **kwargs)


def _call_library(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    package, name, owner = _identity(function)
    method = name.rpartition(".")[2]
    if function is not operator.contains and any(id(each) in journal().open_frames for each in args):
        journal().has_listed_dummies = True
    if function is getattr or function is hasattr or function is setattr:
        return MACROS[name](*args)
    if function is print or (
        package in LOGGERS and method.islower() and "_" not in method and method != "simplefilter"
    ):
        return None
    first = args[0] if args else None
    if owner is os.environ or first is os.environ:
        raise Untraceable("os.environ reaches outside the model", BY_BATCH)
    holder = first if package == "operator" else owner
    if method in _CHANGES and id(holder) in journal().records:
        spoil(journal().records[id(holder)][1], "it changes the dicts that it is given")
    if function in (operator.getitem, operator.setitem) and isinstance(first, StandIn | Accessor):
        args = [first, _key_for(getattr(first, "owner", first), args[1]), *args[2:]]
    frame: Any = journal().open_frames.get(id(first), [first])[-1]
    if function is operator.contains and _is_dummy_label(frame, args[1]):
        # Some batch has the value that the sample lacks.
        return args[1] in frame.real or MACROS["operator.setitem"](frame, args[1], 0) is None
    if function is operator.getitem and isinstance(args[1], str) and _is_dummy_label(first, args[1]):
        call(operator.contains, *args)
    if function is operator.getitem and is_at_loop_index(args[1]):
        return read_at_loop_index(*args)
    if function is range and args[:-1] in ((), (0,)) and getattr(args[-1], "is_row_count", False):
        return index_loop(range(N_ROWS))
    if function is operator.getitem and isinstance(first, Accessor | RowStandIn):
        return function(*args)
    if function in (iter, filter) and is_plain_text(args[-1]):
        return call(function, *args[:-1], Characters(args[-1]))
    if function is dict and isinstance(first, CellStandIn) and first.has_keys:
        return call(dict, as_cell(just(option_taken(first.column))), **kwargs)
    if method == "join" and isinstance(owner, str) and isinstance(first, CellStandIn):
        args = [list(first)]
    if function is map and isinstance(args[1], StandIn) and not args[1].is_by_column:
        return MACROS["map"](*args)
    is_by_row = isinstance(first, RowLoop) or (isinstance(first, StandIn) and not first.is_by_column)
    if (is_by_row or (isinstance(first, Batchwide) and first.is_index)) and function in (iter, zip):
        return loop_over(first) if function is iter else zipped(*args, **kwargs)
    if is_by_row and function is enumerate and len(args) == 1 and not kwargs:
        return zipped(index_loop(range(N_ROWS)), first)
    if is_by_row and function is list:
        return first if isinstance(first, RowLoop) or isinstance(args[0].real, list) else MACROS[".tolist"](first)
    if (
        isinstance(first, Batchwide)
        and function in (list, tuple, sorted, dict)
        and not np.ndim(first.real) & bool(first.flags)
    ):
        return invoke(name, function, *args, **kwargs)
    is_holder = isinstance(holder, list | dict | tuple)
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
        made = call_plainly(package, name, function, args, kwargs)
        return _watched_like(holder, made) if method in _BY_KEY else made
    if isinstance(function, type) and issubclass(function, BaseException):
        return function(*substituted(args, lambda _: "..."))
    key = args[package == "operator" :][:1]
    if is_holder and not (
        method in ("getitem", "get", "contains", "index", "count") and any(True for _ in traced_in(key))
    ):
        rest = args[package == "operator" :]
        if isinstance(holder, dict) and method in _BY_KEY and may_be_absent(holder.get(rest[0])):
            return by_presence(holder, method, partial(function, *args, **kwargs), *rest)
        return _watched_like(holder, function(*args, **kwargs))
    if package == "operator" and name not in (*MACROS, "operator.getitem", "operator.is_", "operator.contains"):
        name = name.replace("__", "").removesuffix("_")
    if owner is not None:
        function, args = lambda own, *rest, **named: getattr(own, method)(*rest, **named), [owner, *args]
    if name not in RULES and any(isinstance(each, CellStandIn) for each in traced_in((args, kwargs))):
        function = partial(_purely, package, name, function)
    return dispatch(name, function, *args, **kwargs)


def _purely(package: str, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(made := call_plainly(package, name, function, args, kwargs), Batchwide):
        raise made.fault
    return made


def _watched_like(holder: Any, item: Any) -> Any:
    """What is kept in something that outlives the call does so too."""
    return journal().watch(item, f"an item of a {type(holder).__name__}") if journal().watched.get(id(holder)) else item


def _key_for(rows: Any, key: Any) -> Any:
    """pandas calls a function in a key on the frame."""
    if type(key) is tuple:
        return tuple(_key_for(rows, each) for each in key)
    return call(key, rows) if callable(key) else key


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
