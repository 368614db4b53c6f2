"""What a model should take and give: written into a new config, or held against one that exists."""

from dataclasses import dataclass

from filbert.backend.config import Contract, complete_config
from filbert.backend.outputs import FURTHER_OUTPUTS, base_margin_offer
from filbert.backend.tensors import BASE_MARGIN, INPUT
from filbert.errors import ConfigError
from filbert.model import Model
from filbert.model.wrapping import forests_in
from filbert.repository.folders import BACKEND, Config
from filbert.repository.schema import is_compound

FP64 = "TYPE_FP64"
_ANSWER_PARAMETERS = {"proba": ("true", "true"), "class": ("true", "false"), "value": ("false", "false")}


@dataclass(frozen=True)
class Interface:
    """None and False leave the choice to the model or to the existing config."""

    answer: str | None = None
    """What the main output holds: "proba", "class" or "value"."""
    extra_outputs: tuple[str, ...] = ()
    base_margin: bool = False
    fp64: bool = False
    instance_kind: str | None = None


def new_config(name: str, model: Model, interface: Interface) -> Config:
    """It names no `model_type`, so that a later version can come in another format."""
    is_classifier = model.answers.is_classifier
    answer = interface.answer or ("proba" if is_classifier else "value")
    if answer != "value" and not is_classifier:
        raise ConfigError(f"--answer {answer} needs a classifier; this model is for {model.answers.task.value}")
    parameters = dict(zip(("is_classifier", "predict_proba"), _ANSWER_PARAMETERS[answer], strict=True))
    if interface.instance_kind == "KIND_GPU":
        # Otherwise Triton copies tensors in CUDA shared memory to the host before the backend sees them.
        parameters["FORCE_CPU_ONLY_INPUT_TENSORS"] = "no"
    config: Config = {
        "name": name,
        "backend": BACKEND,
        "input": [{"name": INPUT, "data_type": FP64} if interface.fp64 or needs_fp64(model) else {"name": INPUT}],
        "output": [{"name": output} for output in interface.extra_outputs],
        "instance_group": [{"kind": interface.instance_kind}] if interface.instance_kind else [],
        "parameters": {key: {"string_value": text} for key, text in parameters.items()},
    }
    if interface.base_margin:
        base_margin_offer(model)
        config["input"].append({"name": BASE_MARGIN})
    config = complete_config(config, model)
    for output in config["output"]:
        if output["name"] in FURTHER_OUTPUTS and FURTHER_OUTPUTS[output["name"]].is_per_tree:
            output["dims"][0] = -1
    return config


def needs_fp64(model: Model) -> bool:
    """A bare forest keeps FP32, which is what FIL's clients send."""
    return is_compound(model) and not all(forest.features.reading.float32 for forest in forests_in(model))


def check_interface(config: Config, contract: Contract, interface: Interface) -> None:
    """Refuses to add a model under a config that would not give what was asked for."""
    declared = [tensor.role for tensor in contract.outputs]
    lacks = [output for output in interface.extra_outputs if output not in declared]
    if interface.base_margin and contract.base_margin is None:
        lacks.append(BASE_MARGIN)
    if lacks:
        raise ConfigError(f"it does not declare {', '.join(lacks)}")
    parameters = contract.parameters
    answer = "proba" if parameters.predict_proba else "class" if parameters.is_classifier else "value"
    if interface.answer not in (None, answer):
        raise ConfigError(f"it answers with {answer}, not {interface.answer}")
    if interface.fp64 and contract.input.data_type != FP64:
        raise ConfigError(f"its input is {contract.input.data_type}, not {FP64}")
    kinds = [group.get("kind", "KIND_AUTO") for group in config.get("instance_group", [{}])]
    if interface.instance_kind not in (None, *kinds):
        raise ConfigError(f"its instances are {', '.join(kinds)}, not {interface.instance_kind}")
