"""What `filbert add` writes, as the real server sees it."""

import os
import time

import numpy as np
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier

from filbert.repository.addition import add_model
from filbert.repository.interface import Interface
from qa.L0_e2e.server import Server, wait_until

ROWS, CLASSES = load_wine(return_X_y=True)
LABELS = np.array(["red", 'a "b"', "rosé"])[CLASSES]
REQUEST = {"inputs": [{"name": "input__0", "datatype": "FP32", "shape": ROWS.shape, "data": ROWS.ravel().tolist()}]}


def test_a_polling_server_takes_up_each_version(tmp_path, monkeypatch):
    interface = Interface(extra_outputs=("label_output", "leaf_output", "per_tree_output"), base_margin=True)
    flush = os.fsync
    # A slow disk, so that the server polls while files are being written.
    monkeypatch.setattr(os, "fsync", lambda descriptor: (flush(descriptor), time.sleep(0.6)))
    with Server(tmp_path, "--model-control-mode=poll", "--repository-poll-secs=1") as server:
        for version, n_trees in (1, 3), (2, 7):
            estimator = RandomForestClassifier(n_trees, random_state=0).fit(ROWS, LABELS)
            add_model(estimator, tmp_path, "wine", interface)
            wait_until(lambda at=version: server.is_ready(f"wine/versions/{at}"), "the new version")
            _, answer = server.call(f"/v2/models/wine/versions/{version}/infer", REQUEST)
            outputs = {output["name"]: np.reshape(output["data"], output["shape"]) for output in answer["outputs"]}
            np.testing.assert_allclose(outputs["output__0"], estimator.predict_proba(ROWS), atol=1e-6)
            np.testing.assert_array_equal(outputs["label_output"].ravel(), estimator.predict(ROWS))
            np.testing.assert_array_equal(outputs["leaf_output"], estimator.apply(ROWS))
            assert outputs["per_tree_output"].shape == (len(ROWS), n_trees, 3)
        wait_until(server.is_ready, "the old version to unload")
        assert "failed to load" not in server.log, server.log
