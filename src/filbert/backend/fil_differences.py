"""How NVIDIA's FIL would answer a config otherwise."""

from collections.abc import Iterator, Mapping
from typing import Any

from filbert.backend.contract import Contract
from filbert.backend.outputs import SHAP
from filbert.backend.parameters import fil_ignores_output_class, read_parameters
from filbert.backend.tensors import FLOATS, INPUT, OUTPUT, squeezed
from filbert.model import Model

_FIL_MODEL_TYPES = ("xgboost", "xgboost_json", "xgboost_ubj", "lightgbm", "treelite_checkpoint")


def differences_from_fil(config: Mapping[str, Any], contract: Contract, model: Model) -> Iterator[str]:
    """None unless FIL would load this config at all, and nobody has chosen between the two."""
    parameters, declared = contract.parameters, (contract.input, *contract.outputs)
    finds_file = parameters.model_type in _FIL_MODEL_TYPES or (parameters.model_type, model.model_type) == (
        None,
        "xgboost",
    )
    knows_tensors = all(tensor.name in (INPUT, OUTPUT, SHAP) and tensor.data_type == FLOATS[0] for tensor in declared)
    if parameters.like_fil is not None or not finds_file or not knows_tensors or contract.base_margin:
        return
    for tensor in contract.outputs:
        if parameters.squeezes is None and 1 in tensor.row_shape:
            fils, ours = (
                ", ".join(map(str, ["rows", *shape])) for shape in (squeezed(tensor.row_shape), tensor.row_shape)
            )
            yield f"gives {tensor.name} the shape [{fils}], not [{ours}]"
    picks_class = parameters.is_classifier and not parameters.predict_proba
    if picks_class and model.answers.has_two_columns and parameters.threshold not in (None, 0.5):
        yield "ignores threshold for a model with two output columns, and takes the larger"
    if fil_ignores_output_class(config):
        without = {name: value for name, value in config["parameters"].items() if name != "output_class"}
        if read_parameters({"parameters": without}).is_classifier != parameters.is_classifier:
            yield "ignores output_class unless it is spelt true or false"
