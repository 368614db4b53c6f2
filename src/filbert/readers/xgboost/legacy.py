"""XGBoost's binary format, which it wrote until 3.0, translated to the document that its JSON holds."""

from typing import Any

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.model.assembly import require
from filbert.readers.checks import Cursor
from filbert.readers.draft import Draft
from filbert.readers.xgboost.document import Document, read_document

_NODE = np.dtype([("parent", "<i4"), ("left", "<i4"), ("right", "<i4"), ("feature", "<u4"), ("value", "<f4")])
_STATISTICS = np.dtype([("gain", "<f4"), ("hessian", "<f4"), ("weight", "<f4"), ("leaf_children", "<i4")])
_DEFAULT_LEFT = np.uint32(1 << 31)
# The format records no patch release; the last of each series stands in.
_LAST_PATCH = 99


def read_legacy(data: bytes) -> Draft:
    return read_document(legacy_document(data))


def legacy_document(data: bytes) -> Document:
    cursor = Cursor(data, 4 if data.startswith(b"binf") else 0)
    base, n_features, n_classes, has_attributes, has_metrics, major, minor, n_targets = cursor.unpack("fIiiiIII104x")
    objective, booster_name = cursor.text(), cursor.text()
    booster: Document = {"name": booster_name}
    attributes = {}
    if booster_name != "gblinear":
        forest = _forest(cursor, (major, minor))
        booster |= {"model": forest, "gbtree": {"model": forest}}
        if booster_name == "dart":
            booster["weight_drop"] = cursor.array("<f4") if forest["trees"] else []
        if has_attributes:
            attributes = {cursor.text(): cursor.text() for _ in range(*cursor.unpack("Q"))}
        if major == 0 and objective == "count:poisson":
            cursor.text()
        # From 1.0 on the metrics are among the attributes, though the header still announces them.
        for _ in range(*cursor.unpack("Q")) if has_metrics and major == 0 else ():
            cursor.text()
        require(cursor.remaining == 0, "it is damaged: more data follows the model")
    parameters = {"base_score": repr(base), "num_feature": n_features, "num_class": n_classes, "num_target": n_targets}
    learner = {
        "learner_model_param": parameters,
        "objective": {"name": objective},
        "gradient_booster": booster,
        "attributes": attributes,
    }
    return {"version": [major, minor, _LAST_PATCH], "learner": learner}


def _forest(cursor: Cursor, version: tuple[int, int]) -> Document:
    n_trees, side_by_side = cursor.unpack("ii152x")
    trees = [_tree(cursor, number, version) for number in range(n_trees)]
    parameters = {"num_trees": n_trees, "num_parallel_tree": side_by_side if version >= (1, 6) else 0}
    return {"gbtree_model_param": parameters, "trees": trees, "tree_info": cursor.array("<i4", n_trees)}


def _tree(cursor: Cursor, number: int, version: tuple[int, int]) -> dict[str, Any]:
    n_roots, n_nodes, n_deleted, _, _, leaf_width = cursor.unpack("6i124x")
    if n_roots != 1 or leaf_width not in ((0, 1) if version >= (2, 0) else (0,)):
        raise UnsupportedModelError(f"tree {number} is damaged, or has several roots or vector leaves")
    nodes, statistics = cursor.array(_NODE, n_nodes), cursor.array(_STATISTICS, n_nodes)
    return {
        "id": number,
        "tree_param": {"num_nodes": n_nodes, "num_deleted": n_deleted},
        "left_children": nodes["left"],
        "right_children": nodes["right"],
        "split_indices": nodes["feature"] & ~_DEFAULT_LEFT,
        "default_left": nodes["feature"] >= _DEFAULT_LEFT,
        "split_conditions": nodes["value"],
        "sum_hessian": statistics["hessian"],
    }
