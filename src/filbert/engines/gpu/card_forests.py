"""A forest on a card, for rows of one dtype: its tables, its compiled kernels and their launch configs."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from filbert.engines.gpu import launch_configs as launch_configs
from filbert.engines.gpu.cuda import Card
from filbert.engines.gpu.launch_configs import LaunchConfig
from filbert.engines.gpu.launcher import Launch
from filbert.engines.gpu.shap_tables import pack_for_shap
from filbert.engines.gpu.tables import Tables
from filbert.engines.gpu.walk_tables import pack_forest
from filbert.model.ensemble import Ensemble

CLASSES = 3
"""A further form for the kernels that score."""
LEAF_NUMBERS, LEAF_VALUES = 0, 1
"""The forms of the `each_tree` kernel."""

BATCH_SIZES = tuple(1 << power for power in range(21))
"""A batch takes the config of the first of these that holds it, or else of the last."""


class LaunchTable:
    """The ways to launch one kind of work, and the one in use at each batch size."""

    def __init__(
        self,
        launch: Callable[[LaunchConfig], Launch],
        default: Callable[[int], LaunchConfig],
        variants: Iterable[Any] = (),
        config: Callable[[Any, int], LaunchConfig | None] = lambda *_: None,
    ) -> None:
        self._launch_of, self._default, self._configure = launch, default, config
        self._variants = {str(variant): variant for variant in variants}
        self.is_native = False
        """Whether the native runtime may launch its kernels."""
        self.prefer({})

    def __call__(self, n_rows: int) -> Launch:
        return self._launches[min((n_rows - 1).bit_length(), len(BATCH_SIZES) - 1)]

    def prefer(self, names: Mapping[int, str]) -> None:
        """From now on, run a batch by the variant named for the nearest batch size, where that variant fits."""

        def config_for(n_rows: int) -> LaunchConfig:
            nearest = min(names, key=lambda size: abs(math.log(size / n_rows)), default=0)
            variant = self._variants.get(names.get(nearest, ""))
            return (variant and self._configure(variant, n_rows)) or self._default(n_rows)

        self._launches = [self._launch_of(config_for(n_rows)) for n_rows in BATCH_SIZES]

    def in_use(self) -> list[Launch]:
        return list({launch.config: launch for launch in self._launches}.values())

    def at(self, n_rows: int) -> dict[str, Launch]:
        """Every distinct variant for so many rows, by name. The untuned choice comes first."""
        size = min(1 << (n_rows - 1).bit_length(), BATCH_SIZES[-1])
        distinct = {self._default(size): "default"}
        for name, variant in self._variants.items():
            if (config := self._configure(variant, size)) is not None:
                distinct.setdefault(config, name)
        return {name: self._launch_of(config) for config, name in distinct.items()}


class Scorer:
    def __init__(self, card: Card, ensemble: Ensemble, dtype: np.dtype[Any]) -> None:
        packed = pack_forest(ensemble, dtype)
        kernels = card.compile(packed.source, (*launch_configs.SCORE_KERNELS, "each_tree"))
        tables, outline, capacity = Tables(card, packed.struct, packed.fields), packed.outline, card.capacity
        linear = ensemble.leaves.linear is not None

        # No closure here holds `self`, so dropping the forest frees the card's memory at once.
        def launch(config: LaunchConfig) -> Launch:
            # Linear leaves read their cells from the rows themselves.
            return Launch(
                kernels[config.kernel], tables, dataclasses.replace(config, row_reads=math.inf) if linear else config
            )

        self.identity = (packed.source, outline, ensemble.n_nodes, ensemble.n_features)
        """All that its timings depend on, besides the card."""
        self.each_tree = LaunchTable(launch, partial(launch_configs.configure_each_tree, ensemble.n_trees, capacity))
        self.scores = LaunchTable(
            launch,
            partial(launch_configs.default_config, outline, capacity),
            launch_configs.VARIANTS,
            lambda variant, n_rows: launch_configs.configure_scores(variant, outline, capacity, n_rows),
        )


class CardExplainer:
    def __init__(self, card: Card, ensemble: Ensemble, dtype: np.dtype[Any]) -> None:
        packed = pack_for_shap(ensemble, dtype)
        kernel = card.compile(packed.source, ["shap"])["shap"]
        tables, outline, capacity = Tables(card, packed.struct, packed.fields), packed.outline, card.capacity
        self.identity = (packed.source, outline, ensemble.n_nodes, ensemble.n_features)
        self.shap = LaunchTable(
            partial(Launch, kernel, tables),
            partial(launch_configs.default_shap_config, outline, capacity),
            launch_configs.SHAP_VARIANTS,
            lambda variant, n_rows: launch_configs.configure_shap(variant, outline, capacity, n_rows),
        )
