import tempfile
from functools import partial

import catboost
import numpy as np

from qa.support.cases import data
from qa.support.cases.case import Case

SMALL = {"iterations": 4, "depth": 3, "thread_count": 1, "verbose": 0, "allow_writing_files": False, "random_seed": 0}


def estimator_answers(model, rows):
    raw = catboost.CatBoost.predict(model, rows, prediction_type="RawFormulaVal", thread_count=1)
    predicted = model.predict(rows, thread_count=1)
    answers = {
        # CatBoost alone gives multiclass labels as a column.
        "predict": predicted[:, 0] if predicted.shape[1:] == (1,) else predicted,
        "predict_margin": raw,
        "apply": model.calc_leaf_indexes(rows, thread_count=1),
    }
    if isinstance(model, catboost.CatBoostClassifier):
        answers["predict_proba"] = model.predict_proba(rows, thread_count=1)
    return answers


def reloaded(model):
    """CatBoost's SHAP values for a lopsided tree do not sum to its prediction until it has been through JSON."""
    with tempfile.NamedTemporaryFile() as file:
        model.save_model(file.name, format="json")
        return catboost.CatBoost().load_model(file.name, format="json")


def fitted(kind, target, rows=data.GAPPY, fit=None, amend=None, explained=True, **parameters):
    parameters = {**SMALL, **parameters}
    model = kind(parameters) if kind is catboost.CatBoost else kind(**parameters)
    model.fit(rows, target, **fit or {})
    if amend:
        amend(model)

    def shap(rows):
        explained_model = reloaded(model) if "grow_policy" in parameters else model
        return explained_model.get_feature_importance(catboost.Pool(rows), type="ShapValues", thread_count=1)

    return Case(model, rows, partial(estimator_answers, model), shap if explained else None, (np.nan, np.inf, -np.inf))


regressor = partial(partial, fitted, catboost.CatBoostRegressor)
classifier = partial(partial, fitted, catboost.CatBoostClassifier)

TRAINERS = {
    "cat_symmetric": regressor(data.VALUE, depth=6, fit={"sample_weight": data.WEIGHT}),
    "cat_depthwise": regressor(data.VALUE, grow_policy="Depthwise", depth=5, min_data_in_leaf=40),
    "cat_loss_guided": regressor(data.VALUE, grow_policy="Lossguide", depth=8, max_leaves=12),
    "cat_loss_guided_classes": classifier(data.CLASS, grow_policy="Lossguide", depth=8, max_leaves=9),
    "cat_nan_above": regressor(data.VALUE, nan_mode="Max"),
    "cat_nan_above_never_seen": regressor(data.VALUE, data.DENSE, nan_mode="Max"),
    "cat_nan_forbidden": regressor(data.VALUE, data.DENSE, nan_mode="Forbidden"),
    "cat_ignored_features": regressor(data.VALUE, ignored_features=[0, 5]),
    "cat_scale_and_bias": regressor(
        data.VALUE, amend=lambda model: model.set_scale_and_bias(-0.7, 2.5), explained=False
    ),
    "cat_quantile": regressor(data.VALUE, loss_function="Quantile:alpha=0.2"),
    "cat_multi_quantile": regressor(data.VALUE, loss_function="MultiQuantile:alpha=0.2,0.8"),
    "cat_poisson": regressor(data.CLASS, loss_function="Poisson"),
    "cat_tweedie": regressor(data.POSITIVE, loss_function="Tweedie:variance_power=1.5"),
    "cat_uncertainty": regressor(data.VALUE, loss_function="RMSEWithUncertainty", explained=False),
    "cat_multi_target": regressor(data.VALUES, loss_function="MultiRMSE"),
    "cat_ranker": partial(fitted, catboost.CatBoostRanker, data.CLASS, fit={"group_id": np.arange(data.N_ROWS) // 20}),
    "cat_plain_class": partial(fitted, catboost.CatBoost, data.BINARY, loss_function="Logloss"),
    "cat_binary": classifier(data.BINARY == 1),
    "cat_binary_words": classifier(np.where(data.BINARY, "yes", "no")),
    "cat_own_threshold": classifier(data.BINARY, amend=lambda model: model.set_probability_threshold(0.4)),
    "cat_cross_entropy": classifier(data.SHARE, loss_function="CrossEntropy"),
    "cat_focal": classifier(data.BINARY, loss_function="Focal:focal_alpha=0.5;focal_gamma=2"),
    "cat_multiclass": classifier(data.WORD, loss_function="MultiClass"),
    "cat_one_vs_all": classifier(data.CLASS * 1.5, loss_function="MultiClassOneVsAll"),
    "cat_multi_label": classifier(data.LABELS, loss_function="MultiLogloss"),
    "cat_unseen_classes": classifier(data.CLASS * 2, loss_function="MultiClass", classes_count=6, explained=False),
    "cat_unseen_names": classifier(data.WORD, class_names=["high", "never", "low", "médium"], explained=False),
}
