from functools import partial

import lightgbm as lgb
import numpy as np

from qa.support.cases import data
from qa.support.cases.case import Case

SMALL = {"n_estimators": 4, "num_leaves": 8, "learning_rate": 0.3, "n_jobs": 1, "verbose": -1, "random_state": 0}
FOREST = {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}
CATEGORICAL = {"fit": {"categorical_feature": data.CATEGORICAL}, "min_data_per_group": 5, "cat_smooth": 1}


def _rounds_averaged(model):
    """LightGBM's raw scores and SHAP values for a random forest leave out the division that its predictions have."""
    return model.n_estimators if model.boosting_type == "rf" else 1


def estimator_answers(model, rows):
    answers = {
        "predict": model.predict(rows),
        "predict_margin": model.predict(rows, raw_score=True) / _rounds_averaged(model),
        "apply": model.predict(rows, pred_leaf=True).reshape(rows.shape[0], -1),
    }
    if isinstance(model, lgb.LGBMClassifier) and not callable(model.objective):
        answers["predict_proba"] = model.predict_proba(rows)
    return answers


def fitted(kind, target, rows=data.GAPPY, fit=None, **parameters):
    model = kind(**{**SMALL, **parameters}).fit(rows, target, **fit or {})
    if parameters.get("linear_tree"):
        return Case(model, rows, partial(estimator_answers, model))

    def shap(rows):
        return model.predict(rows, pred_contrib=True) / _rounds_averaged(model)

    return Case(model, rows, partial(estimator_answers, model), shap, (np.nan, np.inf, -np.inf))


def squared_error(target, margin):
    return margin - target, np.ones_like(margin)


def one_hot_error(target, margin):
    wanted = np.eye(3)[target.astype(int)]
    # Release 3 lays the classes end to end.
    return squared_error(wanted if margin.ndim == 2 else wanted.T.ravel(), margin)


def early_stopping():
    """A Booster that keeps the trees past its best iteration."""
    training = lgb.Dataset(data.GAPPY[data.TRAIN], data.NOISY[data.TRAIN])
    held_out = lgb.Dataset(data.GAPPY[data.HELD_OUT], data.NOISY[data.HELD_OUT])
    parameters = {"num_leaves": 6, "learning_rate": 0.8, "verbose": -1, "num_threads": 1, "early_stopping_round": 3}
    parameters |= {"objective": "regression"}
    model = lgb.train(parameters, training, 30, valid_sets=[held_out], keep_training_booster=True)

    def answers(rows):
        return {"predict": model.predict(rows), "apply": model.predict(rows, pred_leaf=True)}

    return Case(model, data.GAPPY, answers, partial(model.predict, pred_contrib=True))


regressor, classifier = partial(partial, fitted, lgb.LGBMRegressor), partial(partial, fitted, lgb.LGBMClassifier)
ranker = partial(partial, fitted, lgb.LGBMRanker, data.CLASS, fit={"group": data.GROUPS})

TRAINERS = {
    **{
        f"lgb_{name}": regressor(data.POSITIVE, objective=name)
        for name in ("regression", "regression_l1", "huber", "fair", "quantile", "mape", "poisson", "gamma", "tweedie")
    },
    **{
        f"lgb_{name}_sqrt": regressor(target, objective=name, reg_sqrt=True)
        for name, target in (("regression", data.VALUE), ("quantile", data.VALUE), ("huber", data.VALUE))
    },
    "lgb_cross_entropy": regressor(data.SHARE, objective="cross_entropy"),
    "lgb_cross_entropy_lambda": regressor(data.SHARE, objective="cross_entropy_lambda"),
    "lgb_lambdarank": ranker(),
    "lgb_rank_xendcg": ranker(objective="rank_xendcg"),
    "lgb_binary": classifier(data.BINARY == 1, sigmoid=0.7, fit={"sample_weight": data.WEIGHT}),
    "lgb_multiclass": classifier(data.WORD),
    "lgb_one_vs_all": classifier(data.CLASS * 10, objective="multiclassova", sigmoid=1.3),
    "lgb_classifier_with_regression_loss": classifier(data.BINARY, objective="cross_entropy"),
    "lgb_regressor_with_binary_loss": regressor(data.BINARY, objective="binary"),
    "lgb_custom_objective": regressor(data.VALUE, objective=squared_error),
    "lgb_custom_multiclass": classifier(data.CLASS, objective=one_hot_error),
    "lgb_dart": regressor(data.VALUE, boosting_type="dart", drop_rate=0.5, skip_drop=0),
    "lgb_goss": regressor(data.VALUE, data_sample_strategy="goss", n_estimators=6),
    "lgb_forest": regressor(data.VALUE, **FOREST),
    "lgb_forest_multiclass": classifier(data.CLASS, **FOREST),
    "lgb_never_missing": regressor(data.VALUE, data.DENSE),
    "lgb_missing_unused": regressor(data.VALUE, use_missing=False),
    "lgb_zero_as_missing": regressor(data.VALUE, zero_as_missing=True, num_leaves=16, min_child_samples=5),
    "lgb_categorical": regressor(data.VALUE, **CATEGORICAL),
    "lgb_one_hot_categories": classifier(data.BINARY, max_cat_to_onehot=100, **CATEGORICAL),
    "lgb_categorical_zero_as_missing": regressor(data.VALUE, zero_as_missing=True, **CATEGORICAL),
    "lgb_linear": regressor(data.VALUE, linear_tree=True),
    "lgb_linear_multiclass": classifier(data.CLASS, linear_tree=True, **CATEGORICAL),
    "lgb_single_leaves": classifier(data.CLASS, min_split_gain=1e9),
    "lgb_deep": regressor(data.NOISY, n_estimators=1, num_leaves=300, min_child_samples=1, min_data_in_bin=1),
    "lgb_early_stopping": early_stopping,
}
