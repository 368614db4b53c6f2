"""Treelite opens each checkpoint that `filbert add` stores, and the stored version answers as its estimator does."""

import numpy as np
import pytest
import treelite
from numpy.testing import assert_allclose
from sklearn import ensemble, tree

import filbert
from filbert.repository.addition import add_model
from filbert.repository.interface import Interface

ROWS = np.random.default_rng(0).integers(-40, 40, (150, 3)) / 8
ROWS[:, 2] = np.arange(len(ROWS)) % 4
GAPPY = np.where(np.arange(ROWS.size).reshape(ROWS.shape) % 7 == 0, np.nan, ROWS)
VALUES = ROWS[:, 0] + ROWS[:, 1] + 6 * (ROWS[:, 2] % 2)
TARGETS = {
    "values": VALUES,
    "counts": np.abs(VALUES),
    "two values": np.c_[VALUES, ROWS[:, 0]],
    "binary": VALUES > 3,
    "words": np.array(["low", "middle", "high"])[np.digitize(VALUES, [0, 5])],
    "two labels": np.c_[VALUES > 3, np.digitize(ROWS[:, 0], [-2, 2])],
    "none": None,
}
THREE, HISTOGRAM = {"n_estimators": 3}, {"max_iter": 3}
CASES = [
    *((kind, {}, "values", ROWS) for kind in (tree.DecisionTreeRegressor, tree.ExtraTreeRegressor)),
    *((kind, {}, "words", ROWS) for kind in (tree.DecisionTreeClassifier, tree.ExtraTreeClassifier)),
    (tree.DecisionTreeRegressor, {"min_samples_split": 1000}, "values", ROWS),
    (ensemble.RandomForestRegressor, THREE, "values", GAPPY),
    (ensemble.RandomForestClassifier, THREE, "binary", GAPPY),
    (ensemble.RandomForestClassifier, THREE, "two labels", ROWS),
    (ensemble.ExtraTreesRegressor, THREE, "two values", ROWS),
    (ensemble.ExtraTreesClassifier, THREE, "words", ROWS),
    (ensemble.GradientBoostingRegressor, THREE, "values", ROWS),
    (ensemble.GradientBoostingClassifier, THREE, "binary", ROWS),
    (ensemble.GradientBoostingClassifier, THREE, "words", ROWS),
    (ensemble.GradientBoostingClassifier, THREE | {"loss": "exponential"}, "binary", ROWS),
    (ensemble.HistGradientBoostingRegressor, HISTOGRAM | {"loss": "poisson"}, "counts", GAPPY),
    (ensemble.HistGradientBoostingRegressor, HISTOGRAM | {"categorical_features": [2]}, "values", GAPPY),
    (ensemble.HistGradientBoostingClassifier, HISTOGRAM, "binary", GAPPY),
    (ensemble.HistGradientBoostingClassifier, HISTOGRAM | {"categorical_features": [2]}, "words", GAPPY),
    (ensemble.IsolationForest, THREE, "none", ROWS),
    (ensemble.IsolationForest, THREE | {"max_features": 2}, "none", ROWS),
]


def stored_checkpoint(source, repository):
    return add_model(source, repository, "model", Interface()) / "checkpoint.tl"


def check_same(got, expected):
    if isinstance(expected, list):
        for pair in zip(got, expected, strict=True):
            check_same(*pair)
    elif expected.dtype.kind == "f":
        assert_allclose(got, expected, rtol=1e-12, atol=1e-12)
    else:
        assert got.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("kind", "options", "target", "rows"), CASES, ids=[f"{kind.__name__}-{target}" for kind, _, target, _ in CASES]
)
def test_an_estimators_checkpoint(kind, options, target, rows, tmp_path):
    estimator = kind(**options, random_state=0).fit(rows, TARGETS[target])
    path = stored_checkpoint(estimator, tmp_path)
    forest = filbert.load(path, "numpy")
    for method in ("predict", "predict_proba", "decision_function", "score_samples"):
        if hasattr(estimator, method):
            check_same(getattr(forest, method)(rows), getattr(estimator, method)(rows))

    model = treelite.Model.deserialize(path)
    assert (model.num_tree, model.num_feature) == (forest.n_trees, 3)
    assert model.serialize_bytes() == path.read_bytes()
    margins, values = forest.predict_margin(rows), forest.predict_value(rows)
    check_same(treelite.gtil.predict(model, rows, nthread=1, pred_margin=True).reshape(margins.shape), margins)
    got = treelite.gtil.predict(model, rows, nthread=1).reshape(values.shape)
    if model.get_header_accessor().get_field("postprocessor") in ("softmax", "exponential_standard_ratio"):
        # Treelite takes a softmax in float32, and holds an isolation forest's usual depth as one.
        assert_allclose(got, values, rtol=np.finfo(np.float32).eps)
    else:
        check_same(got, values)


@pytest.mark.parametrize("as_file", [False, True])
def test_treelites_own_model_is_stored_unchanged(as_file, tmp_path):
    estimator = ensemble.RandomForestRegressor(**THREE, random_state=0).fit(ROWS, VALUES)
    model = treelite.sklearn.import_model(estimator)
    model.serialize(tmp_path / "given.tl")
    path = stored_checkpoint(tmp_path / "given.tl" if as_file else model, tmp_path / "repository")
    assert treelite.Model.deserialize(path).dump_as_json() == model.dump_as_json()
    check_same(filbert.load(path, "numpy").predict(ROWS), estimator.predict(ROWS))
