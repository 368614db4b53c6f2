"""A pipeline for the server benchmark: under filbert, and under a Python backend that calls it for each request."""

from functools import cache

import joblib

import filbert
from qa.support.loans import fit_pipeline, loans, records_of

N_TREES = 300
BACKENDS = ["pipeline", "records", "records_without_metrics", "records_with_reasons"]

CALLING_THE_PIPELINE = """
import joblib
import numpy as np
import pandas as pd
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.pipeline = joblib.load(pb_utils.get_model_dir() + "/pipeline.joblib")

    def execute(self, requests):
        return [pb_utils.InferenceResponse([pb_utils.Tensor("output__0", self.score(each))]) for each in requests]

    def score(self, request):
        columns = {"income": np.nan, "note": ""}
        for tensor in request.inputs():
            cells = tensor.as_numpy().ravel()
            columns[tensor.name()] = [cell.decode() for cell in cells] if cells.dtype == object else cells
        rows = pd.DataFrame(columns | {"branch": [int(text) for text in columns["branch"]]})
        return self.pipeline.predict_proba(rows).astype(float)
"""


@cache
def trained():
    return fit_pipeline(*loans(6000), n_estimators=N_TREES)


def write_repository(root):
    for name in BACKENDS:
        version = filbert.add(trained(), root, name=name, kind="cpu", reasons=3 if name.endswith("reasons") else None)
        config = version.with_name("config.pbtxt")
        if name == "pipeline":
            joblib.dump(trained(), version / "pipeline.joblib")
            (version / "model.py").write_text(CALLING_THE_PIPELINE)
            config.write_text(config.read_text().replace('backend: "fil"', 'backend: "python"'))
        elif name.endswith("without_metrics"):
            config.write_text(config.read_text() + 'parameters {key: "metrics" value {string_value: "false"}}')


def sample(count):
    """Records as the `generate` route takes them, and the pipeline's probabilities."""
    table = loans(count, seed=1)[0]
    records = records_of(table.drop(columns="note").astype({"branch": str}))
    return [
        {name: value for name, value in each.items() if value is not None} for each in records
    ], trained().predict_proba(table)
