"""Small Arrow and Polars frames of many columns, whose floats are read together."""

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import filbert

HOLDERS = {
    "table": lambda frame: pa.concat_tables(map(pa.Table.from_pandas, [frame[:1], frame[1:]])),
    "batch": lambda frame: pa.RecordBatch.from_pandas(pd.concat([frame, frame]), preserve_index=False)[len(frame) :],
    "polars": pl.from_pandas,
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("dtypes", [["f4"], ["f8"], ["f4", "f8", "i8", "category"]], ids=str)
def test_any_order_types_and_gaps(holder, dtypes):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(6, size=(400, 12)) * 1.1).add_prefix("c")
    frame = frame.astype(dict(zip(frame, dtypes * 12, strict=False)))
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].astype(str).astype("category")
    floats = frame.select_dtypes("floating")
    frame[list(floats)] = floats.mask(random.random(floats.shape) < 0.1)
    model = lightgbm.LGBMRegressor(n_estimators=20, verbose=-1).fit(frame, random.random(len(frame)))
    forest = filbert.load(model, "numpy")
    for rows in frame, frame[:2], frame.iloc[:, ::-1].assign(extra=0.5), frame.astype({"c0": "f8"}):
        assert_allclose(forest.predict(HOLDERS[holder](rows)), model.predict(rows[list(frame)]), atol=1e-6)
