"""Models that take raw records: their configs, their answers, and what they refuse."""

import json
import shlex

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder, StandardScaler

import filbert
from filbert import ConfigError
from filbert.backend.texts import pack_texts, unpack_texts
from filbert.repository.example import example_request
from qa.support.loans import BRANCHES, fit_pipeline, loans, records_of, trained_catboost, trained_pipeline
from qa.support.models import ROWS, trained, write_model
from tests.backend.fake_triton import Request, Served, TritonModelException
from tests.gpu.fake import fake_cupy

TABLE = loans(40, seed=1)[0]
RECORD = records_of(TABLE.dropna())[0]


def texts(*values):
    return np.array([value if isinstance(value, bytes) else value.encode() for value in values], object)[:, None]


def in_records(*records, outputs=(), **others):
    cells = texts(*(record if isinstance(record, str | bytes) else json.dumps(record) for record in records))
    return Request(cells, *outputs, name="records", **others)


def in_columns(served, table, **others):
    columns = {}
    for declared in served.config["input"]:
        if (name := declared["name"]) in table and name != "records":
            is_text = declared["data_type"] == "TYPE_STRING"
            dtype = bool if declared["data_type"] == "TYPE_BOOL" else float
            columns[name] = texts(*map(str, table[name])) if is_text else table[[name]].to_numpy(dtype)
    return Request(None, **columns, **others)


def added(folder, model, **options):
    return Served(filbert.add(model, folder, name="loans", **options).parent)


def answer(served, request, output="output__0"):
    (response,) = served.execute(request)
    assert response.error is None, response.error
    return response.outputs[output]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    return added(tmp_path_factory.mktemp("models"), trained_pipeline(), reasons=3, ignored_columns=["trace"])


def test_each_column_is_an_optional_input_of_its_own_type(served):
    types = {each["name"]: each["data_type"].removeprefix("TYPE_") for each in served.config["input"]}
    numbers = dict.fromkeys(["income", "loan amount", "term"], "FP64")
    assert types == numbers | dict.fromkeys(["records", "state", "job", "branch"], "STRING") | {"owner": "BOOL"}
    assert all(each["optional"] and each["dims"] == [1] for each in served.config["input"])
    outputs = [(each["name"], each["data_type"], each["dims"]) for each in served.config["output"]]
    assert outputs == [
        ("output__0", "TYPE_FP64", [2]),
        ("reason_names", "TYPE_STRING", [3]),
        ("reason_values", "TYPE_FP64", [3]),
    ]


@pytest.mark.parametrize(("model", "columns"), [(trained_pipeline, slice(None)), (trained_catboost, slice(-1))])
def test_columns_and_records_get_the_trained_objects_answer(tmp_path, model, columns):
    served, table = added(tmp_path, model()), TABLE.iloc[:, columns].assign(job=["astronaut", *TABLE.job[1:]])
    expected = model().predict_proba(table)
    assert_allclose(answer(served, in_columns(served, table)), expected, atol=1e-6)
    assert_allclose(answer(served, in_records(*records_of(table))), expected, atol=1e-6)
    half = in_columns(
        served,
        table[["income", "job"]],
        records=texts(*map(json.dumps, records_of(table.drop(columns=["income", "job"])))),
    )
    assert_allclose(answer(served, half), expected, atol=1e-6)
    gaps = table.assign(income=np.nan)
    assert_allclose(
        answer(served, in_columns(served, gaps.drop(columns="income"))), model().predict_proba(gaps), atol=1e-6
    )


def test_integers_that_are_one_float_stay_apart(served):
    table = pd.concat([TABLE.assign(branch=branch) for branch in BRANCHES[:2]])
    expected = trained_pipeline().predict_proba(table)
    assert abs(expected[: len(TABLE)] - expected[len(TABLE) :]).max() > 0.1
    assert_allclose(answer(served, in_columns(served, table)), expected, atol=1e-6)
    assert_allclose(answer(served, in_records(*records_of(table))), expected, atol=1e-6)


def test_only_models_that_no_matrix_can_feed_take_records_unasked(tmp_path):
    def inputs(model, name, **options):
        return [
            each["name"] for each in Served(filbert.add(model, tmp_path, name=name, **options).parent).config["input"]
        ]

    coded = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1).fit(TABLE[["job"]].astype("category"), TABLE.term)
    encoded = make_pipeline(OrdinalEncoder(), RandomForestRegressor(2)).fit(TABLE[["job"]], TABLE.term)
    assert inputs(encoded, "raw") == ["records", "job"]
    assert inputs(coded, "coded") == inputs(encoded, "declined", records=False) == ["input__0"]
    assert inputs(coded, "asked", records=True) == ["records", "job"]
    assert inputs(trained("regressor"), "unnamed", records=True) == ["records", *"01234"]


def test_a_matrix_may_still_go_by_the_name_records(tmp_path):
    served = Served(write_model(tmp_path, "regressor", 'input {name: "records" data_type: TYPE_FP32 dims: [5]}'))
    assert_allclose(served.infer(ROWS, name="records")[:, 0], trained("regressor").predict(ROWS), atol=1e-6)


def nested(depth):
    return json.dumps(RECORD)[:-1] + ', "trace": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"incme": 1}, "row 1: the model has no column 'incme'; did you mean 'income'?"),
        (RECORD | {"age": 1}, "row 1: the model has no column 'age'; it reads 'income'"),
        (RECORD | {"income": "52000"}, "row 1: column 'income' holds text"),
        (RECORD | {"income": [1]}, "row 1: column 'income' holds the list"),
        (RECORD | {"job": 3}, "row 1: column 'job' holds the int 3"),
        (RECORD | {"state": "ca"}, "row 1: column 'state' holds 'ca'"),
        (RECORD | {"term": 36.5}, "row 1: column 'term' holds 36.5"),
        ('{"job": "a", "job": "b"}', "row 1: the record has the key 'job' twice"),
        ("[1]", "row 1: the record is '[1]'; expected one JSON object"),
        ("", "row 1: the record is not JSON"),
        (b'{"job": "\xff"}', "row 1: the record is not JSON"),
        ('{"income": ' + "9" * 5000 + "}", "row 1: the record is not JSON"),
        (nested(33), "row 1: the record is nested more than 32 deep"),
        (nested(100_000), "row 1: the record is nested more than 32 deep"),
        (" " * (1 << 20) + "{}", "row 1: the record has 1,048,578 bytes; the limit is 1,048,576"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_record_names_its_row_and_fails_alone(served, record, message):
    before, bad, after = served.execute(in_records(RECORD, RECORD), in_records(RECORD, record), in_records(RECORD))
    assert (bad.error.code, bad.error.message[: len(message)]) == ("INVALID_ARG", message)
    assert_array_equal(before.outputs["output__0"][:1], after.outputs["output__0"])


def test_bad_columns(served):
    def refusal(request):
        (response,) = served.execute(request)
        assert response.error.code == "INVALID_ARG"
        return response.error.message

    row = TABLE[:1]
    assert "did you mean 'income'" in refusal(in_columns(served, row.drop(columns="income"), parameters={"Income": 1}))
    assert "'income' came as a parameter" in refusal(in_columns(served, row[["job"]], parameters={"income": 1}))
    assert "has only 'x', and names no input" in refusal(Request(None, parameters={"x": 1}))
    assert "'job' is given both" in refusal(in_records(RECORD, job=texts("nurse")))
    assert "'job' holds b'\\xff', which is not UTF-8" in refusal(Request(None, job=texts(b"\xff")))
    assert "a float may have rounded" in refusal(in_columns(served, row.assign(term=2**53)))
    assert "differ in their rows" in refusal(Request(None, job=texts("a", "b"), state=texts("CA")))
    crowded = in_records(*[json.dumps(RECORD).ljust(1 << 20)] * 65)
    assert "bytes of text; the limit is 67,108,864" in refusal(crowded)


def test_what_the_model_drops_or_the_config_lists_is_ignored(served):
    plain = answer(served, in_records(RECORD))
    assert_array_equal(answer(served, in_records(nested(32))), plain)
    assert_array_equal(answer(served, in_records("\ufeff" + json.dumps(RECORD | {"note": {"a": 1}}))), plain)
    assert_array_equal(answer(served, in_records(RECORD, parameters={"id": "r1", "note": "", "trace": 1})), plain)


def test_ignoring_any_column_still_catches_a_misspelling(tmp_path):
    served = added(tmp_path, trained_pipeline(), ignored_columns="*")
    lacking = {name: value for name, value in RECORD.items() if name != "loan amount"}
    extra, similar, misspelt = served.execute(
        in_records(lacking | {"age": 3}), in_records(RECORD | {"income2": 3}), in_records(lacking | {"LoanAmount": 3})
    )
    assert (extra.error, similar.error) == (None, None)
    assert "did you mean 'loan amount'" in misspelt.error.message


def test_columns_named_as_triton_or_the_config_name_other_things(tmp_path):
    table = pd.DataFrame(ROWS.astype(float), columns=["id", "records", "base_margin", "parameters", "it's $HOME"])
    model = RandomForestRegressor(3, max_depth=5, random_state=0).fit(table, table.sum(axis=1))
    version = filbert.add(model, tmp_path, name="odd", records=True)
    served = Served(version.parent)
    assert [each["name"] for each in served.config["input"]] == ["records", "id", "parameters", "it's $HOME"]
    assert_allclose(answer(served, in_records(*records_of(table)))[:, 0], model.predict(table), atol=1e-12)
    (response,) = served.execute(in_columns(served, table[["id"]][:1], parameters={"base_margin": 1}))
    assert "send it inside records" in response.error.message
    body = json.loads(shlex.split(example_request(version))[-1])
    assert json.loads(body.pop("records")) == dict.fromkeys(table, 1) and not body


def test_lightgbms_underscores_stand_for_spaces(tmp_path):
    table = TABLE[["income", "loan amount"]]
    model = lightgbm.LGBMRegressor(n_estimators=3, min_child_samples=3, verbose=-1).fit(table, table["loan amount"])
    served = added(tmp_path, model.booster_, records=True)
    assert_allclose(answer(served, in_records(*records_of(table)))[:, 0], model.predict(table))
    assert served.python_calls == []
    (response,) = served.execute(in_columns(served, table[:1], parameters={"loan amount": 1}))
    assert "send it as 'loan_amount'" in response.error.message


def test_a_version_may_have_other_categories_and_fewer_columns_but_no_new_one(tmp_path):
    table, labels = loans(300, jobs=("baker", "nurse", "pilot"))
    filbert.add(trained_pipeline(), tmp_path, name="loans")
    filbert.add(fit_pipeline(table.iloc[:, ::-1], labels), tmp_path, name="loans")
    small = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1)
    filbert.add(small.fit(table[["income"]], labels), tmp_path, name="loans")
    assert filbert.add(tmp_path / "loans" / "1", tmp_path, name="loans").name == "4"
    filbert.add(small.fit(table[["income"]], labels), tmp_path, name="narrow", records=True)
    with pytest.raises(ConfigError, match="it also reads 'term', which would always be missing"):
        filbert.add(small.fit(table[["income", "term"]], labels), tmp_path, name="narrow")
    with pytest.raises(ConfigError, match=r"job has data_type TYPE_STRING; .* since that column holds numbers"):
        filbert.add(small.fit(table[["income"]].assign(job=1.0), labels), tmp_path, name="loans")


def test_what_else_a_version_may_not_change_unforced(tmp_path):
    def change(name, first, second, message):
        filbert.add(first, tmp_path, name=name, records=True)
        with pytest.raises(ConfigError, match=message):
            filbert.add(second, tmp_path, name=name)

    def cats(column):
        model = catboost.CatBoostRegressor(3, cat_features=["x"], verbose=0, allow_writing_files=False, thread_count=1)
        return model.fit(pd.DataFrame({"x": column}), pd.factorize(column)[0])

    table, labels = loans(300)
    keeping = make_pipeline(make_column_transformer(("passthrough", ["term"])), RandomForestRegressor(2, max_depth=2))
    table = table[["term", "state"]].assign(note=1.0)
    change(
        "dropped", keeping.fit(table, labels), clone(keeping[-1]).fit(table[["term", "note"]], labels), "reads 'note'"
    )
    change("retyped", cats(table.term), cats(table.state), "column 'x' holds text, not numbers")
    narrow = RandomForestRegressor(2, max_depth=2).fit(ROWS[:, 1:], ROWS[:, 0])
    change("unnamed", trained("regressor"), narrow, "it has 4 features, not 5")


def test_lightgbm_categories_that_may_be_another_columns_need_a_sample(tmp_path):
    codes = (ROWS[:, :2] > 0).astype(int) + (ROWS[:, :2] > 0.5)
    table = pd.DataFrame({"k": pd.Categorical(10 * codes[:, 0]), "j": codes[:, 1]})
    model = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1)
    filbert.add(model.fit(table[["k"]], ROWS[:, 0]), tmp_path, name="sure", records=True)
    model.fit(table, ROWS[:, 0], categorical_feature=["j"])
    with pytest.raises(filbert.ConfigError, match="--sample"):
        filbert.add(model, tmp_path, name="doubtful", records=True)
    version = filbert.add(model, tmp_path, name="doubtful", records=True, sample=table)
    assert list(filbert.load(version, "numpy").model.features.coder_of_input) == [0]


def test_the_requests_own_id_does_not_pass_for_a_column(tmp_path):
    model = RandomForestRegressor(2, max_depth=2).fit(pd.DataFrame(ROWS[:, :2], columns=["ID", "x"]), ROWS[:, 0])
    served, cell = added(tmp_path, model, records=True, ignored_columns="*"), np.ones((1, 1))
    lacking, whole, crowded = served.execute(
        Request(None, x=cell, parameters={"id": "3"}),
        Request(None, x=cell, ID=cell, parameters={"id": "3"}),
        in_records(dict.fromkeys(range(1001), 0)),
    )
    assert ("did you mean 'ID'" in lacking.error.message, whole.error) == (True, None)
    assert "1,001 unknown columns" in crowded.error.message


@pytest.mark.parametrize("record", [{}, {"note": "x"}, {"trace": 1}])
def test_a_record_with_none_of_the_models_columns_is_refused(served, record):
    whole, empty = served.execute(in_records(RECORD), in_records(RECORD, record))
    assert whole.error is None and empty.error.message.startswith("row 1: it has none of the model's columns")


def test_a_required_column_must_have_a_value_by_either_route(tmp_path):
    served = added(tmp_path, trained_pipeline(), required_columns=["income"])
    row, lacking = TABLE.dropna()[:1], {name: value for name, value in RECORD.items() if name != "income"}
    assert_allclose(answer(served, in_columns(served, row)), trained_pipeline().predict_proba(row), atol=1e-6)
    assert answer(served, in_records(lacking, income=np.ones((1, 1)))).shape == (1, 2)
    for response in served.execute(
        in_records(lacking),
        in_records(RECORD | {"income": None}),
        in_columns(served, row.drop(columns="income")),
        in_columns(served, row.assign(income=np.nan)),
    ):
        assert response.error.message.startswith("row 0: it has no value for 'income'")


def test_a_column_declared_fp32_is_rounded_by_either_route(tmp_path):
    table = pd.DataFrame({"moment": 1.7e9 + np.arange(300.0)})
    model = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1).fit(table.mask(table > 1.7e9 + 270), np.arange(300))
    config = filbert.add(model, tmp_path, name="m", records=True, missing_value=-0.1).with_name("config.pbtxt")
    config.write_text(config.read_text().replace('"moment"\n  data_type: TYPE_FP64', '"moment" data_type: TYPE_FP32'))
    served, sent = Served(config.parent), [*table.moment[::7], 1_700_000_100, -0.1, 1e300]
    with np.errstate(over="ignore"):
        singles = np.array(sent, np.float32)[:, None]
    expected = model.predict(pd.DataFrame({"moment": np.where(singles < 0, np.nan, singles)[:, 0]}))
    assert_allclose(answer(served, Request(None, moment=singles))[:, 0], expected)
    assert_allclose(answer(served, in_records(*({"moment": value} for value in sent)))[:, 0], expected)


def test_a_requests_parameter_is_taken_for_a_column_only_where_it_could_be_one(served):
    row, others = TABLE.dropna()[:1], {"tenant": "eu", "job": "audit"}
    lacking = {name: value for name, value in RECORD.items() if name != "income"}
    whole, in_json, misspelt, renamed = served.execute(
        in_columns(served, row, parameters=others),
        in_records(lacking, parameters=others),
        in_records(lacking, parameters={"incme": 1}),
        in_columns(served, row.drop(columns="income"), parameters={"salary": 1}),
    )
    assert_allclose(whole.outputs["output__0"], trained_pipeline().predict_proba(row), atol=1e-6)
    assert_array_equal(in_json.outputs["output__0"], answer(served, in_records(lacking)))
    assert "did you mean 'income'" in misspelt.error.message and "no column 'salary'" in renamed.error.message


@pytest.mark.parametrize("reads_town", [True, False])
def test_catboosts_text_has_an_input_whether_or_not_a_split_reads_it(tmp_path, reads_town):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": rng.normal(size=400), "town": rng.choice([*"abcd"], 400), "plan": rng.choice([*"xy"], 400)}
    )

    def fitted(target, unread):
        options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "ignored_features": unread}
        return catboost.CatBoostRegressor(5, depth=2, cat_features=["town", "plan"], **options).fit(table, target)

    first = fitted(table.x + 3 * table.town.eq("b"), ["plan"] if reads_town else ["plan", "town"])
    served = added(tmp_path, first)
    assert [each["data_type"] for each in served.config["input"][2:]] == ["TYPE_STRING"] * 2
    assert_allclose(answer(served, in_columns(served, table))[:, 0], first.predict(table))
    assert filbert.add(fitted(table.x + 5 * table.plan.eq("x"), []), tmp_path, name="loans").name == "2"


def test_a_sample_tells_catboosts_digits_from_its_integers(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(10, 14, (200, 4)), columns=["zip", "term", "floor", "note"])
    table = table.astype({"zip": str, "note": str})
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "ignored_features": ["floor", "note"]}
    model = catboost.CatBoostRegressor(5, depth=2, cat_features=list(table), **options)
    model.fit(table, table.zip.eq("11") + table.term.eq(12) * 1.0)
    for name, sample, types in ("typed", table, "STRING FP64 FP64 STRING"), ("bare", None, "FP64 FP64 STRING STRING"):
        served = added(tmp_path / name, model, sample=sample)
        assert [each["data_type"].removeprefix("TYPE_") for each in served.config["input"][1:]] == types.split()
        assert_allclose(answer(served, in_columns(served, table))[:, 0], model.predict(table))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("records", [True, False])
def test_every_route_casts_to_the_dtypes_of_the_sample(tmp_path, dtype, records):
    rng = np.random.default_rng(0)
    sent = pd.DataFrame(rng.integers(1, 120, (400, 2)) / (100 if dtype == "float32" else 1), columns=["a", "b"])
    table, steps = sent.astype(dtype), (FunctionTransformer(np.log1p), StandardScaler())
    model = make_pipeline(*steps, xgboost.XGBRegressor(n_estimators=20, n_jobs=1)).fit(table, rng.normal(size=400))
    expected = model.predict(table)
    assert abs(model.predict(sent) - expected).max() > 0.01
    served = added(tmp_path, model, sample=table, records=records)
    requests = [in_columns(served, sent), in_records(*records_of(sent))] if records else [Request(sent.to_numpy())]
    for request in requests:
        assert_allclose(answer(served, request)[:, 0], expected, atol=1e-5)


def test_ids_that_no_float_tells_apart_never_go_in_a_matrix(tmp_path):
    table = pd.DataFrame({"merchant": 10**17 + np.arange(60) % 3})
    model = make_pipeline(OrdinalEncoder(), RandomForestRegressor(2)).fit(table, table.merchant % 3)
    served = added(tmp_path, model)
    assert_allclose(answer(served, in_columns(served, table))[:, 0], model.predict(table))
    (tmp_path / "loans" / "config.pbtxt").write_text('backend: "fil"')
    assert Served(tmp_path / "loans").config["input"] == served.config["input"]
    write_model(tmp_path / "matrix", None, 'input {name: "input__0"}')
    for options in {"name": "matrix"}, {"name": "declined", "records": False}:
        with pytest.raises(ConfigError, match="no float tells the categories of 'merchant' apart"):
            filbert.add(model, tmp_path, **options)


def test_a_misspelt_input_in_a_config_is_refused(tmp_path):
    folder = filbert.add(trained_pipeline(), tmp_path, name="loans").parent
    (folder / "config.pbtxt").write_text('backend: "fil" input [{name: "records"}, {name: "incme"}]')
    with pytest.raises(TritonModelException, match="declares 'incme', which the model lacks, and not its 'income'"):
        Served(folder)


def test_reasons_are_computed_once_and_only_when_asked_for(tmp_path):
    served, calls = added(tmp_path, trained_pipeline(), reasons=3), []
    served.watch_plans(lambda name, matrices, n_rows: calls.append((name, n_rows)))
    records = records_of(TABLE)
    plain, whole = served.execute(in_records(RECORD, outputs=["output__0"]), in_records(*records))
    assert calls == [("output__0", 1), ("output__0", len(records)), ("reason_names", len(records))]
    assert (list(plain.outputs), served.python_calls) == (["output__0"], [])
    shap = filbert.load(trained_pipeline(), "numpy").shap_values(TABLE)[:, 0, :-1]
    assert_allclose(whole.outputs["reason_values"], -np.sort(-shap)[:, :3].clip(max=0), atol=1e-6)
    names = np.where(whole.outputs["reason_values"] > 0, TABLE.columns.to_numpy()[np.argsort(-shap)[:, :3]], "")
    assert [[name.decode() for name in row] for row in whole.outputs["reason_names"]] == names.tolist()
    assert "" in names


def test_reasons_for_a_matrix_in_a_chosen_direction_and_class(tmp_path):
    served = added(tmp_path, trained("multiclass"), reasons=2, reason_direction="down", reason_class=2)
    shap = filbert.load(trained("multiclass"), "numpy").shap_values(ROWS)[:, 2, :-1]
    assert_allclose(served.infer(ROWS, "reason_values"), np.sort(shap)[:, :2].clip(max=0), atol=1e-5)
    with pytest.raises(ConfigError, match="toward is '9'; expected one of 0, 1, 2"):
        filbert.add(trained("multiclass"), tmp_path, name="other", reasons=2, reason_class=9)
    with pytest.raises(ConfigError, match="its number of reasons is 2, not 3"):
        filbert.add(trained("multiclass"), tmp_path, name="loans", reasons=3)


def test_on_a_gpu_instance(tmp_path):
    folder = filbert.add(trained_pipeline(), tmp_path, name="loans", kind="gpu", reasons=2).parent
    with fake_cupy() as cupy:
        served = Served(folder, "GPU", 0)
        before = cupy.kernels.launches.total()
        assert_allclose(answer(served, in_columns(served, TABLE)), trained_pipeline().predict_proba(TABLE), atol=1e-6)
        assert cupy.kernels.launches.total() > before


def test_text_whose_counts_do_not_add_up_is_refused():
    packed = pack_texts(texts("", "é\0")).tobytes()
    assert unpack_texts(packed, 2).tolist() == [b"", "é\0".encode()]
    for damaged, count in (packed, 1), (packed, 2**62), (packed[:-1], 2), (packed[:6], 2), (packed + b"x", 2):
        with pytest.raises(ValueError, match="do not add up"):
            unpack_texts(damaged, count)
