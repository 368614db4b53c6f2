import pandas as pd
import pyarrow as pa
import pytest

from filbert.inputs.columns import index_values

TEXTS = ["b", "", "\u00e9\0"]


@pytest.mark.parametrize("dtype", [None, object, "string[python]", "string[pyarrow]", pd.ArrowDtype(pa.string())])
@pytest.mark.parametrize("values", [[], TEXTS, [*TEXTS, None]])
def test_an_index_of_text_is_listed_as_pandas_lists_it(values, dtype):
    index = pd.Index(values, dtype)
    assert repr(index_values(index)) == repr(index.tolist())


def test_so_is_any_other():
    for index in pd.RangeIndex(3), pd.MultiIndex.from_tuples([("a", 1)]), pd.Index([1], pd.ArrowDtype(pa.int8())):
        assert repr(index_values(index)) == repr(index.tolist())
