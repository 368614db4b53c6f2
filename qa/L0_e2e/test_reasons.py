"""The real server and `filbert predict` give the same decisions and reasons, against a stored background."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV

import filbert
from filbert.backend.native.reader_process import LARGE_BYTES
from filbert.cli import main
from qa.L0_e2e.client import connect
from qa.L0_e2e.server import Server
from qa.support.loans import loans, records_of, trained_pipeline

pytestmark = pytest.mark.in_process

TRAINING, IS_BAD = loans(400)
TABLE, GROUPS, THRESHOLD = loans(100, seed=1)[0], {"Capacité": ["income", "loan amount"]}, 0.2
NUMBERS = ["income", "loan amount", "term"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root, approved, numbers = tmp_path_factory.mktemp("models"), TRAINING[~IS_BAD], TRAINING[NUMBERS].astype(float)
    # The last one is large enough to be read in a process of its own.
    models = {
        "calibrated": (CalibratedClassifierCV(trained_pipeline(), cv=2).fit(TRAINING, IS_BAD), TRAINING),
        "float32": (xgboost.XGBClassifier(n_estimators=10, n_jobs=1).fit(numbers, IS_BAD), numbers),
        "large": (
            lightgbm.LGBMClassifier(n_estimators=400, min_child_samples=2, verbose=-1, n_jobs=1).fit(numbers, IS_BAD),
            None,
        ),
    }
    for name, (model, sample) in models.items():
        options = {"background": approved, "groups": GROUPS, "reasons": 3, "reason_units": "probability"}
        filbert.add(model, root, name=name, sample=sample, label=True, **options)
        with (root / name / "config.pbtxt").open("a") as config:
            config.write(f'parameters {{key: "threshold" value {{string_value: "{THRESHOLD}"}}}}')
    assert sum(path.stat().st_size for path in (root / "large" / "1").iterdir()) > LARGE_BYTES
    with Server(root) as server:
        yield server, root, {name: model for name, (model, _) in models.items()}


@pytest.mark.parametrize("name", ["calibrated", "float32", "large"])
def test_predict_gives_what_the_server_gives(served, name, tmp_path):
    server, root, models = served
    rows = TABLE if name == "calibrated" else TABLE[NUMBERS].astype(float)
    with connect(server) as client:
        if name == "calibrated":
            texts = np.array([[json.dumps(each).encode()] for each in records_of(rows)], object)
            answer = client.infer(name, texts, name="records")
        else:
            answer = client.infer(name, rows.to_numpy("f4" if name == "float32" else "f8"))
    names = np.vectorize(bytes.decode)(answer["reason_names"])
    expected = filbert.load(models[name], background=TRAINING[~IS_BAD], groups=GROUPS).reasons(
        rows, units="probability"
    )
    assert_array_equal(names, expected.names)
    assert_allclose(answer["reason_values"], expected.values, atol=1e-5)
    assert "Capacité" in names

    TABLE.to_csv(data := tmp_path / "rows.csv", index=False)
    output = tmp_path / "decisions.parquet"
    # The model's folder has the config's threshold and units, and its file alone needs the flags.
    [file] = [path for path in (root / name / "1").glob("[!.]*") if not path.name.endswith(".filbert.json")]
    for model, *flags in [root / name], [file, "--threshold", THRESHOLD, "--reason-units", "probability"]:
        assert main(list(map(str, ["predict", model, data, "--reasons", 3, "-o", output, *flags]))) == 0
        offline = pd.read_parquet(output)
        assert_array_equal(offline.prediction.astype(str), answer["label_output"][:, 0].astype(str))
        assert_array_equal(offline.prediction, models[name].predict_proba(rows)[:, 1] > THRESHOLD)
        assert_array_equal(offline[["reason_1", "reason_2", "reason_3"]], names)
        assert_allclose(offline.filter(like="_value"), answer["reason_values"], atol=1e-5)
