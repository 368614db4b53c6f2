"""A forest on a card, for rows of one dtype: its tables, its compiled kernels and their plans."""

import dataclasses
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from filbert.engines.gpu import plans
from filbert.engines.gpu.cuda import Card
from filbert.engines.gpu.lanes import Job, JobFor
from filbert.engines.gpu.packing import pack_forest
from filbert.engines.gpu.plans import Plan, Recipe
from filbert.engines.gpu.tables import Tables
from filbert.engines.gpu.tours import pack_tours
from filbert.ensemble import Ensemble

# The forms of the `each_tree` kernel.
LEAF_NUMBERS, LEAF_VALUES = 0, 1


def _by_magnitude(make_job: Callable[[int], Job]) -> JobFor:
    """Plans once for each power of two of the batch size."""
    cached = cache(make_job)
    return lambda n_rows: cached(1 << (n_rows - 1).bit_length())


class Predictor:
    def __init__(self, card: Card, ensemble: Ensemble, dtype: np.dtype[Any]) -> None:
        packed = pack_forest(ensemble, dtype)
        kernels = card.compile(packed.source, (*plans.SCORE_KERNELS, "each_tree"))
        tables, outline, capacity = Tables(card, packed.fields), packed.outline, card.capacity
        n_trees, linear = ensemble.n_trees, ensemble.leaves.linear is not None

        # No closure here holds `self`, so dropping the forest frees the card's memory at once.
        def job(plan: Plan) -> Job:
            # Linear leaves read their cells from the rows themselves.
            return Job(kernels[plan.kernel], tables, dataclasses.replace(plan, row_reads=math.inf) if linear else plan)

        self._job, self._outline, self._capacity = job, outline, capacity
        self.each_tree = _by_magnitude(lambda n_rows: job(plans.plan_each_tree(n_trees, capacity, n_rows)))
        self.prefer({})

    def prefer(self, recipes: dict[int, Recipe]) -> None:
        """From now on, score a batch by the recipe given for the nearest batch size, where that recipe fits."""
        job, outline, capacity = self._job, self._outline, self._capacity

        def score_job(n_rows: int) -> Job:
            nearest = min(recipes, key=lambda size: abs(math.log(size / n_rows)), default=None)
            plan = None if nearest is None else plans.plan_scores(recipes[nearest], outline, capacity, n_rows)
            return job(plan or plans.choose_plan(outline, capacity, n_rows))

        self.scores = _by_magnitude(score_job)

    def variants(self, n_rows: int) -> dict[Recipe, Job]:
        """Every distinct way to score so many rows."""
        distinct: dict[Plan, Recipe] = {}
        for recipe in plans.RECIPES:
            plan = plans.plan_scores(recipe, self._outline, self._capacity, 1 << (n_rows - 1).bit_length())
            if plan is not None:
                distinct.setdefault(plan, recipe)
        return {recipe: self._job(plan) for plan, recipe in distinct.items()}


class Explainer:
    def __init__(self, card: Card, ensemble: Ensemble, dtype: np.dtype[Any]) -> None:
        packed = pack_tours(ensemble, dtype)
        kernel = card.compile(packed.source, ["shap"])["shap"]
        tables, outline = Tables(card, packed.fields), packed.outline
        self.shap = _by_magnitude(lambda n_rows: Job(kernel, tables, plans.plan_shap(outline, card.capacity, n_rows)))
