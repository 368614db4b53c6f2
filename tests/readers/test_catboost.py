"""CatBoost's own format and its categorical features, held to CatBoost's own answers."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import filbert
from filbert.engines.cpu.counters import plan, searches
from filbert.model.counters import Above, Equals
from filbert.model.hash_coder import HashCoder
from filbert.readers import export_model, read_model
from qa.support.cases import check_answers, check_shap, data, trained
from qa.support.cases.case import compare
from qa.support.cases.catboost_categories import CATEGORICAL, fitted, probes, random_model, table
from qa.support.cases.of_catboost import SMALL, TRAINERS, estimator_answers, reloaded
from tests.gpu.fake import fake_cupy

OLD_FILES = sorted((Path(__file__).parents[1] / "data" / "old_catboost").glob("*.cbm"))
SEEDS = range(16)
FRAME, SCORE = table(np.random.default_rng(0), 500)
model_of = cache(random_model)


def saved(model, folder, form="cbm"):
    model.save_model(path := str(folder / f"model.{form}"), format=form)
    return path


def own_shap_values(model, rows):
    pool = catboost.Pool(rows, cat_features=model.get_cat_feature_indices())
    return model.get_feature_importance(pool, type="ShapValues", thread_count=1)


@pytest.mark.parametrize("name", sorted(set(TRAINERS) - {"cat_plain_class"}))
def test_binary_files_of_numbers(name, tmp_path):
    case = trained(name)
    forest = filbert.load(saved(case.source, tmp_path), "numpy")
    assert forest.model.model_type == "catboost" and forest.model.features.takes_matrices_as_they_are
    check_answers(forest, case, [np.float64])
    if case.shap:
        check_shap(forest, case)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_models_with_categories(seed, tmp_path):
    model = model_of(seed)
    rows = probes(model, seed)
    answers = estimator_answers(model, rows)
    compare(filbert.load(model, "numpy"), rows, answers)
    for form in ("cbm", "json"):
        forest = filbert.load(saved(model, tmp_path, form), "cpu")
        compare(forest, rows, answers)
        compare(forest, rows[:1], {method: expected[:1] for method, expected in answers.items()})

    values = forest.shap_values(rows[:40])
    assert_allclose(values.sum(axis=2), answers["predict_margin"][:40].reshape(40, -1), atol=1e-10)
    if model.get_params()["grow_policy"] != "SymmetricTree":
        if "MeanValue" in str(model.get_params()):
            # CatBoost explains lopsided trees only by way of JSON, from which it cannot read such counters back.
            return
        model = reloaded(model)
    assert_allclose(values, own_shap_values(model, rows[:40]).reshape(values.shape), atol=1e-10)


def test_the_random_models_have_every_kind_of_counter_and_element(tmp_path):
    documents = [json.loads(Path(saved(model_of(seed), tmp_path, "json")).read_text()) for seed in SEEDS]
    counters = [counter for document in documents for counter in document["features_info"].get("ctrs", ())]
    assert {each["ctr_type"] for each in counters} == {"Borders", "Buckets", "BinarizedTargetMeanValue", "Counter"}
    assert {each["target_border_idx"] for each in counters} >= {0, 1, 2}
    assert any(len(each["borders"]) > 7 for each in counters)
    derivations = [read_model(model_of(seed)).features.derivation for seed in SEEDS]
    lookups = [lookup for derivation in derivations if derivation for lookup in derivation.lookups]
    tests = {(type(part), getattr(part, "if_missing", None)) for lookup in lookups for part in lookup.elements}
    assert tests >= {(Above, True), (Above, False), (Equals, None)}
    assert max(len(lookup.categorical_inputs) for lookup in lookups) >= 3
    assert {"trees", "oblivious_trees"} <= {key for document in documents for key in document}


@pytest.mark.parametrize("engine", ["numpy", "gpu"])
def test_the_other_engines_explain_alike(engine):
    model = fitted(FRAME, SCORE, "MultiClass", one_hot_max_size=3)
    rows = probes(model, 0, 40)
    with fake_cupy():
        forest = filbert.load(model, engine)
        compare(forest, rows, estimator_answers(model, rows))
        assert_allclose(forest.shap_values(rows), own_shap_values(model, rows), atol=1e-10)


def test_interaction_values_sum_to_shap_values():
    model = fitted(FRAME, SCORE, one_hot_max_size=3)
    pairs = filbert.load(model, "cpu").shap_interaction_values(FRAME[:5])[:, 0]
    assert_allclose(pairs, pairs.swapaxes(1, 2), atol=1e-12)
    assert_allclose(pairs.sum(axis=2), own_shap_values(model, FRAME[:5]), atol=1e-10)


@pytest.mark.parametrize("most_growth", [0, 64])
@pytest.mark.parametrize("seed", SEEDS[:6])
def test_the_kernel_derives_what_numpy_does(seed, most_growth, monkeypatch):
    monkeypatch.setattr(searches, "_MOST_GROWTH", most_growth)
    features, frame = read_model(model_of(seed)).features, probes(model_of(seed), seed)
    rows = np.zeros(frame.shape)
    for place in features.needed:
        coder, cells = features.coder_of_input.get(place), frame.iloc[:, place]
        rows[:, place] = coder.code_values(cells.tolist()) if coder else cells
    rows[np.random.default_rng(seed).random(rows.shape) < 0.05] = np.nan
    for part in (rows, np.asfortranarray(rows), rows[::2], rows[:0], rows[:3], rows[:129]):
        assert_array_equal(plan.derive(features.derivation, part), features.derivation.derive(part, None))


@pytest.mark.parametrize(
    "kind, same_as", [("FeatureFreq", "Counter"), ("FloatTargetMeanValue", "BinarizedTargetMeanValue")]
)
def test_the_counters_that_only_a_gpu_trains(kind, same_as, tmp_path):
    """Made by renaming others, and held to CatBoost's reading of the result."""
    path = Path(saved(fitted(FRAME, SCORE, simple_ctr=same_as, combinations_ctr=same_as), tmp_path, "json"))
    document = json.loads(path.read_text())
    for key in ("features_info", "ctr_data"):
        document[key] = json.loads(json.dumps(document[key]).replace(same_as, kind))
    path.write_text(json.dumps(document))
    model = catboost.CatBoostRegressor().load_model(path, "json")
    assert kind in Path(saved(model, tmp_path, "json")).read_text()
    for source in (model, path):
        compare(filbert.load(source, "numpy"), probes(model, 0), estimator_answers(model, probes(model, 0)))


def test_tables_that_json_mixes_up(tmp_path):
    model = fitted(FRAME, SCORE, simple_ctr=["Borders:TargetBorderCount=2", "Borders:TargetBorderCount=5"])
    two_targets = catboost.CatBoostRegressor(**SMALL, loss_function="MultiRMSE", cat_features=CATEGORICAL)
    for each in (model, two_targets.fit(FRAME, np.c_[SCORE, FRAME.town.map(len)])):
        compare(filbert.load(each, "numpy"), FRAME, {"predict": each.predict(FRAME)})
    halves = [fitted(FRAME[part], SCORE[part]) for part in (slice(250), slice(250, None))]
    for each in (model, two_targets, catboost.sum_models(halves, ctr_merge_policy="KeepAllTables")):
        with pytest.raises(filbert.UnsupportedModelError, match=r"save it as a \.cbm"):
            filbert.load(saved(each, tmp_path, "json"))


def test_counters_set_for_one_feature(tmp_path):
    model = fitted(FRAME, SCORE, per_feature_ctr=["0:Buckets:TargetBorderCount=3:Prior=0.5/1"])
    for form in ("cbm", "json"):
        compare(filbert.load(saved(model, tmp_path, form), "numpy"), FRAME, {"predict": model.predict(FRAME)})


def test_models_changed_after_training(tmp_path):
    first, second = fitted(FRAME, SCORE), fitted(FRAME[:200], -SCORE[:200], one_hot_max_size=5)
    shrunk = first.copy()
    shrunk.shrink(9, 4)
    shrunk.set_scale_and_bias(0.5, -3.0)
    for model in (catboost.sum_models([first, second], [0.3, 2]), shrunk):
        for source in (model, saved(model, tmp_path, "json")):
            compare(filbert.load(source, "numpy"), FRAME, {"predict": model.predict(FRAME)})
    assert_allclose(filbert.load(first, "numpy", iteration_limit=2).predict(FRAME), first.predict(FRAME, ntree_end=2))


@pytest.mark.parametrize("columns", [["town", "id"], ["flag"]])
def test_nothing_but_categories(columns, tmp_path):
    model = fitted(FRAME[columns], SCORE)
    for source in (model, saved(model, tmp_path, "json")):
        compare(filbert.load(source, "cpu"), FRAME[columns], estimator_answers(model, FRAME[columns]))


def test_dropped_features_keep_their_places(tmp_path):
    model = fitted(FRAME, SCORE, ignored_features=["town", "a", "plan"])
    expected = model.predict(FRAME)
    model.drop_unused_features()
    forest = filbert.load(export_model(model, tmp_path).path, "numpy")
    assert forest.n_features == 7 and "filbert_n_features" not in dict(model.get_metadata())
    for rows in (FRAME, FRAME.to_numpy(object), FRAME.drop(columns=["town", "a", "plan"]), FRAME.assign(town=None)):
        assert_allclose(forest.predict(rows), expected, atol=1e-12)


def test_only_what_needs_it_is_stored_in_binary(tmp_path):
    unread = fitted(FRAME[["town", "a"]], SCORE, ignored_features=["town"])
    assert export_model(unread, tmp_path / "1").path.name == "catboost.json"
    exported = export_model(model := fitted(FRAME, SCORE), tmp_path / "2")
    assert (exported.model_type, [path.name for path in (tmp_path / "2").iterdir()]) == ("catboost", ["catboost.cbm"])
    assert_array_equal(catboost.CatBoost().load_model(exported.path).predict(FRAME), model.predict(FRAME))


def test_an_infinite_border():
    rows = np.where(data.BINARY, -np.inf, 1.0)[:, None]
    model, rows = catboost.CatBoostRegressor(**SMALL).fit(rows, data.VALUE), np.array([[-np.inf, -3e38, np.nan, 1]]).T
    compare(filbert.load(model, "numpy"), rows, estimator_answers(model, rows))


@pytest.mark.parametrize("grow_policy", ["SymmetricTree", "Depthwise"])
def test_trees_with_no_split(grow_policy, tmp_path):
    model = catboost.CatBoostRegressor(**{**SMALL, "depth": 0}, grow_policy=grow_policy).fit(data.DENSE, data.VALUE)
    compare(filbert.load(saved(model, tmp_path), "numpy"), data.DENSE, {"predict": model.predict(data.DENSE)})


@pytest.mark.parametrize("kind", ["text", "embedding"])
def test_files_with_other_features_are_refused_by_name(kind, tmp_path):
    frame = pd.DataFrame(
        {"a": data.NOISE, "b": [f"a {word} word" for word in data.WORD] if kind == "text" else list(data.VALUES)}
    )
    model = catboost.CatBoostClassifier(**SMALL, **{f"{kind}_features": ["b"]}).fit(frame, data.BINARY)
    with pytest.raises(filbert.UnsupportedModelError, match=f"CatBoost's {kind} features"):
        filbert.load(saved(model, tmp_path))


@pytest.mark.parametrize("path", OLD_FILES, ids=lambda path: path.stem)
def test_files_of_old_releases(path):
    rng = np.random.default_rng(0)
    rows = [[f"word {rng.integers(11)}", rng.normal(), int(rng.integers(3))] for _ in range(100)]
    model = (catboost.CatBoostRegressor if "regressor" in path.name else catboost.CatBoostClassifier)().load_model(path)
    compare(filbert.load(path, "numpy"), rows, estimator_answers(model, rows))


def test_a_file_needs_neither_catboost_nor_numba(tmp_path):
    model = fitted(FRAME, SCORE)
    script = """
import json, sys
sys.modules.update(dict.fromkeys(["catboost", "sklearn", "pandas", "numba"]))
import filbert
print(filbert.load(sys.argv[1], "numpy").predict(json.load(sys.stdin)).tolist())
"""
    command, rows = [sys.executable, "-c", script, saved(model, tmp_path)], json.dumps(FRAME[:3].to_dict("records"))
    output = subprocess.run(command, input=rows, capture_output=True, check=True, encoding="utf-8")
    assert_allclose(json.loads(output.stdout), model.predict(FRAME[:3]), atol=1e-12)


def test_the_kernel_hashes_as_the_library_does():
    rng, code_texts = np.random.default_rng(0), plan.compiled_hashing()
    texts = [rng.bytes(length) for length in range(300) for _ in range(3)]
    column = pa.array(texts, pa.large_binary()).view(pa.large_string())
    for part in (slice(325), slice(7, 99), slice(3)):
        assert_array_equal(code_texts(column[part]), HashCoder([], []).code_values(texts[part]))
    assert_array_equal(code_texts(column), HashCoder([], []).code_values(texts))
