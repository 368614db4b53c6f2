"""One column `x` in every type that frames have, and the models that can be trained on it."""

import datetime as dt
import warnings
from decimal import Decimal
from functools import cache, partial

import catboost
import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import xgboost as xgb
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder
from sklearn.tree import DecisionTreeRegressor

N_ROWS = 120
_rng = np.random.default_rng(0)
WHICH, OTHER = _rng.integers(4, size=N_ROWS), _rng.normal(size=N_ROWS)
"""Which of four values each row holds. The last is the gap."""
TARGET = np.array([1.0, 4, 2, 9])[WHICH] + OTHER / 10
VALUES = {"text": ["a", "b", "c"], "integers": [3, 1, 20], "truths": [True, False, True], "mixed": [1, "b", 2.5]}


def cells(values, gap):
    return [[*values, gap][which] for which in WHICH]


def in_pandas(values, gap, dtype=object):
    return pd.DataFrame({"x": pd.Series(cells(values, gap), dtype=dtype), "other": OTHER})


def in_polars(values, dtype=None):
    return pl.DataFrame({"x": pl.Series(cells(values, None), dtype=dtype), "other": OTHER})


def in_arrow(values, kind=None):
    return pa.table({"x": pa.array(cells(values, None), kind), "other": OTHER})


def categorical(frame, ordered=False):
    return frame.assign(x=pd.Categorical(frame.x, list(frame.x.dropna().unique()), ordered))


@cache
def forms_of(family):
    """The same values, with each kind of gap, in each type that holds them."""
    values = VALUES[family]
    forms = {f"objects with {gap}": in_pandas(values, gap) for gap in (np.nan, None, pd.NA)}
    plain = forms["objects with nan"]
    forms |= {"objects": in_pandas(values, values[0]), "category": categorical(plain)}
    forms["ordered"] = categorical(plain, True)
    if family == "mixed":
        return forms
    table = in_arrow(values)
    forms |= {
        "inferred": forms["objects"].infer_objects(),
        "nullable": plain.convert_dtypes(),
        "nullable category": plain.convert_dtypes().astype({"x": "category"}),
        "arrow-backed": table.to_pandas(types_mapper=pd.ArrowDtype),
        "arrow-backed dictionary": table.set_column(0, "x", table["x"].dictionary_encode()).to_pandas(
            types_mapper=pd.ArrowDtype
        ),
        "sparse": plain.astype({"x": pd.SparseDtype(float if family == "integers" else object)}),
        "polars": in_polars(values),
        "arrow": table,
    }
    if family == "text":
        forms |= {name: plain.astype({"x": name}) for name in ("string[python]", "string[pyarrow]")}
        forms |= {"str": plain.infer_objects(), "polars category": in_polars(values, pl.Categorical)}
        forms |= {"polars enum": in_polars(values, pl.Enum(values)), "views": in_arrow(values, pa.string_view())}
        forms |= {"bytes": in_pandas([value.encode() for value in values], np.nan)}
        forms |= {"arrow bytes": in_arrow([value.encode() for value in values])}
    else:
        forms |= {name: plain.astype({"x": float}).astype({"x": name}) for name in ("float64", "Float64")}
        decimals = [Decimal(int(value)) for value in values]
        forms |= {"decimals": in_pandas(decimals, np.nan), "arrow decimals": in_arrow(decimals)}
        forms |= {"polars decimals": in_polars(decimals), "digits": in_pandas(list(map(str, decimals)), np.nan)}
    return forms


@cache
def strange_forms():
    """Types that hold neither numbers nor text."""
    days = [dt.datetime(2024, 1, day) for day in (3, 1, 20)]
    kinds = {
        "timestamps": days,
        "dates": [day.date() for day in days],
        "times": [dt.time(day.day) for day in days],
        "durations": [day - days[1] for day in days],
        "lists": [[3], [1], [2, 0]],
        "structs": [{"n": 3}, {"n": 1}, {"n": 20}],
    }
    forms = {}
    for name, values in kinds.items():
        forms |= {f"objects, {name}": in_pandas(values, None), f"polars {name}": in_polars(values)}
        forms |= {f"arrow {name}": in_arrow(values)}
        forms |= {f"arrow-backed {name}": in_arrow(values).to_pandas(types_mapper=pd.ArrowDtype)}
    return forms | {
        "datetime64": in_pandas(days, None, "datetime64[ns]"),
        "zoned": in_pandas(days, None, "datetime64[ns, UTC]"),
        "timedelta64": in_pandas(kinds["durations"], None, "timedelta64[ns]"),
        "periods": in_pandas(days, None, "period[D]"),
        "categorical dates": categorical(in_pandas(days, None, "datetime64[ns]")),
        "intervals": in_pandas([pd.Interval(low, low + 1) for low in range(3)], None, "interval"),
        "categorical intervals": in_pandas([3, 1, 20], 3, int).assign(x=lambda frame: pd.cut(frame.x, 3)),
        "complex": in_pandas([3j, 1, 20], 3, complex),
        "objects, complex": in_pandas([3j, 1 + 0j, 20j], None),
        "objects, arrays": in_pandas([np.arange(2)] * 3, None),
        "objects, NumPy's durations": in_pandas([np.timedelta64(n, "ns") for n in (3, 1, 20)], None),
        "polars objects": in_polars([object()] * 3, pl.Object),
    }


def _tree():
    return DecisionTreeRegressor(max_depth=4, random_state=0)


def _behind(*steps, last=_tree, output="default"):
    columns = make_column_transformer((make_pipeline(*steps), ["x"]), ("passthrough", ["other"]), sparse_threshold=0)
    return make_pipeline(columns.set_output(transform=output), last())


def _ordinal():
    return OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=9, encoded_missing_value=-1)


def _one_hot(**options):
    return OneHotEncoder(**{"handle_unknown": "ignore", "sparse_output": False} | options)


def _imputer(**options):
    return SimpleImputer(strategy="most_frequent", **options)


_lightgbm = partial(lgb.LGBMRegressor, n_estimators=3, min_child_samples=5, min_data_per_group=5, verbose=-1, n_jobs=1)
_histogram = partial(HistGradientBoostingRegressor, max_iter=3, min_samples_leaf=5)
_catboost = partial(catboost.CatBoostRegressor, 3, depth=3, verbose=0, allow_writing_files=False, thread_count=1)
MODELS = {
    "xgboost": lambda: xgb.XGBRegressor(n_estimators=3, enable_categorical=True, n_jobs=1),
    "lightgbm": _lightgbm,
    "histogram": _histogram,
    "histogram categories": lambda: _histogram(categorical_features=["x"]),
    "tree": _tree,
    "catboost": _catboost,
    "catboost categories": lambda: _catboost(cat_features=["x"]),
    "one-hot": lambda: _behind(_one_hot()),
    "strict one-hot": lambda: _behind(_one_hot(handle_unknown="error")),
    "ordinal": lambda: _behind(_ordinal()),
    "target": lambda: _behind(TargetEncoder(target_type="continuous", cv=2)),
    "scaled": lambda: _behind(StandardScaler()),
    "mean": lambda: _behind(SimpleImputer(add_indicator=True)),
    "mean, ordinal": lambda: _behind(SimpleImputer(strategy="median"), _ordinal()),
    "frequent": lambda: _behind(_imputer()),
    "frequent, one-hot": lambda: _behind(_imputer(), _one_hot()),
    "frequent, one-hot, as frames": lambda: _behind(_imputer(), _one_hot(), output="pandas"),
    "any gap, ordinal": lambda: _behind(_imputer(missing_values=pd.NA, add_indicator=True), _ordinal()),
    "two ways": lambda: _behind(make_union(_ordinal(), make_pipeline(_imputer(missing_values=pd.NA), _ordinal()))),
    "encoded and scaled": lambda: _behind(make_union(_ordinal(), StandardScaler())),
    "passed to lightgbm": lambda: _behind("passthrough", last=_lightgbm, output="pandas"),
    "voters": lambda: VotingRegressor([("a", _behind(_one_hot())), ("b", _behind(_imputer(), _ordinal()))]),
    "native voters": lambda: VotingRegressor([("a", _lightgbm()), ("b", _histogram())]),
}


def attempt(call, *arguments):
    """None where the training library refuses, which each does with errors of its own."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return call(*arguments)
        except Exception:
            return None
