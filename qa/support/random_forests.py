"""Seeded random forests, and rows that sit on and beside their thresholds, for holding engines to each other."""

from dataclasses import replace

import numpy as np

from filbert.model.assembly import NodeTable, assemble
from filbert.model.ensemble import ZERO_BAND, CategorySets, LinearTerms, Reading, Response
from filbert.model.links import Link

AWKWARD = [0.0, -0.0, np.inf, -np.inf, ZERO_BAND, -ZERO_BAND, 2e-35, 1e-45, -0.5, -1.0, 1e300, -1e300, 2.0**24, 2.0**31]

SPLIT_FIELDS = ("column", "threshold", "category_set", "missing_right")


def grow_tree(rng, n_leaves, max_depth, chain):
    """Children and weights of a random tree. `chain` is the chance that the newest leaf splits next."""
    left, depth, weight, open_leaves = [-1], [0], [1000.0], [0] if max_depth else []
    while open_leaves and len(left) < 2 * n_leaves - 1:
        node = open_leaves.pop(-1 if rng.random() < chain else rng.integers(len(open_leaves)))
        left[node] = len(left)
        share = 0.02 + 0.96 * rng.random() if rng.random() > 0.02 else int(rng.integers(2))
        if depth[node] + 1 < max_depth:
            rng.shuffle(children := [len(left), len(left) + 1])
            open_leaves += children
        left += [-1, -1]
        depth += [depth[node] + 1] * 2
        weight += [weight[node] * share, weight[node] * (1 - share)]
    return np.array(left), np.array(weight)


def random_ensemble(
    seed,
    n_trees=8,
    n_leaves=(1, 40),
    max_depth=12,
    chain=0.0,
    n_features=6,
    n_outputs=1,
    leaf_width=1,
    n_categorical=0,
    n_categories=40,
    n_thresholds=30,
    zero_is_missing=False,
    linear=False,
    averaged=False,
    link=Link.IDENTITY,
    link_scale=1.0,
    symmetric_depths=None,
    spared=0,
    **reading,
):
    """The first `n_categorical` features are mostly split by category; `reading` goes to Reading.

    With `symmetric_depths`, trees are full, of each depth in turn. All but every `spared`-th are symmetric.
    """
    rng = np.random.default_rng(seed)
    if symmetric_depths:
        trees = [grow_tree(rng, 2**depth, depth, chain) for depth in np.resize(symmetric_depths, n_trees)]
    else:
        trees = [grow_tree(rng, rng.integers(n_leaves[0], n_leaves[1] + 1), max_depth, chain) for _ in range(n_trees)]
    left = np.concatenate([np.empty(0, int), *(tree[0] for tree in trees)])
    n = len(left)
    feature = rng.integers(n_features, size=n)
    choices = rng.standard_normal((n_features, n_thresholds))
    threshold = choices[feature, rng.integers(n_thresholds, size=n)]
    threshold = np.where(rng.random(n) < 0.05, rng.choice([*AWKWARD, np.nan], n), threshold)
    sets = [np.flatnonzero(rng.random(rng.integers(1, n_categories + 1)) < rng.random()) for _ in range(24)]
    by_category = (feature < n_categorical) & (rng.random(n) < 0.95)
    terms = None
    if linear:
        start = np.concatenate([[0], rng.integers(4, size=n).cumsum()])
        features = rng.integers(n_features, size=start[-1])
        terms = LinearTerms(rng.standard_normal(n), start, features, rng.standard_normal(start[-1]))
    table = NodeTable(
        tree_size=np.array([len(tree[0]) for tree in trees], int),
        tree_output=np.arange(n_trees) % (n_outputs // leaf_width) * leaf_width,
        left=left,
        right=left + 1,
        feature=feature,
        threshold=threshold,
        missing_right=rng.random(n) < 0.5,
        value=rng.standard_normal((n, leaf_width)) / np.sqrt(max(1, n_trees)),
        weight=np.concatenate([np.empty(0), *(tree[1] for tree in trees)]),
        zero_is_missing=(rng.random(n) < 0.5) & zero_is_missing,
        category_set=np.where(by_category, rng.integers(len(sets), size=n), -1),
        category_sets=CategorySets(np.cumsum([0, *map(len, sets)]), np.concatenate(sets)),
        linear=terms,
    )
    divisor = rng.integers(1, 9, n_outputs).astype(float) if averaged else np.ones(n_outputs)
    response = Response(rng.standard_normal(n_outputs), divisor, link, link_scale)
    ensemble = assemble(table, n_features, Reading(**reading), response)
    return _made_symmetric(ensemble, spared) if symmetric_depths else ensemble


def symmetric_ensemble(seed, depth, spared=0, **options):
    return random_ensemble(seed, symmetric_depths=[depth], spared=spared, **options)


def _made_symmetric(ensemble, spared):
    nodes, tree = ensemble.nodes, ensemble.node_trees()
    is_copied = (nodes.column >= 0) & (tree % spared > 0 if spared else True)
    source = np.where(is_copied, ensemble.trees.start[tree] + 2**nodes.depth - 1, np.arange(ensemble.n_nodes))
    copies = {name: getattr(nodes, name)[source] for name in SPLIT_FIELDS}
    return replace(ensemble, nodes=replace(nodes, **copies))


def probing_rows(ensemble, n_rows, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    shape = (n_rows, ensemble.n_features)
    rows = rng.standard_normal(shape)
    top_category = ensemble.category_sets.members.max(initial=0)
    for column, feature in enumerate(ensemble.columns.feature):
        if ensemble.columns.categorical[column]:
            near = rng.integers(-2, top_category + 4, n_rows) + rng.choice([0, 0, 0.5], n_rows)
        else:
            thresholds = ensemble.nodes.threshold[ensemble.nodes.column == column]
            near = rng.choice(thresholds if len(thresholds) else [0.0], n_rows)
        rows[:, feature] = np.where(rng.random(n_rows) < 0.7, near, rows[:, feature])
    special = [*AWKWARD, np.nan, np.nan, np.nan, ensemble.reading.missing_value]
    rows = np.where(rng.random(shape) < 0.12, rng.choice(special, shape), rows)
    if ensemble.leaves.linear is not None:
        rows = rows.clip(-100, 100)
    with np.errstate(over="ignore"):
        rows = rows.astype(dtype)
        beside = np.nextafter(rows, rng.choice([-np.inf, np.inf], shape).astype(dtype))
    return np.where(rng.random(shape) < 0.4, beside, rows)


KINDS = {
    "plain": {},
    "no_trees": {"n_trees": 0},
    "single_leaves": {"n_leaves": (1, 1), "link": Link.EXP},
    "binary": {"n_trees": 70, "link": Link.SIGMOID, "link_scale": 0.7, "float32": True},
    "multiclass": {"n_trees": 21, "n_outputs": 3, "link": Link.SOFTMAX},
    "many_classes": {"n_trees": 75, "n_leaves": (1, 8), "n_outputs": 37, "link": Link.SOFTMAX},
    "vector_leaves": {"n_outputs": 3, "leaf_width": 3, "averaged": True},
    "wide_leaves": {"n_trees": 5, "n_outputs": 19, "leaf_width": 19, "link": Link.SOFTMAX},
    "vector_leaves_per_target": {"n_outputs": 6, "leaf_width": 2, "link": Link.SIGNED_SQUARE},
    "categories": {"n_categorical": 3, "n_trees": 20, "link": Link.SOFTPLUS},
    "many_categories": {"n_categorical": 2, "n_categories": 700, "category_floor": np.nextafter(-1, 0)},
    "rounded_categories": {"n_categorical": 3, "float32": True, "missing_value": 2.0},
    "zero_is_missing": {"zero_is_missing": True, "n_categorical": 1, "missing_value": 0.1, "link": Link.STEP},
    "missing_zero": {"missing_value": 0.0, "float32": True},
    "linear": {"linear": True, "n_outputs": 2, "missing_value": 0.1},
    "big_trees": {"n_trees": 3, "n_leaves": (250, 1200), "max_depth": 30, "n_thresholds": 600},
    "deep": {"n_trees": 3, "n_leaves": (61, 70), "max_depth": 70, "chain": 1.0, "n_features": 80},
    "symmetric": {"n_trees": 11, "symmetric_depths": [3, 0, 9, 1, 6], "n_categorical": 1, "n_outputs": 2},
    "wide_rows": {"n_trees": 30, "n_features": 900},
}


def ensemble_of_kind(kind, seed=0):
    return random_ensemble(seed, **KINDS[kind])
