"""Sparse rows on the CPU engine, which reads only the columns that splits read."""

from dataclasses import replace

import lightgbm
import numpy as np
import pytest
import scipy.sparse
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import IsolationForest, RandomForestClassifier, VotingClassifier
from sklearn.multioutput import MultiOutputRegressor

import filbert
from filbert.engines.cpu.sparse import rare_columns, reader
from filbert.engines.cpu.sparse.layout import LOOKS_AT_ONCE
from filbert.errors import EngineUnusableError
from filbert.forest import Forest
from filbert.model import Model
from qa.support.cases import trained
from qa.support.cases.case import compare
from qa.support.random_forests import KINDS, ensemble_of_kind, probing_rows, random_ensemble
from tests.engines.kernels import assert_close


@pytest.fixture(params=["narrow matrix", "walk"])
def way(request, monkeypatch):
    monkeypatch.setattr(reader, "COLUMN_WORK", 1e9 if request.param == "walk" else 0)
    monkeypatch.setattr(reader, "CACHED_BYTES", 1)
    monkeypatch.setattr(reader, "WALKED_BYTES", 1)
    monkeypatch.setattr("filbert.engines.cpu.sparse.plan.GROUP_BYTES", 1)
    return request.param


def thinned(rows, seed=0):
    """Half the cells are stored, zeros and NaN among them, in no order."""
    rng = np.random.default_rng(seed)
    columns = rng.random(rows.shape).argsort(axis=1)
    is_kept = rng.random(rows.shape) < rng.random((len(rows), 1))
    values, pointers = np.take_along_axis(rows, columns, 1), np.append(0, is_kept.sum(axis=1).cumsum())
    return scipy.sparse.csr_array((values[is_kept], columns[is_kept], pointers), rows.shape)


def wide_pair(seed=0):
    model = Model.around(random_ensemble(seed, n_features=900))
    return Forest(model, "cpu", 1), Forest(model, "numpy"), thinned(probing_rows(model.ensemble, 30))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", [*KINDS, "zero_missing_in_all_plain"])
def test_random_forests_agree_with_the_numpy_engine(way, kind, dtype):
    ensemble = ensemble_of_kind(kind.removeprefix("zero_missing_in_all_"))
    if kind.startswith("zero_missing_in_all_"):
        columns = replace(ensemble.columns, zero_is_missing=~ensemble.columns.zero_is_missing)
        ensemble = replace(ensemble, columns=columns)
    rows = thinned(probing_rows(ensemble, 150 if ensemble.n_features > 100 else 1100, dtype))
    base = np.random.default_rng(0).standard_normal((rows.shape[0], ensemble.n_outputs))
    for absent_is_missing in (False, True):
        model = Model.around(ensemble)
        model = replace(model, features=replace(model.features, absent_is_missing=absent_is_missing))
        forest, reference = Forest(model, "cpu", 2), Forest(model, "numpy")
        assert_array_equal(forest.apply(rows), reference.apply(rows))
        assert_close(forest.predict_value(rows, base_margin=base), reference.predict_value(rows, base_margin=base))
        for few in (rows[:0], rows[:1], rows[:70]):
            assert_close(forest.predict_margin(few), reference.predict_margin(few))
            assert_close(forest.predict_per_tree(few), reference.predict_per_tree(few))
        assert forest._runner.cpu.sparse_readers or kind in ("no_trees", "single_leaves", "linear")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name",
    [
        *("xgb_binary", "xgb_sparse_training", "xgb_missing_tenth", "lgb_multiclass", "lgb_zero_as_missing"),
        *("lgb_categorical", "sk_boosted_multiclass", "sk_isolation", "cat_nan_above"),
    ],
)
def test_answers_are_the_librarys(way, name, dtype):
    case = trained(name)
    rows = scipy.sparse.csr_matrix(case.rows(dtype))
    rows.data[::11] = 0
    compare(filbert.load(case.source, "cpu"), rows, case.answers(rows))


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(4, random_state=0),
        IsolationForest(n_estimators=5, random_state=0),
        lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1),
        xgboost.XGBClassifier(n_estimators=5, max_depth=2, n_jobs=1),
        CalibratedClassifierCV(RandomForestClassifier(4, random_state=0), method="isotonic", cv=2),
        VotingClassifier(
            [
                ("absent is missing", xgboost.XGBClassifier(n_estimators=5, max_depth=2, n_jobs=1)),
                ("absent is zero", lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)),
            ],
            voting="soft",
        ),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_counts_of_words_get_the_librarys_labels_even_where_votes_tie(way, estimator):
    rng = np.random.default_rng(0)
    places = np.arange(900).repeat(12), rng.zipf(1.3, 900 * 12) % 2000
    words = scipy.sparse.csr_matrix((np.ones(900 * 12, np.float32), places), (900, 2000))
    forest = filbert.load(estimator.fit(words[:300], rng.integers(3, size=300)), "cpu")
    for rows in (words, words.tocsc(), words.tocoo(), words.astype(np.int64)):
        assert_array_equal(forest.predict(rows), estimator.predict(words))
    if hasattr(estimator, "predict_proba"):
        for rows in (words, words[:1]):
            assert_allclose(forest.predict_proba(rows), estimator.predict_proba(rows), atol=1e-5)
    assert forest._runner.cpu.sparse_readers[0]._walks == (way == "walk")


def test_explanations_have_a_value_for_every_column(way):
    forest, reference, rows = wide_pair()
    assert_close(forest.shap_values(rows), reference.shap_values(rows))
    assert_close(forest.shap_interaction_values(rows[:1]), reference.shap_interaction_values(rows[:1]))


@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
def test_repeated_cells_add_up_and_are_left_alone(way, dtype):
    forest, reference, rows = wide_pair()
    values = np.random.default_rng(0).integers(-2, 3, 2 * rows.nnz).astype(dtype)
    twice = scipy.sparse.csr_array((values, rows.indices.repeat(2), 2 * rows.indptr), rows.shape)
    assert_array_equal(forest.apply(twice), reference.apply(twice.toarray()))
    assert twice.nnz == 2 * rows.nnz


@pytest.mark.parametrize(
    ("part", "place", "value"),
    [("indices", 3, 900), ("indices", 3, -1), ("indices", 3, 2**32), ("indptr", 4, 10**9), ("indptr", -1, 10**9)],
)
def test_a_damaged_matrix_is_refused(part, place, value):
    forest, _, rows = wide_pair()
    setattr(rows, part, getattr(rows, part).astype(np.int64 if value == 2**32 else np.int32))
    getattr(rows, part)[place] = value
    with pytest.raises(filbert.InputError, match="damaged sparse matrix"):
        forest.predict(rows)


@pytest.mark.parametrize("module", ["reader", "engine"])
def test_a_kernel_that_cannot_be_used_costs_only_speed(module, monkeypatch, caplog):
    monkeypatch.setattr(reader, "CELLS_WORK", 0)

    def refuse(*_):
        raise EngineUnusableError("too large")

    name = "load_kernel" if module == "reader" else "bind_sparse"
    monkeypatch.setattr(f"filbert.engines.cpu.sparse.{module}.{name}", refuse)
    forest, reference, rows = wide_pair()
    forest = filbert.Forest(forest.model, "auto")
    for _ in range(2):
        assert_allclose(forest.predict(rows), reference.predict(rows), atol=1e-6)
    assert caplog.text.count("not the cpu engine: too large") == 1


def test_a_forest_too_large_for_compact_nodes(monkeypatch):
    monkeypatch.setattr("filbert.engines.cpu.sparse.plan.MOST_COMPACT_DISTANCE", 0)
    monkeypatch.setattr(reader, "CELLS_WORK", 0)
    forest, reference, rows = wide_pair()
    assert_array_equal(forest.apply(rows), reference.apply(rows))
    assert forest._runner.cpu.sparse_readers[0]._walks


def test_a_wrapper_explains_whole_rows(way):
    rng = np.random.default_rng(0)
    rows = scipy.sparse.random(200, 300, 0.05, "csr", np.float32, 0)
    estimator = MultiOutputRegressor(xgboost.XGBRegressor(n_estimators=2, max_depth=2, n_jobs=1))
    estimator.fit(rows, rng.random((200, 2)))
    forest, reference = filbert.load(estimator, "cpu"), filbert.load(estimator, "numpy")
    assert_close(forest.shap_values(rows), reference.shap_values(rows))
    assert_close(forest.shap_interaction_values(rows[:1]), reference.shap_interaction_values(rows[:1]))
    assert_array_equal(forest.apply(rows), reference.apply(rows))


@pytest.mark.parametrize("kind", ["plain", "binary", "multiclass", "vector_leaves", "missing_zero"])
@pytest.mark.parametrize("absent_is_missing", [False, True])
def test_no_bit_depends_on_which_columns_are_rare(kind, absent_is_missing, monkeypatch):
    monkeypatch.setattr(reader, "COLUMN_WORK", 1e9)
    monkeypatch.setattr(rare_columns, "LOOK_WORK", 1e9)
    monkeypatch.setattr("filbert.engines.cpu.sparse.plan.MOST_IN_GROUP", 8)
    options = KINDS[kind] | {"n_trees": 21, "n_features": 300, "chain": 0.8, "max_depth": 30}
    ensemble = random_ensemble(0, **options)
    model = Model.around(ensemble)
    model = replace(model, features=replace(model.features, absent_is_missing=absent_is_missing))
    for dtype in np.float32, np.float64:
        rows, answers = thinned(probing_rows(ensemble, 200, dtype)), []
        leaves = Forest(model, "numpy").apply(rows)
        for n_common, crown_share in (0, 2), (100, 2), (100, 0), (300, 0.1):
            monkeypatch.setattr(rare_columns, "MOST_COMMON_COLUMNS", n_common)
            monkeypatch.setattr("filbert.engines.cpu.sparse.plan.LEAST_CROWN_SHARE", crown_share)
            forest = Forest(model, "cpu", 1)
            assert_array_equal(forest.apply(rows), leaves)
            assert forest._runner.cpu.sparse_readers[0]._walks
            answers.append(forest.predict_margin(rows))
            assert_array_equal(answers[-1], answers[0])


def test_rows_that_store_far_more_rare_columns_than_expected(monkeypatch):
    monkeypatch.setattr(reader, "COLUMN_WORK", 1e9)
    monkeypatch.setattr(rare_columns, "MOST_COMMON_COLUMNS", 0)
    ensemble = random_ensemble(0, n_trees=150, n_features=6000, max_depth=9)
    model, dense = Model.around(ensemble), probing_rows(ensemble, 40)
    assert len(ensemble.columns.feature) > LOOKS_AT_ONCE
    for rows in scipy.sparse.csr_array(dense), thinned(dense):
        assert_array_equal(Forest(model, "cpu", 1).apply(rows), Forest(model, "numpy").apply(rows))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_full_rows_among_others(dtype):
    forest = Forest(Model.around(random_ensemble(0)), "cpu", 1)
    dense = (5 * np.random.default_rng(0).standard_normal((200, 6))).round().astype(dtype)
    rows = scipy.sparse.csr_array(dense)
    backwards = scipy.sparse.csr_array(dense[:, ::-1])
    backwards.indices = 5 - backwards.indices
    for held in rows, backwards:
        assert_array_equal(forest.apply(held), forest.apply(dense))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_columns_and_coordinates_in_any_order(way, dtype):
    forest, _, _ = wide_pair()
    dense = np.random.default_rng(0).integers(-2, 3, (1100, 900)).astype(dtype)
    rows = scipy.sparse.csr_array(dense)
    by_column, backwards = rows.tocsc(), scipy.sparse.csc_array(dense[::-1])
    backwards.indices = 1099 - backwards.indices
    parts = np.stack([by_column.data - 1, np.ones_like(by_column.data)], 1).ravel()
    twice = scipy.sparse.csc_array((parts, by_column.indices.repeat(2), 2 * by_column.indptr))
    for held in by_column, backwards, twice, scipy.sparse.coo_array(dense), by_column.tocoo():
        assert_array_equal(forest.apply(held), forest.apply(rows))
    for size in 0, 1, 1100:
        for held in rows[:size].tocsc(), scipy.sparse.coo_array(dense[:size]):
            assert_array_equal(forest.predict(held), forest.predict(rows[:size]), strict=True)
