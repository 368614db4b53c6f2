"""A version that would misread its clients never answers them, unless `add` was forced."""

import numpy as np
import pandas as pd
import pytest
import xgboost

import filbert
from qa.L0_e2e.server import Server, wait_until
from qa.support.models import write_model

OSLO = {"inputs": [{"name": "input__0", "datatype": "FP32", "shape": [1, 1], "data": [1]}]}


def save_by_city(cities, version):
    rows = pd.DataFrame({"city": pd.Categorical(np.resize(cities, 60))})
    version.mkdir(parents=True)
    model = xgboost.XGBRegressor(n_estimators=20, enable_categorical=True).fit(rows, rows.city == "Oslo")
    model.save_model(version / "xgboost.json")


def test_the_old_version_keeps_serving_and_a_restart_does_not_let_the_new_one_in(tmp_path):
    def answer():
        status, reply = server.call("/v2/models/m/infer", OSLO)
        return (reply["model_version"], reply["outputs"][0]["data"][0]) if status == 200 else None

    def refusal():
        status, reply = server.call("/v2/repository/models/m/load", {})
        return None if status == 200 else status and reply["error"]

    folder = write_model(tmp_path / "models" / "m", None)
    save_by_city(["Lima", "Oslo"], folder / "1")
    with Server(folder.parent, "--model-control-mode=explicit", "--load-model=m") as server:
        save_by_city(["Bern", "Lima", "Oslo"], folder / "2")
        assert "0 means 'Bern', not 'Lima'" in refusal()
        assert answer() == ("1", pytest.approx(1, abs=0.01))

        server.triton().kill()
        wait_until(lambda: server.has_opened_ports(2), "the restart")
        assert "filbert add --force" in wait_until(refusal, "the server")
        assert answer() is None

        filbert.add((folder / "2").rename(tmp_path / "candidate"), folder.parent, name="m", force=True)
        assert refusal() is None
        assert answer() == ("2", pytest.approx(0, abs=0.01))
