"""One awkward synthetic table, and targets of every kind for it."""

import numpy as np

N_ROWS = 400
CATEGORICAL = [4, 5]

_rng = np.random.default_rng(0)
DENSE = np.column_stack(
    [
        _rng.standard_normal(N_ROWS),
        _rng.standard_normal(N_ROWS) * (_rng.random(N_ROWS) < 0.6),
        _rng.standard_normal(N_ROWS) * 1e4,
        _rng.integers(-2, 3, N_ROWS),
        _rng.integers(0, 6, N_ROWS),
        _rng.choice([0, 1, 7, 31, 32, 33, 64, 70], N_ROWS),
    ]
)
_gaps = (_rng.random(DENSE.shape) < 0.1) & np.array([True, True, False, False, True, False])
GAPPY = np.where(_gaps, np.nan, DENSE)

VALUE = (
    DENSE[:, 0]
    + 1.5 * np.sign(DENSE[:, 1])
    + DENSE[:, 2] / 1e4
    + (DENSE[:, 3] >= 0)
    + 2 * np.isin(DENSE[:, 4], [0, 3])
    - 2 * np.isin(DENSE[:, 5], [0, 32, 70])
    + 2 * _gaps[:, 0]
    + 0.3 * _rng.standard_normal(N_ROWS)
)
POSITIVE = np.exp(VALUE / 3)
SHARE = 1 / (1 + np.exp(-VALUE))
BINARY = (VALUE > 1).astype(int)
CLASS = np.digitize(VALUE, [-0.5, 1.5])
WORD = np.array(["low", "médium", "high"])[CLASS]
VALUES = np.column_stack([VALUE, DENSE[:, 0] * DENSE[:, 3], -POSITIVE])
LABELS = (np.median(VALUES, axis=0) < VALUES).astype(int)
NOISE = _rng.standard_normal(N_ROWS)
WEIGHT = _rng.uniform(0.2, 3, N_ROWS)
GROUPS = [20] * (N_ROWS // 20)

# Its second half rewards only the first few rounds, so early stopping has something to find.
TRAIN, HELD_OUT = slice(0, 200), slice(200, None)
NOISY = VALUE + 3 * NOISE
