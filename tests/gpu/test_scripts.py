"""The checks and timings for a real GPU, rehearsed under the host shim; and the kernels under the sanitizers."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import treelite

from filbert import Forest
from filbert.engines.gpu.launch_configs import SCORE_KERNELS
from filbert.model import Model
from qa.gpu import peer
from qa.gpu.forests import SHAPES, grow, uniform_rows
from tests.gpu.fake import SHIM

ROOT = Path(__file__).parents[2]


def run(command, **variables):
    environment = {**os.environ, "PYTHONPATH": str(SHIM), "PYTHON": sys.executable, **variables}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, encoding="utf-8")
    return done.returncode, done.stdout + done.stderr


def test_every_variant_is_clean_under_address_sanitizer():
    cases = ["multiclass:float32", "many_wide_leaves:float32", "many_categories:float64", "linear:float32"]
    cases += ["no_trees:float32", "wide_rows:float32", "many_trees:float32", "hundreds_of_classes:float32"]
    status, output = run(
        [sys.executable, "-m", "qa.gpu.checks", *cases, "--rows", "1", "37"],
        FAKE_CUPY_SANITIZE="1",
        LD_PRELOAD=subprocess.check_output(["g++", "-print-file-name=libasan.so"], encoding="utf-8").strip(),
        ASAN_OPTIONS="detect_leaks=0:detect_stack_use_after_return=0",
    )
    assert status == 0, output
    assert all(f" {kernel} " in output.splitlines()[-1] for kernel in (*SCORE_KERNELS, "each_tree", "shap"))


def test_run_script_refuses_without_a_gpu():
    status, output = run(["qa/gpu/run.sh"], FAKE_CUPY_DEVICES="0")
    assert status == 1
    assert output.startswith("run.sh: no GPU to run on: CuPy finds no usable GPU")


def test_run_script_does_every_step_and_reports_the_one_that_fails(tmp_path):
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text('#!/bin/sh\n[ "$2" != racecheck ] || { echo "1 hazard"; exit 1; }\n')
    sanitizer.chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    status, output = run(["qa/gpu/run.sh", "--rehearsal"], LOG_DIR=str(tmp_path), PATH=path)
    assert status == 1
    assert "1 hazard" in output and "failed: racecheck (status 1)" in output, output
    passed = output.partition("Passed: ")[2].partition(".")[0]
    assert set(passed.split()) == {
        "variants",
        "transfers",
        "memcheck",
        "synccheck",
        "initcheck",
        "triton",
        "speed",
    }
    assert output.count("\npassed: ") >= 6 and "One row under KIND_AUTO takes at worst" in output
    assert all(f"{name:14} SHAP" in output for name in SHAPES)
    assert "of the copy rate" in output and "variants at 1 rows: " in output and " classes " in output
    assert ("Against nvForest" if peer.is_installed() else "nvForest is not installed") in output


def test_with_no_peer_no_speed_target_is_met(cupy):
    from qa.gpu import speed

    assert [speed.verdict([speed.Cell("forest", 1, "host", 1.0, theirs, "")])[1] for theirs in (None, 2.3)] == [0, 1]


def test_the_speed_targets_are_for_the_worst_case_and_for_the_mean(cupy):
    from qa.gpu import speed

    for ratios, is_met in ((1.21, 4.1), True), ((1.19, 9), False), ((2.1, 2.1), False):
        assert speed.verdict([speed.Cell("forest", 1, "device", 1.0, each, "") for each in ratios])[1] == is_met


@pytest.mark.parametrize("name", SHAPES)
def test_the_peer_is_given_the_same_forest(name):
    ensemble, rows = grow(SHAPES[name]._replace(trees=10, leaves=12)), uniform_rows(SHAPES[name], 200)
    theirs = treelite.gtil.predict(peer.to_treelite(ensemble), rows, nthread=1)[:, 0]
    np.testing.assert_allclose(theirs, Forest(Model.around(ensemble), "numpy").predict_value(rows), atol=1e-5)
