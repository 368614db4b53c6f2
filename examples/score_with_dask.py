"""Score a large table offline, on a Dask cluster.

A Forest pickles as its flat arrays and starts its own engine wherever it lands, so it is sent to each worker once
and then scores that worker's share of the rows. For a real cluster, give `Client` the scheduler's address.
"""

import dask.array
import numpy as np
import xgboost
from dask.distributed import Client, LocalCluster
from sklearn.datasets import make_classification

import filbert


def score(rows: np.ndarray, forest: filbert.Forest) -> np.ndarray:
    return forest.predict_proba(rows)[:, 1]


def main() -> None:
    rows, labels = make_classification(n_samples=100_000, n_features=20, random_state=0)
    estimator = xgboost.XGBClassifier(n_estimators=50).fit(rows[:5000], labels[:5000])

    # One thread per call: Dask already runs a task on each core.
    forest = filbert.load(estimator, threads=1)

    cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        on_workers = client.scatter(forest, broadcast=True)
        table = dask.array.from_array(rows.astype(np.float32), chunks=(25_000, -1))
        scores = table.map_blocks(score, on_workers, drop_axis=1, dtype=np.float32).compute()

    error = np.abs(scores - estimator.predict_proba(rows)[:, 1]).max()
    print(f"scored {len(scores)} rows; largest difference from XGBoost: {error:.1e}")


if __name__ == "__main__":
    main()
