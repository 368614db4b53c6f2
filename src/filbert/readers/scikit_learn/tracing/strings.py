"""The methods of text, be it a column's `.str` or one cell, and those of `re`."""

import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import NO, YES, any_of, make, named
from filbert.model.formulas.formula import Formula
from filbert.model.formulas.patterns import compiled_pattern
from filbert.model.formulas.texts import CASES, TESTS
from filbert.readers.scikit_learn.tracing.cellwise import cellwise, one_by_one, operands_in, together
from filbert.readers.scikit_learn.tracing.conversions import as_number
from filbert.readers.scikit_learn.tracing.journal import Untraceable, journal
from filbert.readers.scikit_learn.tracing.stand_ins import RULES, Invocation, StandIn, rule, shown
from filbert.readers.scikit_learn.tracing.variants import (
    BOOLEAN,
    INTEGER,
    TEXT,
    Ask,
    Several,
    Varying,
    chosen,
    combined,
    just,
    text_formula,
)

_END = 2**31 - 1
_MARK = "\x1f"
"""Put where a pattern splits a text."""
_FOLDED_ODDLY = "[\u0130\u0131\u017f\u212a]"


def text_rule(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """For a function of the call, one text that varies, and the other arguments."""

    def register(method: Callable[..., Any]) -> Callable[..., Any]:
        def by_rule(call: Invocation, subject: Any, *args: Any, **kwargs: Any) -> Any:
            def of_one(ask: Ask, option: Varying) -> Any:
                if option.dtype != TEXT:
                    return ask([(option.example,)])[0]
                return method(call, option, *args, **kwargs)

            try:
                inspect.signature(method).bind(call, subject, *args, **kwargs)
            except TypeError:
                raise Untraceable(f"{shown(call.name)} is not compiled with these arguments") from None
            return cellwise(call, lambda ask, column: combined([column], ask, partial(of_one, ask)), subject)

        for name in names:
            RULES.update(dict.fromkeys([name] if "." in name else [f".str.{name}", f"cell.{name}"], by_rule))
        return method

    return register


def _text(kind: str, text: Varying, *facts: Any) -> Varying:
    return Varying(Formula(kind, [text_formula(text)], *facts), TEXT)


def _integer(formula: Formula) -> Varying:
    return Varying(formula, INTEGER, is_python=True)


def _truth(formula: Formula) -> Varying:
    return Varying(formula, BOOLEAN, is_python=True)


def _length(text: Varying) -> Formula:
    return Formula("length", [text_formula(text)])


def _checked(pattern: Any, flags: int, may_be_empty: bool = True) -> tuple[str, int]:
    pattern, flags = getattr(pattern, "pattern", pattern), int(getattr(pattern, "flags", 0) | flags) & ~re.UNICODE
    try:
        compiled_pattern(pattern, flags, may_be_empty)
    except (ValueError, re.error) as error:
        raise Untraceable(f"the pattern {pattern!r:.60} has {error}, which is not compiled") from None
    return pattern, int(flags)


def match_of(text: Varying, pattern: Any, flags: int = 0) -> Formula:
    return Formula("match", [text_formula(text)], *_checked(pattern, flags))


def took_part(match: Formula, group: int = 0) -> Formula:
    return make("greater_equal", Formula("start", [match], group), 0)


def matching(text: Varying, pattern: Any, flags: int = 0) -> Formula:
    match = match_of(text, pattern, flags)
    return named("matches", took_part(match), match)


def substituted_in(text: Varying, pattern: Any, new: Any, flags: int = 0, most: int = 0) -> Any:
    pieces = re.split(r"\\(?:g<(\w+)>|([1-9])(?![0-9]))", new) if isinstance(new, str) else ["\\"]
    if "\\" in "".join(pieces[::3]):
        raise Untraceable("a replacement is compiled only if it is plain text and groups")
    pattern, flags = _checked(pattern, flags, False)
    if len(pieces) == 1:
        return _text("substitute", text, pattern, flags, new, max(most, 0))
    # It is put together from the groups of the one match, and of what lies around that.
    compiled, count = re.compile(pattern, flags), Formula("count", [text_formula(text)], pattern, flags)
    journal().refuse(make("greater", count, 1) if most != 1 else NO, "a text with several matches to put groups in")
    match = match_of(text, rf"\A((?s:.*?))({pattern})((?s:.*))", flags)
    made = Formula("group", [match], 1)
    for at in range(0, len(pieces), 3):
        name = "".join(filter(None, pieces[at + 1 : at + 3])) or str(compiled.groups + 1)
        group = Formula("group", [match], int(compiled.groupindex.get(name, name)) + 2)
        made = Formula("concatenate", [Formula("concatenate", [made, text_formula(pieces[at])]), group])
    return chosen(took_part(match), [text, Varying(made, TEXT)])


def _dtype(call: Invocation) -> Any:
    return next((each.real.dtype for each in call.stand_ins), np.dtype(object))


@cache
def _departures(method: str, dtype: Any) -> dict[str, Any]:
    """The characters for which a column's method, which may be Arrow's, departs from Python's."""
    if getattr(dtype, "storage", None) != "pyarrow":
        return {}
    letters, start = (
        [chr(point) for point in range(128, 0x1F200) if not 0xD800 <= point < 0xE000],
        "a" * (method == "lower"),
    )
    theirs = getattr(pd.Series([start + letter for letter in letters], dtype=dtype).str, method)().tolist()
    pairs = zip(letters, theirs, strict=True)
    return {letter: own[1:] if start else own for letter, own in pairs if own != getattr(start + letter, method)()}


def class_of(letters: Iterable[str]) -> str:
    is_member = np.zeros(sys.maxunicode + 2, bool)
    is_member[list(map(ord, letters))] = True
    spans = np.flatnonzero(np.diff(is_member, prepend=False)).reshape(-1, 2)
    return f"[{''.join(f'{re.escape(chr(low))}-{re.escape(chr(high - 1))}' for low, high in spans)}]"


def _refuse_any_of(text: Varying, pattern: str) -> None:
    journal().refuse(matching(text, pattern), "a character that Arrow and Python treat differently there")


@text_rule(*CASES)
def _case(call: Invocation, text: Varying) -> Any:
    method = call.name.rpartition(".")[2]
    others = _departures(method, _dtype(call))
    if others and method not in ("lower", "upper"):
        _refuse_any_of(text, class_of(others | _departures("lower", _dtype(call))))
        others = {}
    return _text("case", text, method, "".join(others), "".join(others.values()))


@text_rule(*TESTS)
def _test(call: Invocation, text: Varying) -> Any:
    method = call.name.rpartition(".")[2]
    if others := _departures(method, _dtype(call)):
        _refuse_any_of(text, class_of(others))
    is_all = make("equal", _length(_text("strip", text, "lstrip", "", method)), 0)
    return _truth(named(method, make("bitwise_and", is_all, make("greater", _length(text), 0)), text_formula(text)))


@text_rule("isupper", "islower")
def _has_one_case(call: Invocation, text: Varying) -> Any:
    cased, others = _classes_of_case(call.name.rpartition(".")[2], _dtype(call))
    return _truth(make("greater", matching(text, cased), matching(text, others)))


@cache
def _classes_of_case(method: str, dtype: Any) -> tuple[str, str]:
    """The letters that have that case, and those that spoil it."""
    letters = pd.Series([chr(point) for point in range(0x1F200) if not 0xD800 <= point < 0xE000], dtype=dtype)
    alone, after = (getattr((start + letters).str, method)() for start in ("", "A" if method == "isupper" else "a"))
    return class_of(letters[alone.astype(bool)]), class_of(letters[~after.astype(bool)])


@text_rule("translate")
def _translate(call: Invocation, text: Varying, table: dict[int, Any]) -> Any:
    olds = defaultdict(list)
    for point, new in table.items():
        olds[chr(new) if isinstance(new, int) else new or ""].append(chr(point))
    if any(ord(letter) in table for new in olds for letter in new):
        raise Untraceable("translate is compiled only if it puts in no character that it also changes")
    return reduce(lambda own, new: _text("substitute", own, class_of(olds[new]), 0, new, 0), olds, text)


@text_rule("strip", "lstrip", "rstrip")
def _strip(call: Invocation, text: Varying, to_strip: str | None = None) -> Any:
    return _text("strip", text, call.name.rpartition(".")[2], to_strip or "", "isspace" * (to_strip is None))


@text_rule("zfill")
def _zfill(call: Invocation, text: Varying, width: int) -> Any:
    return _text("zfill", text, min(max(int(width), 0), 999))


@text_rule(".str.len", "cell.len")
def _len(call: Invocation, text: Varying) -> Any:
    if text.finds_all:
        return _integer(Formula("count", text.formula.operands, *text.formula.facts))
    return _integer(_n_parts(text) if text.split else _length(text))


@text_rule(".str.slice")
def _slice(call: Invocation, text: Varying, start: Any = None, stop: Any = None, step: Any = None) -> Any:
    if text.split or step not in (None, 1):
        raise Untraceable("a slice is compiled only of text, and with no step")
    return _text("slice", text, int(start or 0), _END if stop is None else int(stop))


@text_rule(".str.get", ".str.getitem", "cell.getitem")
def _item(call: Invocation, text: Varying, i: Any) -> Any:
    if text.finds_all:
        (rest,), (pattern, flags) = text.formula.operands, text.formula.facts
        if (n_groups := re.compile(pattern, flags).groups) > 1 or (
            i and re.search(r"\\[bBA]|(?<!\[)\^|\(\?[a-z]+\)", pattern)
        ):
            raise Untraceable("findall is compiled for one group at most, and past its first match with no anchor")
        for _ in range(i):
            rest = substituted_in(Varying(rest, TEXT), rf"\A(?s:.*?)(?:{pattern})", "", flags, 1).formula
        item = Varying(Formula("group", [match := Formula("match", [rest], pattern, flags)], n_groups), TEXT)
        has_it = make("greater", _len(call, text).formula, i) if i else took_part(match)
        return chosen(has_it, [np.nan if call.stand_ins else IndexError("index out of range"), item])
    if text.formula.kind == "match":
        return _group(call, text, i)
    if isinstance(i, slice):
        return _slice(call, text, i.start, i.stop, i.step)
    count, i = _n_parts(text) if text.split else _length(text), int(i)
    item = _part(text, i) if text.split else _slice(call, text, i, i + 1 or None)
    has_it = YES if text.split and text.split[0] and i in (0, -1) else make("greater", count, i if i >= 0 else ~i)
    return chosen(has_it, [np.nan if call.stand_ins else IndexError("index out of range"), item])


@text_rule("cell.split", "cell.rsplit")
def _split(call: Invocation, text: Varying, sep: str | None = None, maxsplit: int = -1) -> Any:
    if sep is None and maxsplit >= 0:
        raise Untraceable("a limited split is compiled only with a separator")
    words = _strip(replace(call, name=".strip"), text) if sep is None else text
    formula = substituted_in(words, r"\s+", " ").formula if sep is None else text_formula(text)
    return Varying(formula, TEXT, split=(sep or "", int(maxsplit), "rsplit" in call.name))


def _split_at_pattern(text: Varying, pattern: Any, most: int = 0, flags: int = 0) -> Varying:
    if re.compile(pattern).groups:
        raise Untraceable("a split is compiled only at a pattern with no groups")
    journal().refuse(matching(text, _MARK), "a text with a unit separator in it")
    return replace(substituted_in(text, pattern, _MARK, flags, most), split=(_MARK, -1, False))


@rule("re.split", "Pattern.split")
def _split_cell(call: Invocation, pattern: Any, string: Any, maxsplit: int = 0, flags: int = 0) -> Any:
    def split(text: Varying) -> Any:
        return _split_at_pattern(text, pattern, maxsplit, flags) if text.dtype == TEXT else TypeError("expected text")

    function = lambda text: re.split(pattern, text, maxsplit=maxsplit, flags=flags)  # noqa: E731
    return cellwise(call, lambda ask, column: combined([column], ask, split), string, function=function)


def _n_parts(parts: Varying) -> Formula:
    assert parts.split
    separator, most, _ = parts.split
    count = make("add", Formula("count", [parts.formula], re.escape(separator or " "), 0), 1)
    count = count if separator else make("select", make("greater", Formula("length", [parts.formula]), 0), count, 0)
    return count if most < 0 else make("minimum", count, most + 1)


def _part(parts: Varying, place: int) -> Varying:
    assert parts.split
    separator, most, is_from_right = parts.split
    if not is_from_right:
        return Varying(Formula("part", [parts.formula], separator or " ", most, place), TEXT)
    backward = Formula("part", [Formula("reverse", [parts.formula])], (separator or " ")[::-1], most, ~place)
    return Varying(Formula("reverse", [backward]), TEXT)


@rule(".str.split", ".str.rsplit")
def _split_column(
    call: Invocation, rows: StandIn, pat: Any = None, n: int = -1, expand: bool = False, regex: Any = None
) -> Any:
    is_pattern = "rsplit" not in call.name and pat is not None and (regex or (regex is None and len(pat) != 1))
    split = partial(_split, call, sep=pat, maxsplit=n or -1)
    if is_pattern := is_pattern and re.search(r"[.^$*+?{}\[\]\\|()]", pat):
        if isinstance(_dtype(call), pd.ArrowDtype):
            raise call.unsupported()
        split = partial(_split_at_pattern, pattern=pat, most=n)
    if not expand:
        return cellwise(call, lambda ask, column: combined([column], ask, split), rows)
    made = _columns(call, rows, lambda text, place: _item(call, split(text), place))
    parts = (
        (lambda text: re.split(pat, text, maxsplit=max(n, 0))) if is_pattern else lambda text: text.split(pat, n or -1)
    )
    ask = one_by_one(lambda text: len(parts(text)) if isinstance(text, str) else 0)
    counts = combined(rows.held, ask, lambda text: _len(call, split(text)) if text.dtype == TEXT else 0)
    made.is_wider = make("greater", as_number(counts), len(made.lanes))
    return made


def _columns(call: Invocation, rows: StandIn, column_at: Callable[[Varying, int], Any]) -> Any:
    def asked(place: int, cells: Any) -> Any:
        result = pd.DataFrame(call.function(cells, *call.args[1:], **call.kwargs))
        return result.iloc[:, place] if place < result.shape[1] else [np.nan] * len(result)

    def column(place: int) -> Any:
        of_one = lambda text: column_at(text, place) if text.dtype == TEXT else np.nan  # noqa: E731
        return combined(rows.held, together(partial(asked, place), operands_in(rows)), of_one)

    return call.result(list(map(column, range(pd.DataFrame(call.real).shape[1]))))


@rule(".str.partition")
def _partition(call: Invocation, rows: StandIn, sep: str = " ") -> Any:
    def part(text: Varying, place: int) -> Any:
        parts = _split(call, text, sep, 1)
        return (
            _part(parts, 0)
            if not place
            else chosen(make("greater", _n_parts(parts), 1), ["", _part(parts, 1) if place == 2 else sep])
        )

    return _columns(call, rows, part)


@rule(".str.extract")
def _extract(call: Invocation, rows: StandIn, pat: Any, flags: int = 0, expand: bool = True) -> Any:
    def group(text: Varying, place: int) -> Any:
        match = match_of(text, pat, flags)
        return chosen(took_part(match, place + 1), [np.nan, Varying(Formula("group", [match], place + 1), TEXT)])

    return _columns(call, rows, group)


@rule(".str.cat")
def _cat(call: Invocation, rows: Any, others: Any, sep: str = "") -> Any:
    others = others if isinstance(others, list) else [others]
    for other in others:
        rows = rows + sep + other if sep else rows + other
    return call.result(rows.held)


@text_rule("startswith", "endswith")
def _affix(call: Invocation, text: Varying, pat: Any, *, na: Any = None) -> Any:
    form = r"\A{}" if "starts" in call.name else r"{}\Z"
    return _truth(
        any_of(matching(text, form.format(re.escape(each))) for each in (pat if isinstance(pat, tuple) else [pat]))
    )


@text_rule("removeprefix", "removesuffix")
def _remove(call: Invocation, text: Varying, affix: str) -> Any:
    return substituted_in(text, (r"\A{}" if "prefix" in call.name else r"{}\Z").format(re.escape(affix)), "", most=1)


@text_rule("cell.contains")
def _has(call: Invocation, text: Varying, part: str) -> Any:
    if not text.split:
        return _truth(matching(text, re.escape(part)))
    separator, most, _ = text.split
    if most >= 0 or any(separator.endswith(separator[:end]) for end in range(1, len(separator))):
        raise Untraceable("`in` is compiled only for the parts of a whole split, at a text that cannot overlap itself")
    if (separator or " ") in part or not (part or separator):
        return False
    edge = re.escape(separator or " ")
    return _truth(matching(replace(text, split=None), rf"(?:\A|{edge}){re.escape(part)}(?:{edge}|\Z)"))


@text_rule("find")
def _find(call: Invocation, text: Varying, sub: str) -> Any:
    return _integer(Formula("start", [match_of(text, re.escape(sub))], 0))


@text_rule("cell.count")
def _count_text(call: Invocation, text: Varying, sub: str) -> Any:
    return _integer(Formula("count", [text_formula(text)], *_checked(re.escape(sub), 0, False)))


@text_rule("cell.replace")
def _replace_text(call: Invocation, text: Varying, old: str, new: str, count: int = -1) -> Any:
    return _text("substitute", text, *_checked(re.escape(old), 0, False), new, max(count, 0)) if count else text


def _as_pandas_matches(call: Invocation, text: Varying, pattern: Any, flags: int) -> int:
    """pandas may leave a pattern to Arrow, whose classes know only ASCII. These are the flags that do the same."""
    rest, named = call.args[2:], {name: value for name, value in call.kwargs.items() if name != "pat"}
    digit = r"\d" + "()" * re.compile(pattern).groups
    [probe] = call.function(pd.Series(["\u0663"], dtype=_dtype(call)), digit, *rest, **named)
    if not isinstance(pattern, str) or probe not in (0, "\u0663"):
        return flags
    has_classes = bool(re.search(r"\\[wdsbWDSB]", pattern))
    if has_classes and not pattern.isascii() and (flags & re.IGNORECASE or "(?i" in pattern):
        raise Untraceable("Arrow and Python differ on a pattern with classes, other letters than ASCII's, and no case")
    for is_relevant, odd in (
        (r"\s" in pattern.lower(), "\v"),
        ("$" in pattern, r"\n\Z"),
        (flags & re.I or "(?i" in pattern, _FOLDED_ODDLY),
    ):
        if is_relevant:
            _refuse_any_of(text, odd)
    return flags | re.ASCII * has_classes


@text_rule(".str.contains", ".str.match", ".str.fullmatch")
def _contains(
    call: Invocation, text: Varying, pat: Any, case: Any = True, flags: int = 0, na: Any = None, regex: bool = True
) -> Any:
    if regex:
        flags = _as_pandas_matches(call, text, pat, flags | re.IGNORECASE * (not case))
        return _truth(matching(text, *_anchored(call.name, pat, flags)))
    if not case and getattr(_dtype(call), "storage", None) != "pyarrow":
        return _has(call, _text("case", text, "upper", "", ""), pat.upper())
    if not case:
        _refuse_any_of(text, _FOLDED_ODDLY)
    return _truth(matching(text, re.escape(pat), re.IGNORECASE * (not case)))


def _anchored(name: str, pattern: Any, flags: int) -> tuple[str, int]:
    compiled = re.compile(pattern, flags) if isinstance(pattern, str) else pattern
    form = {"match": r"\A(?:{})", "fullmatch": r"\A(?:{})\Z"}.get(name.rpartition(".")[2], "{}")
    return form.format(re.sub(r"\A\(\?[a-z]+\)", "", compiled.pattern)), compiled.flags


@text_rule(".str.count")
def _count(call: Invocation, text: Varying, pat: Any, flags: int = 0) -> Any:
    return _integer(
        Formula("count", [text_formula(text)], *_checked(pat, _as_pandas_matches(call, text, pat, flags), False))
    )


@text_rule(".str.replace")
def _replace(
    call: Invocation,
    text: Varying,
    pat: Any,
    repl: Any,
    n: int = -1,
    case: Any = None,
    flags: int = 0,
    regex: bool = False,
) -> Any:
    flags |= re.IGNORECASE * (case is False)
    if not (regex or flags):
        return _replace_text(call, text, pat, repl, n)
    return substituted_in(
        text, pat if regex else re.escape(pat), repl, _as_pandas_matches(call, text, pat, flags) if regex else flags, n
    )


@rule(*(f"{owner}.{name}" for owner in ("re", "Pattern") for name in ("search", "match", "fullmatch")))
def _search(call: Invocation, pattern: Any, string: Any, flags: int = 0) -> Any:
    def searched(text: Varying) -> Any:
        if text.dtype != TEXT:
            return TypeError("expected text")
        match = match_of(text, *_anchored(call.name, pattern, flags))
        return chosen(named("matches", took_part(match), match), [None, Varying(match, TEXT)])

    function = lambda text: call.function(pattern, text, *[flags] * bool(flags))  # noqa: E731
    return cellwise(call, lambda ask, column: combined([column], ask, searched), string, function=function)


@text_rule(".str.findall")
def _find_all(call: Invocation, text: Varying, pat: Any, flags: int = 0) -> Any:
    return Varying(Formula("match", [text_formula(text)], *_checked(pat, flags, False)), TEXT, finds_all=True)


@rule("re.findall", "Pattern.findall")
def _find_all_in_cell(call: Invocation, pattern: Any, string: Any, flags: int = 0) -> Any:
    def found(text: Varying) -> Any:
        return _find_all(call, text, pattern, flags) if text.dtype == TEXT else TypeError("expected text")

    function = lambda text: re.findall(pattern, text, flags)  # noqa: E731
    return cellwise(call, lambda ask, column: combined([column], ask, found), string, function=function)


@rule("re.sub", "Pattern.sub")
def _sub(call: Invocation, pattern: Any, repl: Any, string: Any, count: int = 0, flags: int = 0) -> Any:
    def changed(text: Varying) -> Any:
        return substituted_in(text, pattern, repl, flags, count) if text.dtype == TEXT else TypeError("expected text")

    function = lambda text: re.sub(pattern, repl, text, count=count, flags=flags)  # noqa: E731
    return cellwise(call, lambda ask, column: combined([column], ask, changed), string, function=function)


@text_rule("cell.groups")
def _groups(call: Invocation, match: Varying) -> Any:
    count = re.compile(*match.formula.facts).groups
    return Several(tuple, [just(_group(call, match, number + 1)) for number in range(count)])


@text_rule("cell.group")
def _group(call: Invocation, match: Varying, group: Any = 0) -> Any:
    compiled = re.compile(*match.formula.facts)
    if not 0 <= (number := compiled.groupindex.get(group, -1) if isinstance(group, str) else group) <= compiled.groups:
        return IndexError("no such group")
    is_there = took_part(match.formula, number) if number else make("invert", NO)
    return chosen(is_there, [None, Varying(Formula("group", [match.formula], number), TEXT)])
