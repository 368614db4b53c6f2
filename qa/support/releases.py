"""What earlier releases stored and answered. `tests/compatibility` has the scripts that recorded it."""

import json
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

FIRST, SECOND = (Path(__file__).parents[2] / "tests" / "data" / f"{name}_release" for name in ("first", "second"))


def names_in(release):
    return sorted(path.stem for path in (release / "answers").iterdir())


def recorded(release, name):
    return json.loads((release / "answers" / f"{name}.json").read_text(encoding="utf-8"))


def as_json(array):
    if array.dtype.kind in "OUS":
        cells = [cell.decode() if isinstance(cell, bytes) else cell for cell in array.ravel().tolist()]
        return {"dtype": "text", "shape": list(array.shape), "cells": cells}
    return {"dtype": array.dtype.name, "shape": list(array.shape), "cells": array.ravel().tolist()}


def as_tensor(described):
    if described["dtype"] == "text":
        return np.array([cell.encode() for cell in described["cells"]], object).reshape(described["shape"])
    return np.array(described["cells"], described["dtype"]).reshape(described["shape"])


def put_right(expected, facts):
    """The second release read rows with no dtypes as doubles, where the trained object had float32: a fault."""
    return expected | {"cells": facts["trained"]} if "trained" in facts else expected


def check_same(array, expected):
    """Trees may be added in another order, which moves the last bits of a sum that the library keeps in float32."""
    got = as_json(array)
    assert (got["dtype"], got["shape"]) == (expected["dtype"], expected["shape"])
    if array.dtype.kind == "f":
        assert_allclose(got["cells"], expected["cells"], rtol=1e-6, atol=1e-6)
    else:
        assert got["cells"] == expected["cells"]
