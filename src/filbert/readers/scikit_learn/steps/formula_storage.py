"""Formulas in a sidecar. Whatever is read back is checked, so that each has the operands and facts of its kind."""

import re
from typing import Any

import numpy as np

from filbert.model.assembly import require
from filbert.model.formulas.formula import INEXACT, SHAPES, TEXTS
from filbert.model.formulas.moments import ZONES
from filbert.model.formulas.sheet import Formulas, Listing, from_listing, listed
from filbert.model.formulas.texts import CASES, PARSERS, TESTS
from filbert.readers.codecs import items, pack, typed, unpack

_FLOATS = ("float16", "float32", "float64")
_FIRST_FACTS = {
    **dict.fromkeys(INEXACT, (*_FLOATS, "C")),
    **dict.fromkeys(("number", "is number"), PARSERS),
    **dict.fromkeys(("group", "start"), range(16)),
    **{"rounded": _FLOATS, "date": ZONES, "case": CASES, "strip": ("strip", "lstrip", "rstrip"), "zfill": range(1000)},
}
_MOST_VALUES = 1 << 16


def encode_formulas(formulas: Formulas) -> dict[str, Any]:
    listing, roots = listed(formulas.roots)
    return {
        "n_inputs": formulas.n_inputs,
        "listing": [[kind, operands, *map(_encode_fact, facts)] for kind, operands, facts in listing],
        "roots": roots,
        "refusals": [message for _, message in formulas.refusals],
    }


def _encode_fact(fact: Any) -> Any:
    # A float goes as text, since JSON has no NaN.
    return pack(fact) if isinstance(fact, np.ndarray) else repr(fact) if isinstance(fact, float) else fact


def decode_formulas(stored: Any) -> Formulas:
    n_inputs, listing, gives = typed(stored["n_inputs"], int), Listing(), ""
    for kind, operands, *facts in items(stored["listing"], list):
        takes, types = SHAPES[kind]
        require(all(0 <= place < len(gives) for place in items(operands, int)), "a formula precedes its operands")
        require(bool(re.fullmatch(takes, "".join(gives[place] for place in operands))), f"{kind} lacks its operands")
        facts = [_decode_fact(*pair) for pair in zip(facts, types, strict=True)]
        require(_is_sound(kind, facts, len(operands), n_inputs), f"a formula's {kind} has impossible facts")
        listing.append((kind, operands, tuple(facts)))
        gives += "m" if kind == "match" else "t" if kind in TEXTS else "n"
    roots, messages = items(stored["roots"], int), items(stored["refusals"], str)
    require(len(roots) > len(messages) and all(gives[root] == "n" for root in roots), "a formula gives no number")
    return from_listing(n_inputs, listing, roots, messages)


def _decode_fact(stored: Any, kind: type) -> Any:
    if kind is tuple:
        return items(stored, str)
    return unpack(stored) if kind is np.ndarray else float(typed(stored, str)) if kind is float else typed(stored, kind)


def _is_sound(kind: str, facts: list[Any], n_operands: int, n_inputs: int) -> bool:
    match kind:
        case "input" | "code" | "text" | "digits" | "is absent":
            return 0 <= facts[0] < n_inputs and facts[-1] < 1 << 24
        case "bins" | "place":
            return np.array_equal(facts[0], np.sort(facts[0]), equal_nan=True)
        case "dot":
            return 0 < n_operands == len(facts[0])
        case "named":
            return n_operands > 0 and facts[2] - facts[1] < _MOST_VALUES
        case "part":
            return bool(facts[0])
        case "strip" if facts[2] not in ("", *TESTS):
            return False
    return kind not in _FIRST_FACTS or facts[0] in _FIRST_FACTS[kind]
