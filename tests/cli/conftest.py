from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.cli.running import run_filbert


@dataclass(frozen=True)
class Trained:
    path: Path
    estimator: Any
    rows: pd.DataFrame


@pytest.fixture
def filbert(capfd, caplog):
    return lambda *arguments: run_filbert(capfd, caplog, *arguments)


@pytest.fixture(scope="session")
def payments():
    random, n = np.random.default_rng(0), 600
    rows = pd.DataFrame(
        {
            "amount": random.lognormal(6, 1.5, n).round(2),
            "account age": random.integers(0, 3000, n),
            "country": pd.Categorical(random.choice(["DE", "NA", "01", "Côte"], n)),
            "online": random.random(n) < 0.5,
            "delta": random.normal(size=n).round(3),
        }
    )
    rows.loc[::7, "delta"] = np.nan
    rows.loc[::11, "country"] = None
    risk = np.log(rows.amount) + rows.country.cat.codes + rows.online + rows.delta.fillna(2) - rows["account age"] / 1e3
    return rows, risk


@pytest.fixture(scope="session")
def named(payments, tmp_path_factory):
    """A binary classifier with feature names, text categories, a boolean and missing values."""
    rows, risk = payments
    estimator = lightgbm.LGBMClassifier(n_estimators=20, min_data_per_group=5, verbose=-1)
    path = tmp_path_factory.mktemp("named") / "model.txt"
    estimator.fit(rows, (risk > risk.median()).astype(int)).booster_.save_model(path)
    return Trained(path, estimator, rows.head(40))


@pytest.fixture(scope="session")
def nameless(payments, tmp_path_factory):
    """A regressor trained on a bare matrix."""
    rows, risk = payments
    rows = rows[["amount", "account age", "delta"]]
    estimator = xgboost.XGBRegressor(n_estimators=20).fit(rows.to_numpy(), risk)
    path = tmp_path_factory.mktemp("nameless") / "model.json"
    estimator.save_model(path)
    return Trained(path, estimator, rows.head(40))
