"""Made-up loans, and models that were trained on their raw columns."""

import json
from functools import cache

import catboost
import numpy as np
import pandas as pd
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

BRANCHES = (2**53 + 1, 2**53 + 2, 7)
"""The first two are one float64."""
NUMBERS = ["income", "loan amount"]


def loans(count, seed=0, jobs=("nurse", "clerk", "welder", "chef de cuisine")):
    """The rows, and whether each loan went bad."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "income": np.where(random.random(count) < 0.1, np.nan, random.lognormal(10.8, 0.5, count)),
            "loan amount": random.uniform(1e3, 4e4, count),
            "state": random.choice(["CA", "NY", "Québec"], count),
            "job": random.choice(jobs, count),
            "term": random.choice([36, 60], count),
            "owner": random.random(count) < 0.5,
            "branch": random.choice(BRANCHES, count),
            "note": "never read",
        }
    )
    risk = table["loan amount"] / table.income.fillna(4e4) + (table.state == "NY") - 0.7 * table.owner
    risk += 0.6 * (table.job == jobs[1]) + 0.5 * (table.term == 60) + (table.branch == BRANCHES[0])
    return table, risk + random.normal(0, 0.3, count) > 1.4


def records_of(table):
    """As JSON has them."""
    return json.loads(json.dumps(table.astype(object).where(table.notna(), None).to_dict("records")))


def fit_pipeline(table, labels, n_estimators=20):
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), NUMBERS),
        (OneHotEncoder(handle_unknown="ignore"), ["job", "owner", "branch"]),
        (OneHotEncoder(), ["state", "term"]),
    )
    return make_pipeline(steps, xgboost.XGBClassifier(n_estimators=n_estimators, max_depth=4, n_jobs=1)).fit(
        table, labels
    )


@cache
def trained_pipeline():
    """An unseen job is passed over, and an unseen state is an error."""
    return fit_pipeline(*loans(800))


@cache
def trained_catboost():
    table, labels = loans(800)
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    model = catboost.CatBoostClassifier(30, depth=4, cat_features=["state", "job", "term", "branch"], **options)
    return model.fit(table.drop(columns="note"), labels)
