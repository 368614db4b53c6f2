"""The GPU engine, with host batches that are too small to repay the trip left to the CPU."""

import sys
from typing import Any

import numpy as np

from filbert.engines.class_rule import Classes, ClassRule
from filbert.engines.gpu import tuner
from filbert.engines.gpu.engine import GpuEngine
from filbert.engines.protocol import MARGIN, VALUE, Array, Engine
from filbert.model.ensemble import Ensemble
from filbert.model.made_up_rows import plausible_rows
from filbert.process.cores import processor_model

_MOST_TIMED_BYTES = 16 << 20


class RoutingEngine(GpuEngine):
    """`transfer_threshold` is the most host rows that stay on the CPU. None has it measured."""

    def __init__(self, ensemble: Ensemble, device: int | None, threads: int | None, transfer_threshold: int | None):
        super().__init__(ensemble, device, threads)
        self._given_threshold = transfer_threshold
        self._thresholds: dict[tuple[np.dtype[Any], bool], int] = {}
        self.transfer_threshold(np.dtype(np.float32), shap=False)

    def scores(self, rows: Array, form: int, base_margin: Array | None) -> Array:
        if self._stays_on_host(rows):
            return self._on_host(lambda host: host.scores(rows, form, base_margin))
        return super().scores(rows, form, base_margin)

    def classes(self, rows: Array, rule: ClassRule, base_margin: Array | None, table: Any = None) -> Classes:
        if table is None and self._stays_on_host(rows):
            return rule.classes(self.scores(rows, MARGIN, base_margin), rows, base_margin)
        return super().classes(rows, rule, base_margin, table)

    def leaves(self, rows: Array) -> Array:
        return self._on_host(lambda host: host.leaves(rows)) if self._stays_on_host(rows) else super().leaves(rows)

    def per_tree(self, rows: Array) -> Array:
        return self._on_host(lambda host: host.per_tree(rows)) if self._stays_on_host(rows) else super().per_tree(rows)

    def shap(self, rows: Array) -> Array:
        stays = self._stays_on_host(rows, shap=True)
        return self._on_host(lambda host: host.shap(rows)) if stays else super().shap(rows)

    def on_cpu(self, dtype: np.dtype[Any], shap: bool) -> tuple[Engine, int]:
        most_rows = self.transfer_threshold(dtype, shap)
        return self._on_host(lambda host: (host, most_rows if host.name == "cpu" else 0))

    def warm_up(self, dtype: np.dtype[Any], shap: bool) -> None:
        self.transfer_threshold(dtype, shap=False)
        self.transfer_threshold(dtype, shap)

    def transfer_threshold(self, dtype: np.dtype[Any], shap: bool) -> int:
        if (known := self._thresholds.get((dtype, shap))) is not None:
            return known
        return self._build(self._thresholds, (dtype, shap), lambda: self._find_threshold(dtype, shap))

    def _stays_on_host(self, rows: Array, shap: bool = False) -> bool:
        return isinstance(rows, np.ndarray) and len(rows) <= self.transfer_threshold(rows.dtype, shap)

    def _find_threshold(self, dtype: np.dtype[Any], shap: bool) -> int:
        self._on_host(lambda host: host.warm_up(dtype, shap))
        if shap and self.ensemble.population is not None:
            return sys.maxsize
        program = self.explainer(dtype) if shap else self.scorer(dtype)
        if self._given_threshold is not None:
            return self._given_threshold

        table = self.explainer(dtype).shap if shap else self.scorer(dtype).scores
        wanted = self.shap_question(dtype) if shap else self._score_questions[VALUE, dtype]

        def measure() -> int:
            n_features, n_outputs = self.ensemble.n_features, self.ensemble.n_outputs
            row_bytes = dtype.itemsize * (n_features * (1 + shap * n_outputs) + n_outputs)
            rows = plausible_rows(self.ensemble, max(1, _MOST_TIMED_BYTES // row_bytes), dtype)
            plan = self.runtime.lone_launch(table, wanted, rows) if table.is_native else None

            def on_gpu(rows: Array) -> Array:
                return ((plan and plan.run([rows], self.threads)) or self._ask(table, wanted, rows, None))[0]

            return tuner.crossover(on_cpu, on_gpu, rows)

        def on_cpu(rows: Array) -> Array:
            return self._on_host(lambda host: host.shap(rows) if shap else host.scores(rows, VALUE, None))

        identity = (self.card.description, *program.identity, self._on_host(_describe), self.threads, table.is_native)
        measured = tuner.remembered("SHAP crossover" if shap else "crossover", identity, measure)
        return tuner.UNTIMED_CROSSOVER if measured is None else measured


def _describe(host: Engine) -> str:
    if host.name != "cpu":
        return host.name
    from filbert.engines.cpu.simd.target import TARGET

    return f"{processor_model()}, {TARGET.name}"
