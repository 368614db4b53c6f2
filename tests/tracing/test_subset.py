"""Each operation that compiles gives what pandas and NumPy give. PYTEST_DONT_REWRITE"""

import bisect
import contextlib
import datetime
import enum
import logging
import math
import re
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.preprocessing import LabelEncoder, MultiLabelBinarizer, StandardScaler

from filbert import UnsupportedModelError
from tests.tracing.holding import PANDAS, hold, tame

RANKS = {"Car": 1, "house": 2, "new": 3}
MEANS = pd.DataFrame({"u": ["Car", "house", "new"], "mean": [0.1, 0.2, 0.3], "count": [5, 6, 7]})
PAIRS = tame().groupby(["u", "j"]).a.median()
HOLIDAYS = {datetime.date(2000, 2, 29), datetime.date(2024, 12, 30)}
BY_INTERVAL = pd.Series([1.0, 2.0], pd.IntervalIndex.from_breaks([0, 2.5, 100]))
LABELS = LabelEncoder().fit(list(RANKS))
DIGITS = re.compile(r"(\d+)")
Word = enum.Enum("Word", {"NEW": "new"}, type=str)
SCALERS = {word: StandardScaler().fit([[rank], [9]]) for word, rank in RANKS.items()}
TAGS = MultiLabelBinarizer().fit([["b", "new", ""]])
DUMMIES = ["a", "u_Car", "u_new"]
CURVES = np.poly1d([1, 0]), np.poly1d([-1, 13])


def masked(X):
    X = X[["a", "b", "i"]].copy()
    X.loc[X.a > 2.5, "b"] = 0
    X.loc[X.b.isna(), "b"] = X.loc[X.b.isna(), "a"] * 2
    X.loc[X.i == 3, ["a", "b"]] = -1.0
    X.loc[X.a < 1, "new"] = X["i"]
    X["few"] = X.a[X.i > 10] + 1
    return X


def in_place(X):
    X = X[["a", "b", "i", "t"]].copy()
    X.fillna({"b": 0}, inplace=True)
    X.drop("t", axis=1, inplace=True)
    X.rename(columns={"a": "c"}, inplace=True)
    X["c"] += 1
    X.insert(0, "first", X.pop("i") * 2)
    X.columns = [label.upper() for label in X.columns]
    X["gone"] = 1
    del X["gone"]
    X.B = X.B / 3
    return X


def on_a_matrix(X):
    cells = np.array(X[["a", "b", "i"]], dtype=float)
    first = cells[:, 0]
    first *= 2
    cells[np.isnan(cells)] = -1
    cells[cells[:, 2] > 10, 1] = 7
    out = np.zeros((len(cells), 2))
    out[:, 0], out[:, 1] = cells[:, 0] - cells[:, 1], 1
    a, b, _ = cells.T
    return np.c_[cells, out, np.vstack([a * b, a]).T, np.ones(X.shape[0])]


def from_nothing(X):
    out = pd.DataFrame()
    out["ratio"] = X.a / X.b
    other = pd.DataFrame(index=X.index)
    for label in ("a", "b"):
        other[f"{label}_gap"] = X[label].isnull().astype(int)
    print(f"{len(X)} rows", X.shape)
    if X.empty or len(X) == 0:
        raise ValueError("no rows")
    return pd.concat([out, other, pd.Series(1, index=X.index)], axis=1)


def fills_if_any(X):
    X = X[["a", "b", "u"]].copy()
    for label in "a", "b":
        if X[label].isna().any():
            X[label] = X[label].fillna(0)
    if X.u.isnull().sum() > 0:
        X["u"] = X.u.fillna("Car")
    return X.assign(u=X.u == "Car")


def checks_its_input(X):
    if (X[["a", "f"]] < 0).any().any():
        raise ValueError("negative")
    assert X.a.notna().all()
    return X[["a", "f"]]


def dummies(X):
    wanted = ["a", "u_Car", "u_house", "u_new", "j_2", "j_5"]
    return pd.get_dummies(X[["a", "u", "j"]], columns=["u", "j"]).reindex(columns=wanted, fill_value=0)


def dummies_by_hand(X):
    X = pd.get_dummies(X[["a", "u"]], dtype=int)
    for label in (wanted := ["a", "u_Car", "u_new"]):
        if label not in X.columns:
            X[label] = 0
    return X[wanted]


def dummy_if_present(X):
    X = pd.get_dummies(X[["a", "u"]], dtype=int)
    return X[["a"]].assign(new=X["u_new"] if "u_new" in X.columns else 0)


def checks_counts_and_extremes(X):
    if len(X[X.i > 500]) > 0 or not X[X.j < 0].empty:
        raise ValueError("out of range")
    assert X.i.min() >= -1
    X = X[["a", "i", "j"]].copy()
    X.loc[X[X.a > 3].index, "i"] = 0
    return X


def through_aliases(X):
    cells, out = X[["a", "b"]].to_numpy(copy=True), np.zeros(len(X))
    cells[:, 0].astype(float, copy=False)[cells[:, 1] > 50] = 0
    np.divide(cells[:, 0], 10.0, out=out, where=X.i.to_numpy() == 100)
    return np.c_[cells, out]


def only_logs(X):
    if X.b.isna().mean() > 0.5:
        logging.getLogger(__name__).warning("many gaps")
    if unseen := set(X.u.unique()) - set(RANKS):
        print(f"unseen: {sorted(unseen, key=str)}")
    else:
        print("all known")
    return X[[label for label in list(X) if label in "ab"]]


def checks_its_categories(X):
    if set(X.j.dropna().unique()) - set(range(10)):
        raise ValueError("unknown")
    return X[["j"]]


def by_index(X):
    X, capped = X[["a", "b", "i"]].copy(), list(X.i)
    for at in X.index:
        if X.loc[at, "a"] > 3:
            X.loc[at, "a"] = 3.0
        if X.at[at, "a"] == 3 and X["i"][at] > 10:
            X.loc[at, "new"] = X.iloc[at]["b"]
    for at in range(len(capped)):
        capped[at] = min(capped[at], 10)
    for at, row in X.iterrows():
        X.at[at, "b"] = row.b * 2
    return X.assign(capped=capped)


def by_places(X):
    cells = X[["a", "b"]].to_numpy(copy=True)
    places = np.where(np.isnan(cells))
    cells[places] = np.take([7.0, 8.0], places[1])
    cells[np.where(cells[:, 0] > 10)[0], 1] = 0
    return pd.merge(pd.DataFrame(cells, X.index), X[["i"]], left_index=True, right_index=True)


def by_group(X):
    made = X[["a"]].clip(-99, 99)
    for word, scaler in SCALERS.items():
        if (mask := X.u == word).any():
            made.loc[mask, ["a"]] = scaler.transform(made.loc[mask, ["a"]].values)
    made.loc[lambda rows: rows.a == 100, "a"] = 0
    return made


def reads_what_it_wrote(X):
    cells, made = X[["i", "j"]].to_numpy(int, copy=True), []
    for at, row in enumerate(cells):
        if row[0] > 99:
            cells[at, 1] = row[0] / 30
        made.append(row[1] * 2)
    return np.array(made)


def dummies_by_difference(X):
    X = pd.get_dummies(X[["a", "u"]], dtype=int)
    for label in set(DUMMIES) - set(X.columns):
        X[label] = 0
    return X[list(DUMMIES)].to_numpy()


def dummies_copied(X):
    made, X = pd.DataFrame(0, index=X.index, columns=DUMMIES[1:]), pd.get_dummies(X[["u"]], dtype=int)
    for label in X.columns:
        if label in made.columns:
            made[label] = X[label]
    return made.to_numpy()


def dummies_tried(X):
    X = pd.get_dummies(X[["a", "u"]], dtype=int)
    try:
        return X["u_new"]
    except KeyError:
        return pd.Series(0, index=X.index)


def dummies_that_are_there(X):
    X, wanted = pd.get_dummies(X[["a", "u"]], dtype=int), ["a", "u_Car", "u_new"]
    return X[[label for label in wanted if label in set(X.columns)]].reindex(columns=wanted, fill_value=0)


def updates(X):
    X = X[["a", "b", "i"]].copy()
    X.update(X[["b"]].where(X.a > 3) * 2)
    X.loc[X.query("a > 1 & 0 < b <= 3 or i == 10").index, "a"] = 0
    return X


def sparse_record(row):
    return {"a": row.a, "large": 1} if row.a > 3 else {"i": row.i, "a": 0.0}


def later_words(text):
    words = re.findall("[a-z]+", text)
    return len(words[1]) * 10 + len(words[-1]) if len(words) > 1 else len(" ".join(text.split()[:1]))


def several_results(X):
    pairs = X.b.apply(lambda b: (0, 0) if np.isnan(b) else (b + 1, int(b > 2)))
    X = X[["a"]].assign(first=[pair[0] for pair in pairs], second=pairs.str[1])
    X["x"], X["y"] = zip(*pairs, strict=True)
    X[["p", "q"]] = pd.DataFrame(pairs.tolist(), index=X.index)
    return X


def band(x):
    if pd.isna(x):
        return -1
    if x < 1:
        return 0
    elif 1 <= x < 2.5:
        return x / 2
    return min(x, 100) if x != 3 else max(x, 4, 2)


def years(text):
    if not isinstance(text, str):
        return np.nan
    if text == "< 1 year":
        return 0
    found = DIGITS.search(text)
    return int(found.group(1)) if found else len(text.split())


def lenient(text):
    try:
        return float(text.replace("$", "").replace(",", ""))
    except (ValueError, AttributeError):
        return -1.0


def risk(row):
    score = 0
    if row["a"] > 2.5 and row.u in {"Car", "new"}:
        score += 2
    if row["t"] is None or row["t"] != row["t"]:
        score -= 1
    elif "a" in row["t"].lower():
        score += row["i"] % 3
    return score + (row["a"] / row["i"] if row["i"] else 0)


def loops(X):
    sizes, pairs = [], []
    for _, row in X[["a", "u"]].iterrows():
        if row["a"] > 2.5:
            sizes.append(2)
        else:
            sizes.append(row["u"] == "Car")
        pairs.append([row.a, row.a * 2])
    return np.c_[np.array(sizes, dtype=float), pairs]


NUMBERS = {
    "ratio": lambda X: X.a / X.b,
    "sums": lambda X: (X.a + X.b * 2 - X.i) / (1 + X.j),
    "narrow": lambda X: [X.f * 0.1 + X.j, X.f / X.i, X.f / 3, X.f > 0.1, X.f == 0.1, X.f <= np.float64(0.1)],
    "floor division": lambda X: [X.a // X.b, X.a % X.b, X.i // X.j, X.i % X.j, X.i // 7, -X.i % 4],
    "integers in NumPy": lambda X: np.column_stack(
        [X.i.values // X.j.values, X.i.values % X.j.values, 1 / (X.i.values * -1)]
    ),
    "powers": lambda X: [X.a**2, X.a**0.5, X.a**-1, X.a**1.7, 2**X.b, X.i**2, np.power(X.a, X.j)],
    "functions": lambda X: [
        f(X.b)
        for f in (
            np.log1p,
            np.exp,
            np.sqrt,
            np.abs,
            np.sign,
            np.floor,
            np.tanh,
            np.sin,
            np.radians,
            np.square,
            np.isfinite,
        )
    ],
    "narrow functions": lambda X: np.log1p(X.f) - np.log(X.f * 3),
    "two operands": lambda X: np.c_[np.maximum(X.a, X.b), np.fmin(X.a, X.b), np.arctan2(X.a, X.b), np.hypot(X.a, X.b)],
    "logic": lambda X: [(X.a > 2) & ~(X.b <= 0) | X.flag, X.flag ^ (X.i != 3), X.flag * X.a, np.logical_and(X.i, X.a)],
    "methods": lambda X: [X[["a", "b"]].div(X.i, axis=0), X.a.rsub(1), X.a.gt(X.b), X.b.abs()],
    "by label": lambda X: (X[["a", "b"]] - pd.Series({"b": 1.5, "a": 0.1})) / [3, 7],
    "round": lambda X: [
        X.a.round(2),
        X.b.round(),
        np.round(X.a * 1000, -1),
        X.f.round(1),
        round(X.b, 1),
        X.i.round(-1),
    ],
    "clip": lambda X: [
        X.a.clip(1, 10),
        X.b.clip(upper=X.a),
        X[["a", "b"]].clip(pd.Series({"a": 1, "b": np.nan}), axis=1),
        X.i.clip(lower=2.5),
    ],
    "numpy clip": lambda X: np.clip(X[["a", "b"]].values, [0, 1], None),
    "where": lambda X: [X.a.where(X.b > 0), X.a.mask(X.flag, X.b), pd.Series(np.where(X.i > 3, X.a, 0.5))],
    "select": lambda X: np.select([X.a < 1, X.b > 2, X.flag], [0, X.a, X.i], default=-1),
    "between": lambda X: [X.a.between(1, 2.5), X.a.between(X.b, 3, inclusive="neither")],
    "fillna": lambda X: [
        X.b.fillna(0),
        X.b.fillna(X.a),
        X[["a", "b"]].fillna({"a": 1}),
        X.f.fillna(0.125),
        X.b.combine_first(X.a),
    ],
    "replace": lambda X: [
        X[["a", "b"]].replace([np.inf, -np.inf], np.nan),
        X.i.replace(0, np.nan),
        X.a.replace({1: 2, 2: 3}),
    ],
    "safe division": lambda X: np.c_[
        np.nan_to_num(X.a / X.b), np.divide(X.a.values, X.b.values, out=np.zeros(len(X)), where=X.b.values != 0)
    ],
    "isin and map": lambda X: [
        X.i.isin([1, 2, 3, 10, 100]),
        X.j.map({1: 0.5, 5: 7}),
        X.flag.map({True: 3, False: 4}),
        X.a.isin([2.5]),
    ],
    "cut": lambda X: [
        pd.cut(X.a, [0, 1, 2.5, 100], labels=False),
        pd.cut(X.b, [-np.inf, 0, 3, np.inf], right=False).cat.codes,
        pd.cut(X.i, [0, 2, 10], labels=[5, 6], include_lowest=True).astype(float),
    ],
    "digitize": lambda X: np.c_[
        np.digitize(X.a, [1, 2.5]), np.digitize(X.b, [0, 3], right=True), np.searchsorted([1, 3], X.a)
    ],
    "astype": lambda X: [
        X.a.astype("float32"),
        X.b.astype(bool),
        X.flag.astype(int),
        X[["i", "j"]].astype({"i": float}),
    ],
    "truncation": lambda X: (X.a.clip(-1e6, 1e6) - 3).astype(int),
    "across": lambda X: [
        getattr(X[["a", "b", "i"]], name)(axis=1) for name in ("sum", "mean", "min", "max", "prod", "count", "median")
    ],
    "spread": lambda X: X[["a", "b", "i"]].clip(-1e9, 1e9).agg(["std", "var"], axis=1),
    "across in NumPy": lambda X: np.c_[
        X[["a", "b"]].values.sum(axis=1),
        np.nanmax(X[["a", "b"]].values, axis=1),
        np.mean([X.a, X.b], axis=0),
        X[["a", "b"]].values.argmax(axis=1),
    ],
    "gaps across": lambda X: [X.isna().sum(axis=1), (X[["a", "b"]] > 1).any(axis=1), X[["t", "u"]].notna().all(axis=1)],
    "product": lambda X: X[["a", "b"]].clip(-1e3, 1e3).values @ np.array([[1.5, 2], [0.1, -3]]),
    "interp": lambda X: np.interp(X.b, [0, 1, 2.5, 10], [0.3, 0.1, 7, 9]),
    "nullable": lambda X: [
        (X.b.astype("Float64") > 1).fillna(True),
        ((X.a.astype("Float64") > 2) & (X.b.astype("Float64") < 3)).astype("Float64"),
        X.i.astype("Int64") + X.b.astype("Float64").fillna(1).clip(-9, 9),
    ],
    "a learned array": lambda X: np.array([0.5, 1.5, 2.5, 3.5, 4.5, 5.5])[X.j.values],
    "filled operands": lambda X: [X.a.div(X.b, fill_value=1), X[["a", "b"]].sum(axis=1, min_count=2)],
    "hypot of a gap": lambda X: X.b.clip(-9, 9).apply(lambda b: math.hypot(b, 2)),
    "isclose": lambda X: np.isclose(X.a, 2.5),
    "functions as conditions": lambda X: [X.a.where(lambda a: a < 3, 3), X.a.case_when([(X.b > 2, 1), (X.b > 0, X.f)])],
    "NumPy on a frame": lambda X: np.c_[np.median(X[["a", "b"]], axis=1), np.std(X[["a", "b", "i"]], axis=1)],
    "eval": lambda X: X[["a", "b"]].eval("c = (a + 1) / b\nd = c >= 2.5"),
    "a table of intervals": lambda X: X.a.map(BY_INTERVAL),
    "said again": lambda X: np.c_[
        np.ptp(cells := X[["a", "b", "i"]].to_numpy(), axis=1),
        np.count_nonzero(cells, axis=1),
        np.average(cells, axis=1, weights=[1, 2, 3]),
        np.logical_or.reduce([X.a > 2, X.flag]),
        np.maximum.reduce(cells, axis=1),
        np.diff(cells),
        np.cumsum(cells, axis=1),
        np.percentile(cells, 80, axis=1),
        np.quantile(cells, 0.1, axis=1),
        np.piecewise(a := cells[:, 0], [a < 3, a < 1], [lambda x: x * 2, 7, -1]),
        np.polyval([2, 0.5, 1], a),
        np.heaviside(a, 0.5),
        np.sqrt(a, out=np.zeros(len(a)), where=a > 1),
    ],
    "distances": lambda X: cdist(X[["a", "i"]], [[1, 2], [3, 4]]),
    "changes along a row": lambda X: [X[["a", "b", "i"]].pct_change(axis=1), X[["t", "u"]].nunique(axis=1)],
    "combine": lambda X: X.a.combine(X.b, max),
    "rows of a learned table": lambda X: np.c_[
        np.eye(5)[X.j.clip(0, 4).values],
        MEANS.set_index("u").reindex(X.u).to_numpy(),
        BY_INTERVAL.index.get_indexer(X.a),
        X.set_index(["u", "j"]).index.map(PAIRS).values,
    ],
    "along a row": lambda X: [
        getattr(X[["b", "a", "i"]], name)(axis=1) for name in ("diff", "cumsum", "ffill", "bfill", "product")
    ],
}
LAYOUTS = {
    "choosing": lambda X: (
        X.drop(columns=["t", "u"]).select_dtypes("number").filter(regex="^[abi]$").iloc[:, ::-1].add_prefix("x")
    ),
    "assign": lambda X: (
        X[["a", "b"]].assign(c=lambda d: d.a + 1, d=lambda d: d.c * d.b, e=2).reindex(columns=["d", "e", "z"])
    ),
    "pipe": lambda X: X.pipe(lambda d, label: d.loc[:, [label]], "a").join(X.b).reset_index(drop=True),
    "stacking": lambda X: np.hstack(
        [X.a.to_numpy().reshape(-1, 1), X.b.values[:, None], np.delete(X[["i", "j"]].values, 0, axis=1)]
    ),
    "by column": lambda X: X[["a", "b"]].apply(lambda column: column * 2).apply(np.sqrt),
    "join": lambda X: X[["i"]].join(pd.Series({100: 1.5, 1000: 2}, name="x"), on="i"),
    "merge": lambda X: X[["u", "a"]].merge(MEANS, on="u", how="left").drop(columns="u"),
    **{
        each.__name__: each
        for each in (
            masked,
            in_place,
            on_a_matrix,
            from_nothing,
            fills_if_any,
            checks_its_input,
            dummies,
            dummies_by_hand,
            dummy_if_present,
            through_aliases,
            only_logs,
            checks_its_categories,
            by_index,
            by_places,
            by_group,
            updates,
            reads_what_it_wrote,
            dummies_that_are_there,
            dummies_by_difference,
            dummies_copied,
            dummies_tried,
        )
    },
}
TEXTS = {
    "map": lambda X: [X.t.map(RANKS), X.t.map(pd.Series(RANKS)).fillna(0), X.u.replace({"Car": "house"}).map(RANKS)],
    "tests": lambda X: [
        X.t == "Car",
        X.t != "new",
        X.t.isin(["house", np.nan]),
        X.t == X.u,
        X.t.isna(),
        X.u.fillna("") < "d",
    ],
    "choices": lambda X: pd.Series(np.where(X.a > 2, X.u.fillna("?"), "new")).where(X.flag, X.t).map(RANKS),
    "cases": lambda X: [
        X.t.str.lower().str.strip() == "car",
        X.t.str.upper().str.len(),
        X.t.str.upper() == "MÜNCHEN",
        X.t.str.lower() == "οδος",
    ],
    "slices": lambda X: [
        X.t.str[:2] == "ho",
        X.t.str[-1] == "e",
        X.t.str[1:-1].str.len(),
        X.t.str.get(3).isna(),
        X.amount.str.zfill(4).str.slice(0, 2) == "00",
    ],
    "strips": lambda X: [
        X.t.str.lstrip().str.len(),
        X.t.str.rstrip("er ").str.len(),
        X.t.str.removeprefix("10").str.len(),
    ],
    "contains": lambda X: [
        X.t.str.contains("car|house", na=False),
        X.t.str.contains(".", regex=False, na=True),
        X.t.str.contains(r"\d{2}\b", na=False),
        X.t.str.startswith(("C", "h"), na=False),
        X.t.str.endswith("s", na=False),
        X.t.str.match("[a-z]+", na=False),
    ],
    "counts": lambda X: [
        X.t.str.count("[aeiou]"),
        X.t.str.find("a"),
        X.t.str.split().str.len(),
        X.u.fillna("").str.isdigit(),
        X.u.fillna("").str.isalpha(),
    ],
    "split": lambda X: [
        X.t.str.split(",").str[1].str.len(),
        X.t.str.split(" ").str[-1] == "Lane",
        X.t.str.rsplit(",", n=1).str[0].str.len(),
        X.t.str.split(",", n=1, expand=True)[0].str.len(),
        X.t.str.split().str.get(1).str.len(),
    ],
    "extract": lambda X: [
        X.t.str.extract(r"([0-9]+)").astype(float),
        X.t.str.extract(r"([A-Za-z]+)\.", expand=False) == "Mr",
    ],
    "to_numeric": lambda X: pd.to_numeric(X.amount, errors="coerce"),
    "strict to_numeric": lambda X: X[["amount"]].apply(pd.to_numeric),
    "astype float": lambda X: X.amount.str.replace(r"[$,]", "", regex=True).str.replace("abc", "1").astype(float),
    "replace by pattern": lambda X: (
        X.amount.replace(r"^\s*$", np.nan, regex=True).replace({r"[$,]": ""}, regex=True).astype(float)
    ),
    "joined": lambda X: (X.t + "_" + X.i.astype(str)).str.cat(X.u, sep="|").str.len(),
    "numbers as text": lambda X: [
        X.i.astype(str).map({"3": 1, "-7": 2}),
        X.a.astype(str).isin(["2.5", "1", "1.0"]),
        X.i.astype(str).str[:1] == "1",
    ],
    "intervals": lambda X: pd.cut(X.i.clip(0, 99), [-9, 10, 9999]).astype(str) == "(-9, 10]",
    "a column called name": lambda X: X.rename(columns={"t": "name"}).name.str.len(),
    "gaps as text": lambda X: X.t.astype(str).str.len(),
    "categories": lambda X: [
        X.grade.cat.codes,
        X.grade == "A",
        X.grade.astype(object).map({"B": 1}),
        X.t.astype(pd.CategoricalDtype(list(RANKS))).cat.codes,
        pd.Series(pd.Categorical(X.u, categories=["house", "Car"]).codes),
    ],
    "rounded numbers": lambda X: pd.to_numeric(X.amount.replace(["0.5", "1200.75"], "1"), errors="coerce").round(),
    "partition": lambda X: X.t.str.partition(",").apply(lambda part: part.str.len()),
    "findall": lambda X: [X.t.str.findall("[a-z]+").str.len(), X.t.str.findall("([0-9])[0-9]").str[0] == "1"],
    "as wide as it takes": lambda X: (
        pd.Series(np.where(X.i > 500, "longest", "long").astype(object).astype(str)) == "long"
    ),
    "a fixed width": lambda X: pd.Series(X.u.fillna("").to_numpy(object).astype("U2")) == "ne",
    "ordered categories": lambda X: X.grade.cat.reorder_categories(list("CBA"), ordered=True) > "B",
    "filled integers": lambda X: (X.b.replace([np.inf, -np.inf], 0).fillna(-1).astype(int).astype(str) + "_").isin(
        ["-1_"]
    ),
    "Python's own classes": lambda X: X.u.astype(object).str.replace(r"[^\w\s]", "", regex=True).str.len(),
    "a negative zero": lambda X: (X.b.clip(-1, 1) / 10).round(1).astype(str).map({"0.0": 1, "-0.0": 2}),
    "computed numbers joined": lambda X: [
        ((X.i % 3).astype(str) + (X.i // 3).astype(str)).map({"10": 1, "133": 2, "2-3": 3, "21": 4}),
        (X.u + "_" + X.a.round().astype(str)).isin(["new_2.0", "Car_3.0", "_0.0"]),
    ],
    "dummies of parts": lambda X: (
        X.u.fillna("?").str.get_dummies(", ").reindex(columns=["Mr. Li", "new"], fill_value=0)
    ),
    "several labels": lambda X: TAGS.transform(X.u.fillna("").str.split(",")),
    "groups put back": lambda X: X.u.str.replace(r"^(\w)(\w)", r"\2-\1", regex=True).isin(["e-nw", "a-Cr", "ü-Mnchen"]),
    "split at a pattern": lambda X: X.u.str.split(r"\W+").str[1].str.len(),
    "translate": lambda X: X.u.str.translate(str.maketrans("ab", "xy", ",.")).isin(["xyc", "Cxr"]),
    "one case": lambda X: X.u.fillna("").str.isupper(),
    "the first that is there": lambda X: X[["t", "u"]].bfill(axis=1).t == "Car",
    "logic with a gap": lambda X: [
        X.t.astype(object).str.contains("a") & (X.a > 3),
        X.t.astype(object).str.contains("a") | X.flag,
    ],
    "two patterns that match": lambda X: X.u.astype(object).replace({"^n": 3, "w$": 2, "^[^n]": 1}, regex=True) == 3,
    "an enum": lambda X: X.u.apply(lambda u: (u == Word.NEW) + {Word.NEW: 2}.get(u, 0)),
    "some of the parts": lambda X: X.t.str.split().str[:2].str.join("-") == "Mr.-Li,",
}
DATES = {
    "parts": lambda X: [
        getattr(X.when.dt, part)
        for part in (
            "year",
            "month",
            "day",
            "hour",
            "minute",
            "second",
            "dayofweek",
            "dayofyear",
            "quarter",
            "days_in_month",
            "is_month_end",
            "is_quarter_start",
            "is_year_end",
            "is_leap_year",
        )
    ],
    "weeks": lambda X: X.when.dt.isocalendar(),
    "differences": lambda X: [
        (X.then - X.when).dt.days,
        (X.then - X.when).dt.total_seconds() / 60,
        (X.when - pd.Timestamp("2020-01-01")) / np.timedelta64(1, "D"),
        (X.when - X.then).abs().dt.seconds,
    ],
    "comparisons": lambda X: [
        X.when > "2020-06-01",
        X.then - X.when <= pd.Timedelta(days=3),
        X.when.dt.normalize().isin(pd.to_datetime(["2000-02-29"])),
        X.when.isna(),
        X.when.fillna(X.then).dt.day,
    ],
    "names": lambda X: [
        X.when.dt.day_name() == "Sunday",
        X.when.dt.strftime("%m").map({"02": 1}),
        X.when.dt.floor("h").dt.minute,
    ],
    "cycles": lambda X: np.sin(2 * np.pi * X.when.dt.hour / 24),
    "ISO text": lambda X: pd.to_datetime(X.day, format="%Y-%m-%d", errors="coerce").dt.dayofyear,
    "strict format": lambda X: pd.to_datetime(X.day, format="%Y-%m-%d").dt.year,
    "as an index": lambda X: pd.DatetimeIndex(X.when).month.values,
    "from parts": lambda X: (
        pd.to_datetime(
            pd.DataFrame({"year": 2020, "month": X.j.clip(1, 12), "day": X.i.clip(1, 31)}), errors="coerce"
        ).dt.dayofweek
    ),
    "from seconds": lambda X: (pd.to_datetime(X.i * 86_000, unit="s") + pd.to_timedelta(X.j, unit="D")).dt.day,
    "holidays": lambda X: [X.when.dt.date.isin(HOLIDAYS), X.when.apply(lambda moment: moment.date() in HOLIDAYS)],
    "a date is no text": lambda X: [X.when.dt.date == "2021-01-03", X.when == "2021-01-03"],
    "times of day": lambda X: [X.when.dt.time > datetime.time(12), X.when.dt.time.isin([datetime.time(0)])],
    "astype": lambda X: X.day.astype("datetime64[ns]").dt.day,
    "the later one": lambda X: X[["when", "then"]].max(axis=1).dt.day,
    "business days": lambda X: np.busday_count(X.when.values.astype("M8[D]"), X.then.values.astype("M8[D]")),
    "a duration's text": lambda X: (
        pd.to_timedelta("2:" + X.i.clip(10, 59).map({10: "10"}).fillna("00") + ":07").dt.seconds
    ),
    "Python's own": lambda X: X.i.apply(
        lambda i: (
            (datetime.datetime(2020, 12, 1) + datetime.timedelta(days=i)).isocalendar()[0] * 99
            + datetime.datetime.utcfromtimestamp(i * 5000).hour
        )
    ),
    "NaT itself": lambda X: X.when.apply(lambda moment: -1 if moment is pd.NaT else moment.hour),
    "offsets": lambda X: [
        (X.when + pd.DateOffset(months=1) - X.then).dt.days,
        (X.when - pd.DateOffset(years=1, days=2)).dt.day,
    ],
    "rounding": lambda X: [X.when.dt.round("h").dt.hour, X.when.dt.ceil("D").dt.day],
    "timestamp": lambda X: X.when.fillna(pd.Timestamp(0)).apply(lambda moment: moment.timestamp()),
    "ends of months": lambda X: [
        (X.when + offset(n) - X.when).dt.days
        for offset in (pd.offsets.MonthEnd, pd.offsets.MonthBegin)
        for n in (-1, 0, 2)
    ],
    "as the index": lambda X: X[["when", "a"]].set_index("when").index.hour.values,
    "from cells": lambda X: X.j.clip(1, 12).apply(lambda month: datetime.date(2020, month, 1).weekday()),
}
FUNCTIONS = {
    "branches": lambda X: X.b.apply(band),
    "truths": lambda X: X.a.map(lambda x: 1 if x and not x > 3 else 0),
    "text": lambda X: X.t.apply(years),
    "errors": lambda X: X.amount.apply(lenient),
    "rows": lambda X: X.apply(risk, axis=1),
    "rows of numbers": lambda X: X[["a", "b", "i"]].apply(lambda row: row.a / row.b if row.i > 3 else max(row), axis=1),
    "several values": lambda X: X.apply(lambda row: pd.Series({"x": row.a + 1, "y": 0 if row.flag else row.b}), axis=1),
    "a dict": lambda X: X.u.apply(lambda text: RANKS.get(text, 0) + (RANKS[text] * 2 if text in RANKS else 9)),
    "a computed set": lambda X: X.u.fillna("").apply(lambda text: text.lower() in {word.lower() for word in RANKS}),
    "f-strings": lambda X: X.apply(lambda row: f"{row.u}:{row.i}" + f"{row.flag}", axis=1).str.len(),
    "str": lambda X: X[["t"]].map(lambda cell: str(cell).lower().strip()).isin(["car", "nan"]),
    "skipped gaps": lambda X: X.t.map(len, na_action="ignore"),
    "Python's numbers": lambda X: X.a.clip(-1e6, 1e6).apply(lambda x: round(x, 2) + int(x) + 1 / x + math.log(abs(x))),
    "few values": lambda X: X.when.dt.month.fillna(1).apply(lambda month: datetime.date(2001, int(month), 1).weekday()),
    "moments": lambda X: X.when.apply(lambda moment: moment.weekday() + moment.hour / 24),
    "categories": lambda X: X.grade.apply(lambda grade: 1 if grade == "A" else 0).astype(float),
    "a comprehension": lambda X: X[["a"]].assign(band=[band(x) for x in X.b], years=[years(t) for t in X.t.tolist()]),
    "zip": lambda X: np.array([a / i if i else 0 for a, i in zip(X.a, X.i, strict=True)]),
    "tuples": lambda X: pd.DataFrame([{"x": row.a + 1, "y": row.u in RANKS} for row in X.itertuples()]),
    "a loop": loops,
    "a table of two keys": lambda X: X.apply(lambda row: PAIRS[row.u, row.j] if row.a > 20 else row.a, axis=1),
    "a dict of pairs": lambda X: X.apply(lambda row: PAIRS.to_dict().get((row.u, row.j), row.a), axis=1),
    "vectorize": lambda X: np.vectorize(lambda x, y: x if x > y else 0.0, otypes=[float])(X.a, X.b),
    "part of a row": lambda X: X.apply(lambda row: row[["a", "b"]].max() + np.mean([row.a, row.i]), axis=1),
    "characters": lambda X: [
        X.u.fillna("").apply(lambda text: sum(letter.isupper() for letter in text)),
        X.u.fillna("").apply(lambda text: len("".join(filter(str.isdigit, text)))),
        X.u.fillna("").apply(lambda text: all(letter in "abc,]^" for letter in text)),
    ],
    "findall": lambda X: X.u.fillna("").apply(
        lambda text: int(found[0]) if (found := re.findall("[0-9]+", text)) else -1
    ),
    "each part": lambda X: X.u.fillna("").apply(
        lambda text: len([part for part in text.split(",")[:4] if part.strip()])
    ),
    "later matches": lambda X: X.u.fillna("").apply(later_words),
    "a part of another cell": lambda X: X.fillna({"u": "", "t": ""}).apply(lambda row: row.t in row.u.split(), axis=1),
    "tuples of cells": several_results,
    "a series for each cell": lambda X: X.a.apply(lambda x: pd.Series([x + 1, 0 if x > 3 else x], index=["p", "q"])),
    "a learned frame": lambda X: X.u.apply(lambda u: MEANS[MEANS.u == u]["mean"].sum()),
    "a fitted encoder": lambda X: X.u.apply(lambda u: LABELS.transform([u])[0] if u in LABELS.classes_ else -1),
    "objects that are written alike": lambda X: X.u.apply(lambda u: SCALERS.get(u, SCALERS["Car"]).mean_[0]),
    "two functions of one class": lambda X: X.i.apply(lambda i: CURVES[0](i > 3) + 2 * CURVES[1](i > 3)),
    "a dict for each value": lambda X: X.flag.apply(lambda flag: sum({True: {0: 5, 1: 7}, False: {0: 9}}[flag])),
    "hasattr": lambda X: X.t.apply(lambda t: hasattr(t, "lower")),
    "None among truths": lambda X: X.u.apply(lambda u: None if u == "new" else u == "Car").astype(bool),
    "an array's gaps": lambda X: np.apply_along_axis(lambda row: row[:2].max(), 1, X[["a", "b", "i"]].to_numpy()),
    "a row as a whole": lambda X: X[["a", "b"]].apply(
        lambda row: (row > 1).sum() + row.isna().any() + np.mean(row * 2) + ("a" in row), axis=1
    ),
    "an array of cells": lambda X: np.apply_along_axis(lambda r: np.array([r[0] / 2, 1]), 1, X[["a"]].to_numpy()),
    "more of Python's numbers": lambda X: [
        X.a.apply(lambda a: a.is_integer() + bisect.bisect([1, 2.5], a) + np.digitize(a, [0, 3])),
        X.i.apply(lambda i: (i << 3) + divmod(i, 7)[1] + f"{i:03d}".startswith("00")),
    ],
    "more of Python's text": lambda X: X.u.fillna("").apply(
        lambda u: len(u.partition(",")[2]) + len(re.split("[ ,]", u)[0]) + len(re.match("(.?)(.*)", u).groups()[1])
    ),
    "map": lambda X: np.array(list(map(band, X.b))),
    "keys that vary": lambda X: pd.DataFrame(
        [sparse_record(row) for row in X.itertuples()], columns=["a", "large", "i"]
    ),
    "a list is one": lambda X: X.a * isinstance([a + 1 for a in X.a], list),
    "a list's places": lambda X: X.grade.astype(object).fillna("A").apply(lambda g: list("CBA").index(g) + ord(g)),
}
CASES = {
    **NUMBERS,
    **LAYOUTS,
    **{f"text: {k}": v for k, v in TEXTS.items()},
    **{f"dates: {k}": v for k, v in DATES.items()},
}
CASES |= {f"apply: {name}": function for name, function in FUNCTIONS.items()}


@pytest.mark.parametrize("name", CASES)
def test_it_gives_what_pandas_gives(name):
    hold(CASES[name])


@pytest.mark.parametrize(
    "function",
    [
        lambda X: X.t.str.title() == "Car",
        lambda X: X.t.str.contains("CAR", case=False, na=False),
        lambda X: pd.to_datetime(X.day, errors="coerce").dt.month,
        lambda X: X.when.dt.tz_localize("UTC").dt.tz_convert("America/New_York").dt.hour,
        lambda X: X.j * X.j * X.j,
        lambda X: X.when.dt.strftime("%Y-%m").isin(["2020-01", "2024-12"]),
        lambda X: X.when.dt.to_period("Q").astype(str) == "2020Q1",
        lambda X: X.when.dt.floor("D").dt.tz_localize("Europe/Berlin").dt.tz_convert("UTC").dt.hour,
        checks_counts_and_extremes,
        lambda X: ((X.i * 0).astype("Int64") / ((X.i != 1000) | (X.j != 0)).astype("Int64")).fillna(7).astype(float),
        lambda X: X.day.fillna("1999-01-01").apply(lambda day: datetime.datetime.fromisoformat(day).month),
        lambda X: X.u.fillna("").apply(lambda u: u in ("new", u[:3])),
        lambda X: (X.when.dt.year.fillna(0).astype(int).astype(str) + "-").isin(["2020-"]),
    ],
)
def test_where_it_cannot_be_sure_it_refuses_a_few_rows(function):
    hold(function, may_refuse=0.03)


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="a list comprehension is then no function of its own")
def test_a_list_of_characters():
    hold(lambda X: X.u.fillna("").apply(lambda u: len(found) if (found := [c for c in u if c in ",."]) else -1))


def test_a_gap_that_widens_the_whole_batch():
    """pandas 2 makes a float32 column float64 if it has a gap to fill with what no float32 is."""
    with pytest.raises(UnsupportedModelError, match="other rows") if PANDAS < 3 else contextlib.nullcontext():
        hold(lambda X: X.f.fillna(0.1))
