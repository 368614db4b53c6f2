"""The backend's tensors for a wrapped model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, multioutput
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import FixedThresholdClassifier

import filbert
from filbert.backend.outputs import FURTHER_OUTPUTS, base_margin_offer
from filbert.readers import export_model, read_model
from qa.support.models import write_model
from tests.backend.fake_triton import Request, Served
from tests.wrappers.training import CLASSIFIERS, fit, fitted, table

X, Y = table(2)
ROWS = X.astype(np.float32)


def served(estimator, folder, outputs=(), kind="CPU", **parameters):
    export_model(estimator, folder / "1")
    text = "".join(f'output [{{ name: "{name}" }}]\n' for name in outputs)
    return Served(write_model(folder, None, text, **parameters), kind)


@pytest.mark.parametrize("kind", ["CPU", "GPU"])
@pytest.mark.parametrize("name", ["xgboost", "forest"])
def test_every_output_of_calibrated_folds_under_a_threshold(name, kind, cupy, tmp_path):
    folds = CalibratedClassifierCV(CLASSIFIERS[name](2), method="isotonic", cv=2)
    estimator = fit(FixedThresholdClassifier(folds, threshold=0.3), X, Y)
    model = served(estimator, tmp_path / "a", FURTHER_OUTPUTS, kind, is_classifier="true", predict_proba="true")
    (response,) = model.execute(Request(ROWS, "output__0", *FURTHER_OUTPUTS))
    assert response.error is None
    outputs, n_trees = response.outputs, filbert.load(estimator, "numpy").n_trees
    assert_allclose(outputs["output__0"], estimator.predict_proba(X), atol=1e-6)
    assert_array_equal(outputs["label_output"].ravel().astype(int), estimator.predict(X))
    assert_allclose(outputs["treeshap_output"].sum(axis=-1).ravel(), outputs["margin_output"].ravel(), atol=1e-5)
    assert outputs["leaf_output"].shape == outputs["per_tree_output"].shape[:2] == (len(X), n_trees)

    own_rule = served(estimator, tmp_path / "b", kind=kind, is_classifier="true")
    assert_array_equal(own_rule.infer(ROWS).ravel(), estimator.predict(X))
    configured = served(estimator, tmp_path / "c", kind=kind, is_classifier="true", threshold=0.75)
    assert_array_equal(configured.infer(ROWS).ravel(), estimator.predict_proba(X)[:, 1] > 0.75)


def test_several_targets(tmp_path):
    targets = np.stack([Y, table(3)[1]], axis=1)
    estimator = fit(multioutput.MultiOutputClassifier(CLASSIFIERS["xgboost"](2)), X, targets)
    assert_array_equal(served(estimator, tmp_path / "a", is_classifier="true").infer(ROWS), estimator.predict(X))
    two, three = estimator.predict_proba(X)
    padded = np.hstack([two, np.zeros((len(X), 1)), three])
    assert_allclose(served(estimator, tmp_path / "b", predict_proba="true").infer(ROWS), padded, atol=1e-6)


def test_tensors_that_a_wrapper_lacks_are_refused_before_any_request():
    voters = [(name, fitted(name, 2)) for name in ("xgboost", "tree")]
    model = read_model(fit(ensemble.VotingClassifier(voters, voting="soft"), X, Y))
    for name in ("margin_output", "treeshap_output", "per_tree_output"):
        with pytest.raises(filbert.UnsupportedModelError):
            FURTHER_OUTPUTS[name].offer(model)
    with pytest.raises(filbert.ConfigError, match="base_margin"):
        base_margin_offer(model)
