"""Small models trained by the real libraries, with those libraries' own answers.

    case = trained("lgb_categorical")
    forest = filbert.load(case.source, engine="cpu")
    check_answers(forest, case)

`case.rows(dtype)` lie on and beside every threshold, and `case.answers(rows)` maps the names of Forest methods to what
the training library returns for them.
"""

from functools import cache

from qa.support.cases import of_catboost, of_lightgbm, of_scikit_learn, of_xgboost
from qa.support.cases.case import Case, check_answers, check_shap

__all__ = ["CASES", "Case", "check_answers", "check_shap", "trained"]

_TRAINERS = {**of_xgboost.TRAINERS, **of_lightgbm.TRAINERS, **of_scikit_learn.TRAINERS, **of_catboost.TRAINERS}
CASES = tuple(_TRAINERS)


@cache
def trained(name):
    return _TRAINERS[name]()
