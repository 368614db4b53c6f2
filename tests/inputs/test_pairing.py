"""Files that do not say which columns their categories belong to: the right answer, or a request for a sample."""

import json
import pickle
from contextlib import suppress

import lightgbm as lgb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingRegressor
from sklearn.pipeline import make_pipeline

import filbert
from filbert.model.category_pairs import as_declared
from filbert.readers import export_model

N_ROWS = 200
LISTS = (
    [1, 2, 3],
    [36, 60],
    [0, 1, 2],
    [0.5, 1.5],
    [2, 1, 0],
    ["a", "b", "c"],
    ["1", "2", "0"],
    [1, "b"],
    [*range(5, 11)],
)


def lightgbm():
    return lgb.LGBMRegressor(
        n_estimators=6, min_child_samples=2, min_data_per_group=2, cat_smooth=0, verbose=-1, n_jobs=1
    )


def plain(frame):
    return pd.DataFrame(frame.to_dict("list"))


def random_table(rng):
    """Ordered, unordered and plain columns, some with gaps or unused categories, and any of them declared."""
    columns, target = {}, np.zeros(N_ROWS)
    for name in "abcd":
        values = LISTS[rng.integers(len(LISTS))]
        codes = rng.integers(-(rng.random() < 0.3), len(values) - (rng.random() < 0.2), N_ROWS)
        target += rng.normal(size=len(values) + 1)[codes]
        is_plain = rng.random() < 0.4
        columns[name] = (
            np.where(codes < 0, np.nan, codes)
            if is_plain
            else pd.Categorical.from_codes(codes, values, rng.random() < 0.4)
        )
    declared = "auto" if rng.random() < 0.4 else [name for name in columns if rng.random() < 0.5]
    return pd.DataFrame(columns).assign(x=rng.normal(size=N_ROWS)), target, declared


@pytest.mark.parametrize("seed", [*range(40), 89])
def test_any_mix_of_columns_is_answered_rightly_or_refused_and_a_sample_settles_it(seed, tmp_path):
    frame, target, declared = random_table(np.random.default_rng(seed))
    model = lightgbm().fit(frame, target, categorical_feature=declared)
    model.booster_.save_model(path := tmp_path / "model.txt")
    expected, records = model.predict(frame), frame.to_dict("records")
    alone = filbert.load(path, "numpy")
    assert_allclose(alone.predict(frame), expected)
    settled = filbert.load(export_model(path, tmp_path / "stored", sample=frame).path, "numpy")
    unsure = [alone]
    # Values alone may fit several pairings.
    with suppress(filbert.ConfigError):
        unsure.append(filbert.load(path, "numpy", sample=records))
    questions = [(records, expected), (plain(frame), expected), (frame.to_dict("list"), expected)]
    for rows, wanted in [*questions, *(([records[row]], expected[[row]]) for row in range(0, N_ROWS, 4))]:
        assert_allclose(settled.predict(rows), wanted)
        for forest in unsure:
            try:
                assert_allclose(forest.predict(rows), wanted)
            except filbert.InputError as error:
                assert "column" in str(error)


rng = np.random.default_rng(0)
GRADES = pd.DataFrame(
    {"grade": pd.Categorical(rng.choice([1, 2, 3], N_ROWS), ordered=True), "branch": rng.choice(3, N_ROWS)}
)
SCORE = GRADES.grade.cat.codes + 5.0 * (GRADES.branch == 2)


@pytest.mark.parametrize(
    "as_sample",
    [
        lambda rows: rows,
        plain,
        lambda rows: rows.to_dict("records"),
        lambda rows: pa.table(plain(rows)),
    ],
)
def test_a_sample_in_any_form_pairs_an_ordered_columns_list(as_sample):
    model = lightgbm().fit(GRADES, SCORE, categorical_feature=["branch"])
    with pytest.raises(filbert.InputError, match="sample="):
        filbert.load(model, "numpy").predict(GRADES.to_dict("records"))
    forest = pickle.loads(pickle.dumps(filbert.load(model, "numpy", sample=as_sample(GRADES))))
    assert_allclose(forest.predict(GRADES.to_dict("records")), model.predict(GRADES))


def passing():
    return make_column_transformer(("passthrough", ["grade", "branch"])).set_output(transform="pandas")


def test_a_sample_pairs_the_lists_in_a_pipeline_and_in_a_wrapper(tmp_path):
    rows = GRADES.iloc[:, ::-1]
    pipeline = make_pipeline(passing(), lightgbm()).fit(rows, SCORE)
    with pytest.raises(filbert.UnsupportedModelError, match="sample="):
        filbert.load(pipeline, "numpy")
    voters = VotingRegressor([("a", lightgbm()), ("b", lightgbm().set_params(n_estimators=2))]).fit(rows, SCORE)
    assert_allclose(filbert.load(voters, "numpy").predict(rows), voters.predict(rows))
    for name, model in {"pipeline": pipeline, "voters": voters}.items():
        stored = filbert.load(export_model(model, tmp_path / name, sample=rows).path, "numpy")
        assert_allclose(stored.predict(rows.to_dict("records")), model.predict(rows))


TERMS = pd.DataFrame({"term": pd.Categorical(rng.choice([36, 60], N_ROWS)), "flag": rng.choice(2, N_ROWS)})
RISK = TERMS.flag + 3.0 * (TERMS.term == 60)


def test_values_that_no_code_could_be_show_whose_list_it_is():
    model = lightgbm().fit(TERMS, RISK)
    forest = filbert.load(model, "numpy")
    for rows in TERMS.to_dict("records"), plain(TERMS), pa.table(plain(TERMS)):
        assert_allclose(forest.predict(rows), model.predict(TERMS))
    with pytest.raises(filbert.InputError, match="sample="):
        forest.predict([{"term": 1, "flag": 36}])


@pytest.mark.parametrize("wraps", [False, True])
def test_stored_versions_can_be_paired_as_they_were(wraps):
    model = (VotingRegressor([("a", lightgbm()), ("b", lightgbm())]) if wraps else lightgbm()).fit(TERMS, RISK)
    declared = as_declared(filbert.load(model, "numpy").model)
    assert list(declared.features.coder_of_input) == [0]
    assert_allclose(filbert.Forest(declared, "numpy").predict(TERMS.to_dict("records")), model.predict(TERMS))


@pytest.mark.parametrize("labels", [[10, 20, 30], [2, 0, 1], [0, 1, 2]])
def test_categories_in_columns_that_are_named_by_integers(labels):
    towns = pd.Categorical(rng.choice(list("abc"), N_ROWS))
    frame = pd.DataFrame(dict(zip(labels, [towns, rng.choice(3, N_ROWS), rng.normal(size=N_ROWS)], strict=True)))
    model = lightgbm().fit(frame, towns.codes + frame.iloc[:, 1])
    for rows in frame, frame.to_dict("records"):
        assert_allclose(filbert.load(model, "numpy").predict(rows), model.predict(frame))


def test_rows_whose_text_is_all_missing_are_not_taken_for_codes():
    frame = TERMS[["term"]].assign(town=pd.Categorical(rng.choice(list("abc"), N_ROWS)))
    forest = filbert.load(model := lightgbm().fit(frame, RISK), "numpy")
    with pytest.raises(filbert.InputError, match="could be its categories or their codes"):
        forest.predict([[60, None]])
    assert_allclose(forest.predict([[1, np.nan]]), model.booster_.predict(np.array([[1, np.nan]])))


def test_an_xgboost_file_that_lists_no_categories_takes_them_from_a_sample(tmp_path):
    model = xgb.XGBRegressor(n_estimators=3, enable_categorical=True, n_jobs=1).fit(TERMS, RISK)
    document = json.loads(model.get_booster().save_raw("json")) | {"version": [2, 1, 0]}
    del document["learner"]["gradient_booster"]["model"]["cats"]
    (path := tmp_path / "model.json").write_text(json.dumps(document))
    codes = TERMS.assign(term=TERMS.term.cat.codes)
    for rows in TERMS, codes.to_numpy():
        assert_allclose(filbert.load(path, "numpy").predict(rows), model.predict(TERMS), atol=1e-5)
    for sample in None, plain(TERMS), codes.to_dict("list"):
        with pytest.raises(
            filbert.FilbertError,
            match="does not list the categories of 'term'",
        ):
            filbert.load(path, "numpy", sample=sample).predict(TERMS.to_dict("records"))
    for number, sample in enumerate((TERMS, codes)):
        stored = filbert.load(export_model(path, tmp_path / str(number), sample=sample).path, "numpy")
        assert_allclose(stored.predict(sample.to_dict("records")), model.predict(TERMS), atol=1e-5)
