"""A model past a limit is refused before memory is spent on it."""

import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import filbert
from filbert.model import limits
from filbert.readers.sources import capture
from qa.support.cases import trained

OLD_MODELS = Path(__file__).parents[1] / "data" / "old_models"
LOAD_UNDER_A_CAP = """
import resource, sys
import filbert, filbert.readers, psutil
cap = psutil.Process().memory_info().vms + (100 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sys.argv[1:]:
    try:
        print(filbert.readers.read_model(path))
    except filbert.ModelError as error:
        print(error)
"""


def chain(depth):
    """A LightGBM tree that sends a value `k` to leaf `k`."""
    lines = {
        "num_leaves": [depth + 1],
        "num_cat": [0],
        "split_feature": [0] * depth,
        "threshold": [level + 0.5 for level in range(depth)],
        "decision_type": [0] * depth,
        "left_child": [~level for level in range(depth)],
        "right_child": [*range(1, depth), ~depth],
        "leaf_value": range(depth + 1),
    }
    header = "tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nmax_feature_idx=0\nfeature_names=x\n\nTree=0\n"
    tree = "".join(f"{key}={' '.join(map(str, values))}\n" for key, values in lines.items())
    return f"{header}{tree}\nend of trees\n".encode()


def overwritten(content, at, layout, value):
    return content[:at] + struct.pack(layout, value) + content[at + struct.calcsize(layout) :]


def oversized_files():
    """Each one's content, and what the refusal must say."""
    xgboost = bytes(trained("xgb_squared_error").source.get_booster().save_raw("json"))
    ubjson = capture(trained("xgb_squared_error").source).data
    legacy = (OLD_MODELS / "xgb10_dart_forest" / "xgboost.model").read_bytes()
    checkpoint = capture(trained("sk_forest_regressor").source).data
    old_checkpoint = (OLD_MODELS / "tl39_multiclass" / "checkpoint.tl").read_bytes()
    catboost = json.loads(capture(trained("cat_multiclass").source).data)
    catboost["oblivious_trees"][0]["splits"] *= 13
    return [
        (xgboost.replace(b'"num_class":"0"', b'"num_class":"2000000000"'), "2,000,000,000 outputs"),
        (xgboost.replace(b'"num_feature":"6"', b'"num_feature":"2000000000"'), "2,000,000,000 features"),
        (xgboost.replace(b'"num_nodes":"', b'"num_nodes":"100000000'), "nodes; the limits are"),
        (overwritten(ubjson, ubjson.index(b"[$d#L") + 5, ">q", 1 << 40), "bytes are due"),
        (overwritten(legacy, legacy.index(b"dart") + 4, "<i", 2**31 - 1), "damaged"),
        (overwritten(legacy, legacy.index(b"dart") + 4 + 160 + 4, "<i", 2**31 - 1), "bytes are due"),
        (chain(3).replace(b"num_leaves=4", b"num_leaves=2000000000"), "3,999,999,999 nodes"),
        (chain(3).replace(b"max_feature_idx=0", b"max_feature_idx=99999999"), "100,000,000 features"),
        (chain(limits.MAX_DEPTH + 1), "deeper than the limit of 10,000"),
        (overwritten(checkpoint, 14, "<Q", 1 << 60), "differ in number"),
        (overwritten(checkpoint, 32, "<Q", 1 << 33), "bytes are due"),
        (overwritten(checkpoint, 40, "<i", 1 << 30), "1,073,741,824 outputs"),
        (overwritten(old_checkpoint, 14, "<Q", 1 << 40), "bytes are due"),
        (json.dumps(catboost).encode(), "nodes; the limits are"),
    ]


def test_refusals_need_no_memory(tmp_path):
    contents, messages = map(list, zip(*oversized_files(), strict=True))
    paths = [tmp_path / str(number) for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    for head, size, message in (
        (b"tree\n", limits.MAX_MODEL_BYTES + 1, "the limit is 8,589,934,592"),
        (b"no model", 1 << 30, "not an XGBoost"),
        (b"tree\n", 1 << 30, "not enough memory"),
    ):
        paths.append(tmp_path / str(len(paths)))
        messages.append(message)
        with paths[-1].open("wb") as file:
            file.write(head)
            file.truncate(size)
    result = subprocess.run([sys.executable, "-c", LOAD_UNDER_A_CAP, *paths], capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    for path, message, line in zip(paths, messages, result.stdout.splitlines(), strict=True):
        assert line.startswith(f"cannot load {path}") and message in line


@pytest.mark.parametrize("engine", ["numpy", "cpu"])
def test_the_deepest_tree_allowed_is_answered(engine, tmp_path):
    (tmp_path / "model.txt").write_bytes(chain(limits.MAX_DEPTH))
    rows = np.array([[0.0], [4321.0], [limits.MAX_DEPTH]])
    assert filbert.load(tmp_path / "model.txt", engine).predict(rows).tolist() == rows[:, 0].tolist()
