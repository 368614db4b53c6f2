"""Models that Treelite converted or built, and the checkpoints that filbert writes for Treelite to open."""

import struct

import numpy as np
import pytest
import treelite
from numpy.testing import assert_allclose, assert_array_equal
from treelite import model_builder as build

import filbert
from filbert.readers import export_model
from qa.support.cases import check_answers, check_shap, data, trained
from qa.support.cases.case import compare


def converted(name):
    source = trained(name).source
    if name.startswith("xgb"):
        return treelite.frontend.from_xgboost(source.get_booster())
    if name.startswith("lgb"):
        return treelite.frontend.from_lightgbm(source.booster_)
    return treelite.sklearn.import_model(source)


@pytest.mark.parametrize(
    "name",
    [
        *("xgb_binary", "xgb_softprob", "xgb_hinge", "xgb_gamma", "xgb_multi_target", "xgb_partitioned_categories"),
        *("lgb_binary", "lgb_one_vs_all", "lgb_regression_sqrt", "lgb_cross_entropy_lambda", "lgb_forest"),
        *("sk_forest_regressor", "sk_forest_words", "sk_forest_two_targets", "sk_extra_trees_targets"),
        *("sk_boosted_multiclass", "sk_histogram_binary", "sk_isolation"),
    ],
)
def test_a_converted_model_gives_its_training_librarys_values(name, tmp_path):
    case = trained(name)
    converted(name).serialize(tmp_path / "checkpoint.tl")
    forest = filbert.load(tmp_path / "checkpoint.tl", "numpy")
    for dtype in (np.float32, np.float64):
        # A checkpoint keeps neither labels nor leaf numbers, and Treelite calls some regressors classifiers.
        rows, expected = case.rows(dtype), dict(case.expected(dtype))
        expected.pop("apply", None)
        predicted = expected.pop("predict")
        if not {"predict_proba", "score_samples"} & set(expected):
            expected["predict_value"] = predicted.reshape(len(rows), -1)
        # It holds the link function's scale as a float32.
        compare(forest, rows, expected, 1e-7 if name in ("lgb_binary", "lgb_one_vs_all", "sk_isolation") else 1e-12)
    if case.shap:
        check_shap(forest, case)


@pytest.mark.parametrize(
    "name",
    [
        "sk_forest_two_targets",
        "sk_extra_trees_targets",
        "sk_boosted_exponential",
        "sk_isolation",
        "sk_histogram_multiclass",
    ],
)
def test_treelite_opens_an_exported_checkpoint(name, tmp_path):
    case, path = trained(name), export_model(trained(name).source, tmp_path).path
    expected = filbert.load(case.source, "numpy").predict_value(case.rows())
    got = treelite.gtil.predict(treelite.Model.deserialize(path), case.rows(), nthread=1)
    assert_allclose(got.reshape(expected.shape), expected, atol=1e-5)


def built(operator="<", categories=None, n_targets=1, n_classes=1, leaf_shape=(1, 1), ids=(0, 0), link="identity"):
    """One split of feature 0, at 1.0 or by category, with no node statistics."""
    builder = build.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=build.Metadata(
            num_feature=1,
            task_type="kMultiClf" if n_classes > 1 else "kRegressor",
            average_tree_output=False,
            num_target=n_targets,
            num_class=[n_classes] * n_targets,
            leaf_vector_shape=leaf_shape,
        ),
        tree_annotation=build.TreeAnnotation(num_tree=1, target_id=[ids[0]], class_id=[ids[1]]),
        postprocessor=build.PostProcessorFunc(name=link),
        base_scores=[float(k) for k in range(n_targets * n_classes)],
    )
    children = {"feature_id": 0, "default_left": True, "left_child_key": 1, "right_child_key": 2}
    builder.start_tree()
    builder.start_node(0)
    if categories is None:
        builder.numerical_test(threshold=1.0, opname=operator, **children)
    else:
        builder.categorical_test(category_list=[0, 2], category_list_right_child=categories == "right", **children)
    builder.end_node()
    for key in (1, 2):
        builder.start_node(key)
        builder.leaf(float(key) if leaf_shape == (1, 1) else list(key * np.arange(1.0, np.prod(leaf_shape) + 1)))
        builder.end_node()
    builder.end_tree()
    return builder.commit()


@pytest.mark.parametrize(
    "options",
    [
        *({"operator": operator} for operator in ("<", "<=", ">", ">=")),
        *({"categories": side} for side in ("left", "right")),
        {"n_targets": 2, "n_classes": 3, "leaf_shape": (1, 3), "ids": (1, -1)},
        {"n_targets": 2, "n_classes": 3, "ids": (1, 2)},
    ],
    ids=str,
)
def test_a_built_model_means_what_it_does_to_treelite(options):
    model = built(**options)
    rows = np.array([np.nan, -1, -0.5, 0, 0.5, np.nextafter(1, 0), 1, np.nextafter(1, 2), 2, 2.5, 3, np.inf])[:, None]
    expected = treelite.gtil.predict(model, rows, nthread=1).reshape(len(rows), -1)
    assert_array_equal(filbert.load(model, "numpy").predict_value(rows), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"operator": "=="}, "equality"),
        ({"n_targets": 2, "n_classes": 3, "link": "softmax"}, "several multiclass targets"),
        ({"n_targets": 2, "n_classes": 3, "leaf_shape": (2, 1), "ids": (-1, 1)}, "one class of each"),
    ],
)
def test_unsupported_models(options, message):
    with pytest.raises(filbert.UnsupportedModelError, match=message):
        filbert.load(built(**options))


def test_shap_needs_node_weights():
    with pytest.raises(filbert.UnsupportedModelError, match="node weights"):
        filbert.load(built(), "numpy").shap_values([[0.0]])


@pytest.mark.parametrize("version", [(3, 4, 0), (5, 0, 0)])
def test_other_versions_are_refused(version, tmp_path):
    (tmp_path / "other.tl").write_bytes(struct.pack("<iii", *version) + built().serialize_bytes()[12:])
    with pytest.raises(filbert.UnsupportedModelError, match=rf"Treelite {version[0]}\.{version[1]}\.0 wrote it"):
        filbert.load(tmp_path / "other.tl")


def test_optional_fields_of_a_later_release_are_skipped(tmp_path):
    content = converted("xgb_squared_error").serialize_bytes()
    field = struct.pack("<iQ5sQQ", 1, 5, b"later", 2, 3) + bytes(6)
    (tmp_path / "later.tl").write_bytes(content[:-4] + field)
    check_answers(filbert.load(tmp_path / "later.tl", "numpy"), trained("xgb_squared_error"))


def test_a_checkpoints_labels_are_class_indexes():
    model = trained("sk_forest_words").source
    indexes = filbert.load(converted("sk_forest_words"), "numpy").predict(data.GAPPY)
    assert_array_equal(model.classes_[indexes], model.predict(data.GAPPY))
