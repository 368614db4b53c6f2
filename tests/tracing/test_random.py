"""Random steps, built from the subset that compiles, give what pandas gives. They have no source file."""

import random

import numpy as np
import pandas as pd
import pytest

from tests.tracing.holding import EDGES, ODD_WORDS, WORDS, hold

NUMBERS = [
    *[
        "({n} + {n})",
        "({n} - {n})",
        "({n} * {c})",
        "({n} / {n})",
        "({c} - {n})",
        "({n} % 3)",
        "({n} // {c1})",
        "(-{n})",
    ],
    *["{n}.abs()", "{n}.round(1)", "np.floor({n})", "np.sqrt({n})", "np.maximum({n}, {n})", "np.sign({n})"],
    *["{n}.fillna({c})", "{n}.fillna({n})", "{n}.clip({c})", "{n}.clip(upper={n})", "{n}.replace({c}, np.nan)"],
    *["{n}.where({b})", "{n}.mask({b}, {n})", "pd.Series(np.where({b}, {n}, {c}))", "{b}.astype(int)"],
    "pd.Series(np.select([{b}, {b}], [{n}, {c}], {c}))",
    "pd.cut({n}, [-np.inf, 0, {c1}, 200], labels=False)",
    "pd.concat([{n}, {n}], axis=1).max(axis=1)",
    "{n}.astype(float).apply(lambda x: {c} if x < {c} else x * 2 if x <= {c1} or x != x else -x)",
    *["{t}.map({{{w}: 1.5, {w}: -2}})", "{t}.str.len().astype(float)", "{t}.str.count('a').astype(float)"],
    *["pd.to_numeric({t}.str[:2], errors='coerce')", "{t}.str.extract('([0-9]+)', expand=False).astype(float)"],
    "{t}.apply(lambda s: -1 if not isinstance(s, str) else 2 if s in ({w}, {w}) else len(s.strip()))",
    *["{d}.dt.month", "{d}.dt.dayofweek", "{d}.dt.dayofyear", "({d} - {d}).dt.days", "{d}.dt.hour"],
]
TRUTHS = [
    *["({n} > {c})", "({n} <= {n})", "({n} == {c})", "({n} != {c})", "{n}.isna()", "{n}.between({c}, {c1})"],
    *["{n}.isin([{c}, {c}])", "({b} & {b})", "({b} | {b})", "(~{b})", "({d} > {d})", "{d}.notna()"],
    *["({t} == {w})", "({t} != {t})", "{t}.isin([{w}, {w}])", "{t}.isna()"],
    *["{t}.str.contains('a|[0-9]', na=False)", "{t}.str.startswith('h', na=True)"],
]
TEXTS = [
    *["{t}.str.lower()", "{t}.str.upper()", "{t}.str.strip()", "{t}.str[1:4]", "{t}.str.replace('a', 'A')"],
    *["{t}.fillna({w})", "{t}.replace({w}, {w})", "{t}.where({b}, {w})", "({t} + {t})", "{t}.str.split(' ').str[0]"],
    "pd.Series(np.where({b}, {w}, {w}))",
]
DATES = ["{d}.fillna({d})", "{d}.where({b})", "({d} + pd.Timedelta(hours=30))", "{d}.dt.normalize()"]
LEAVES = {
    "n": ["X.a", "X.b", "X.i", "X.a", "X.b"],
    "b": ["X.flag", "(X.a > 2.5)"],
    "t": ["X.t", "X.u", "X.amount"],
    "d": ["X.when", "X.then"],
}
FORMS = {"n": NUMBERS, "b": TRUTHS, "t": TEXTS, "d": DATES}


class Drawn(dict):
    def __init__(self, rng, depth):
        self.rng, self.depth = rng, depth

    def __missing__(self, kind):
        if kind in ("c", "c1", "w"):
            return repr(self.rng.choice({"c": EDGES, "c1": [1, 2.5, 10], "w": WORDS + ODD_WORDS[:4]}[kind]))
        if not self.depth or self.rng.random() < 0.15:
            return self.rng.choice(LEAVES[kind])
        return self.rng.choice(FORMS[kind]).format_map(Drawn(self.rng, self.depth - 1))


def random_step(seed):
    drawn = Drawn(random.Random(seed), 3)
    lines = [
        "out = pd.DataFrame({{'x': {n}, 'y': {n}}}).astype(float)",
        "out.loc[{b}, 'x'] = {c}",
        "return out.assign(z={n})",
    ]
    return "def step(X):\n" + "".join(f"    {line.format_map(drawn)}\n" for line in lines)


@pytest.mark.parametrize("seed", range(40))
def test_random_steps(seed):
    scope = {"np": np, "pd": pd}
    exec(source := random_step(seed), scope)
    print(source)
    hold(scope["step"])
