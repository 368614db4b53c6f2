"""Has Treelite write a checkpoint. Its own importers are not exact for every estimator, so it is given the arrays."""

import numpy as np

from filbert.readers.treelite.layout import CATEGORICAL, TREE_ARRAYS, Checkpoint

_HEADER_TYPES = {
    "num_feature": np.int32,
    "task_type": np.uint8,
    "average_tree_output": np.uint8,
    **dict.fromkeys(("num_class", "leaf_vector_shape", "target_id", "class_id"), np.int32),
    **dict.fromkeys(("sigmoid_alpha", "ratio_c"), np.float32),
    "base_scores": np.float64,
}
_OFFSETS = ("leaf_vector_begin", "leaf_vector_end", "category_list_begin", "category_list_end")


def encode(checkpoint: Checkpoint) -> bytes:
    """An array that a tree leaves out is written empty."""
    from treelite import model_builder

    n_trees, float_type = len(checkpoint.trees), np.dtype(checkpoint.float_type).name
    # Node by node, the builder would take seconds for a large forest. So it makes only a leaf for each tree.
    builder = model_builder.ModelBuilder(
        threshold_type=float_type,
        leaf_output_type=float_type,
        metadata=model_builder.Metadata(1, "kRegressor", False, 1, [1], (1, 1)),
        tree_annotation=model_builder.TreeAnnotation(n_trees, [0] * n_trees, [0] * n_trees),
        postprocessor=model_builder.PostProcessorFunc("identity"),
        base_scores=[0.0],
    )
    for _ in range(n_trees):
        builder.start_tree()
        builder.start_node(0)
        builder.leaf(0.0)
        builder.end_node()
        builder.end_tree()
    model = builder.commit()

    header = model.get_header_accessor()
    for name, dtype in _HEADER_TYPES.items():
        header.set_field(name, np.array(getattr(checkpoint, name), dtype).ravel())
    header.set_field("num_target", np.array([len(checkpoint.num_class)], np.int32))
    header.set_field("postprocessor", checkpoint.postprocessor)
    header.set_field("attributes", checkpoint.attributes)
    for number, tree in enumerate(checkpoint.trees):
        fields = model.get_tree_accessor(number)
        fields.set_field("num_nodes", np.array([len(tree["cleft"])], np.int32))
        fields.set_field("has_categorical_split", np.array([(tree["node_type"] == CATEGORICAL).any()], np.uint8))
        for name, stored in TREE_ARRAYS.items():
            array = np.ascontiguousarray(tree.get(name, ()), np.uint64 if name in _OFFSETS else stored or float_type)
            fields.set_field(name, array.ravel())
    return model.serialize_bytes()
