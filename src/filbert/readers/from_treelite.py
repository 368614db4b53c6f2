"""Treelite's model form as a Model."""

from typing import Any

import numpy as np

from filbert.assemble import NodeTable, assemble
from filbert.ensemble import CategorySets, Reading, Response, thresholds_above
from filbert.links import Link
from filbert.model import Model, Task

LINKS = {
    "identity": Link.IDENTITY,
    "identity_multiclass": Link.IDENTITY,
    "sigmoid": Link.SIGMOID,
    "softmax": Link.SOFTMAX,
    "exponential": Link.EXP,
}


def convert(source: Any) -> Model:
    header = source.get_header_accessor().get_field
    trees = [source.get_tree_accessor(t) for t in range(source.num_tree)]

    def field(name: str) -> Any:
        return np.concatenate([tree.get_field(name) for tree in trees])

    left, right, missing_right = field("cleft"), field("cright"), field("default_left") == 0
    threshold = field("threshold").astype(np.float64)
    threshold = np.where(field("cmp") == 3, thresholds_above(threshold), threshold)
    categorical = field("node_type") == 2
    swap = categorical & (field("category_list_right_child") == 0)
    sizes = (field("category_list_end") - field("category_list_begin")).astype(np.int64)
    base, width = header("base_scores").astype(np.float64), int(header("leaf_vector_shape").prod())
    value = np.zeros((len(left), width))
    value[left == -1] = field("leaf_vector").reshape(-1, width) if width > 1 else field("leaf_value")[left == -1, None]
    output = np.maximum(header("target_id"), 0) * header("num_class").max() + np.maximum(header("class_id"), 0)
    weight = field("sum_hess") if len(field("data_count")) < len(left) else field("data_count")
    table = NodeTable(
        np.array([len(tree.get_field("cleft")) for tree in trees]),
        output,
        np.where(swap, right, left),
        np.where(swap, left, right),
        field("split_index"),
        threshold,
        missing_right ^ swap,
        value,
        weight=weight.astype(np.float64),
        category_set=np.where(categorical, np.arange(len(left)), -1),
        category_sets=CategorySets(np.concatenate([[0], sizes.cumsum()]), field("category_list")),
    )
    divisor = np.full(len(base), (output == 0).sum() if header("average_tree_output")[0] else 1.0, np.float64)
    task = {0: Task.BINARY, 2: Task.MULTICLASS}.get(int(header("task_type")[0]), Task.REGRESSION)
    classes = {Task.BINARY: (np.arange(2),), Task.MULTICLASS: (np.arange(len(base)),)}.get(task, ())
    response = Response(base, divisor, LINKS[header("postprocessor")])
    ensemble = assemble(table, source.num_feature, Reading(source.input_type == "float32"), response)
    return Model(ensemble, task, classes=classes)
