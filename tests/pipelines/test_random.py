"""Random pipelines answer as the trained objects do: on every engine, after export, and beside every threshold."""

import pickle

import numpy as np
import pytest

import filbert
from filbert.readers import export_model, read_model
from qa.support.models import handed_over
from tests.gpu.fake import fake_cupy
from tests.pipelines.asking import assert_alone_as_in_a_batch, assert_same, assert_same_or_both_refuse, probes
from tests.pipelines.training import as_given, random_pipeline


@pytest.mark.parametrize("seed", range(20))
def test_answers_and_explanations(seed, tmp_path):
    pipeline, frame, dtypes, as_array = random_pipeline(seed)
    forest = filbert.load(pipeline, "cpu", sample=as_given(frame[:40], dtypes, as_array))
    exported = filbert.Forest(handed_over(read_model(export_model(pipeline, tmp_path).path)), "numpy")
    for batches in probes(forest, frame, dtypes, as_array, seed):
        assert_same_or_both_refuse([forest, pickle.loads(pickle.dumps(exported))], pipeline, batches)
    if not as_array:
        assert_alone_as_in_a_batch(forest, frame)
    if forest.model.ensemble.leaves.linear is None:
        rows = as_given(frame[:20], dtypes, as_array)
        values = forest.shap_values(rows)
        assert values.shape == (20, forest.n_outputs, rows.shape[1] + 1)
        np.testing.assert_allclose(values.sum(axis=2).squeeze(), forest.predict_margin(rows), atol=1e-5)
        np.testing.assert_allclose(exported.shap_values(rows), values, atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_on_the_gpu_engine(seed):
    pipeline, frame, dtypes, as_array = random_pipeline(seed)
    rows = as_given(frame[:64], dtypes, as_array)
    with fake_cupy():
        forest = filbert.load(pipeline, "gpu")
        assert_same(forest, pipeline, rows)
        if forest.model.ensemble.leaves.linear is None:
            expected = filbert.Forest(forest.model, "numpy").shap_values(rows[:4])
            np.testing.assert_allclose(forest.shap_values(rows[:4]), expected, atol=1e-5)
