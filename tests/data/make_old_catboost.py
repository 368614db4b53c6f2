"""Writes .cbm files with an old release of CatBoost. The tests hold them to what the current release makes of them.

pip install catboost==0.9.1.1  # on Python 3.7; then again with 0.20.2
python tests/data/make_old_catboost.py tests/data/old_catboost
"""

import sys
from pathlib import Path

import catboost
import numpy as np

rng = np.random.RandomState(0)
NUMBER, WORD, CODE = rng.normal(size=300), rng.randint(9, size=300), rng.randint(2, size=300)
ROWS = [[f"word {word}", number, int(code)] for word, number, code in np.rec.fromarrays([WORD, NUMBER, CODE]).tolist()]
VALUE = np.sin(WORD) * np.sign(NUMBER) + np.cos(WORD) + CODE
SMALL = {"iterations": 4, "depth": 3, "allow_writing_files": False, "random_seed": 0}

for name, model, target in (
    ("regressor", catboost.CatBoostRegressor(**SMALL), VALUE + 5),
    ("binary", catboost.CatBoostClassifier(**SMALL), (VALUE > 0.5).astype(int)),
    ("multiclass", catboost.CatBoostClassifier(loss_function="MultiClass", **SMALL), np.digitize(VALUE, [0, 1]) * 2),
):
    model.fit(ROWS, target, cat_features=[0, 2])
    model.save_model(str(Path(sys.argv[1]) / f"{name}_{catboost.__version__}.cbm"))
