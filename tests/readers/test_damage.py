"""Damaged files raise a ModelError that names them. They never crash, and never load as a smaller forest."""

import json
import random
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb

import filbert
from filbert.readers import read_model
from filbert.readers.sources import capture
from qa.support.cases import data, trained

OLD_MODELS = Path(__file__).parents[1] / "data" / "old_models"
N_MUTATIONS = 120


def exported(name):
    return capture(trained(name).source).data


def xgboost_json(name):
    return bytes(trained(name).source.get_booster().save_raw("json"))


def xgboost_with_category_names():
    frame = pd.DataFrame({"word": pd.Categorical(data.WORD), "number": pd.Categorical(data.CLASS * 5)})
    model = xgb.XGBRegressor(n_estimators=2, max_depth=2, enable_categorical=True, n_jobs=1).fit(frame, data.VALUE)
    return bytes(model.get_booster().save_raw("json"))


def catboost_trees(name):
    """Without the training log and borders, which nothing reads and which would draw most of the damage."""
    document = json.loads(exported(name))
    info = document["model_info"]
    document["model_info"] = {"params": {"loss_function": info["params"]["loss_function"]}}
    document["model_info"]["class_params"] = info["class_params"]
    for feature in document["features_info"]["float_features"]:
        del feature["borders"]
    return json.dumps(document).encode()


SAMPLES = {
    "xgboost json": lambda: xgboost_json("xgb_partitioned_categories"),
    "xgboost json, dart": lambda: xgboost_json("xgb_dart"),
    "xgboost json, category names": xgboost_with_category_names,
    "xgboost ubjson": lambda: exported("xgb_partitioned_categories"),
    "xgboost ubjson, vector leaves": lambda: exported("xgb_vector_leaves"),
    "xgboost legacy": (OLD_MODELS / "xgb10_dart_forest" / "xgboost.model").read_bytes,
    "lightgbm": lambda: exported("lgb_categorical"),
    "lightgbm, linear": lambda: exported("lgb_linear_multiclass"),
    "checkpoint": lambda: exported("sk_forest_two_targets"),
    "checkpoint, boosted": lambda: exported("sk_histogram_multiclass"),
    "checkpoint 3.9": (OLD_MODELS / "tl39_forest" / "checkpoint.tl").read_bytes,
    "catboost": lambda: catboost_trees("cat_unseen_classes"),
    "catboost, nested": lambda: catboost_trees("cat_loss_guided_classes"),
}
NUMBER = re.compile(rb"-?\d+\.?\d*(?:[eE][-+]?\d+)?")
HOSTILE_NUMBERS = [
    b"0",
    b"-1",
    b"1",
    b"2",
    b"-2",
    b"7",
    b"99",
    b"0.5",
    b"2147483647",
    b"4294967296",
    b"9" * 30,
    b"1e999",
]
HOSTILE_VALUES = [b"NaN", b"null", b"[]", b"{}", b'"x"', b"[[1]]", b"true"]
HOSTILE_WORDS = [b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\0\0", b"\0\0\0\x80", b"\1\0\0\0", b"\0\0\0\1"]


@cache
def sample(name):
    return SAMPLES[name]()


def mutate(content, rng):
    # Headers are short but decide the most, so they get a good share of the damage.
    at = rng.randrange(len(content) if rng.random() < 0.75 else 400)
    kind = rng.randrange(5)
    if kind < 3 and content.isascii() and (number := NUMBER.search(content, at)):
        other = rng.choice(HOSTILE_NUMBERS + HOSTILE_VALUES)
        # Keeping the length gets past LightGBM's tree sizes.
        other = other.ljust(len(number[0]))
        return content[: number.start()] + other + content[number.end() :]
    if kind < 2:
        return content[:at] + rng.choice(HOSTILE_WORDS) + content[at + 4 :]
    if kind < 4:
        return content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :]
    return content[:at] + content[max(0, at + rng.randint(-200, 200)) :]


def load_or_refuse(path, content):
    path.write_bytes(content)
    try:
        return read_model(path)
    except filbert.ModelError as error:
        assert str(path) in str(error)
        return None


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_cut_short_is_refused(name, tmp_path):
    content = sample(name).rstrip()
    line_ends = [found.end() for found in re.finditer(b"\n\n", content)] if name.startswith("lightgbm") else []
    # These are whole LightGBM files too: its command line, and users who trim the trailer, write them.
    whole = (b"end of trees", b"end of parameters")
    for length in {*range(0, len(content), len(content) // 50), *range(len(content) - 12, len(content)), *line_ends}:
        if not content[:length].rstrip().endswith(whole):
            assert load_or_refuse(tmp_path / "model", content[:length]) is None, length


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", SAMPLES)
def test_a_mutated_file_is_refused_or_is_a_sound_forest_of_the_same_size(name, tmp_path):
    rng, whole = random.Random(0), load_or_refuse(tmp_path / "model", sample(name)).ensemble
    n_refused = 0
    for _ in range(N_MUTATIONS):
        model = load_or_refuse(tmp_path / "model", mutate(sample(name), rng))
        n_refused += model is None
        # CatBoost's JSON states no counts, so a subtree lost or repeated as a whole cannot be noticed.
        if model is not None and not name.startswith("catboost"):
            assert np.array_equal(model.ensemble.trees.start, whole.trees.start)
        if model is not None and model.ensemble.n_features < 100:
            with np.errstate(all="ignore"):
                assert len(filbert.Forest(model, "numpy").predict(np.ones((2, model.ensemble.n_features)))) == 2
    assert n_refused > N_MUTATIONS // 10


def first_tree(document):
    return document["learner"]["gradient_booster"]["model"]["trees"][0]


@pytest.mark.parametrize(
    ("field", "place", "value", "message"),
    [
        ("left_children", 1, -1, "nodes that its root reaches"),
        ("left_children", 1, 1, "cycle|two parents"),
        ("left_children", 0, 10**6, "is not in it"),
        ("left_children", 0, 2**32 + 1, "out of range"),
        ("left_children", 0, 1.5, "not a list of numbers"),
        ("split_indices", 0, 6, "feature 6 lies outside"),
        ("split_conditions", -1, float("inf"), "not a finite number"),
        ("split_type", 0, 1, "do not pair up"),
    ],
)
def test_an_unsound_tree_is_named(field, place, value, message, tmp_path):
    document = json.loads(xgboost_json("xgb_binary"))
    first_tree(document)[field][place] = value
    (tmp_path / "model").write_text(json.dumps(document))
    with pytest.raises(filbert.ModelError, match=message):
        read_model(tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "pattern", "message"),
    [
        ("lgb_regression", r"Tree=1\n.*?(?=Tree=2)", "tree 1 is missing"),
        ("lgb_regression", r"Tree=3\n.*?(?=end of trees)", "3 of its 4 trees"),
        ("lgb_regression", r"(?<=threshold=).", "tree 0 has .* expected"),
        ("lgb_poisson", r"objective=poisson\n", "objective is missing"),
        ("lgb_forest", r"average_output\n", "average_output"),
    ],
)
def test_lightgbm_with_a_part_missing(name, pattern, message, tmp_path):
    (tmp_path / "model").write_text(re.sub(pattern, "", exported(name).decode(), count=1, flags=re.DOTALL))
    with pytest.raises(filbert.ModelError, match=message):
        read_model(tmp_path / "model")


@pytest.mark.parametrize("start", [b'{"learner": ', b"{L\0\0\0\0\0\0\0\7learner"])
def test_endless_nesting(start, tmp_path):
    assert load_or_refuse(tmp_path / "model", start + b"[" * 200_000) is None
