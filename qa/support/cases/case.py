"""A trained model, and the checks that hold a Forest to its library."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from filbert.readers import read_model
from qa.support.cases.probes import probing_rows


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


def compare(forest, rows, answers, float64_tolerance=1e-12):
    for method, expected in answers.items():
        got = getattr(forest, method)(rows)
        if method == "apply" or (method == "predict" and forest.model.answers.classes):
            assert got.shape == expected.shape, method
            assert method == "apply" or got.dtype == expected.dtype
            np.testing.assert_array_equal(got, expected, err_msg=method)
        else:
            for part, wanted in zip(got, expected, strict=True) if isinstance(expected, list) else [(got, expected)]:
                assert part.shape == wanted.shape, method
                close = float64_tolerance if is_in_float64(forest, part) else 1e-5
                np.testing.assert_allclose(part, wanted.astype(part.dtype), rtol=close, atol=close, err_msg=method)


def is_in_float64(forest, answer):
    """Whether filbert and the library both work in float64."""
    return answer.dtype == np.float64 and not forest.model.ensemble.response.sums_in_float32


def check_shap(forest, case):
    sample, expected = case.expected_shap
    for rows in (sample, sample.astype(np.float64)):
        values, margins = forest.shap_values(rows), forest.predict_margin(rows).reshape(len(rows), -1)
        close = 1e-10 if is_in_float64(forest, values) else 1e-4
        np.testing.assert_allclose(values, expected.reshape(values.shape), rtol=close, atol=close)
        np.testing.assert_allclose(values.sum(axis=2), margins, rtol=close / 1000, atol=close)
