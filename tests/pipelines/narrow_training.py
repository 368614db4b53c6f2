"""Random models, trained on columns that were cast from the raw values that clients go on sending."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn import ensemble, impute, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from xgboost import XGBRegressor

from tests.pipelines.training import QUIET_CATBOOST, pick, quietly, some

INTEGERS, FLOATS = ["age", "cards", "term"], ["rate", "amount", "score"]
N_ROWS = 500


class Case(NamedTuple):
    model: Any
    dtypes: dict
    raw: pd.DataFrame
    """The rows of training, and as many others, before they were cast."""

    def expected(self):
        with quietly():
            return self.model.predict(self.raw.astype(self.dtypes))


def raw_rows(rng, count, has_gaps=False):
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, count),
            "cards": rng.poisson(2, count),
            "term": rng.choice([12, 24, 36, 48, 60, 120], count),
            "rate": rng.uniform(2, 25, count).round(1),
            "amount": rng.lognormal(6, 1, count).round(2),
            "score": rng.lognormal(size=count),
        }
    )
    target = np.sin(frame.rank(pct=True) * 7).sum(axis=1) + rng.normal(0, 0.4, count)
    frame[FLOATS] = frame[FLOATS].mask(has_gaps & (rng.random((count, len(FLOATS))) < 0.08))
    return frame, target


def random_dtypes(rng):
    """Of the integers and of the floats: as read from a file, cast as a whole, downcast, or mixed."""
    kinds = pick(rng, *[("i8", "f8")] * 3, ("f8", "f8"), ("f4", "f4"), ("f4", "f4"), ("i1", "f4"), ("i8", "f4"), None)
    if kinds is not None:
        return dict.fromkeys(INTEGERS, kinds[0]) | dict.fromkeys(FLOATS, kinds[1])
    integers = {name: pick(rng, "i1", "u1", "i2", "i4", "i8") for name in INTEGERS}
    return integers | {name: pick(rng, "f4", "f4", "f8", "f8", "f2") for name in FLOATS}


def random_steps(rng, has_gaps):
    log = preprocessing.FunctionTransformer(pick(rng, np.log1p, np.log1p, np.sqrt))
    scaler = pick(
        rng,
        *[preprocessing.StandardScaler()] * 4,
        preprocessing.MinMaxScaler(),
        preprocessing.RobustScaler(),
        preprocessing.MaxAbsScaler(),
        preprocessing.PowerTransformer(),
        preprocessing.QuantileTransformer(n_quantiles=30),
    )
    bins = preprocessing.KBinsDiscretizer(12, encode="ordinal")
    steps = pick(rng, [scaler], [scaler], [scaler], [log], [log, scaler], [bins], ["passthrough"])
    if has_gaps or rng.random() < 0.3:
        steps.insert(0, impute.SimpleImputer(strategy=pick(rng, "mean", "median", "most_frequent")))
    return make_pipeline(*steps)


def random_forest(rng):
    size = pick(rng, 4, 20)
    return pick(
        rng,
        *[XGBRegressor(n_estimators=size, max_depth=5, n_jobs=1)] * 3,
        XGBRegressor(n_estimators=size, max_depth=5, n_jobs=1, tree_method="exact"),
        *[LGBMRegressor(n_estimators=size, min_child_samples=5, n_jobs=1, verbose=-1)] * 2,
        *[ensemble.HistGradientBoostingRegressor(max_iter=size, min_samples_leaf=5)] * 2,
        ensemble.RandomForestRegressor(size, max_depth=8, random_state=0),
        ensemble.ExtraTreesRegressor(size, max_depth=8, random_state=0),
        CatBoostRegressor(**QUIET_CATBOOST | {"iterations": 2 * size}),
    )


def random_case(seed):
    rng = np.random.default_rng(seed)
    has_gaps, dtypes, last = rng.random() < 0.3, random_dtypes(rng), random_forest(rng)
    raw, target = raw_rows(rng, 2 * N_ROWS, has_gaps)
    first = some(rng, list(raw))
    by_column = make_column_transformer((random_steps(rng, has_gaps), first), remainder=random_steps(rng, has_gaps))
    steps = pick(rng, None, random_steps(rng, has_gaps), random_steps(rng, has_gaps), by_column, by_column)
    model = last if steps is None else make_pipeline(steps, last)
    try:
        with quietly():
            case = Case(model.fit(raw[:N_ROWS].astype(dtypes), target[:N_ROWS]), dtypes, raw)
        case.expected()
    except (ValueError, RuntimeError):
        # float16 overflows in some steps.
        return random_case(seed + 10**6)
    return case
