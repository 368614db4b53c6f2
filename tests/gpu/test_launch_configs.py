"""Launch shapes for real cards, which the shim's small card never asks for."""

import numpy as np
import pytest

from filbert.engines.gpu import launch_configs as launch_configs
from filbert.engines.gpu.launch_configs import Capacity, ForestShape, ShapOutline

CARDS = {
    "T4": Capacity(40, 64 << 10, 64 << 10),
    "A100": Capacity(108, 163 << 10, 164 << 10),
    "L4": Capacity(58, 99 << 10, 100 << 10),
    "H100": Capacity(132, 227 << 10, 228 << 10),
}
BOOSTED = ForestShape(
    125, 1, vector_leaves=False, n_columns=28, key_bytes=4, bundle_bytes=4064, total_depth=3000, lopsided=False
)


def assert_launchable(config, card, n_rows):
    groups = min(-(-n_rows // config.tile_rows) * config.groups_per_tile, config.groups_per_launch)
    assert config.tile_rows <= config.threads <= 1024
    assert config.shared_bytes <= card.shared_per_block
    assert 0 < groups < 2**31 and 0 < config.parts < 2**16
    assert config.parts == 1 or groups <= launch_configs.TICKETS
    assert groups * config.group_scratch <= launch_configs.SCRATCH_BYTES or groups == config.parts == 1


@pytest.mark.parametrize("card", CARDS.values(), ids=CARDS)
def test_every_forest_within_the_limits_has_a_plan(card):
    rng = np.random.default_rng(0)

    def up_to(power):
        return int(2 ** rng.uniform(-1, power))

    for _ in range(500):
        n_rows, n_outputs, n_columns, key_bytes = (
            1 << rng.integers(34).item(),
            up_to(16) or 1,
            up_to(26),
            4 << (rng.random() < 0.5),
        )
        forest = ForestShape(
            up_to(22), n_outputs, rng.random() < 0.3, n_columns, key_bytes, up_to(28), up_to(24), False
        )
        candidates = [
            launch_configs.configure_scores(variant, forest, card, n_rows)
            for variant in launch_configs.VARIANTS[rng.integers(5) :: 5]
        ]
        explained = ShapOutline(n_outputs, up_to(20), up_to(20), n_columns // 4, n_columns, key_bytes, up_to(19))
        for config in (
            launch_configs.default_config(forest, card, n_rows),
            launch_configs.configure_each_tree(up_to(24), card, n_rows),
            launch_configs.default_shap_config(explained, card, n_rows),
            launch_configs.configure_shap(
                launch_configs.SHAP_VARIANTS[rng.integers(len(launch_configs.SHAP_VARIANTS))], explained, card, n_rows
            ),
            *filter(None, candidates),
        ):
            assert_launchable(config, card, n_rows)


@pytest.mark.parametrize("card", CARDS.values(), ids=CARDS)
@pytest.mark.parametrize(
    ("changes", "kernel"),
    [
        ({}, "staged"),
        ({"n_columns": 500}, "tiled"),
        ({"bundle_bytes": 1 << 20, "lopsided": True}, "deep"),
        ({"n_columns": 100_000}, "direct"),
        ({"n_outputs": 100}, "classes"),
        ({"n_outputs": 100, "vector_leaves": True}, "classes"),
    ],
)
def test_each_regime_gets_its_kernel(card, changes, kernel):
    assert launch_configs.default_config(BOOSTED._replace(**changes), card, 1 << 20).kernel == kernel


@pytest.mark.parametrize("card", CARDS.values(), ids=CARDS)
@pytest.mark.parametrize("n_rows", [1, 64])
def test_few_rows_spread_a_large_forest_over_the_card(card, n_rows):
    config = launch_configs.default_config(BOOSTED._replace(n_bundles=20_000), card, n_rows)
    assert (config.parts + 1) * n_rows // config.tile_rows > card.multiprocessors


def test_shap_of_wide_rows_takes_few_parts_since_one_block_must_add_them_up():
    def parts(n_features):
        return launch_configs.default_shap_config(
            ShapOutline(1, 500, 207, n_features, n_features, 4, 140), CARDS["H100"], 128
        ).parts

    assert parts(500) < 32 < parts(28)
