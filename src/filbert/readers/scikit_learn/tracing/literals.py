"""The numbers, texts and dates that a user's code names or has learned, as cells to check its formulas with.

They are found without following the code, so they reach branches that the tracer may have misread.
"""

import datetime
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import partial
from inspect import unwrap
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from filbert.readers.scikit_learn.tracing.purity import is_followed
from filbert.readers.scikit_learn.tracing.variants import numpy_dtype

_MOST_OBJECTS, _MOST_ITEMS, _LONGEST_TEXT = 5000, 40, 40
_SEQUENCES = (list, tuple, set, frozenset, np.ndarray, pd.Index)
_ISO_DAY, _NUMBER = re.compile(r"(19|2[01])\d\d-\d\d-\d\d"), re.compile(r"-?[0-9]{1,9}(\.[0-9]+)?")


def literals_in(steps: Iterable[Any]) -> list[Any]:
    """Nearest first. Of a library's steps, only the code and the arguments that they hold count."""
    found, seen, waiting = dict[Any, None](), dict[int, Any](), deque((step, False) for step in steps)
    while waiting and len(seen) < _MOST_OBJECTS:
        thing, is_users = waiting.popleft()
        thing = thing.value if isinstance(thing, Enum) else thing
        if isinstance(thing, str | int | float | Decimal | np.number | datetime.date | np.datetime64):
            found.update({thing: None} if is_users else {})
        elif id(thing) not in seen:
            seen[id(thing)] = thing
            waiting += _parts_of(thing, is_users)
    return list(found)


def _parts_of(thing: Any, is_users: bool) -> list[tuple[Any, bool]]:
    parts: Iterable[Any]
    if isinstance(thing, FunctionType):
        # scikit-learn wraps `transform`.
        return [(part, True) for part in _named_by(unwrap(thing, stop=is_followed))] if _is_code(thing) else []
    if isinstance(thing, CodeType):
        parts = thing.co_consts
    elif isinstance(thing, partial):
        parts, is_users = (thing.func, thing.args, thing.keywords), True
    elif isinstance(thing, MethodType | staticmethod | classmethod):
        parts = thing.__func__, getattr(thing, "__self__", None)
    elif isinstance(thing, Mapping):
        parts = (part for pair in islice(thing.items(), _MOST_ITEMS) for part in pair)
    elif isinstance(thing, pd.Series | pd.DataFrame):
        parts = thing.index, *(cells.to_numpy() for _, cells in pd.DataFrame(thing).head(_MOST_ITEMS).items())
    elif isinstance(thing, _SEQUENCES):
        parts = islice(np.ravel(thing) if isinstance(thing, np.ndarray) else thing, _MOST_ITEMS)
    elif isinstance(thing, ModuleType):
        parts = ()
    else:
        kinds = thing.__mro__ if isinstance(thing, type) else type(thing).__mro__
        own = [dict(vars(kind)) for kind in kinds if issubclass(kind, Enum) or any(map(_is_code, vars(kind).values()))]
        state = {} if isinstance(thing, type) else getattr(thing, "__dict__", {})
        if not own and not hasattr(thing, "get_params"):
            return []
        return [
            (part, bool(own) or name == "kw_args")
            for names in (state, *own)
            for name, part in names.items()
            if name == "__call__" or not name.startswith("__")
        ]
    return [(part, is_users) for part in parts]


def _is_code(part: Any) -> bool:
    return isinstance(part, FunctionType) and is_followed(unwrap(part, stop=is_followed))


def _named_by(function: FunctionType) -> list[Any]:
    codes, held = [function.__code__], []
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            held.append(cell.cell_contents)
    named = [function.__globals__.get(name) for code in codes for name in code.co_names]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *held, *named]


def changes_to(frame: Any, literals: Sequence[Any]) -> list[tuple[int, Any]]:
    """A column's place, and a cell to put in it."""
    literals = [each for each in literals if not (isinstance(each, str) and each in frame.columns)]
    return [
        (place, value)
        for place, (_, cells) in enumerate(frame.items())
        for value in dict.fromkeys(_cells_from(literals, cells))
    ]


def _cells_from(literals: Sequence[Any], cells: Any) -> list[Any]:
    """For a column of the sample, which keeps its dtype with them."""
    usual, dtype = next(iter(cells.dropna()), None), numpy_dtype(cells.dtype)
    if dtype.kind in "iuf":
        numbers = [float(each) for each in map(str, literals) if _NUMBER.fullmatch(each)]
        if dtype.kind == "f":
            return list(np.array(numbers, dtype))
        return [int(each) for each in numbers if each % 1 == 0 and np.iinfo(dtype).min <= each <= np.iinfo(dtype).max]
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return []
    days = [each for each in literals if isinstance(each, datetime.date | np.datetime64) and not pd.isna(each)]
    texts = [each for each in literals if isinstance(each, str) and len(each) <= _LONGEST_TEXT]
    names = [match[0] for each in (*days, *texts) if (match := _ISO_DAY.match(str(each)))]
    if dtype.kind == "M":
        moments = pd.to_datetime(names, format="%Y-%m-%d", errors="coerce")
        return list(moments.tz_localize(cells.dt.tz, ambiguous="NaT", nonexistent="NaT"))
    if not isinstance(usual, str):
        return []
    if _ISO_DAY.match(usual):
        return [name + usual[len(name) :] for name in names]
    # Code tests parts of a text as well, and `get_dummies` puts a column's label first.
    start = re.split(r"(?<=\W)", usual)[0]
    return [made for text in texts for made in (text, text.rpartition("_")[2], start + text, text + usual)]
