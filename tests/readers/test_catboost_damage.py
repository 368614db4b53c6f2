"""Damaged .cbm files, and damaged counters in JSON, give a ModelError or a model that is sound."""

import json
import random
import struct
from functools import cache

import numpy as np
import pytest

import filbert
from filbert.readers.catboost.flatbuffers import FlatBuffer
from qa.support.cases.catboost_categories import COUNTERS, fitted, table
from tests.readers.test_damage import load_or_refuse, mutate

FRAME, SCORE = table(np.random.default_rng(0), 200)
FRAME = FRAME.drop(columns="town")
SAMPLES = [("cbm", "SymmetricTree"), ("cbm", "Lossguide"), ("json", "SymmetricTree")]
N_MUTATIONS = 150


@cache
def model_of(grow_policy):
    """With no metadata, which would draw most of the damage."""
    settings = {"iterations": 4, "depth": 4, "one_hot_max_size": 3, "simple_ctr": COUNTERS[3]}
    model = fitted(FRAME, SCORE, grow_policy=grow_policy, **settings)
    for key in list(model.get_metadata()):
        del model.get_metadata()[key]
    return model


def sample(form, grow_policy, folder):
    model_of(grow_policy).save_model(str(folder / "whole"), format=form)
    content = (folder / "whole").read_bytes()
    return content if form == "cbm" else json.dumps(json.loads(content)).encode()


@pytest.mark.parametrize(("form", "grow_policy"), SAMPLES[:2])
def test_a_file_cut_short_is_refused(form, grow_policy, tmp_path):
    content = sample(form, grow_policy, tmp_path)
    end_of_trees = 8 + struct.unpack_from("<I", content, 4)[0]
    for length in {*range(0, len(content), 97), *range(end_of_trees - 1, end_of_trees + 9), len(content) - 1}:
        assert load_or_refuse(tmp_path / "model", content[:length]) is None, length


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("form", "grow_policy"), SAMPLES)
def test_a_mutated_file_is_refused_or_is_sound(form, grow_policy, tmp_path):
    rng, content = random.Random(0), sample(form, grow_policy, tmp_path)
    whole, n_refused = load_or_refuse(tmp_path / "model", content), 0
    for _ in range(N_MUTATIONS):
        model = load_or_refuse(tmp_path / "model", mutate(content, rng))
        n_refused += model is None
        if model is not None and model.features.coder_of_input.keys() == whole.features.coder_of_input.keys():
            assert form == "json" or np.array_equal(model.ensemble.trees.start, whole.ensemble.trees.start)
            rows = [[*row, *[0] * 99][: model.features.n_inputs] for row in FRAME[:9].to_numpy(object)]
            if model.features.n_inputs < 99:
                leaves = [filbert.Forest(model, engine).apply(rows) for engine in ("numpy", "cpu")]
                assert np.array_equal(*leaves)
    assert n_refused > N_MUTATIONS // 5


def test_sizes_are_checked_before_anything_is_allocated(tmp_path):
    content = sample("cbm", "SymmetricTree", tmp_path)
    end_of_trees = 8 + struct.unpack_from("<I", content, 4)[0]
    for place in (4, end_of_trees, end_of_trees + 4):
        for size in (struct.pack("<I", 2**31), struct.pack("<IQ", 2**32 - 1, 2**62)):
            (tmp_path / "model").write_bytes(content[:place] + size + content[place + 4 :])
            with pytest.raises(filbert.ModelError, match="bytes are due"):
                filbert.load(tmp_path / "model")


def test_a_buffer_cannot_unfold_without_limit():
    n_items, text_bytes = 1000, 10_000
    head = struct.pack("<I3H2xiII", 12, 6, 8, 4, 8, 4, n_items)
    all_to_one_text = b"".join(struct.pack("<I", 4 * (n_items - item)) for item in range(n_items))
    root = FlatBuffer(memoryview(head + all_to_one_text + struct.pack("<I", text_bytes) + b"x" * text_bytes)).root()
    with pytest.raises(filbert.ModelError, match="parts overlap"):
        root.texts(0)
