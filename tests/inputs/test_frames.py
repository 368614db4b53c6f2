"""pandas, Polars and Arrow frames: columns by name, and categories as training coded them."""

import json
from decimal import Decimal
from functools import cache

import catboost
import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from sklearn import ensemble

import filbert
from filbert.inputs import blocks
from filbert.model.category_pairs import taking_codes
from filbert.readers import export_model
from filbert.readers.xgboost.categories import read_categories
from qa.support.cases import data, of_xgboost, trained

ACCENTED = ["Oslo", "Zürich", "Lima", "Accra", "東京", "01"]
# Earlier releases do not save such names whole, which has a test of its own.
CITIES = np.array(ACCENTED if of_xgboost.VERSION >= (3, 4) else [*ACCENTED[2:4], "Oslo", "Bern", "Kyoto", "01"], object)
FRAME = pd.DataFrame(
    {
        "loan amount": data.GAPPY[:, 0],
        "city": pd.Categorical(np.where(np.isnan(data.GAPPY[:, 4]), None, CITIES[data.DENSE[:, 4].astype(int)])),
        "âge": data.DENSE[:, 2].astype(np.float32),
        "shop": pd.Categorical(data.DENSE[:, 5].astype(int) * 10 - 5),
        "visits": data.DENSE[:, 3].astype(int),
        "new": data.DENSE[:, 1] > 0,
    }
)
NUMBERS = FRAME.drop(columns=["city", "shop"])
LIGHTGBM = {"n_estimators": 4, "verbose": -1, "n_jobs": 1, "min_data_per_group": 5}
ESTIMATORS = {
    "xgboost": lambda: xgb.XGBRegressor(n_estimators=4, max_depth=4, enable_categorical=True, n_jobs=1),
    "lightgbm": lambda: lgb.LGBMRegressor(**LIGHTGBM),
    "histogram": lambda: ensemble.HistGradientBoostingRegressor(max_iter=4),
    "forest": lambda: ensemble.RandomForestRegressor(3, max_depth=4, random_state=0),
    "catboost": lambda: catboost.CatBoostRegressor(iterations=4, verbose=0, allow_writing_files=False, thread_count=1),
}
WITH_CATEGORIES = ["xgboost", "lightgbm", "histogram"]


@cache
def fitted(library):
    frame = FRAME if library in WITH_CATEGORIES else NUMBERS
    return ESTIMATORS[library]().fit(frame, data.VALUE), frame


def check(source, rows, expected):
    assert_allclose(filbert.load(source, "numpy").predict(rows), expected, atol=1e-5)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 1000)


def on_categoricals(change):
    return lambda frame: frame.assign(**{name: change(frame[name]) for name in frame.select_dtypes("category")})


def as_arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def as_polars(frame, city=pl.Categorical):
    plain = pl.from_arrow(as_arrow(on_categoricals(lambda column: column.astype(object))(frame)))
    return plain.cast({"city": city}) if "city" in plain else plain


FORMS = {
    "as trained": lambda frame: frame,
    "reordered, with extras": lambda frame: frame.iloc[:, ::-1].assign(id="x", when=pd.Timestamp(0), junk=object()),
    "other codes": on_categoricals(lambda column: column.cat.reorder_categories(column.cat.categories[::-1])),
    "unused categories": on_categoricals(lambda column: column.cat.add_categories(column.cat.categories[:1] * 2)),
    "plain values": on_categoricals(lambda column: column.astype(object)),
    "nullable": lambda frame: on_categoricals(lambda column: column.astype(object))(frame).convert_dtypes(),
    "arrow-backed": lambda frame: as_arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "sparse column": lambda frame: frame.astype({"visits": pd.SparseDtype(int, 0)}),
    "numbers as categories": lambda frame: frame if "city" in frame else frame.astype({"visits": "category"}),
    "odd index": lambda frame: frame.set_axis([7] * len(frame)),
    "polars": as_polars,
    "polars text": lambda frame: as_polars(frame, pl.String),
    "polars enum": lambda frame: as_polars(frame, pl.Enum(list(CITIES))),
    "arrow chunks": lambda frame: pa.concat_tables([as_arrow(FORMS["other codes"](frame[:50])), as_arrow(frame[50:])]),
    "arrow batch": lambda frame: as_arrow(frame).combine_chunks().to_batches()[0],
    "objects": lambda frame: frame.to_numpy(object),
    "lists": lambda frame: frame.to_numpy(object).tolist(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("library", ESTIMATORS)
def test_the_same_data_in_any_form_gets_the_librarys_answer(library, form):
    model, frame = fitted(library)
    check(model, FORMS[form](frame), model.predict(frame))


@pytest.mark.parametrize("library", ESTIMATORS)
def test_an_export_keeps_names_and_categories(library, tmp_path):
    model, frame = fitted(library)
    path = export_model(model, tmp_path).path
    check(path, FORMS["other codes"](frame.iloc[:, ::-1]), model.predict(frame))
    assert filbert.load(path, "numpy").feature_names[0] == ("loan_amount" if library == "lightgbm" else "loan amount")


def test_xgboost_json_carries_category_names(tmp_path):
    model, frame = fitted("xgboost")
    model.save_model(tmp_path / "model.json")
    check(tmp_path / "model.json", FORMS["other codes"](frame), model.predict(frame))


def test_category_names_that_xgboost_cut_short(tmp_path):
    model, frame = fitted("xgboost")
    names = ["Accra", "Évora", "Malmö", "Zürich", "大阪", "東京"]
    frame = frame.assign(city=frame.city.cat.rename_categories(names))
    offsets = np.cumsum([0, *map(len, names)]).tolist()
    document = json.loads(model.get_booster().save_raw("json")) | {"version": [3, 2, 0]}
    stored = {"offsets": offsets, "values": list("".join(names).encode()[: offsets[-1]])}
    document["learner"]["gradient_booster"]["model"]["cats"]["enc"][1] = stored
    (path := tmp_path / "model.json").write_text(json.dumps(document))

    expected, whole = model.predict(FRAME), frame.city.isin(names[:4])
    check(path, frame, expected)
    check(path, as_polars(frame[whole]), expected[whole])
    with pytest.raises(filbert.InputError, match="cuts short category names"):
        check(path, as_polars(frame), None)


def test_accented_category_names_from_the_installed_xgboost():
    frame = FRAME.assign(city=FRAME.city.cat.rename_categories(sorted(ACCENTED)))
    model = ESTIMATORS["xgboost"]().fit(frame, data.VALUE)
    check(model, frame, model.predict(frame))


def test_unsigned_categories_that_ubjson_stores_as_signed():
    stored = {"cats": {"enc": [{"type": 12, "values": np.array([1, -536], ">i2")}]}}
    assert read_categories(stored, (3, 4)).values == ((1, 65000),)


@pytest.mark.parametrize("library", WITH_CATEGORIES)
def test_a_column_of_nulls_is_missing(library):
    model, frame = fitted(library)
    empty = frame.assign(city=pd.Categorical([None] * len(frame), frame.city.cat.categories), **{"loan amount": np.nan})
    for null in (None, np.nan):
        check(model, frame.assign(city=null, **{"loan amount": null}), model.predict(empty))


UNSEEN = FRAME.assign(city=FRAME.city.cat.rename_categories({"Oslo": "Quito"}))


@pytest.mark.parametrize("library", ["lightgbm", "histogram"])
def test_an_unseen_category_is_missing(library):
    check(fitted(library)[0], UNSEEN, fitted(library)[0].predict(UNSEEN))


def test_an_unseen_category_is_refused_as_xgboost_refuses_it():
    with pytest.raises(xgb.core.XGBoostError):
        fitted("xgboost")[0].predict(UNSEEN)
    with pytest.raises(filbert.InputError, match="column 'city' holds 'Quito'"):
        check(fitted("xgboost")[0], UNSEEN, None)


@pytest.mark.parametrize("library", WITH_CATEGORIES)
def test_a_matrix_holds_codes_only_where_the_library_takes_them(library):
    model, frame = fitted(library)
    coded = on_categoricals(lambda column: column.cat.codes.replace(-1, np.nan))(frame)
    forest = filbert.load(model, "numpy")
    if library == "histogram":
        coded["shop"] = frame.shop.astype(int)
        with pytest.raises(filbert.InputError, match=r"'city' holds numbers, .* not taken for codes"):
            forest.predict(coded.to_numpy(float))
        forest = filbert.Forest(taking_codes(forest.model), "numpy")
    assert_allclose(forest.predict(coded.to_numpy(float)), model.predict(frame), atol=1e-5)


@pytest.mark.parametrize("name", ["xgb_partitioned_categories", "lgb_categorical"])
def test_a_model_that_knows_no_categories_reads_pandas_codes(name):
    frame = pd.DataFrame(data.DENSE)
    frame[4] = pd.Categorical(CITIES[data.DENSE[:, 4].astype(int)])
    check(trained(name).source, frame, trained(name).source.predict(frame))
    with pytest.raises(filbert.InputError, match="knows no categories"):
        check(trained(name).source, as_arrow(frame), None)


def test_lightgbm_with_an_ordered_category_needs_the_frame_to_show_which():
    frame = FRAME.assign(shop=FRAME.shop.cat.as_ordered())
    model = lgb.LGBMRegressor(**LIGHTGBM).fit(frame, data.VALUE)
    check(model, FORMS["other codes"](frame).iloc[:, ::-1], model.predict(frame))
    with pytest.raises(filbert.InputError, match="1 categorical or text columns; expected 2"):
        check(model, frame.astype({"shop": int}), None)


def test_lightgbm_with_a_declared_column_of_codes():
    frame = FRAME.assign(shop=data.DENSE[:, 5].astype(int))
    model = lgb.LGBMRegressor(**LIGHTGBM).fit(frame, data.VALUE, categorical_feature=["city", "shop"])
    check(model, as_polars(frame), model.predict(frame))


def test_lightgbm_does_not_give_an_ordered_columns_categories_to_a_declared_one():
    frame = NUMBERS.assign(grade=pd.Categorical(data.CLASS + 1, ordered=True), shop=data.DENSE[:, 5].astype(int))
    model = lgb.LGBMRegressor(**LIGHTGBM).fit(frame, data.VALUE, categorical_feature=["shop"])
    check(model, as_arrow(frame), model.predict(frame))
    with pytest.raises(filbert.InputError, match="0 categorical or text columns; expected 1"):
        check(model, frame.astype({"grade": int}), None)


class OtherFrame:
    columns = ()

    def __init__(self, frame):
        self.columns, self._cells = frame.columns, frame.to_numpy(float)

    def __array__(self, dtype=None, copy=None):
        return self._cells


def test_another_librarys_frame_is_read_only_where_names_do_not_matter():
    with pytest.raises(filbert.InputError, match=r"OtherFrame from .*, whose columns cannot be matched"):
        check(fitted("forest")[0], OtherFrame(NUMBERS.iloc[:, ::-1]), None)
    source = trained("lgb_regression").source
    check(source, OtherFrame(pd.DataFrame(data.GAPPY)), source.predict(data.GAPPY))


def test_a_spare_column_without_a_label():
    model, frame = fitted("forest")
    rows = pd.concat([frame.visits, frame], axis=1).set_axis(pd.Index([pd.NA, *frame.columns], object), axis=1)
    check(model, rows, model.predict(frame))


def test_scikit_learn_takes_none_for_a_category():
    frame = as_polars(FRAME)
    model = ESTIMATORS["histogram"]().fit(frame, data.VALUE + 3 * FRAME.city.isna())
    check(model, frame, model.predict(frame))


def test_names_that_a_library_made_up_are_no_names():
    for name in ("lgb_regression", "xgb_binary", "cat_symmetric", "sk_forest_regressor"):
        source = trained(name).source
        assert filbert.load(source, "numpy").feature_names is None
        check(source, pd.DataFrame(data.GAPPY, columns=list("uvwxyz")), source.predict(data.GAPPY))
    source = trained("lgb_regression").source
    check(source, pd.DataFrame(data.GAPPY).add_prefix("Column_").iloc[:, ::-1], source.predict(data.GAPPY))


def test_numbered_columns():
    model, frame = fitted("forest")
    check(model, frame.set_axis(range(4), axis=1), model.predict(frame))
    backwards = pd.DataFrame(data.GAPPY).iloc[:, ::-1]
    model = ESTIMATORS["xgboost"]().fit(backwards, data.VALUE)
    check(model, pd.DataFrame(data.GAPPY), model.predict(backwards))


def test_xgboost_joins_the_levels_of_a_label():
    frame = NUMBERS.set_axis(pd.MultiIndex.from_product([["a", "b"], [1, 2]]), axis=1)
    model = ESTIMATORS["xgboost"]().fit(frame, data.VALUE)
    check(model, frame.iloc[:, ::-1], model.predict(frame))


@pytest.mark.parametrize("name", ["lgb_regression", "sk_histogram_regressor", "xgb_squared_error"])
def test_cells_on_thresholds_survive_the_trip(name):
    source, rows = trained(name).source, trained(name).rows(np.float64)
    mixed = pd.DataFrame(rows).astype({1: np.float32})
    for frame in (mixed, pl.from_pandas(mixed.rename(columns=str)), mixed.astype({0: "Float64"})):
        check(source, frame, source.predict(mixed.to_numpy()))


def test_decimals_become_the_nearest_double():
    cents = np.arange(1, 400) / 100
    model = lgb.LGBMRegressor(**LIGHTGBM, linear_tree=True).fit(cents[:, None], cents)
    forest, frame = filbert.load(model, "numpy"), pa.table({"x": [Decimal(f"{cent:.2f}") for cent in cents]})
    assert forest.predict(frame).tolist() == forest.predict(cents[:, None]).tolist()


def test_results_are_float32_only_for_a_frame_of_float32():
    forest = filbert.load(trained("lgb_regression").source, "numpy", missing_value=0.1)
    narrow = pd.DataFrame(np.nan_to_num(data.GAPPY, nan=0.1), dtype=np.float32)
    mixed = narrow.astype({3: np.int64})
    assert (forest.predict(narrow).dtype, forest.predict(mixed).dtype) == (np.float32, np.float64)
    assert_allclose(forest.predict(mixed), forest.predict(data.GAPPY.astype(np.float32)), rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (FRAME.rename(columns={"visits": "visit"}), r"lacks 1 of the model's 6 features: 'visits'; .*'visit', 'new'"),
        (FRAME.assign(loan_amount=1), "'loan_amount' stands for more than one"),
        (pd.DataFrame(np.zeros((1, 5))), r"has 5 columns .*; expected 6"),
        (FRAME.assign(visits="many"), "column 'visits' holds text"),
        (FRAME.assign(visits=pd.Timestamp(0)), "column 'visits' has type datetime64"),
        (FRAME.assign(visits=1j), "column 'visits' has type complex128"),
        (FRAME.assign(visits=[1, "two"] * (len(FRAME) // 2)), "column 'visits' holds text"),
        (FRAME.assign(city=1), "column 'city' holds numbers, but its categories in training were '01', "),
        (FRAME.assign(shop="5"), "column 'shop' holds text, but its categories in training were -5, "),
        (type("Sheet", (), {"columns": list(FRAME)})(), "are a Sheet"),
    ],
)
def test_bad_frames_say_what_came(rows, message):
    with pytest.raises(filbert.InputError, match=message):
        check(fitted("lightgbm")[0], rows, None)
