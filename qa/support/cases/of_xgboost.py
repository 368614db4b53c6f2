from functools import partial

import numpy as np
import scipy.sparse
import xgboost as xgb

from qa.support.cases import data
from qa.support.cases.case import Case

VERSION = tuple(int(part) for part in xgb.__version__.split(".")[:2])
SMALL = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1, "random_state": 0}
FEATURE_TYPES = ["c" if feature in data.CATEGORICAL else "q" for feature in range(data.DENSE.shape[1])]
CATEGORICAL = {"tree_method": "hist", "enable_categorical": True, "feature_types": FEATURE_TYPES}


def estimator_answers(model, rows):
    leaves = model.apply(rows)
    answers = {
        "predict": model.predict(rows),
        "predict_margin": model.predict(rows, output_margin=True),
        "apply": leaves.reshape(leaves.shape[0], -1),
    }
    if isinstance(model, xgb.XGBClassifier) and (VERSION >= (1, 7) or model.objective != "multi:softmax"):
        answers["predict_proba"] = model.predict_proba(rows)
    return answers


def estimator_shap(model, rows):
    types = model.get_booster().feature_types
    matrix = xgb.DMatrix(rows, missing=model.missing, feature_types=types, enable_categorical=True)
    rounds = int(model.get_booster().attr("best_iteration") or -1) + 1
    return model.get_booster().predict(matrix, pred_contribs=True, iteration_range=(0, rounds))


def fitted(kind, target, rows=data.GAPPY, fit=None, **parameters):
    model = kind(**{**SMALL, **parameters}).fit(rows, target, **fit or {})
    # Earlier releases have no SHAP values for vector leaves.
    explains = "multi_strategy" not in parameters or VERSION >= (3, 4)
    shap = partial(estimator_shap, model) if explains else None
    dense = rows.toarray() if scipy.sparse.issparse(rows) else rows
    return Case(model, dense, partial(estimator_answers, model), shap, (np.nan, -999.0, 0.1))


def booster(parameters, training=None, objective=None):
    training = training or xgb.DMatrix(data.GAPPY, data.CLASS)
    model = xgb.train({"max_depth": 3, "nthread": 1, **parameters}, training, 4, obj=objective)

    def answers(rows):
        matrix = xgb.DMatrix(rows)
        return {
            "predict": model.predict(matrix),
            "predict_margin": model.predict(matrix, output_margin=True),
            "apply": model.predict(matrix, pred_leaf=True),
        }

    return Case(model, data.GAPPY, answers, lambda rows: model.predict(xgb.DMatrix(rows), pred_contribs=True))


def survival_aft():
    bounds = {"label_lower_bound": data.POSITIVE, "label_upper_bound": data.POSITIVE * 2}
    return booster({"objective": "survival:aft"}, xgb.DMatrix(data.GAPPY, **bounds))


def squared_error(target, margin):
    return margin - target, np.ones_like(margin)


def one_hot_error(margin, training):
    parts = squared_error(np.eye(3)[training.get_label().astype(int)], margin)
    return parts if VERSION >= (2, 1) else [part.ravel() for part in parts]


def early_stopping():
    fit = {"eval_set": [(data.GAPPY[data.HELD_OUT], data.NOISY[data.HELD_OUT])], "verbose": False}
    options = {"n_estimators": 30, "early_stopping_rounds": 3, "learning_rate": 0.8, "num_parallel_tree": 2}
    return fitted(xgb.XGBRegressor, data.NOISY[data.TRAIN], data.GAPPY[data.TRAIN], fit, **options)


regressor, classifier = partial(partial, fitted, xgb.XGBRegressor), partial(partial, fitted, xgb.XGBClassifier)
ranker = partial(partial, fitted, xgb.XGBRanker, data.BINARY, fit={"group": data.GROUPS})
VECTOR = {"multi_strategy": "multi_output_tree"}
DART = {"booster": "dart", "rate_drop": 0.5, "one_drop": 1}

TRAINERS = {
    "xgb_squared_error": regressor(data.VALUE, fit={"sample_weight": data.WEIGHT}),
    "xgb_squared_log_error": regressor(data.POSITIVE, objective="reg:squaredlogerror"),
    "xgb_pseudo_huber": regressor(data.VALUE, objective="reg:pseudohubererror"),
    "xgb_absolute_error": regressor(data.VALUE, objective="reg:absoluteerror"),
    "xgb_quantile": regressor(data.VALUE, objective="reg:quantileerror", quantile_alpha=0.3),
    "xgb_crossing_quantiles": regressor(
        data.NOISE, objective="reg:quantileerror", quantile_alpha=np.array([0.45, 0.5, 0.55])
    ),
    "xgb_reg_logistic": regressor(data.SHARE, objective="reg:logistic"),
    "xgb_poisson": regressor(data.CLASS, objective="count:poisson"),
    "xgb_gamma": regressor(data.POSITIVE, objective="reg:gamma"),
    "xgb_tweedie": regressor(data.POSITIVE, objective="reg:tweedie"),
    "xgb_cox": regressor(data.POSITIVE, objective="survival:cox"),
    "xgb_aft": survival_aft,
    **{f"xgb_rank_{name}": ranker(objective=f"rank:{name}") for name in ("pairwise", "ndcg", "map")},
    "xgb_binary": classifier(data.BINARY),
    "xgb_logitraw": classifier(data.BINARY, objective="binary:logitraw", base_score=0.3),
    "xgb_hinge": classifier(data.BINARY, objective="binary:hinge"),
    "xgb_softprob": classifier(data.CLASS),
    "xgb_softmax": classifier(data.CLASS, objective="multi:softmax"),
    "xgb_multi_label": classifier(data.LABELS),
    "xgb_classifier_with_regression_loss": classifier(data.BINARY, objective="reg:logistic"),
    "xgb_regressor_with_binary_loss": regressor(data.BINARY, objective="binary:logistic"),
    "xgb_custom_objective": regressor(data.VALUE, objective=squared_error),
    "xgb_custom_multiclass": partial(
        booster, {"num_class": 3, "objective": "reg:squarederror"}, objective=one_hot_error
    ),
    "xgb_multi_target": regressor(data.VALUES),
    "xgb_vector_leaves": regressor(data.VALUES, **VECTOR),
    "xgb_vector_leaf_classes": classifier(data.CLASS, **VECTOR),
    "xgb_dart": regressor(data.VALUE, **DART),
    "xgb_dart_multiclass": classifier(data.CLASS, **DART),
    "xgb_forest": partial(fitted, xgb.XGBRFClassifier, data.CLASS),
    "xgb_pruned": regressor(data.VALUE, tree_method="exact", gamma=25, max_depth=5),
    "xgb_loss_guided": regressor(data.VALUE, tree_method="hist", grow_policy="lossguide", max_depth=0, max_leaves=20),
    "xgb_single_leaves": classifier(data.CLASS, gamma=1e9),
    "xgb_one_hot_categories": regressor(data.VALUE, max_cat_to_onehot=100, **CATEGORICAL),
    "xgb_partitioned_categories": classifier(data.BINARY, max_cat_to_onehot=1, **CATEGORICAL),
    "xgb_missing_zero": regressor(data.VALUE, missing=0.0),
    "xgb_missing_tenth": regressor(data.VALUE, np.nan_to_num(data.GAPPY, nan=0.1), missing=0.1),
    "xgb_sparse_training": regressor(data.VALUE, scipy.sparse.csr_matrix(data.DENSE)),
    "xgb_early_stopping": early_stopping,
}
if VERSION >= (3, 3):
    TRAINERS["xgb_expectile"] = regressor(data.VALUE, objective="reg:expectileerror", expectile_alpha=0.3)
    TRAINERS["xgb_expectiles"] = regressor(
        data.VALUE, objective="reg:expectileerror", expectile_alpha=np.array([0.1, 0.5, 0.9])
    )
