"""One row by cells gets the answers that a dict gets in Python, for every kind of model."""

import math

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

import filbert
from filbert.engines.cpu.libm import in_libm, is_as_good
from filbert.model.forests import with_features
from qa.support import loans
from qa.support.cases import trained
from qa.support.traced import traced_loans
from tests.export.calling import NUMBER, TEXT, UNREAD, RefusedError, assert_as_the_forest, exported
from tests.pipelines.asking import ODD_CELLS
from tests.pipelines.training import as_given, random_pipeline
from tests.wrappers.training import random_wrapper

TABLE, LABELS = loans.loans(400)
RECORDS = loans.records_of(TABLE[:40])
ODD = [None, 0.5, -1, 7.0, 1e30, math.inf, 2**53 + 1, 2**53 + 5, "", "TX", "36", "x" * 200]
QUIETLY = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


def by_place(forest, rows):
    return [dict(zip(forest.model.features.column_names, row, strict=True)) for row in rows.tolist()]


def with_odd_cells(record, names=None):
    """Digits are left out where they are C's way to write an integer."""
    pairs = [(name, value) for name in names or record for value in ODD if (name, value) != ("branch", "36")]
    return [record | {name: value} for name, value in pairs if name not in ("state", "job") or not is_vast(value)]


def is_vast(value):
    return type(value) is int and value > 2**53


@pytest.mark.parametrize(
    "name",
    [
        *("xgb_binary", "lgb_categorical", "lgb_linear_multiclass", "sk_isolation", "sk_forest_tied_votes"),
        *("sk_forest_two_targets", "sk_boosted_multiclass", "sk_histogram_odd_categories"),
    ],
)
def test_forests(name, tmp_path):
    forest, rows = filbert.load(trained(name).source, "cpu"), trained(name).rows(np.float64)
    assert_as_the_forest(forest, tmp_path, by_place(forest, rows[:: len(rows) // 150 + 1]), least=50)


@pytest.mark.parametrize("seed", range(6))
def test_random_pipelines(seed, tmp_path):
    pipeline, frame, dtypes, as_array = random_pipeline(seed)
    sample = as_given(frame[:40], dtypes, as_array)
    forest = filbert.load(pipeline, "cpu", sample=sample)
    records = by_place(forest, sample) if as_array else frame[:40].to_dict("records")
    odd = [] if as_array else [records[0] | {name: value} for name, value in [*ODD_CELLS, ("age", 1.5), ("age", None)]]
    assert_as_the_forest(forest, tmp_path, records + odd, least=40)


@pytest.mark.parametrize("seed", range(6))
def test_random_wrappers(seed, tmp_path):
    estimator, rows = random_wrapper(seed)
    forest = filbert.load(estimator, "cpu")
    assert_as_the_forest(forest, tmp_path, by_place(forest, rows[:60]), least=60)


@pytest.mark.parametrize("unseen", [None, "error", "missing"])
def test_odd_cells_in_a_pipeline(unseen, tmp_path):
    forest = filbert.load(loans.trained_pipeline(), "cpu", unseen=unseen)
    model = assert_as_the_forest(forest, tmp_path, RECORDS + with_odd_cells(RECORDS[0]), least=60)
    assert_allclose(
        [model.values(each)[0] for each in RECORDS], loans.trained_pipeline().predict_proba(TABLE[:40])[:, 1], atol=1e-6
    )
    kinds = [model.ask("input_kind", place) for place in range(9)]
    assert kinds == [NUMBER, NUMBER, TEXT, TEXT, NUMBER, NUMBER, TEXT, UNREAD, UNREAD]
    assert [model.ask("label", 0, index) for index in range(-1, 3)] == [None, b"0", b"1", None]


@pytest.mark.parametrize("unseen", [None, "error", "missing"])
def test_odd_cells_in_catboost(unseen, tmp_path):
    forest = filbert.load(loans.trained_catboost(), "cpu", unseen=unseen)
    # Python tells 7.0 from 7, which C cannot.
    odd = [each for each in with_odd_cells(RECORDS[0]) if not any(cell is ODD[3] for cell in each.values())]
    assert_as_the_forest(forest, tmp_path, RECORDS + odd, least=60)


def test_members_that_read_one_column_in_three_ways(tmp_path):
    rows = TABLE[["income", "term", "loan amount"]]
    encode = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["term"]), remainder="passthrough")
    voters = [
        ("hashed", catboost.CatBoostClassifier(5, cat_features=("term",), one_hot_max_size=1, **QUIETLY)),
        ("listed", make_pipeline(encode, xgboost.XGBClassifier(n_estimators=5))),
        ("number", RandomForestClassifier(3, random_state=0)),
    ]
    voting = VotingClassifier(voters, voting="soft").fit(rows, LABELS)
    records = loans.records_of(rows[:30])
    model = assert_as_the_forest(filbert.load(voting, "cpu"), tmp_path, [*records, records[0] | {"term": 48}], least=31)
    assert_allclose(
        list(map(model.values, records)), voting.predict_proba(rows[:30])[:, -model.ask("n_values") :], atol=1e-6
    )


def test_float_categories_and_a_column_that_is_also_a_number(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({name: random.choice([0.1, 0.25, 3, 1e20], 300).astype("f4") for name in ("a", "b")})
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    steps = make_column_transformer((encoder, ["a", "b"]), (StandardScaler(), ["b"]))
    pipeline = make_pipeline(steps, xgboost.XGBRegressor(n_estimators=8)).fit(rows, (rows.a > 0.2) + (rows.b < 1))
    values = [0.1, float(np.float32(0.1)), 0.2, 3, 4, 2.0**24 + 1, 1e20, 1e19, None]
    records = [{"a": a, "b": b} for a in values for b in values]
    assert_as_the_forest(filbert.load(pipeline, "cpu", sample=rows), tmp_path, records, least=60)


def test_values_that_the_dtypes_of_training_cannot_hold(tmp_path):
    rows = pd.DataFrame({"term": TABLE.term.astype("i1"), "income": TABLE.income.astype("f4")})
    steps = SimpleImputer(), StandardScaler(), xgboost.XGBClassifier(n_estimators=8)
    forest = filbert.load(make_pipeline(*steps).fit(rows, LABELS), "cpu", sample=rows)
    records = [
        {"term": term, "income": income} for term in (36, 300, 1.5, None) for income in (*rows.income[:9], 1e300)
    ]
    assert_as_the_forest(forest, tmp_path, records, least=36)


def test_a_function_before_linear_leaves(tmp_path):
    rows = TABLE[["loan amount", "term"]].astype(float)
    trees = lightgbm.LGBMRegressor(n_estimators=5, linear_tree=True, verbose=-1)
    pipeline = make_pipeline(FunctionTransformer(np.log1p), trees).fit(rows, rows["loan amount"] ** 0.5)
    model = exported(filbert.load(pipeline, "cpu", sample=rows), tmp_path)
    assert_allclose([model.values(each)[0] for each in rows.to_dict("records")], pipeline.predict(rows), rtol=1e-12)


def test_a_teams_own_steps_on_text_and_dates(tmp_path):
    pipeline, rows = traced_loans()
    records = rows[:40].to_dict("records")
    odd = [
        {"applied": "soon"},
        {"applied": None},
        {"first_credit": "Smarch-2001"},
        {"tenure": 3},
        {"purpose": " CAR\t"},
    ]
    forest = filbert.load(pipeline, "cpu", sample=rows)
    model = assert_as_the_forest(forest, tmp_path, records + [records[0] | each for each in odd], least=41)
    for unit in "s", "ms", "us", "ns":
        batch = pa.RecordBatch.from_pandas(rows.astype({"applied": f"M8[{unit}]"}))
        assert_allclose(model.values(batch)[:, 0], pipeline.predict_proba(rows)[:, 1], atol=1e-6)
    for kind in pa.date32(), pa.date64():
        days = batch.set_column(4, "applied", pa.array(rows.applied.dt.date, kind))
        expected = pipeline.predict_proba(rows.assign(applied=rows.applied.dt.normalize()))
        assert_allclose(model.values(days)[:, 0], expected[:, 1], atol=1e-6)
    for cells in pa.array(rows.applied.dt.tz_localize("UTC")), pa.array(rows.applied + pd.Timedelta(1)):
        with pytest.raises(RefusedError, match=r"row 0: column 'applied' holds .*; expected a date"):
            model.values(batch.set_column(4, "applied", cells))


def test_a_key_that_is_absent_is_not_one_that_is_missing(tmp_path):
    records = [{"income": 5.0, "job": "nurse"}, {"job": "clerk"}, {"income": math.nan, "job": "clerk"}] * 20
    pipeline = make_pipeline(DictVectorizer(sparse=False), xgboost.XGBRegressor()).fit(records, [0, 1, 2] * 20)
    model = exported(filbert.load(pipeline, "cpu", sample=records), tmp_path)
    assert_allclose([model.values(record)[0] for record in records[:3]], [0, 1, 2], atol=0.01)


def test_a_stack_with_linear_members(tmp_path):
    rows = TABLE[["loan amount", "term"]].astype("f4")
    members = [
        ("trees", xgboost.XGBClassifier(n_estimators=5)),
        ("line", make_pipeline(StandardScaler(), LogisticRegression())),
    ]
    stack = StackingClassifier(members, cv=2).fit(rows, LABELS)
    records = rows[:40].to_dict("records")
    model = assert_as_the_forest(filbert.load(stack, "cpu", sample=rows), tmp_path, records, least=40)
    assert_array_equal([model.classes(record)[0] for record in records], stack.predict(rows[:40]))


@pytest.mark.parametrize("function", [np.log1p, np.log, np.sin, np.tanh, np.deg2rad])
def test_a_narrow_function_is_exact_or_refused(function, tmp_path):
    """Which it is depends on the processor."""
    rows = TABLE[["loan amount", "term"]].astype("f4")
    step = FunctionTransformer(lambda frame: function(frame[["loan amount"]]).mul(frame.term, axis=0))
    pipeline = make_pipeline(step, xgboost.XGBRegressor(n_estimators=20)).fit(rows, TABLE.index % 7)
    forest = filbert.load(pipeline, "cpu", sample=rows)
    if is_as_good(function, np.dtype("f4")):
        got = exported(forest, tmp_path).values(pa.RecordBatch.from_pandas(rows))
        assert_allclose(got[:, 0], pipeline.predict(rows), atol=1e-5)
    else:
        with pytest.raises(filbert.UnsupportedModelError, match=f"np.{function.__name__} of float32.*float64"):
            exported(forest, tmp_path)


@pytest.mark.parametrize("function", [np.log, np.exp, np.sin, np.cos])
def test_numpys_own_float32_functions_keep_their_last_bit(function):
    """On any bits at all, and where the nearest number of periods changes."""
    any_bits = np.random.default_rng(0).integers(0, 2**32, 20_000, np.uint32).view("f4")
    turns = np.outer(np.arange(-300, 300) + 0.5, [np.log(2), np.pi / 2, 99 * np.pi / 2]).astype("f4").ravel()
    edges = np.r_[turns, 2 ** np.arange(-149.5, 128, 0.5), 0, np.inf, -np.inf].astype("f4")
    cells = np.r_[any_bits, edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)][:, None]
    with np.errstate(all="ignore"):
        assert_array_equal(in_libm(function, cells.dtype, cells), function(cells))


@pytest.mark.parametrize("method", ["lower", "upper", "title", "capitalize"])
def test_a_letter_whose_other_case_is_several_letters(method, tmp_path):
    towns = ["İzmir", "izmir", "Straße", "ßa ﬁn", "Strasse", "aİ ŉ"]
    rows = pd.DataFrame({"town": towns * 2})
    step = FunctionTransformer(lambda frame: frame.town.apply(lambda town: getattr(town, method)()).to_frame())
    pipeline = make_pipeline(step, OneHotEncoder(), RandomForestClassifier(2, random_state=0)).fit(rows, towns * 2)
    assert_as_the_forest(filbert.load(pipeline, "cpu", sample=rows), tmp_path, rows.to_dict("records"), least=12)


def test_a_threshold_is_settled_to_the_last_bit(tmp_path):
    source = loans.trained_pipeline()
    scores = source.predict_proba(TABLE[:40])[:, 1]
    model = exported(filbert.load(source), tmp_path, threshold=float(scores[7]))
    assert_array_equal([model.classes(record)[0] for record in RECORDS], scores > scores[7])


def test_reasons_take_their_options_at_export_and_their_number_at_each_call(tmp_path):
    forest = filbert.load(loans.trained_pipeline())
    model = exported(forest, tmp_path, k=300, direction="down")
    for k in 1, 4, 300:
        expected = forest.reasons(RECORDS[:1], k, direction="down")
        assert_array_equal(model.reasons(RECORDS[0], k), [expected.names[0], expected.values[0]])
    for k in 0, 301:
        with pytest.raises(RefusedError, match="expected 1 to 300"):
            model.reasons(RECORDS[0], k)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state": "TX"}, "column 'state' holds 'TX'; expected a category such as training saw: 'CA', 'NY', 'Québec'"),
        ({"state": "é" * 31 + "!"}, "column 'state' holds 'é{30}'; expected"),
        ({"job": "Québec".encode("latin-1")}, "column 'job' holds text that is not UTF-8"),
        ({"income": "5"}, "column 'income' holds '5'; expected a number"),
        ({"income": math.inf}, "column 'income' gives .* an infinite value"),
        ({"branch": 2.0**53}, r"column 'branch' holds 9.007.*; expected .* as text"),
        ({"job": None}, "column 'job' has a missing value, but the model was added to require it"),
    ],
)
def test_errors_name_the_column_and_the_cause(change, message, tmp_path):
    forest = filbert.Forest(with_features(filbert.load(loans.trained_pipeline()).model, required=("job",)))
    model = exported(forest, tmp_path)
    for ask in model.values, model.classes, lambda row: model.reasons(row, 1):
        with pytest.raises(RefusedError, match=message):
            ask(RECORDS[0] | change)
    assert_array_equal(model.values(RECORDS[0]), forest.predict_value(RECORDS[:1])[0])


def test_what_a_model_cannot_give_is_refused_with_the_cause(tmp_path):
    model = exported(filbert.load(trained("lgb_linear_multiclass").source), tmp_path)
    with pytest.raises(RefusedError, match=r"exported without reasons: .*linear"):
        model.reasons({}, 1)
    with pytest.raises(RefusedError, match="no classes, since it is for regression"):
        exported(filbert.load(trained("sk_boosted_regressor").source), tmp_path).classes({})
