from functools import partial

import numpy as np
import sklearn
from sklearn import dummy, ensemble, tree

from qa.support.cases import data
from qa.support.cases.case import Case

VERSION = tuple(int(part) for part in sklearn.__version__.split(".")[:2])
FOREST = {"n_estimators": 4, "max_depth": 4}
BOOSTED = {"n_estimators": 4, "max_depth": 3, "rows": data.DENSE}
HISTOGRAM = {"max_iter": 4, "max_leaf_nodes": 8}
TWO_TARGETS = np.column_stack([data.CLASS, data.BINARY * 5])
# Categories that are not their own codes: negative, fractional and far apart.
ODD_CATEGORIES = data.GAPPY * [1, 1, 1, 1, -0.25, 1000]


def estimator_answers(model, rows):
    methods = ("predict", "predict_proba", "decision_function", "score_samples", "apply")
    answers = {method: getattr(model, method)(rows) for method in methods if hasattr(model, method)}
    if "apply" in answers:
        answers["apply"] = answers["apply"].reshape(rows.shape[0], -1)
    return answers


def package_shap(model, rows):
    import shap

    explainer = shap.TreeExplainer(model)
    values = explainer.shap_values(rows, check_additivity=False).reshape(*rows.shape, -1).transpose(0, 2, 1)
    bias = np.broadcast_to(np.ravel(explainer.expected_value)[:, None], (*values.shape[:2], 1))
    return np.concatenate([values, bias], axis=2)


def fitted(kind, target, rows=data.GAPPY, weight=None, explained=False, **parameters):
    """`explained` where the shap package can read the estimator."""
    if VERSION < (1, 4) and "Hist" not in kind.__name__ and "DecisionTree" not in kind.__name__:
        rows = np.nan_to_num(rows)
    model = kind(random_state=0, **parameters).fit(rows, target, sample_weight=weight)
    extra_values = (np.nan,) if np.isnan(rows).any() else ()
    shap = partial(package_shap, model) if explained else None
    return Case(model, rows, partial(estimator_answers, model), shap, extra_values)


def case(*arguments, **parameters):
    return partial(fitted, *arguments, **parameters)


explained = partial(case, explained=True)
boosted_regressor = partial(case, ensemble.GradientBoostingRegressor, data.VALUE, **BOOSTED)
boosted_classifier = partial(case, ensemble.GradientBoostingClassifier, **BOOSTED)
histogram_regressor = partial(case, ensemble.HistGradientBoostingRegressor, **HISTOGRAM)
histogram_classifier = partial(case, ensemble.HistGradientBoostingClassifier, **HISTOGRAM)
isolation = partial(case, ensemble.IsolationForest, None, n_estimators=5, max_samples=32)

TRAINERS = {
    "sk_tree_regressor": explained(tree.DecisionTreeRegressor, data.VALUE, max_leaf_nodes=30),
    "sk_tree_classifier": explained(tree.DecisionTreeClassifier, data.WORD, max_depth=5, weight=data.WEIGHT),
    "sk_extra_tree": explained(tree.ExtraTreeRegressor, data.VALUE, max_depth=5),
    "sk_forest_regressor": explained(ensemble.RandomForestRegressor, data.VALUE, **FOREST),
    "sk_forest_binary": explained(ensemble.RandomForestClassifier, data.BINARY == 1, **FOREST),
    "sk_forest_words": explained(ensemble.RandomForestClassifier, data.WORD.astype(object), **FOREST),
    "sk_forest_tied_votes": case(ensemble.RandomForestClassifier, data.CLASS, n_estimators=6, max_samples=12),
    "sk_forest_one_class": case(ensemble.RandomForestClassifier, np.full(data.N_ROWS, 7), **FOREST),
    "sk_forest_two_targets": case(ensemble.RandomForestClassifier, TWO_TARGETS, **FOREST),
    "sk_forest_multi_label": case(ensemble.RandomForestClassifier, data.LABELS, **FOREST),
    "sk_extra_trees_targets": explained(ensemble.ExtraTreesRegressor, data.VALUES, **FOREST),
    "sk_extra_trees_classifier": explained(ensemble.ExtraTreesClassifier, data.CLASS * 2.0, **FOREST),
    "sk_boosted_regressor": boosted_regressor(explained=True, subsample=0.8),
    "sk_boosted_quantile": boosted_regressor(loss="quantile", alpha=0.8),
    "sk_boosted_huber_from_zero": boosted_regressor(loss="huber", init="zero"),
    "sk_boosted_from_constant": boosted_regressor(init=dummy.DummyRegressor(strategy="constant", constant=3.0)),
    "sk_boosted_stopped_early": boosted_regressor(n_estimators=50, n_iter_no_change=1, tol=0.3),
    "sk_boosted_binary": boosted_classifier(data.BINARY, explained=True),
    "sk_boosted_exponential": boosted_classifier(data.BINARY, loss="exponential"),
    "sk_boosted_multiclass": boosted_classifier(data.WORD),
    "sk_boosted_from_uniform": boosted_classifier(data.CLASS, init=dummy.DummyClassifier(strategy="uniform")),
    "sk_boosted_zero_margin": boosted_classifier(data.BINARY, init="zero", learning_rate=0.0),
    "sk_histogram_regressor": histogram_regressor(data.VALUE, explained=True),
    "sk_histogram_quantile": histogram_regressor(data.VALUE, loss="quantile", quantile=0.2),
    "sk_histogram_poisson": histogram_regressor(data.CLASS, loss="poisson"),
    "sk_histogram_gamma": histogram_regressor(data.POSITIVE, loss="gamma"),
    "sk_histogram_binary": histogram_classifier(data.BINARY, explained=True),
    "sk_histogram_multiclass": histogram_classifier(data.WORD, explained=True),
    "sk_histogram_zero_margin": histogram_classifier(np.arange(data.N_ROWS) % 2, min_samples_leaf=1000),
    "sk_histogram_categories": histogram_regressor(data.VALUE, categorical_features=data.CATEGORICAL),
    "sk_histogram_odd_categories": histogram_classifier(
        data.CLASS, rows=ODD_CATEGORIES, categorical_features=[3, *data.CATEGORICAL]
    ),
    "sk_isolation": isolation(rows=data.DENSE, explained=True),
    "sk_isolation_feature_subsets": isolation(max_features=3, bootstrap=True),
    "sk_isolation_offset_on_a_score": isolation(n_estimators=2, max_samples=8, contamination=0.2),
    "sk_isolation_one_sample": isolation(max_samples=1),
}
if "categorical_features" in tree.DecisionTreeRegressor().get_params():
    _BY_CATEGORY = {"rows": ODD_CATEGORIES, "categorical_features": data.CATEGORICAL}
    TRAINERS["sk_tree_categories"] = case(tree.DecisionTreeRegressor, data.VALUE, max_depth=5, **_BY_CATEGORY)
    TRAINERS["sk_forest_categories"] = case(ensemble.RandomForestClassifier, data.BINARY, **FOREST, **_BY_CATEGORY)
    TRAINERS["sk_hashed_categories"] = case(ensemble.ExtraTreesRegressor, data.VALUE, **FOREST, **_BY_CATEGORY)
