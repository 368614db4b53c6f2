"""nvForest, which FIL uses on a GPU, on the same forest."""

import importlib.util
import warnings

from filbert.model.links import Link

_POSTPROCESSORS = {Link.IDENTITY: "identity", Link.SIGMOID: "sigmoid", Link.SOFTMAX: "softmax"}


def is_installed():
    return importlib.util.find_spec("nvforest") is not None


def load(ensemble, device):
    """Returns a function that gives nvForest's values and classes, at the settings it finds best for some rows."""
    import nvforest

    warnings.filterwarnings("ignore", "(?s).*Currently running Treelite version")
    forest = nvforest.load_from_treelite_model(to_treelite(ensemble), device=device, precision="single")
    method = "predict_proba" if hasattr(forest, "predict_proba") else "predict"

    def optimized(rows):
        best = forest.optimize(data=rows, predict_method=method)
        return getattr(best, method), best.predict

    return optimized


def to_treelite(ensemble):
    from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation

    response, n_trees, is_vector = ensemble.response, ensemble.n_trees, ensemble.leaf_width > 1
    task = "kMultiClf" if ensemble.n_outputs > 1 else "kBinaryClf" if response.link is Link.SIGMOID else "kRegressor"
    builder = ModelBuilder(
        threshold_type="float32",
        leaf_output_type="float32",
        metadata=Metadata(
            num_feature=ensemble.n_features,
            task_type=task,
            average_tree_output=bool(response.divisor[0] > 1),
            num_target=1,
            num_class=[ensemble.n_outputs],
            leaf_vector_shape=(1, ensemble.leaf_width),
        ),
        tree_annotation=TreeAnnotation(
            num_tree=n_trees,
            target_id=[0] * n_trees,
            class_id=[-1] * n_trees if is_vector else ensemble.trees.output.tolist(),
        ),
        postprocessor=PostProcessorFunc(name="identity_multiclass" if is_vector else _POSTPROCESSORS[response.link]),
        base_scores=response.base.tolist(),
    )
    for root, end in zip(ensemble.trees.start[:-1].tolist(), ensemble.trees.start[1:].tolist(), strict=True):
        builder.start_tree()
        for node in range(root, end):
            builder.start_node(node - root)
            _describe_node(builder, ensemble, node, root)
            builder.end_node()
        builder.end_tree()
    return builder.commit()


def _describe_node(builder, ensemble, node, root):
    nodes, sets = ensemble.nodes, ensemble.category_sets
    child, chosen = int(nodes.child[node]), nodes.category_set[node]
    if nodes.column[node] < 0:
        values = ensemble.leaves.value[child].tolist()
        builder.leaf(values if len(values) > 1 else values[0])
        return
    split = {
        "feature_id": int(ensemble.columns.feature[nodes.column[node]]),
        "default_left": not nodes.missing_right[node],
        "left_child_key": child - root,
        "right_child_key": child - root + 1,
    }
    if chosen < 0:
        builder.numerical_test(threshold=float(nodes.threshold[node]), opname="<", **split)
    else:
        members = sets.members[sets.start[chosen] : sets.start[chosen + 1]].tolist()
        builder.categorical_test(category_list=members, category_list_right_child=True, **split)
