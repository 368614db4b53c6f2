"""The one table of further outputs. A config, `filbert add` and the server all work from it.

It imports no NumPy, since `filbert --help` reads it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from filbert.backend.tensors import FLOATS, INTEGERS, STRING, Offer
from filbert.errors import ConfigError

if TYPE_CHECKING:
    from filbert.backend.parameters import Parameters
    from filbert.execution.questions import Subject
    from filbert.model import Model

SHAP, LABELS = "treeshap_output", "label_output"
REASON_NAMES, REASON_VALUES = REASONS = ("reason_names", "reason_values")
"""These two come from one computation, and `--reasons K` declares both."""
REASON_PARAMETERS = ("reason_direction", "reason_class", "reason_target", "reason_units")
"""Each is also a flag, and a keyword of `filbert.add`."""


@dataclass(frozen=True)
class Output:
    flag: str
    """Of `filbert add`."""
    meaning: str
    offer: Callable[["Model"], Offer]
    """Raises if the model cannot give it."""
    subject: "Subject"
    is_per_tree: bool = False
    """Whether its first dim counts the trees, of which the next version will hardly have as many."""


def margins_offer(model: "Model") -> Offer:
    from filbert.model.forests import margin_terms

    margin_terms(model)
    return Offer(((model.answers.n_outputs,),), FLOATS, "there is one margin per output of the model")


def base_margin_offer(model: "Model") -> Offer:
    if model.members:
        raise ConfigError("base_margin cannot be given to a model inside a calibrator or another wrapper")
    return margins_offer(model)


def _shap_offer(model: "Model") -> Offer:
    from filbert.model.forests import check_explainable

    check_explainable(model)
    n_outputs, n_explained = model.answers.n_outputs, model.features.n_explained
    shape = (n_explained + 1,) if n_outputs == 1 else (n_outputs, n_explained + 1)
    return Offer((shape,), FLOATS, f"each output of the model has {n_explained} features and a bias")


def _leaves_offer(model: "Model") -> Offer:
    from filbert.model.forests import count_trees

    return Offer(((count_trees(model),),), INTEGERS, f"the model has {count_trees(model)} trees")


def _per_tree_offer(model: "Model") -> Offer:
    from filbert.model.forests import count_trees, leaf_width

    n_trees, width = count_trees(model), leaf_width(model)
    return Offer(((n_trees,) if width == 1 else (n_trees, width),), FLOATS, f"the model has {n_trees} trees")


def _labels_offer(model: "Model") -> Offer:
    if not model.answers.classes:
        raise ConfigError(f"label_output needs a classifier; this model is for {model.answers.task.value}")
    return Offer(((model.answers.n_targets,),), (STRING,), "there is one label per target")


def reasons_offer(role: str, model: "Model", parameters: "Parameters") -> Offer:
    from filbert.explanations import ReasonPicker

    _shap_offer(model)
    ReasonPicker(model, **reason_options(model, parameters))
    data_types = (STRING,) if role == REASON_NAMES else FLOATS
    return Offer(((parameters.n_reasons,),), data_types, f"{' and '.join(REASONS)} must be of one length")


def reason_options(model: "Model", parameters: "Parameters") -> dict[str, Any]:
    """For `Forest.reasons`. A config names a class by the text that `label_output` gives."""
    labels = {str(label): label for labels in model.answers.classes for label in labels}
    return {
        "k": parameters.n_reasons,
        "direction": parameters.reason_direction,
        "toward": labels.get(parameters.reason_class or "", parameters.reason_class),
        "target": parameters.reason_target,
        "units": parameters.reason_units,
    }


FURTHER_OUTPUTS = {
    SHAP: Output("--shap", "SHAP values, bias last", _shap_offer, "shap"),
    "margin_output": Output("--margin", "values before the link function", margins_offer, "margins"),
    "leaf_output": Output("--leaf", "each tree's leaf number", _leaves_offer, "leaves", is_per_tree=True),
    "per_tree_output": Output("--per-tree", "each tree's leaf value", _per_tree_offer, "per tree", is_per_tree=True),
    LABELS: Output("--label", "the class label, as text", _labels_offer, "classes"),
}
