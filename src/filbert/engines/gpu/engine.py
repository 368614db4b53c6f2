"""The GPU engine: CUDA kernels, through CuPy, for rows in host or device memory."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np

from filbert.engines.gpu.cuda import FAILURES, open_card
from filbert.engines.gpu.lanes import lanes_of
from filbert.engines.gpu.programs import LEAF_NUMBERS, LEAF_VALUES, Explainer, Predictor
from filbert.engines.gpu.tuning import tune
from filbert.engines.protocol import PAIR, VALUE, Array
from filbert.ensemble import Ensemble
from filbert.errors import EngineError

TUNE_VARIABLE = "FILBERT_GPU_TUNE"

Result = TypeVar("Result")


class GpuEngine:
    name = "gpu"

    def __init__(self, ensemble: Ensemble, device: int | None = None) -> None:
        self._ensemble = ensemble
        self.card = open_card(device)
        self._run = lanes_of(self.card).run
        self._lock = threading.Lock()
        self._predictors: dict[np.dtype[Any], Predictor] = {}
        self._explainers: dict[np.dtype[Any], Explainer] = {}
        # Only a launch shows that NVRTC, the driver and the card work together, and `auto` must know now.
        self.warm_up(np.dtype(np.float32), shap=False)

    def scores(self, rows: Array, form: int, base_margin: Array | None) -> Array:
        shape = (len(rows), 2 if form == PAIR else self._ensemble.n_outputs)
        return self._on_card(self._run, self.predictor(rows.dtype).scores, form, rows, base_margin, shape, rows.dtype)

    def leaves(self, rows: Array) -> Array:
        shape = (len(rows), self._ensemble.n_trees)
        return self._on_card(self._run, self.predictor(rows.dtype).each_tree, LEAF_NUMBERS, rows, None, shape, np.int32)

    def per_tree(self, rows: Array) -> Array:
        shape = (len(rows), self._ensemble.n_trees, self._ensemble.leaf_width)
        return self._on_card(
            self._run, self.predictor(rows.dtype).each_tree, LEAF_VALUES, rows, None, shape, rows.dtype
        )

    def shap(self, rows: Array) -> Array:
        shape = (len(rows), self._ensemble.n_outputs, self._ensemble.n_features + 1)
        explainer = self._explainers.get(rows.dtype) or self._build(self._explainers, rows.dtype, self._new_explainer)
        return self._on_card(self._run, explainer.shap, 0, rows, None, shape, rows.dtype)

    def warm_up(self, dtype: np.dtype[Any], shap: bool) -> None:
        row = np.zeros((1, self._ensemble.n_features), dtype)
        self.scores(row, VALUE, None)
        if shap:
            self.shap(row)

    def activate(self) -> AbstractContextManager[Any]:
        return self.card.activate()

    def adopt(self, rows: Any) -> Array:
        return rows if self.card.is_ready(rows) else self._on_card(self.card.adopt, rows)

    def to_host(self, array: Array) -> Array:
        return self._on_card(array.get)

    def to_device(self, array: Array) -> Array:
        return self._on_card(self.card.upload, array)

    def predictor(self, dtype: np.dtype[Any]) -> Predictor:
        return self._predictors.get(dtype) or self._build(self._predictors, dtype, self._new_predictor)

    def _on_card(self, function: Callable[..., Result], *arguments: Any) -> Result:
        try:
            with self.card.activate():
                return function(*arguments)
        except EngineError:
            raise
        except FAILURES as error:
            raise self.card.failure(error) from error

    def _build(self, built: dict[np.dtype[Any], Result], dtype: np.dtype[Any], new: Callable[..., Result]) -> Result:
        with self._lock:
            if dtype not in built:
                built[dtype] = self._on_card(new, dtype)
            return built[dtype]

    def _new_predictor(self, dtype: np.dtype[Any]) -> Predictor:
        predictor = Predictor(self.card, self._ensemble, dtype)
        if os.environ.get(TUNE_VARIABLE) == "1":
            tune(self.card, self._ensemble, predictor, dtype)
        return predictor

    def _new_explainer(self, dtype: np.dtype[Any]) -> Explainer:
        return Explainer(self.card, self._ensemble, dtype)
