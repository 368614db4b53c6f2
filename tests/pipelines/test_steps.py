"""Last steps with rules of their own, SHAP values by column, and the steps that are refused."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn import feature_selection, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, IsolationForest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import DMatrix, XGBRegressor

import filbert
from filbert.model.steps.operations import FUNCTIONS
from filbert.readers import export_model
from tests.pipelines.asking import assert_same, with_cell
from tests.pipelines.training import GAPPY, QUIET_CATBOOST, QUIET_LIGHTGBM, SMALL_XGBOOST, WHOLE, loans, quietly

FRAME, SCORE = loans(np.random.default_rng(1))
FRESH = pd.concat([FRAME, with_cell(loans(np.random.default_rng(2))[0], "job", "unseen")])


def fit(*steps, rows=FRAME, **options):
    with quietly():
        return make_pipeline(*steps).fit(rows, SCORE, **options)


def check(pipeline, rows, tmp_path):
    assert_same(filbert.load(pipeline, "cpu"), pipeline, rows)
    assert_same(filbert.load(export_model(pipeline, tmp_path).path, "numpy"), pipeline, rows)


def columns(*parts, output="default"):
    steps = make_column_transformer(*parts, verbose_feature_names_out=False, sparse_threshold=0)
    return steps.set_output(transform=output)


def test_native_categories_after_an_encoder(tmp_path):
    def steps():
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
        bins = preprocessing.KBinsDiscretizer(6, encode="ordinal")
        return columns((encoder, ["job", "state"]), (make_pipeline(FunctionTransformer(np.log), bins), ["amount"]))

    lightgbm = LGBMRegressor(**QUIET_LIGHTGBM, min_data_per_group=2, cat_smooth=1)
    pipelines = [
        fit(steps(), XGBRegressor(**SMALL_XGBOOST, feature_types=["c"] * 3, enable_categorical=True)),
        fit(steps(), lightgbm, lgbmregressor__categorical_feature=[0, 1, 2]),
        fit(steps(), HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=3, categorical_features=[0, 1, 2])),
    ]
    for place, pipeline in enumerate(pipelines):
        assert filbert.load(pipeline, "numpy").model.ensemble.columns.categorical.all()
        check(pipeline, FRESH, tmp_path / str(place))


@pytest.mark.parametrize(
    "last",
    [
        XGBRegressor(**SMALL_XGBOOST, enable_categorical=True),
        LGBMRegressor(**QUIET_LIGHTGBM, min_data_per_group=2, cat_smooth=1),
        HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=3),
    ],
    ids=["xgboost", "lightgbm", "histogram"],
)
def test_pandas_categories_that_pass_through(last, tmp_path):
    steps = columns((StandardScaler(), GAPPY), ("passthrough", ["grade", "age", "branch"]), output="pandas")
    rows = FRAME.astype({"grade": "category", "branch": "category"})
    reordered = rows.assign(branch=rows["branch"].cat.reorder_categories([400, 3, 11, 7]))
    check(fit(steps, last, rows=rows), reordered, tmp_path)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_catboost_counts_the_categories_that_steps_fill_in(output, tmp_path):
    filled = SimpleImputer(strategy="constant", fill_value="none")
    powers = make_pipeline(SimpleImputer(), preprocessing.PowerTransformer())
    parts = (filled, ["state"]), ("passthrough", ["job", "branch"]), (powers, GAPPY)
    one_hot = OneHotEncoder(sparse_output=False, categories=[list(range(50))])
    last = CatBoostRegressor(**QUIET_CATBOOST | {"iterations": 30}, cat_features=[0, 1, 2], max_ctr_complexity=3)
    pipeline = fit(columns(*parts, (one_hot, ["debts"]), output=output), last)
    check(pipeline, FRESH, tmp_path)
    forest = filbert.load(pipeline, "cpu")
    assert forest.model.features.derivation.first.n_features < pipeline[-1].n_features_in_
    np.testing.assert_allclose(forest.shap_values(FRESH[:9]).sum(axis=2)[:, 0], pipeline.predict(FRESH[:9]), atol=1e-6)


def test_catboost_hashes_the_codes_of_an_encoder(tmp_path):
    encoder = OrdinalEncoder(dtype=int, handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2)
    steps = columns((encoder, ["job", "state"]), ("passthrough", GAPPY), output="pandas")
    check(fit(steps, CatBoostRegressor(**QUIET_CATBOOST, cat_features=["job", "state"])), FRESH, tmp_path)


def test_catboost_needs_no_category_that_it_never_splits_on(tmp_path):
    rows = FRAME.assign(job="the same")
    steps = columns(("passthrough", ["job"]), (StandardScaler(), GAPPY))
    check(fit(steps, CatBoostRegressor(**QUIET_CATBOOST, cat_features=[0]), rows=rows), FRESH, tmp_path)


def test_linear_leaves_get_the_very_values(tmp_path):
    logs = make_pipeline(FunctionTransformer(np.log1p), StandardScaler())
    steps = columns((logs, WHOLE), (SimpleImputer(), GAPPY), (OneHotEncoder(handle_unknown="ignore"), ["state"]))
    pipeline = fit(steps, LGBMRegressor(**QUIET_LIGHTGBM, linear_tree=True))
    assert_same(filbert.load(export_model(pipeline, tmp_path).path, "numpy"), pipeline, FRESH)


def test_every_monotone_function(tmp_path):
    rows = pd.DataFrame({"x": np.random.default_rng(0).uniform(-3, 3, len(FRAME))})
    steps = columns(*((FunctionTransformer(getattr(np, name)), ["x"]) for name in FUNCTIONS))
    pipeline = fit(steps, XGBRegressor(**SMALL_XGBOOST | {"n_estimators": 30}, colsample_bytree=0.1), rows=rows)
    around = pd.concat([np.nextafter(rows, -4), rows, np.nextafter(rows, 4)])
    check(pipeline, around, tmp_path)
    assert_same(filbert.load(pipeline, "numpy"), pipeline, around.astype("f4"))


def test_nested_frozen_and_idle_steps_before_an_isolation_forest():
    rows = FRAME[WHOLE]
    selector = feature_selection.RFE(DecisionTreeRegressor(), n_features_to_select=2)
    inner = Pipeline([("none", None), ("select", selector), ("last", IsolationForest(n_estimators=5))])
    pipeline = fit("passthrough", FrozenEstimator(StandardScaler().fit(rows)), inner, rows=rows)
    forest = filbert.load(pipeline, "numpy")
    assert forest.feature_names == tuple(WHOLE)
    np.testing.assert_array_equal(forest.predict(FRESH[WHOLE]), pipeline.predict(FRESH[WHOLE]))
    np.testing.assert_allclose(forest.score_samples(FRESH[WHOLE]), pipeline.score_samples(FRESH[WHOLE]))


def test_a_one_hot_group_is_one_column_however_many_categories_it_has():
    rows = pd.DataFrame({"shop": [f"shop {n}" for n in np.argsort(np.argsort(SCORE)) // 4]})
    shops = [f"shop {n}" for n in range(4000)]
    pipeline = fit(OneHotEncoder(categories=[shops]), XGBRegressor(**SMALL_XGBOOST), rows=rows)
    forest = filbert.load(pipeline, "cpu")
    assert (pipeline[-1].n_features_in_, forest.model.ensemble.n_features) == (4000, 1)
    assert_same(forest, pipeline, pd.DataFrame({"shop": shops}))


def test_scaled_columns_have_the_librarys_own_shap_values():
    pipeline = fit(columns((StandardScaler(), GAPPY[::-1])), XGBRegressor(**SMALL_XGBOOST))
    expected = pipeline[-1].get_booster().predict(DMatrix(pipeline[0].transform(FRAME)), pred_contribs=True)
    values = filbert.load(pipeline, "cpu").shap_values(FRAME)[:, 0]
    places = [*FRAME.columns.get_indexer(GAPPY[::-1]), -1]
    np.testing.assert_allclose(values[:, places], expected, atol=1e-5)
    assert not np.delete(values, places, axis=1).any()


@pytest.mark.parametrize("engine", ["numpy", "cpu"])
def test_all_that_comes_of_a_column_is_one_player_in_shap_values(engine):
    rows = FRAME[["state", "income", "age"]]
    parts = (OneHotEncoder(), ["state"]), (SimpleImputer(add_indicator=True), ["income"]), ("passthrough", ["age"])
    pipeline = fit(columns(*parts), DecisionTreeRegressor(max_depth=8, random_state=0), rows=rows)
    tree, owner = pipeline[-1].tree_, [0] * 6 + [1, 1, 2]
    assert len(owner) == tree.n_features and {6, 7} < set(tree.feature)

    def worth(row, players, node=0):
        children = [tree.children_left[node], tree.children_right[node]]
        if children[0] < 0:
            return tree.value[node].item()
        if owner[tree.feature[node]] in players:
            return worth(row, players, children[int(np.float32(row[tree.feature[node]]) > tree.threshold[node])])
        return np.average([worth(row, players, child) for child in children], weights=tree.n_node_samples[children])

    def shapley(row, player):
        orders = itertools.permutations(range(3))
        before = [order[: order.index(player)] for order in orders]
        return sum(worth(row, (*others, player)) - worth(row, others) for others in before) / math.factorial(3)

    forest, some = filbert.load(pipeline, engine), pd.concat([rows[:2], rows[rows["income"].isna()][:2]])
    expected = [[shapley(row, player) for player in range(3)] for row in pipeline[0].transform(some)]
    np.testing.assert_allclose(forest.shap_values(some)[:, 0, :-1], expected, atol=1e-9)
    np.testing.assert_allclose(forest.shap_interaction_values(some).sum(axis=3), forest.shap_values(some), atol=1e-9)


class Doubled(StandardScaler):
    def transform(self, X):
        return 2 * super().transform(X)


class Renamed(StandardScaler):
    """Changes nothing."""


class Shifted(preprocessing.QuantileTransformer):
    def _transform_col(self, *arguments, **options):
        return super()._transform_col(*arguments, **options) + 1


def test_a_subclass_that_changes_nothing_is_compiled(tmp_path):
    check(fit(Renamed(), DecisionTreeRegressor(), rows=FRAME[WHOLE]), FRESH[WHOLE], tmp_path)


@pytest.mark.parametrize(
    ("step", "last", "message"),
    [
        (PCA(2), None, r"step 'pca' \(PCA\) is not supported"),
        (preprocessing.Normalizer(), None, r"step 'normalizer' \(Normalizer\) is not supported"),
        (columns((make_pipeline(KNNImputer()), WHOLE)), None, "'columntransformer__pipeline__knnimputer'"),
        (FunctionTransformer(np.sin), None, r"\(FunctionTransformer\) calls 'sin'"),
        (FunctionTransformer(lambda X: X), None, r"\(FunctionTransformer\) calls '<lambda>'"),
        (Doubled(), None, r"\(Doubled\) overrides StandardScaler's transform"),
        (Shifted(n_quantiles=9), None, r"\(Shifted\) overrides QuantileTransformer's _transform_col"),
        (StandardScaler().set_output(transform="polars"), None, "StandardScaler is set to give polars frames"),
        (make_union(StandardScaler(copy=False), "passthrough"), None, "standardscaler' has copy=False"),
        (StandardScaler(), KNeighborsRegressor(), r"step 'kneighborsregressor' \(KNeighborsRegressor\): "),
        (StandardScaler(), StandardScaler(), r"step 'standardscaler-2' \(StandardScaler\): "),
        (
            preprocessing.PowerTransformer(),
            LGBMRegressor(**QUIET_LIGHTGBM, linear_tree=True),
            r"\(PowerTransformer\) cannot come before the linear leaves",
        ),
    ],
)
def test_refusals_name_the_step(step, last, message):
    pipeline = fit(step, last or DecisionTreeRegressor(), rows=FRAME[WHOLE].copy())
    with pytest.raises(filbert.UnsupportedModelError, match=message):
        filbert.load(pipeline)


def test_an_unfitted_step_is_named():
    pipeline = make_pipeline(StandardScaler(), DecisionTreeRegressor().fit(FRAME[WHOLE], SCORE))
    with pytest.raises(filbert.ModelError, match=r"\(StandardScaler\) is not fitted"):
        filbert.load(pipeline)


@pytest.mark.parametrize("kind", [StandardScaler, SimpleImputer])
def test_a_release_that_computes_otherwise_is_refused(kind, monkeypatch):
    pipeline, transform = fit(kind(), DecisionTreeRegressor(), rows=FRAME[GAPPY]), kind.transform
    monkeypatch.setattr(kind, "transform", lambda self, X: np.nextafter(transform(self, X), np.inf))
    with pytest.raises(filbert.UnsupportedModelError, match=rf"\({kind.__name__}\) .* cannot be reproduced"):
        filbert.load(pipeline)
