"""What a Forest asks of an engine."""

from contextlib import AbstractContextManager
from typing import Any, Final, Protocol

import numpy as np
from numpy.typing import NDArray

from filbert.engines.class_rule import Classes, ClassRule
from filbert.model.ensemble import Ensemble

Array = Any
"""A NumPy array or, for the GPU engine, also a CuPy array. Results live where the rows do."""

# The forms of `Engine.scores`. Plain ints, since kernels switch on them and one-row calls count nanoseconds.
MARGIN: Final = 0
VALUE: Final = 1
PAIR: Final = 2
"""`(1 - value, value)`, for a model with one output."""


class Engine(Protocol):
    """Runs one Ensemble, from any number of threads at once.

    Rows are C-contiguous, aligned, float32 or float64, `n_features` wide, possibly read-only and
    possibly none. Float results are new arrays of the rows' dtype. Scratch memory must not grow with
    the number of rows.
    """

    name: str
    ensemble: Ensemble

    def scores(self, rows: Array, form: int, base_margin: Array | None) -> Array:
        """(rows, outputs), or (rows, 2) for PAIR. A C-contiguous float64 `base_margin` replaces the model's base."""

    def leaves(self, rows: Array) -> Array:
        """(rows, trees) int32 leaf numbers, as the training library gives them."""

    def per_tree(self, rows: Array) -> Array:
        """(rows, trees, leaf width) leaf values, before any averaging."""

    def shap(self, rows: Array) -> Array:
        """(rows, outputs, features + 1) contributions to the margin, against any population, bias last."""

    def interactions(self, rows: NDArray[Any]) -> NDArray[Any]:
        """For host rows, (rows, outputs, features + 1, features + 1) matrices whose rows sum to the SHAP values."""

    def warm_up(self, dtype: np.dtype[Any], shap: bool) -> None:
        """Compile and pack all that rows of this dtype can need, so that no later call waits."""


class Device(Protocol):
    id: int

    def fault(self) -> str | None:
        """Why the process can no longer use it, if so."""


class Stream(Protocol):
    def current(self) -> AbstractContextManager[None]:
        """Within this, the engine's work on device arrays, and array operations, run on this stream."""


class DeviceEngine(Engine, Protocol):
    """An engine that also reads rows in GPU memory."""

    card: Device

    def new_stream(self) -> Stream:
        """One that waits for no other. Dropping it frees what its arrays took."""

    def classes(self, rows: Array, rule: ClassRule, base_margin: Array | None, table: Any = None) -> Classes:
        """int64 indexes, as far as the rule makes them certain. A table has a row of numbers for each target's."""

    def activate(self) -> AbstractContextManager[Any]:
        """Makes the engine's device current, as array operations on its results need."""

    def adopt(self, rows: Any) -> Array:
        """An aligned, C-contiguous device array for a foreign device array: a view of it where possible."""

    def synchronize(self) -> None:
        """Waits until the results of this thread's calls are in the device's memory."""

    def to_host(self, array: Array) -> Array: ...

    def to_device(self, array: Array) -> Array: ...
