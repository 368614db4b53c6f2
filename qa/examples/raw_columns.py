"""The examples that take records: a pipeline, and a CatBoost model with categories. `filbert.add` stores both."""

import catboost
import numpy as np
import pandas as pd
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

N_REASONS = 3
TEXTS = ["state", "job"]
APPLICATION = {"income": 52000, "state": "CA", "job": "nurse"}
STATE_RISKS = {"CA": 0.9, "NY": 0.2, "TX": -0.3, "WA": -0.8}
JOB_RISKS = {"nurse": 0.6, "clerk": 0.1, "driver": 0.3, "pilot": -0.9, "teacher": -0.5}


def make_loans(count=3000, seed=0):
    """Synthetic loan applications, and whether each went bad."""
    random = np.random.default_rng(seed)
    states, jobs = random.choice(list(STATE_RISKS), count), random.choice(list(JOB_RISKS), count)
    rows = pd.DataFrame({"income": random.lognormal(11.2, 0.5, count).round(), "state": states, "job": jobs})
    risk = rows.state.map(STATE_RISKS) + rows.job.map(JOB_RISKS) - 2.5 * (np.log(rows.income) - 11.2)
    rows.loc[random.random(count) < 0.03, "income"] = np.nan
    return rows, (risk + random.logistic(size=count) > 1.5).astype(int)


def train_pipeline():
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ["income"]),
        (OneHotEncoder(handle_unknown="ignore"), TEXTS),
    )
    trees = xgboost.XGBClassifier(n_estimators=60, max_depth=3, learning_rate=0.1, random_state=0, n_jobs=1)
    return make_pipeline(columns, trees).fit(*make_loans())


def train_catboost():
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return catboost.CatBoostClassifier(60, depth=4, cat_features=TEXTS, random_seed=0, **quiet).fit(*make_loans())


RECORD_EXAMPLES = {"loans": train_pipeline, "catboost": train_catboost}
