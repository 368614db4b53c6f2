"""What cannot be compiled is refused, with every blocker and where it is."""

import collections
import datetime
import decimal
import itertools
import os
import random
import re
import time

import dateutil.parser
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, LabelEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import filbert
from tests.tracing.holding import tame, trace


def rescales_if_any_is_large(X):
    return X.a / 100 if (X.a > 1e6).any() else X.a


def numbers_if_it_can(X):
    try:
        return pd.to_numeric(X.u)
    except ValueError:
        return X.a


def hides_its_error(X):
    try:
        return X.a.apply(lambda x: float(str(x)[0]))
    except:  # noqa: E722
        return X.a


def adds_up(X):
    total = 0

    def add(x):
        nonlocal total
        total += x
        return total

    return X.a.apply(add)


def runs_a_total(X):
    totals, total = [], 0
    for x in X.a:
        total += x
        totals.append(total)
    return np.array(totals)


def stops_early(X):
    values = []
    for x in X.a:
        if x > 1e6:
            break
        values.append(x)
    return np.array(values)


def numbers_the_rows(X):
    seen = []
    return X.a.apply(lambda x: seen.append(1) or len(seen))


def renames_its_dummies(X):
    X = pd.get_dummies(X[["u"]])
    X.columns = X.columns.str.replace("?", "_")
    return X.reindex(columns=["u_Car", "u_who_"], fill_value=0)


def remembering():
    calls = []
    return lambda X: calls.append(1) or X.a * (len(calls) < 1000)


class Lenient(dict):
    def __missing__(self, key):
        return str(key).startswith("G")

    def __getattr__(self, name):
        return datetime.date.today().year if name == "year" else getattr(super(), name)


def looks_at_the_row_before(X):
    X = X[["a"]].copy()
    for at in range(len(X)):
        X.loc[at, "a"] = X.loc[max(at - 1, 0), "a"] if X.loc[at, "a"] > 1e6 else X.loc[at, "a"]
    return X


def logs_and_changes(X):
    if X.b.isna().mean() > 0.9:
        print("many gaps")
        X = X.fillna({"b": 0})
    return X.b


def fits_and_then_transforms(X):
    imputer = SimpleImputer(strategy="constant")
    imputer.fit(X[["b"]])
    return imputer.transform(X[["b"]])


def fills_forward(X):
    made, last = [], 0.0
    for a, u in zip(X.a, X.u, strict=True):
        last = last if u == "ditto" else a
        made.append(last)
    return np.array(made)


def fills_forward_in_a_closure(X):
    made, last = [], 0.0
    for a in X.a:
        last = last if a == -999 else a
        made.append((lambda: last)())
    return np.array(made)


def fills_forward_in_a_dict(X):
    state = {"last": 0.0}
    return X.a.apply(lambda a: ((a == -999 or state.update(last=a)) and 0) or state["last"])


def counts_inside_a_dict(X):
    found = {"odd": []}
    for u in X.u:
        if u == "odd":
            found["odd"].append(1)
    return X.a * (len(found["odd"]) < 3)


def asks_again(X):
    if X.a.isna().any():
        return X.a
    return X.a * 100 if (X.i == 12345).any() else X.a


def changes_a_dtype(X):
    return X.i.astype(float) if (X.u == "odd").any() else X.i


def warn(X):
    X["a"] = 0.0


def warns_in_its_own_way(X):
    if (X.u == "odd").any():
        warn(X)
    return X.a


def sums_some_dummies(X):
    X = pd.get_dummies(X[["u"]])
    return X[[label for label in X.columns if label in ("u_Car", "u_odd")]].sum(axis=1)


def checks_its_modes(X):
    if (X.a.rank() < 0).any():
        raise ValueError("no rank")
    return X.a


RECENT = {"calls": collections.deque()}
ZONES = {"Car": "Europe/Paris"}
BY_BATCH = {
    "sorted rows": lambda X: np.sort(X[["a", "b"]].values.T, axis=1).T,
    "steps between rows": lambda X: np.diff(X.a.values, prepend=0),
    "the batch's range": lambda X: X.a / np.ptp(X.a),
    "distances between rows": lambda X: cdist(X[["a"]], X[["a"]]).max(axis=1),
    "dummies of parts": lambda X: X.u.str.get_dummies(","),
    "a guard that is not compiled": checks_its_modes,
    "a table by the index": lambda X: X[["a"]].join(pd.Series({"C7": 1.0}, name="usual")),
    "a column by the index": lambda X: X[["a"]].assign(usual=pd.Series({100_001: 1.0})),
    "a date index": lambda X: X.a + (X.index.hour if hasattr(X.index, "hour") else 0),
    "codes after a change": lambda X: X.flag.astype("category").where(X.i < 500).cat.codes,
    "the first row's type, by row": lambda X: np.apply_along_axis(
        lambda r: r[0] / 3 if r[0] else 0, 1, X[["a"]].values
    ),
    "nested state": lambda X: RECENT["calls"].append(1) or X.a * (len(RECENT["calls"]) < 1000),
    "a count as a column": lambda X: pd.DataFrame({"a": X.a, "n": (X.u == "odd").sum()}),
    "a scale for each column": lambda X: X[["a"]] / X[["a"]].apply(lambda a: 100 if (a == 12345).any() else 1),
    "gaps filled by index": lambda X: X.b.fillna(pd.Series({5000: 1.0})),
    **{each.__name__: each for each in (fits_and_then_transforms, counts_inside_a_dict, asks_again, changes_a_dtype)},
    **{each.__name__: each for each in (fills_forward, fills_forward_in_a_closure, fills_forward_in_a_dict)},
    **{each.__name__: each for each in (warns_in_its_own_way, sums_some_dummies)},
    "the row before": looks_at_the_row_before,
    "more than logging": logs_and_changes,
    "a row's number": lambda X: np.array([x + (at > 1000) for at, x in enumerate(X.a)]),
    "the training set's length": lambda X: X.a * (2 if len(X) == 500 else 1),
    "no row left": lambda X: X.a * (2 if X[X.a > 0].empty else 1),
    "the lowest value": lambda X: X.a + (100 if X.a.min() < -5 else 0),
    "the first row's type": lambda X: np.vectorize(lambda x: 0 if x < 0 else x / 100)(X.a),
    "dummies by their spelling": lambda X: pd.get_dummies(X[["u"]]).filter(regex="u_[XYZ]").sum(axis=1),
    "scaled dummies": lambda X: pd.get_dummies(X.u).mul(X.a, axis=0).reindex(columns=["Car", "new"], fill_value=0),
    "renamed dummies": renames_its_dummies,
    "a closure": remembering(),
    "a default": lambda X, calls=[]: calls.append(1) or X.a * (len(calls) < 1000),
    "an iterator": lambda X, ticks=itertools.count(): X.a * (next(ticks) < 1000),  # noqa: B008
    "median": lambda X: X.b.fillna(X.b.median()),
    "NumPy's mean": lambda X: X[["a"]].values - X[["a"]].values.mean(axis=0),
    "a rare branch": lambda X: X.a.apply(lambda x, a=X.a: x if x < 1e6 else a.max()),
    "a cap that never bites": lambda X: X.a.clip(upper=X.a.max()),
    "rank": lambda X: X.a.rank(),
    "shift": lambda X: X.a - X.a.shift(),
    "groups": lambda X: X.groupby("u").a.transform("mean"),
    "counts": lambda X: X.u.map(X.u.value_counts()),
    "length": lambda X: X.a / len(X),
    "a long batch": lambda X: X.a * (2 if len(X) > 10_000 else 1),
    "the first rows": lambda X: X[["a"]].iloc[:100_000],
    "reversed": lambda X: X.a.values[::-1],
    "index": lambda X: X.a + X.index,
    "codes": lambda X: X.u.astype("category").cat.codes,
    "factorize": lambda X: pd.factorize(X.u)[0],
    "refitting": lambda X: LabelEncoder().fit_transform(X.u),
    "qcut": lambda X: pd.qcut(X.a, 4, labels=False),
    "cut": lambda X: pd.cut(X.a, 4, labels=False),
    "a filter": lambda X: np.array([x for x in X.a if x < 1e6]),
    "ffill": lambda X: X.b.ffill(),
    "dropna": lambda X: X[["a"]].dropna(),
    "dummies": lambda X: pd.get_dummies(X[["u"]]),
    "drop_first": lambda X: pd.get_dummies(X[["u"]], drop_first=True).reindex(columns=["u_Car"], fill_value=0),
    "dummies filled with NaN": lambda X: pd.get_dummies(X[["u"]], dtype=float).reindex(columns=["u_Car", "u_house"]),
    "day or month first": lambda X: pd.to_datetime(X.i.clip(13, 28).astype(str) + "/03/2020").dt.day,
    "downcast": lambda X: pd.to_numeric(X.a, downcast="float"),
    **{each.__name__: each for each in (rescales_if_any_is_large, numbers_if_it_can, hides_its_error)},
    **{each.__name__: each for each in (adds_up, numbers_the_rows, runs_a_total, stops_early)},
}
FROM_OUTSIDE = {
    "the year as a column": lambda X: pd.DataFrame({"a": X.a, "year": datetime.date.today().year}),
    "today in a list": lambda X: (pd.to_datetime(["today"])[0] - X.when).dt.days // 999,
    "today in an array": lambda X: np.array("today", "M8[Y]").astype(int) - X.i,
    "a shuffle": lambda X, pool=(1, 1): X.a * (random.shuffle(own := list(pool)) or own[0]),
    "today for a gap": lambda X: pd.to_datetime(X.day.fillna("today"), format="%Y-%m-%d").dt.year,
    "now in a row's zone": lambda X: X.u.apply(lambda u: pd.Timestamp.now(tz=ZONES.get(u, "UTC")).year),
    "a row's chance": lambda X: X.apply(lambda r: r.a if r.a < r.i * 1e6 else random.gauss(r.flag * 1, 1), axis=1),
    "today as text": lambda X: X.when < "today",
    "a range until today": lambda X: (pd.date_range(end="today", periods=1, normalize=True)[0] - X.when).dt.days,
    "a date with no year": lambda X: (dateutil.parser.parse("Jan 1") - X.when).dt.days,
    "a row's date with no year": lambda X: X.flag.apply(lambda f: dateutil.parser.parse(["May 5", "May 6"][f]).year),
    "a month with no day": lambda X: X.day.apply(lambda day: dateutil.parser.parse(day[:7]).day),
    "a callback": lambda X: X.u.map(pd.Series({"Car": 1}).apply(lambda age: datetime.date.today().year - age)),
    "a special method": lambda X: Lenient().year - X.a,
    "a dict's own look-up": lambda X: X.u.map(Lenient(Car=2)),
    "now": lambda X: (pd.Timestamp.now() - X.when).dt.days,
    "this year": lambda X: datetime.date.today().year - X.when.dt.year,
    "today": lambda X: (pd.to_datetime("today") - X.when).dt.days,
    "NumPy's today": lambda X: (np.datetime64("today") - X.when).dt.days,
    "time": lambda X: X.a * (time.time() > 0),
    "noise": lambda X: X.a + np.random.normal(0, 1e-30),
    "a generator": lambda X, rng=np.random.default_rng(0): X.a + rng.normal(size=len(X)),  # noqa: B008
    "chance in a rare branch": lambda X: X.a.apply(lambda x: x if x < 1e6 else random.random()),
    "environment": lambda X: X.a * float(os.environ.get("FILBERT_NO_SUCH_RATE", 1)),
    "hash": lambda X: X.u.apply(lambda text: hash(text) % 7),
    "a look-ahead": lambda X: X.u.str.extract("(a)(?=r)", expand=False).isna(),
}


def writes_into_rows(X):
    cells = X[["a", "b"]].to_numpy(copy=True)
    for row in cells:
        if row[0] == -999:
            row[0] = 0
    return cells


def writes_into_records(X):
    records = X[["a"]].to_dict("records")
    for record in records:
        if record["a"] == -999:
            record["a"] = 0
    return pd.DataFrame(records)


def catches_what_only_a_stand_in_raises(u):
    try:
        return len(next(reversed(u.split()))) if "odd" in u else 1
    except TypeError:
        return 0


UNFOLLOWED = {
    **{each.__name__: each for each in (writes_into_rows, writes_into_records)},
    "a caught error": lambda X: X.u.apply(catches_what_only_a_stand_in_raises),
    "a list's equal": lambda X: X.u.apply(lambda u: u.split(".") == ["x", "y"]),
    "a pattern as a key": lambda X: X.u.replace(re.compile("^n/a$"), np.nan).isna(),
    "a number's own round": lambda X: X[["a"]].apply(lambda row: row.a.round() if row.a > 1e6 else row.a, axis=1),
    "a start from a place": lambda X: X.u.apply(lambda u: u.startswith("X", 3)),
    "the day first in one text": lambda X: X.day.apply(
        lambda day: "/" in day and pd.to_datetime(day, dayfirst=True).day
    ),
    "a third operand": lambda X: np.logical_or(X.flag.values, X.i.values > 3, X.a.values > 3),
    "a decimal": lambda X: X.a.apply(lambda a: a == decimal.Decimal(9999)),
    "text among dates": lambda X: X.day.map(pd.Series([1], pd.to_datetime(["2031-12-25"]))),
    "a join by the index": lambda X: X[["u", "a"]].set_index("u").join(pd.Series({"odd": 1}, name="x")),
    "a rare column": lambda X: X.u.apply(lambda u: pd.Series({"x": 1, "y": 1} if "odd" in u else {"x": 1})),
}
REFUSED = BY_BATCH | FROM_OUTSIDE | UNFOLLOWED


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused_with_its_line(name):
    with pytest.raises(filbert.UnsupportedModelError, match=r"test_refusals\.py:\d+"):
        trace(REFUSED[name], tame())


class Counting(TransformerMixin, BaseEstimator):
    n_calls = 0

    def fit(self, X, y=None):
        self.n_calls = 0
        return self

    def transform(self, X):
        self.n_calls += 1
        return X[["a"]] * (self.n_calls < 1000)


class Listing(Counting):
    def fit(self, X, y=None):
        self.batches = []
        return self

    def transform(self, X):
        self.batches.append(1)
        return X[["a"]] * (len(self.batches) < 1000)


def test_a_step_that_remembers_batches_is_refused():
    with pytest.raises(filbert.UnsupportedModelError, match="it changes 'batches'"):
        trace(Listing().fit(None), tame())
    with pytest.raises(filbert.UnsupportedModelError, match="reads 'n_calls' and then changes it"):
        trace(Counting().fit(None), tame())


def changes_its_input(X):
    X.loc[X.i > 500, "a"] = 0
    return X[["i"]]


def test_a_branch_that_changes_what_another_has_passed_on_is_refused():
    union = make_union(FunctionTransformer(lambda X: X), FunctionTransformer(changes_its_input))
    with pytest.raises(filbert.UnsupportedModelError, match="changes the rows that an earlier one has passed on"):
        trace(union.fit(rows := tame()[["a", "i"]]), rows)


def two_faults(X):
    X = X.assign(a=X.a - X.a.mean())
    return X.assign(b=X.b.fillna(0).cumsum())


def test_every_blocker_is_listed():
    columns = make_column_transformer((KNNImputer(), ["a", "b"]), (FunctionTransformer(lambda X: X.rank()), ["i"]))
    pipeline = make_pipeline(FunctionTransformer(two_faults), columns, KNeighborsRegressor())
    with pytest.raises(filbert.UnsupportedModelError) as caught:
        filbert.load(pipeline.fit(tame(), tame().a), sample=tame())
    first, *lines = str(caught.value).splitlines()
    line = two_faults.__code__.co_firstlineno
    assert "KNeighborsRegressor is not supported" in first
    assert f"'functiontransformer' (FunctionTransformer), test_refusals.py:{line + 1}: mean looks at" in lines[1]
    assert f"test_refusals.py:{line + 2}: cumsum" in lines[2]
    assert "(KNNImputer): sklearn.KNNImputer.transform is not compiled" in lines[3]
    assert "'columntransformer__functiontransformer'" in lines[4]
    assert all(line.count(". ") >= 1 for line in lines[1:])


def test_with_no_sample_it_names_the_steps_and_asks_for_one():
    steps = FunctionTransformer(lambda X: X[["a"]]), StandardScaler(), KNNImputer(), DecisionTreeRegressor()
    with pytest.raises(filbert.UnsupportedModelError, match=r"<lambda>.*Nor is step 'knnimputer'.*sample="):
        filbert.load(make_pipeline(*steps).fit(tame(), tame().a))
