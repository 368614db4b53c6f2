"""Compiles a regular expression for `runtime/patterns.c`. Python parses it, and says what each class matches."""

import re
import sys
from functools import cache
from re import _compiler, _parser  # type: ignore[attr-defined]  # No public call gives a pattern's parts.
from typing import Any

import numpy as np

IN_SET, EITHER, JUMP, MARK, AT_START, AT_END, AT_LAST_LINE_END, AT_BOUNDARY, DONE = range(9)
_ANCHORS = {
    "AT_BEGINNING": AT_START,
    "AT_BEGINNING_STRING": AT_START,
    "AT_END_STRING": AT_END,
    "AT_END": AT_LAST_LINE_END,
}
_MOST_GROUPS, _MOST_INSTRUCTIONS = 16, 1 << 13

Code = list[tuple[int, Any, int]]
"""A jump counts words from the next instruction, and a set is still its bounds."""


@cache
def compiled_pattern(pattern: str, flags: int, may_be_empty: bool = True) -> list[int]:
    """Raises a ValueError that names what is not supported."""
    parsed = _parser.parse(pattern, flags)
    if parsed.state.groups > _MOST_GROUPS or parsed.state.flags & re.MULTILINE:
        raise ValueError(f"re.MULTILINE, or {_MOST_GROUPS} groups")
    if not (may_be_empty or parsed.getwidth()[0]):
        raise ValueError("matches that can be empty")
    code = [(MARK, 0, 0), *_sequence(parsed, parsed.state.flags), (MARK, 1, 0), (DONE, 0, 0)]
    words, sets, size = list[int](), dict[tuple[int, ...], int](), 3 * len(code)
    for kind, x, y in code:
        if isinstance(x, tuple):
            size += 0 if x in sets else len(x)
            y = len(x)
            x = sets.setdefault(x, size - y)
        words += [kind, x, y]
    return words + [bound for bounds in sets for bound in bounds]


def _sequence(items: Any, flags: int) -> Code:
    return [instruction for kind, value in items for instruction in _item(kind, value, flags)]


def _item(kind: Any, value: Any, flags: int) -> Code:
    match str(kind):
        case "LITERAL" if not flags & re.IGNORECASE:
            return [(IN_SET, (value, value + 1), 0)]
        case "IN" if not flags & re.IGNORECASE and all(str(part) in ("LITERAL", "RANGE") for part, _ in value):
            points = np.unique(np.concatenate([np.arange(np.min(ends), np.max(ends) + 1) for _, ends in value]))
            return [(IN_SET, tuple(np.setxor1d(points, points + 1).tolist()), 0)]
        case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
            return [(IN_SET, _matched_by(kind, tuple(value) if isinstance(value, list) else value, flags), 0)]
        case "AT" if str(value) in _ANCHORS:
            return [(_ANCHORS[str(value)], 0, 0)]
        case "AT" if str(value) == "AT_BOUNDARY":
            return [(AT_BOUNDARY, _sequence(_parser.parse(r"\w"), flags)[0][1], 0)]
        case "SUBPATTERN":
            group, added, removed, items = value
            inner = _sequence(items, (flags | added) & ~removed)
            if not added & (re.MULTILINE | re.ASCII):
                return inner if group is None else [(MARK, 2 * group, 0), *inner, (MARK, 2 * group + 1, 0)]
        case "BRANCH":
            *firsts, code = (_sequence(items, flags) for items in value[1])
            for first in reversed(firsts):
                code = [(EITHER, 0, 3 * len(first) + 3), *first, (JUMP, 3 * len(code), 0), *code]
            return code
        case "MAX_REPEAT" | "MIN_REPEAT" if value[2].getwidth()[0] or value[1] == 1:
            return _repeated(_sequence(value[2], flags), value[0], value[1], str(kind) == "MAX_REPEAT")
    raise ValueError("a look-around, a back-reference or another rare construct")


def _repeated(body: Code, least: int, most: int, is_greedy: bool) -> Code:
    def optional(code: Code) -> Code:
        return [(EITHER, 0, 3 * len(code)) if is_greedy else (EITHER, 3 * len(code), 0), *code]

    if len(body) * (least if most == _parser.MAXREPEAT else most) > _MOST_INSTRUCTIONS:
        raise ValueError("so many repeats")
    if most == _parser.MAXREPEAT:
        return body * least + optional([*body, (JUMP, -3 * (len(body) + 2), 0)])
    rest: Code = []
    for _ in range(most - least):
        rest = optional(body + rest)
    return body * least + rest


@cache
def _matched_by(kind: Any, value: Any, flags: int) -> tuple[int, ...]:
    state = _parser.State()
    one = _parser.SubPattern(state, [(kind, list(value) if isinstance(value, tuple) else value)])
    runs = _compiler.compile(_parser.SubPattern(state, [(_parser.MAX_REPEAT, (1, _parser.MAXREPEAT, one))]), flags)
    return tuple(bound for run in runs.finditer(every_character()) for bound in run.span())


def every_character() -> str:
    return np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
