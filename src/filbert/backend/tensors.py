"""The tensors that a model can take and give, and whether declared dims can hold them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from filbert.backend.parameters import Parameters
from filbert.errors import ConfigError
from filbert.model import Model, Task

Shape = tuple[int, ...]

INPUT = "input__0"
BASE_MARGIN = "base_margin"
OUTPUT = "output__0"
SHAP = "treeshap_output"
MARGIN = "margin_output"
LEAF = "leaf_output"
PER_TREE = "per_tree_output"
LABEL = "label_output"
EXTRA_OUTPUTS = (SHAP, MARGIN, LEAF, PER_TREE, LABEL)

FLOATS = ("TYPE_FP32", "TYPE_FP64")
INTEGERS = ("TYPE_INT32", "TYPE_INT64")
STRING = "TYPE_STRING"


@dataclass(frozen=True)
class Offer:
    """What one row of a tensor can be. The first shape and the first data type are the defaults."""

    shapes: tuple[Shape, ...]
    data_types: tuple[str, ...]
    meaning: str


def offer(role: str, model: Model, parameters: Parameters) -> Offer:
    ensemble = model.ensemble
    n_features, n_outputs, n_trees = ensemble.n_features, ensemble.n_outputs, ensemble.n_trees
    if role == INPUT:
        return Offer(((n_features,),), FLOATS, f"the model has {n_features} features")
    if role == OUTPUT:
        return _main_output(model, parameters)
    if role in (MARGIN, BASE_MARGIN):
        return Offer(((n_outputs,),), FLOATS, "there is one margin per output of the model")
    if role == SHAP:
        shape = (n_features + 1,) if n_outputs == 1 else (n_outputs, n_features + 1)
        return Offer((shape,), FLOATS, f"each output of the model has {n_features} features and a bias")
    if role == LEAF:
        return Offer(((n_trees,),), INTEGERS, f"the model has {n_trees} trees")
    if role == PER_TREE:
        shape = (n_trees,) if ensemble.leaf_width == 1 else (n_trees, ensemble.leaf_width)
        return Offer((shape,), FLOATS, f"the model has {n_trees} trees")
    if not model.classes:
        raise ConfigError(f"{LABEL} needs a classifier; this model is for {model.task.value}")
    return Offer(((len(model.classes),),), (STRING,), "there is one label per target")


def fit_dims(dims: Sequence[int], shape: Shape) -> Shape | None:
    """The dims with every -1 settled, if they hold `shape` flat or as it is, axes of one aside."""
    size = math.prod(shape)
    if len(dims) == len(shape) and all(dim in (-1, length) for dim, length in zip(dims, shape, strict=True)):
        return shape
    rest = size // max(1, math.prod(dim for dim in dims if dim != -1))
    settled = tuple(rest if dim == -1 else dim for dim in dims)
    return settled if squeezed(settled) in (squeezed(shape), squeezed((size,))) else None


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def is_binary(model: Model) -> bool:
    """Taken as a classifier, whether it has two classes: one score, or a scikit-learn forest's two."""
    return model.ensemble.n_outputs == (2 if model.task is Task.MULTICLASS else 1)


def _main_output(model: Model, parameters: Parameters) -> Offer:
    n_outputs = model.ensemble.n_outputs
    is_classifier = parameters.is_classifier or model.task in (Task.BINARY, Task.MULTICLASS)
    if parameters.predict_proba and is_classifier:
        shapes = ((2,), (1,)) if is_binary(model) else ((n_outputs,),)
        return Offer(shapes, FLOATS, "predict_proba is true, which gives a probability per class")
    if parameters.is_classifier:
        meaning = "is_classifier is true and predict_proba is false, which gives a class index"
        return Offer(((max(1, len(model.classes)),),), FLOATS + INTEGERS, meaning)
    return Offer(((n_outputs,),), FLOATS, f"is_classifier is false, which gives the model's {n_outputs} output(s)")
