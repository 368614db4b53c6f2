"""The real server reads what it is sent in the dtypes of training."""

import json

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import filbert
from qa.L0_e2e.client import connect
from qa.L0_e2e.server import Server


def test_models_that_were_trained_on_float32(tmp_path):
    rng = np.random.default_rng(0)
    raw = pd.DataFrame({"age": rng.integers(18, 80, 900), "amount": rng.lognormal(6, 1, 900).round(2)}, dtype=float)
    rows, risk = raw.astype("f4"), np.sin(raw.rank(pct=True) * 9).sum(axis=1) + rng.normal(0, 0.4, 900)
    pipeline = make_pipeline(StandardScaler(), XGBClassifier(n_estimators=20, n_jobs=1))
    calibrated = CalibratedClassifierCV(pipeline, method="isotonic", cv=2).fit(rows, risk > 0)
    bare = HistGradientBoostingRegressor(max_iter=20, min_samples_leaf=3).fit(rows, risk)
    assert not np.allclose(calibrated.predict_proba(raw), calibrated.predict_proba(rows), atol=1e-3)
    assert not np.allclose(bare.predict(raw), bare.predict(rows), atol=1e-3)
    filbert.add(calibrated, tmp_path, name="calibrated", records=True)
    filbert.add(bare, tmp_path, name="bare", records=False)

    records = np.array([[json.dumps(record).encode()] for record in raw.to_dict("records")], object)
    with Server(tmp_path) as server, connect(server) as client:
        by_record = client.predict("calibrated", records, name="records")
        by_column = client.predict("calibrated", raw[["age"]].to_numpy(), name="age", amount=raw[["amount"]].to_numpy())
        by_matrix = client.predict("bare", np.ascontiguousarray(raw))
    for scores in by_record, by_column:
        assert_allclose(scores, calibrated.predict_proba(rows), atol=1e-6)
    assert_allclose(by_matrix.ravel(), bare.predict(rows), atol=1e-6)
