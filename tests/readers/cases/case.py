"""A trained model, and the checks that hold a Forest to its library."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from filbert.readers import read_model
from tests.readers.cases.probes import probing_rows


@dataclass(frozen=True, eq=False)
class Case:
    source: object
    training_rows: np.ndarray
    answers: Callable
    """From rows to {name of a Forest method: the library's result}."""
    shap: Callable | None = None
    """From rows to the library's (rows, outputs, features + 1) SHAP values."""
    extra_values: tuple = (np.nan,)
    """The odd cells that this library accepts."""
    _known: dict = field(default_factory=dict)

    @cached_property
    def _probes(self):
        return probing_rows(read_model(self.source).ensemble, self.training_rows, self.extra_values)

    def rows(self, dtype=np.float32):
        return self._probes.astype(dtype)

    def expected(self, dtype=np.float32):
        """The answers for `rows(dtype)`."""
        if dtype not in self._known:
            self._known[dtype] = self.answers(self.rows(dtype))
        return self._known[dtype]

    @cached_property
    def expected_shap(self):
        """A sample of the rows, and the library's SHAP values for them."""
        rows = self.rows()[:: len(self._probes) // 60]
        return rows, self.shap(rows)


def check_answers(forest, case, dtypes=(np.float32, np.float64)):
    for dtype in dtypes:
        compare(forest, case.rows(dtype), case.expected(dtype))


def compare(forest, rows, answers):
    for method, expected in answers.items():
        got = getattr(forest, method)(rows)
        if method == "apply" or (method == "predict" and forest.model.classes):
            assert got.shape == expected.shape, method
            assert method == "apply" or got.dtype == expected.dtype
            np.testing.assert_array_equal(got, expected, err_msg=method)
        else:
            for part, wanted in zip(got, expected, strict=True) if isinstance(expected, list) else [(got, expected)]:
                assert part.shape == wanted.shape, method
                np.testing.assert_allclose(part, wanted.astype(part.dtype), rtol=1e-5, atol=1e-5, err_msg=method)


def check_shap(forest, case):
    rows, expected = case.expected_shap
    values = forest.shap_values(rows)
    np.testing.assert_allclose(values, expected.reshape(values.shape), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(values.sum(axis=2), forest.predict_margin(rows).reshape(len(rows), -1), atol=1e-4)
