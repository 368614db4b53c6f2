"""A pipeline with a team's own code in it: ratios, branches, text and dates."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier


def stability(row):
    if row["tenure"] == "< 1 year":
        return 0
    return 2 if row["income"] > 40_000 else 1


class LoanFeatures(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.cap_ = X["amount"].quantile(0.95)
        return self

    def transform(self, X):
        X = X.copy()
        X["burden"] = X["amount"].clip(upper=self.cap_) / X["income"]
        X["log_income"] = np.log1p(X["income"])
        X["years"] = X["tenure"].str.extract(r"(\d+)", expand=False).astype(float)
        X["stability"] = X.apply(stability, axis=1)
        X["purpose"] = X["purpose"].str.strip().str.lower()
        X["history"] = (X["applied"] - pd.to_datetime(X["first_credit"], format="%b-%Y")).dt.days
        X["weekend"] = X["applied"].dt.day_of_week >= 5
        return X


def applications(n=400, seed=0):
    rng = np.random.default_rng(seed)
    applied = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 3e7, n), unit="s")
    months = rng.integers(6, 200, n)
    rows = pd.DataFrame(
        {
            "income": np.where(rng.random(n) < 0.05, np.nan, rng.lognormal(10.6, 0.5, n).round()),
            "amount": rng.integers(5, 300, n) * 100,
            "tenure": pd.Series(rng.choice(["< 1 year", "3 years", "10+ years"], n)).mask(rng.random(n) < 0.05),
            "purpose": rng.choice(["Car", " car", "HOUSE ", "house", "Debt"], n),
            "applied": applied,
            "first_credit": (applied - pd.to_timedelta(months * 30, unit="D")).strftime("%b-%Y"),
            "reference": [f"A-{number}" for number in range(n)],
        }
    )
    risk = rows["amount"] / rows["income"].fillna(3e4) + (rows["purpose"] == "Debt") / 3 - months / 300
    risk += (rows["tenure"] == "< 1 year") / 4 + (applied.day_of_week >= 5) / 4
    return rows, (risk + rng.normal(0, 0.1, n) > 0.3).astype(int)


def loan_steps():
    numbers = ["burden", "log_income", "years", "stability", "history", "weekend"]
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore"), ["purpose"]),
    )
    return LoanFeatures(), columns


@cache
def traced_loans(n_trees=20):
    """The fitted pipeline, and its rows."""
    rows, defaulted = applications()
    return make_pipeline(*loan_steps(), XGBClassifier(n_estimators=n_trees, n_jobs=1)).fit(rows, defaulted), rows
