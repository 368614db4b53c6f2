"""The GPU engine: CUDA kernels, through CuPy, for rows in host or device memory.

Each kernel is compiled, timed and checked when it is first needed, and answers no one before that.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, finalize

import numpy as np
from numpy.typing import NDArray

from filbert.engines import HOST_ENGINES, EngineChoice
from filbert.engines.class_rule import Classes, ClassRule
from filbert.engines.gpu import self_check, tuner
from filbert.engines.gpu.card_forests import CLASSES, LEAF_NUMBERS, LEAF_VALUES, CardExplainer, LaunchTable, Scorer
from filbert.engines.gpu.cuda import FAILURES, open_card
from filbert.engines.gpu.holdings import OwnStream
from filbert.engines.gpu.launcher import LaunchFor, Wanted, launchers_of
from filbert.engines.gpu.structs import CLASS_RULE
from filbert.engines.gpu.tables import Tables
from filbert.engines.placement import like, to_host
from filbert.engines.protocol import MARGIN, PAIR, VALUE, Array, Engine
from filbert.errors import EngineError, EngineUnusableError
from filbert.model.ensemble import Ensemble
from filbert.model.made_up_rows import plausible_rows
from filbert.process.cores import usable_cores
from filbert.process.first_use import PREPARING

NATIVE_VARIABLE = "FILBERT_GPU_NATIVE"

Result = TypeVar("Result")


class GpuEngine:
    name = "gpu"

    def __init__(self, ensemble: Ensemble, device: int | None = None, threads: int | None = None) -> None:
        self.ensemble, self.threads = ensemble, threads or usable_cores()
        self.card = open_card(device)
        self._launchers = launchers_of(self.card)
        finalize(self, self._launchers.shed).atexit = False
        self._host: Engine | None = None
        self.runtime: Any = None
        """The CardRuntime, unless CuPy launches every kernel."""
        self._scorers: dict[np.dtype[Any], Scorer] = {}
        self._explainers: dict[np.dtype[Any], CardExplainer] = {}
        self._score_questions = {
            (form, np.dtype(dtype)): Wanted(form, (2 if form == PAIR else ensemble.n_outputs,), np.dtype(dtype))
            for form in (MARGIN, VALUE, PAIR)
            for dtype in (np.float32, np.float64)
        }
        self._class_questions: WeakKeyDictionary[ClassRule, dict[bool, Wanted]] = WeakKeyDictionary()
        self._checked_classes: set[tuple[Any, ...]] = set()
        # Only a launch shows that NVRTC, the driver and the card work together, and `auto` must know now.
        self.scorer(np.dtype(np.float32))
        self._apart(partial(self_check.check_operator, self.card))

    def scores(self, rows: Array, form: int, base_margin: Array | None) -> Array:
        dtype = rows.dtype
        return self._ask(self.scorer(dtype).scores, self._score_questions[form, dtype], rows, base_margin)[0]

    def classes(self, rows: Array, rule: ClassRule, base_margin: Array | None, table: Any = None) -> Classes:
        question = self.class_question(rows.dtype, rule, table)
        return Classes(*self._ask(self.scorer(rows.dtype).scores, question, rows, base_margin))

    def leaves(self, rows: Array) -> Array:
        question = Wanted(LEAF_NUMBERS, (self.ensemble.n_trees,), np.int32)
        return self._ask(self.scorer(rows.dtype).each_tree, question, rows, None)[0]

    def per_tree(self, rows: Array) -> Array:
        question = Wanted(LEAF_VALUES, (self.ensemble.n_trees, self.ensemble.leaf_width), rows.dtype)
        return self._ask(self.scorer(rows.dtype).each_tree, question, rows, None)[0]

    def shap(self, rows: Array) -> Array:
        if self.ensemble.population is not None:
            return like(self, rows, self._on_host(lambda host: host.shap(to_host(self, rows))))
        return self._ask(self.explainer(rows.dtype).shap, self.shap_question(rows.dtype), rows, None)[0]

    def interactions(self, rows: NDArray[Any]) -> NDArray[Any]:
        return self._on_host(lambda host: host.interactions(rows))

    def warm_up(self, dtype: np.dtype[Any], shap: bool) -> None:
        self.scorer(dtype)
        if shap and self.ensemble.population is not None:
            self._on_host(lambda host: host.warm_up(dtype, shap))
        elif shap:
            self.explainer(dtype)

    def activate(self) -> AbstractContextManager[Any]:
        return self.card.activate()

    def new_stream(self) -> OwnStream:
        return self.on_card(OwnStream, self.card)

    def adopt(self, rows: Any) -> Array:
        return rows if self.card.is_ready(rows) else self.on_card(self.card.adopt, rows)

    def synchronize(self) -> None:
        self.on_card(lambda: self.card.current_stream().synchronize())

    def to_host(self, array: Array) -> Array:
        return self.on_card(array.get)

    def to_device(self, array: Array) -> Array:
        return self.on_card(self.card.upload, array)

    def scorer(self, dtype: np.dtype[Any]) -> Scorer:
        return self._scorers.get(dtype) or self._build(self._scorers, dtype, partial(self._new_scorer, dtype))

    def explainer(self, dtype: np.dtype[Any]) -> CardExplainer:
        return self._explainers.get(dtype) or self._build(self._explainers, dtype, partial(self._new_explainer, dtype))

    def transfer_threshold(self, dtype: np.dtype[Any], shap: bool) -> int:
        """The most host rows that stay on the CPU."""
        return 0

    def class_question(self, dtype: np.dtype[Any], rule: ClassRule, table: Any) -> Wanted:
        """A rule goes with one dtype of rows, and one table."""
        questions = self._class_questions.get(rule) or self._class_questions.setdefault(rule, {})
        return questions.get(table is None) or self._build(
            questions, table is None, partial(self._new_class_question, dtype, rule, table), is_timed=False
        )

    def shap_question(self, dtype: np.dtype[Any]) -> Wanted:
        return Wanted(0, (self.ensemble.n_outputs, self.ensemble.n_features + 1), dtype)

    def _ask(
        self, launch_for: LaunchFor, question: Wanted, rows: Array, base: Array | None
    ) -> tuple[Array, NDArray[Any]]:
        return self.on_card(self._launchers.run, launch_for, question, rows, base, self.threads)

    def on_card(self, function: Callable[..., Result], *arguments: Any) -> Result:
        try:
            with self.card.activate():
                return function(*arguments)
        except EngineError:
            raise
        except FAILURES as error:
            raise self.card.failure(error) from error

    def _apart(self, function: Callable[[], Result]) -> Result:
        """For timings and checks: on a stream of their own, and leaving nothing on the card but what they return."""
        try:
            with self.new_stream().current():
                return self.on_card(function)
        finally:
            self._launchers.shed()

    def _on_host(self, function: Callable[[Engine], Result]) -> Result:
        """With the first host engine that can do it, started when first needed."""
        choice = EngineChoice(HOST_ENGINES, self.threads)
        if self._host is None:
            with PREPARING:
                self._host = self._host or choice.start(self.ensemble)
        host = self._host
        try:
            return function(host)
        except EngineUnusableError as error:
            self._host = choice.fall_back(self.ensemble, host.name, error)
        return self._on_host(function)

    def _build(self, built: dict[Any, Result], key: Any, new: Callable[[], Result], is_timed: bool = True) -> Result:
        with PREPARING:
            if key not in built:
                try:
                    built[key] = self._apart(new) if is_timed else self.on_card(new)
                except EngineUnusableError:
                    raise
                except EngineError as error:
                    # A kernel that cannot get through its own timing and check lets `auto` move on.
                    raise EngineUnusableError(str(error)) from error
            return built[key]

    def _new_scorer(self, dtype: np.dtype[Any]) -> Scorer:
        scorer = Scorer(self.card, self.ensemble, dtype)
        self._tune("scoring variants", scorer.identity, scorer.scores, self._score_questions[VALUE, dtype])
        self_check.ScoreCheck(self.card, self.ensemble, dtype).check(scorer)
        self._check_natively(scorer.scores, self._score_questions[VALUE, dtype], dtype)
        self._check_natively(scorer.each_tree, Wanted(LEAF_NUMBERS, (self.ensemble.n_trees,), np.int32), dtype)
        return scorer

    def _new_explainer(self, dtype: np.dtype[Any]) -> CardExplainer:
        explainer, question = CardExplainer(self.card, self.ensemble, dtype), self.shap_question(dtype)
        self._tune("SHAP variants", explainer.identity, explainer.shap, question)
        self_check.check_shap(
            self.card, self.ensemble, explainer, question, lambda rows: self._on_host(lambda host: host.shap(rows))
        )
        self._check_natively(explainer.shap, question, dtype)
        return explainer

    def _check_natively(self, table: LaunchTable, question: Wanted, dtype: np.dtype[Any]) -> None:
        if os.environ.get(NATIVE_VARIABLE) == "0":
            return
        # A GPU engine also runs where there is no library.
        with suppress(EngineUnusableError):
            from filbert.engines.gpu import native_check

            if (runtime := native_check.checked_runtime(self.card)) is not None:
                native_check.check_launches(runtime, table, question, self.ensemble, dtype)
            self.runtime = runtime

    def _tune(self, kind: str, identity: tuple[Any, ...], variants: LaunchTable, question: Wanted) -> None:
        def measure() -> dict[int, str]:
            n_rows = tuner.timing_rows(question, self.ensemble.n_features, question.dtype)
            rows = self.card.upload(plausible_rows(self.ensemble, n_rows, question.dtype))
            return tuner.fastest_variants(self.card, variants, question, rows)

        fastest = tuner.remembered(kind, (self.card.description, self.card.capacity, *identity), measure) or {}
        variants.prefer({int(n_rows): name for n_rows, name in fastest.items()})

    def _new_class_question(self, dtype: np.dtype[Any], rule: ClassRule, table: NDArray[Any] | None) -> Wanted:
        answer_dtype = np.dtype(np.int64) if table is None else table.dtype
        labels = {
            "labels": None if table is None else table.view(f"u{table.itemsize}").astype(np.uint64),
            "n_labels": 0 if table is None else table.shape[1],
            "label_bytes": answer_dtype.itemsize,
        }
        question = Wanted(CLASSES, (rule.n_targets,), answer_dtype, Tables(self.card, CLASS_RULE, vars(rule) | labels))
        # A caller may bring a new threshold with every call, but the kernels take only a few paths.
        if (path := (dtype, rule.comparison, table is None)) not in self._checked_classes:
            check = self_check.ScoreCheck(self.card, self.ensemble, dtype)
            check.check_classes(self.scorer(dtype), question, rule, table)
            self._checked_classes.add(path)
        return question
