"""The runtime reads texts as Python does, or leaves them to Python."""

import random
import re
from types import SimpleNamespace

import numpy as np
import pytest

from filbert.engines.cpu.native.library import runtime
from filbert.engines.cpu.schema import Schema
from filbert.model import Features
from filbert.model.categories import Categories, CategoryRule, Coder
from filbert.model.ensemble import Reading
from filbert.model.formulas.formula import Formula
from filbert.model.formulas.moments import ZONES
from filbert.model.formulas.sheet import Formulas
from filbert.model.formulas.texts import ABSENT, CASES, MOST_CHARACTERS, PARSERS, TESTS, read_texts
from filbert.model.steps.recipes import Steps

FIRST, SECOND = Formula("text", (), 0), Formula("text", (), 1)
PIECES = [*"abAB1290 ,.-+_\n\t", "ab", "  ", "e", "é", "Ü", "ß", "ǅ", "Σ", "車", "😀", "٣", "\xa0", "\x1c", "\0"]
ATOMS = ["a", "b", ".", r"\d", r"\w", r"\s", r"\W", "[ab]", "[^a ]", "é", "[0-9a-f]", ","]


def hold(readings, pairs):
    """Gives the share of the rows that the runtime read."""
    coders = dict.fromkeys((0, 1), Coder((), np.nan, CategoryRule(keeps_unseen=True, is_free_text=True)))
    formulas = Formulas(2, tuple(readings))
    steps = Steps(2, (0, 1), {}, (), {}, formulas=formulas)
    categories = Categories.coded_by(coders, True)
    features = Features(2, Reading(), ("x", "y"), categories, steps=steps, n_readings=len(formulas.readings))
    model = SimpleNamespace(features=features, library="")
    schema, row, n_read = Schema(model, [model]), np.empty((1, 1, features.width)), 0
    expected = read_texts(formulas.readings, dict(enumerate(zip(*pairs, strict=True)))).T
    for pair, numbers in zip(pairs, expected, strict=True):
        record = {name: cell for name, cell in zip("xy", pair, strict=True) if cell is not ABSENT}
        if runtime().read_dicts(schema.address, schema.names, [record], row):
            n_read += 1
            differ = np.flatnonzero(list(map(str.__ne__, map(repr, row[0, 0, 2:]), map(repr, numbers))))
            assert not len(differ), (pair, formulas.readings[differ[0]].kind, formulas.readings[differ[0]].facts)
    return n_read / len(pairs)


def random_text(rng, pieces=PIECES):
    return "".join(rng.choices(pieces, k=rng.randrange(9)))


def random_pattern(rng, depth=2):
    def atom():
        if depth and rng.random() < 0.3:
            return rng.choice(["({})", "(?:{})"]).format(random_pattern(rng, depth - 1))
        return rng.choice(ATOMS)

    def branch():
        rest = (
            atom() + rng.choice(["", "", "*", "+", "?", "*?", "+?", "{2}", "{1,3}"]) for _ in range(rng.randrange(3))
        )
        return rng.choice(["", "", "", "^", r"\b"]) + atom() + "".join(rest) + rng.choice(["", "", "", "$", r"\Z"])

    return "|".join(branch() for _ in range(rng.choice([1, 1, 2])))


def random_operation(rng, text):
    pattern, flags = random_pattern(rng, 1), rng.choice([0, 0, int(re.IGNORECASE), int(re.ASCII)])
    match = Formula("match", [text], f"({pattern})", flags)
    choices = [
        lambda: Formula("case", [text], rng.choice(CASES), "", ""),
        lambda: Formula("strip", [text], rng.choice(["strip", "lstrip", "rstrip"]), "a,", rng.choice(["", *TESTS[:2]])),
        lambda: Formula("slice", [text], rng.randrange(-5, 5), rng.randrange(-5, 9)),
        lambda: Formula("reverse", [text]),
        lambda: Formula("zfill", [text], 6),
        lambda: Formula("concatenate", [text, rng.choice([SECOND, Formula("literal", (), "é,")])]),
        lambda: Formula("part", [text], rng.choice([",", " ", "ab", "  "]), rng.randrange(-1, 3), rng.randrange(-3, 3)),
        lambda: Formula("substitute", [text], pattern, flags, rng.choice(["", "xé"]), rng.randrange(3)),
        lambda: Formula("group", [match], rng.randrange(re.compile(pattern).groups + 2)),
    ]
    return rng.choice(choices)()


@pytest.mark.parametrize("seed", range(12))
def test_random_operations(seed):
    rng = random.Random(seed)
    texts = [random_operation(rng, random_operation(rng, FIRST)) for _ in range(8)]
    readings = [Formula(kind, [text]) for text in texts for kind in ("hash", "length")]
    readings += [Formula("compare", [text, SECOND]) for text in texts]
    readings += [Formula("find", [text], ("", "a", "é")) for text in texts]
    readings += [Formula("count", [FIRST], random_pattern(rng), 0), Formula("is absent", (), 1)]
    readings += [Formula("start", [Formula("match", [FIRST], random_pattern(rng, 1), 0)], 0) for _ in range(8)]
    pairs = [(random_text(rng), rng.choice([random_text(rng), None, ABSENT])) for _ in range(200)]
    assert hold(readings, pairs) > 0.5


@pytest.mark.parametrize("parser", PARSERS)
def test_numbers(parser):
    rng = random.Random(0)
    pieces = [*"01234567890123456789..e-+ ", "inf", "nan", "Infinity", "_", "x", "1e308", "e-320"]
    texts = [random_text(rng, pieces) for _ in range(1500)] + [repr(rng.lognormvariate(0, 9)) for _ in range(300)]
    readings = [Formula(kind, [FIRST], parser) for kind in ("number", "is number")]
    assert hold(readings, [(text, "") for text in texts]) > 0.8


def test_dates():
    rng = random.Random(0)

    def date():
        day = (
            f"{rng.choice([0, 1, 1900, 1970, 2000, 2024, 2300, 9999]):04}-{rng.randrange(14):02}-{rng.randrange(33):02}"
        )
        time = f"{rng.choice('T ')}{rng.randrange(25):02}:{rng.randrange(61):02}:{rng.randrange(61):02}"
        text = day + rng.choice(
            ["", time[:6], time, time + rng.choice([".5", ".123456", ".123456000", ".1234567", "."])]
        )
        text += rng.choice(["", "", "Z", "+02:00", "-0530", "+00", "-00:00", "+24:00", "+1"])
        return text[: rng.randrange(len(text))] if rng.random() < 0.1 else text

    assert hold([Formula("date", [FIRST], zone) for zone in ZONES], [(date(), "") for _ in range(2000)]) == 1


def test_long_texts_are_read_up_to_the_limit():
    grown = Formula("substitute", [FIRST], "a", 0, "bcd" * 9, 0)
    readings = [Formula("count", [grown], "(?:b|c)+d", 0), Formula("start", [Formula("match", [FIRST], "a*$", 0)], 0)]
    assert hold(readings, [("a" * MOST_CHARACTERS, "")]) == 1
    assert hold(readings, [("a" * (MOST_CHARACTERS + 1), "")]) == 0
