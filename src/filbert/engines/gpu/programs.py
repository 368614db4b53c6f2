"""A forest on a card, for rows of one dtype: its tables, its compiled kernels and their plans."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from filbert.engines.gpu import plans
from filbert.engines.gpu.cuda import Card
from filbert.engines.gpu.lanes import Job
from filbert.engines.gpu.packing import pack_forest
from filbert.engines.gpu.plans import Plan
from filbert.engines.gpu.tables import Tables
from filbert.engines.gpu.tours import pack_tours
from filbert.ensemble import Ensemble

CLASSES = 3
"""A further form for the kernels that score."""
LEAF_NUMBERS, LEAF_VALUES = 0, 1
"""The forms of the `each_tree` kernel."""

BATCH_SIZES = tuple(1 << power for power in range(21))
"""A batch takes the plan of the first of these that holds it, or else of the last."""


class Variants:
    """The ways to launch one kind of work, and the one in use at each batch size."""

    def __init__(
        self,
        job: Callable[[Plan], Job],
        default: Callable[[int], Plan],
        recipes: Iterable[Any] = (),
        plan: Callable[[Any, int], Plan | None] = lambda *_: None,
    ) -> None:
        self._job, self._default, self._plan = job, default, plan
        self._recipes = {str(recipe): recipe for recipe in recipes}
        self.prefer({})

    def __call__(self, n_rows: int) -> Job:
        return self._jobs[min((n_rows - 1).bit_length(), len(BATCH_SIZES) - 1)]

    def prefer(self, names: Mapping[int, str]) -> None:
        """From now on, run a batch by the variant named for the nearest batch size, where that variant fits."""

        def plan_for(n_rows: int) -> Plan:
            nearest = min(names, key=lambda size: abs(math.log(size / n_rows)), default=0)
            recipe = self._recipes.get(names.get(nearest, ""))
            return (recipe and self._plan(recipe, n_rows)) or self._default(n_rows)

        self._jobs = [self._job(plan_for(n_rows)) for n_rows in BATCH_SIZES]

    def in_use(self) -> list[Job]:
        return list({job.plan: job for job in self._jobs}.values())

    def at(self, n_rows: int) -> dict[str, Job]:
        """Every distinct variant for so many rows, by name. The untuned choice comes first."""
        size = min(1 << (n_rows - 1).bit_length(), BATCH_SIZES[-1])
        distinct = {self._default(size): "default"}
        for name, recipe in self._recipes.items():
            if (plan := self._plan(recipe, size)) is not None:
                distinct.setdefault(plan, name)
        return {name: self._job(plan) for plan, name in distinct.items()}


class Predictor:
    def __init__(self, card: Card, ensemble: Ensemble, dtype: np.dtype[Any]) -> None:
        packed = pack_forest(ensemble, dtype)
        kernels = card.compile(packed.source, (*plans.SCORE_KERNELS, "each_tree"))
        tables, outline, capacity = Tables(card, packed.struct, packed.fields), packed.outline, card.capacity
        linear = ensemble.leaves.linear is not None

        # No closure here holds `self`, so dropping the forest frees the card's memory at once.
        def job(plan: Plan) -> Job:
            # Linear leaves read their cells from the rows themselves.
            return Job(kernels[plan.kernel], tables, dataclasses.replace(plan, row_reads=math.inf) if linear else plan)

        self.identity = (packed.source, outline, ensemble.n_nodes, ensemble.n_features)
        """All that its timings depend on, besides the card."""
        self.each_tree = Variants(job, partial(plans.plan_each_tree, ensemble.n_trees, capacity))
        self.scores = Variants(
            job,
            partial(plans.choose_plan, outline, capacity),
            plans.RECIPES,
            lambda recipe, n_rows: plans.plan_scores(recipe, outline, capacity, n_rows),
        )


class Explainer:
    def __init__(self, card: Card, ensemble: Ensemble, dtype: np.dtype[Any]) -> None:
        packed = pack_tours(ensemble, dtype)
        kernel = card.compile(packed.source, ["shap"])["shap"]
        tables, outline, capacity = Tables(card, packed.struct, packed.fields), packed.outline, card.capacity
        self.identity = (packed.source, outline, ensemble.n_nodes, ensemble.n_features)
        self.shap = Variants(
            partial(Job, kernel, tables),
            partial(plans.choose_shap_plan, outline, capacity),
            plans.SHAP_RECIPES,
            lambda recipe, n_rows: plans.plan_shap(recipe, outline, capacity, n_rows),
        )
