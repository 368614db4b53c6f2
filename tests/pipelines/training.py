"""Random pipelines from the real libraries, and the tables that they are fitted on."""

import warnings
from contextlib import contextmanager
from functools import cache

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostError, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from lightgbm.basic import LightGBMError
from sklearn import ensemble, feature_selection, impute, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from xgboost import XGBClassifier, XGBRegressor

N_ROWS = 240
GAPPY, WHOLE = ["income", "balance", "rate"], ["age", "debts", "amount"]
NUMBERS, TEXTS, CODES = GAPPY + WHOLE, ["state", "job", "grade"], ["branch", "debts"]
LIBRARY_ERRORS = (ValueError, TypeError, AttributeError, IndexError, CatBoostError, LightGBMError)
QUIET_LIGHTGBM = {"n_estimators": 8, "num_leaves": 12, "min_child_samples": 3, "n_jobs": 1, "verbose": -1}
QUIET_CATBOOST = {"iterations": 12, "depth": 4, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
SMALL_XGBOOST = {"n_estimators": 8, "max_depth": 5, "min_child_weight": 0, "n_jobs": 1}


@contextmanager
def quietly():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def loans(rng, count=N_ROWS):
    """A frame with gaps of every kind, and a noisy score that depends on all of it."""

    def with_gaps(values, gap=np.nan):
        return np.where(rng.random(count) < 0.1, gap, values)

    state, job, grade = rng.integers(5, size=count), rng.zipf(1.5, count) % 30, rng.integers(3, size=count)
    frame = pd.DataFrame(
        {
            "income": with_gaps(rng.lognormal(3, 1, count).round(1)),
            "state": pd.Series(with_gaps(np.array(["CA", "NY", "TX", "Île", ""], object)[state]), dtype=object),
            "balance": with_gaps(rng.normal(0, 50, count) * (rng.random(count) < 0.7)),
            "age": rng.integers(18, 70, count),
            "job": [f"job {number}" for number in job],
            "rate": with_gaps(rng.choice([-1, 0, 0.1, 0.25, 0.7, 1], count)),
            "debts": rng.poisson(1, count),
            "grade": pd.Series(with_gaps(np.array(["A", "B", "?"], object)[grade], None), dtype=object),
            "amount": rng.lognormal(size=count),
            "branch": rng.choice([3, 7, 11, 400], count),
        }
    )
    score = np.sin(frame[[*NUMBERS, "branch"]].fillna(2).rank(pct=True) * 5).sum(axis=1) + frame.isna().sum(axis=1)
    return frame, (score + np.sin(state * 2) + np.sin(job) + grade % 2 + rng.normal(0, 0.5, count)).to_numpy()


def random_dtypes(rng):
    narrow = dict.fromkeys([*GAPPY, "amount"], "f4")
    small = {"age": "i1", "debts": "u1", "branch": "i2"}
    mixed = {name: pick(rng, "f4", "f8", "f4") for name in NUMBERS}
    return pick(rng, {}, {}, dict.fromkeys([*NUMBERS, "branch"], "f4"), narrow, narrow | small, mixed)


def scaler(rng):
    def flag():
        return bool(rng.integers(2))

    return pick(
        rng,
        preprocessing.StandardScaler(),
        preprocessing.StandardScaler(with_mean=False, with_std=pick(rng, True, True, False)),
        preprocessing.MinMaxScaler(pick(rng, (0, 1), (-1, 0.7)), clip=flag()),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(with_centering=flag(), unit_variance=flag()),
        preprocessing.PowerTransformer(pick(rng, "yeo-johnson", "yeo-johnson", "box-cox"), standardize=flag()),
        preprocessing.QuantileTransformer(n_quantiles=30, output_distribution=pick(rng, "uniform", "normal")),
        preprocessing.FunctionTransformer(
            pick(rng, None, np.log1p, np.log1p, np.log, np.sqrt, np.negative, np.arcsinh, np.tanh, np.floor, np.cbrt),
            feature_names_out="one-to-one",
        ),
    )


def imputer(rng):
    strategy, gap = pick(rng, "mean", "median", "most_frequent", "constant"), pick(rng, np.nan, np.nan, np.nan, 0, 1)
    fill = pick(rng, None, -1, 7) if strategy == "constant" else None
    return impute.SimpleImputer(
        missing_values=gap, strategy=strategy, fill_value=fill, add_indicator=rng.random() < 0.4
    )


def discretiser(rng):
    encode, dtype = pick(rng, "ordinal", "onehot", "onehot-dense"), pick(rng, None, None, np.float32)
    bins = preprocessing.KBinsDiscretizer(4, encode=encode, strategy=pick(rng, "uniform", "quantile"), dtype=dtype)
    return pick(rng, bins, bins, preprocessing.Binarizer(threshold=pick(rng, 0.0, 0.1, 1.0)))


def encoder(rng):
    rare = pick(rng, {}, {}, {"min_frequency": 8}, {"max_categories": 3})
    one_hot = preprocessing.OneHotEncoder(
        handle_unknown=pick(rng, "ignore", "ignore", "infrequent_if_exist", "error"),
        drop=pick(rng, None, None, "first", "if_binary"),
        sparse_output=bool(rng.integers(2)),
        dtype=pick(rng, np.float64, np.float64, np.float32, np.int8),
        **rare,
    )
    unknown = pick(rng, -1, np.nan, None)
    ordinal = preprocessing.OrdinalEncoder(
        handle_unknown="error" if unknown is None else "use_encoded_value",
        unknown_value=unknown,
        encoded_missing_value=pick(rng, np.nan, -2),
        dtype=pick(rng, np.float64, np.float32, np.int32),
        **rare,
    )
    return pick(rng, one_hot, one_hot, ordinal, preprocessing.TargetEncoder(smooth=pick(rng, "auto", 3.0), cv=2))


def selector(rng):
    trees = ensemble.ExtraTreesRegressor(2, max_depth=5, random_state=0)
    return pick(
        rng,
        feature_selection.VarianceThreshold(0.02),
        feature_selection.SelectPercentile(feature_selection.f_regression, percentile=70),
        feature_selection.SelectFromModel(trees, threshold="0.3*mean"),
    )


def chained(steps):
    return Pipeline([(f"s{place}", step) for place, step in enumerate(steps)]) if steps else "passthrough"


def for_numbers(rng, depth=1):
    if depth and rng.random() < 0.15:
        flags = impute.MissingIndicator(features=pick(rng, "all", "missing-only"), sparse=pick(rng, "auto", True))
        parts = [("a", for_numbers(rng, 0)), ("b", pick(rng, flags, "drop", for_numbers(rng, 0)))]
        return FeatureUnion(parts, transformer_weights=pick(rng, None, {"a": 0.3}, {"b": -2}))
    steps = [scaler(rng) for _ in range(pick(rng, 0, 1, 1, 1, 2))]
    if rng.random() < 0.7:
        steps.insert(pick(rng, 0, 0, len(steps)), imputer(rng))
    if rng.random() < 0.2:
        steps += [discretiser(rng), *[encoder(rng)] * (rng.random() < 0.2)]
    return chained(steps)


def for_categories(rng, is_text):
    gap = pick(rng, np.nan, np.nan, pd.NA, "?") if is_text else pick(rng, np.nan, 0)
    strategy = pick(rng, "constant", "most_frequent")
    filler = impute.SimpleImputer(missing_values=gap, strategy=strategy, add_indicator=rng.random() < 0.3)
    return chained([filler] * (rng.random() < 0.5) + [encoder(rng)] + [scaler(rng)] * (rng.random() < 0.2))


def some(rng, names):
    return rng.choice(names, rng.integers(1, len(names) + 1), replace=False).tolist()


def for_table(rng, labels):
    """`labels` has what selects each column, by its name."""
    parts = [
        ("gappy", for_numbers(rng), some(rng, GAPPY + WHOLE[:1])),
        ("whole", for_numbers(rng), some(rng, WHOLE)),
        (
            "codes",
            pick(rng, "drop", for_categories(rng, False), for_categories(rng, False)),
            some(rng, [*CODES, "rate"]),
        ),
    ]
    if "state" in labels:
        parts += [("texts", for_categories(rng, True), some(rng, TEXTS)), ("again", for_categories(rng, True), ["job"])]
        parts.append(("rest", "drop", TEXTS))
    return ColumnTransformer(
        [(name, step, [labels[column] for column in columns]) for name, step, columns in parts],
        remainder=pick(rng, "drop", "passthrough", scaler(rng)),
        sparse_threshold=pick(rng, 0, 0.3, 1),
        transformer_weights=pick(rng, None, None, None, {"whole": 2.5}),
    )


def forest(rng, is_classifier):
    xgboost, lightgbm = (XGBClassifier, LGBMClassifier) if is_classifier else (XGBRegressor, LGBMRegressor)
    kind = "Classifier" if is_classifier else "Regressor"
    return pick(
        rng,
        *[xgboost(**SMALL_XGBOOST)] * 3,
        xgboost(**SMALL_XGBOOST, missing=pick(rng, 0, -1.0, 0.1)),
        lightgbm(**QUIET_LIGHTGBM),
        lightgbm(
            **QUIET_LIGHTGBM, **pick(rng, {"zero_as_missing": True}, {"linear_tree": True}, {"use_missing": False})
        ),
        (CatBoostClassifier if is_classifier else CatBoostRegressor)(**QUIET_CATBOOST),
        getattr(ensemble, pick(rng, "RandomForest", "ExtraTrees") + kind)(4, max_depth=7, random_state=0),
        getattr(ensemble, "HistGradientBoosting" + kind)(max_iter=6, min_samples_leaf=3),
    )


def as_given(frame, dtypes, as_array):
    frame = frame.astype(dtypes)
    return frame.drop(columns=TEXTS).to_numpy() if as_array else frame


@cache
def random_pipeline(seed):
    """A fitted one, the frame that it was fitted on, and what turns such a frame into its rows."""
    rng = np.random.default_rng(seed)
    frame, score = loans(rng)
    # For the steps that shuffle.
    np.random.seed(seed)
    while True:
        dtypes, as_array, n_classes = random_dtypes(rng), rng.random() < 0.25, pick(rng, 0, 2, 2, 3)
        names = [name for name in frame if not (as_array and name in TEXTS)]
        labels = {name: place if as_array or seed % 3 == 0 else name for place, name in enumerate(names)}
        first = for_numbers(rng) if as_array and rng.random() < 0.5 else for_table(rng, labels)
        later = [pick(rng, scaler, imputer, selector)(rng) for _ in range(pick(rng, 0, 0, 1, 2))]
        last = forest(rng, n_classes > 0)
        steps = [("first", first), *((f"later{place}", step) for place, step in enumerate(later)), ("last", last)]
        pipeline = Pipeline(steps)
        if n_classes and rng.random() < 0.2:
            imblearn = pytest.importorskip("imblearn", exc_type=ImportError)
            sampler = imblearn.under_sampling.RandomUnderSampler(random_state=0)
            pipeline = imblearn.pipeline.Pipeline([steps[0], ("sampler", sampler), *steps[1:]])
        y = np.digitize(score, np.quantile(score, [0.4, 0.75][: n_classes - 1])) if n_classes else score
        try:
            with quietly():
                if rng.random() < 0.3:
                    pipeline.set_output(transform="pandas")
                pipeline.fit(as_given(frame, dtypes, as_array), y).predict(as_given(frame, dtypes, as_array))
        except LIBRARY_ERRORS:
            # Not every draw makes sense: Box-Cox of a negative number, say.
            continue
        if not (getattr(last, "linear_tree", False) and any(word in repr(steps) for word in ("Power", "Quantile"))):
            return pipeline, frame, dtypes, as_array
