"""What a model should take and give: written into a new config, or held against one that exists."""

import json
from dataclasses import dataclass

from filbert.backend.columns import columns_beyond_doubles
from filbert.backend.config import complete_config
from filbert.backend.contract import Contract
from filbert.backend.outputs import FURTHER_OUTPUTS, REASON_PARAMETERS, REASONS
from filbert.backend.tensors import BASE_MARGIN, INPUT, RECORDS
from filbert.errors import ConfigError, listed
from filbert.model import Model
from filbert.repository.schema import is_compound
from filbert.serving.model_folders import BACKEND, Config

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
    records: bool | None = None
    """False asks for a matrix."""
    n_reasons: int | None = None
    reason_direction: str | None = None
    reason_class: str | None = None
    reason_target: int | None = None
    reason_units: str | None = None
    ignored_columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.n_reasons is None and any(getattr(self, name) is not None for name in REASON_PARAMETERS):
            raise ConfigError("a direction, class, target or units for reasons needs their number too: --reasons K")


def new_config(name: str, model: Model, interface: Interface, threshold: float | None = None) -> Config:
    """It names no `model_type`, so that a later version can come in another format."""
    is_classifier = model.answers.is_classifier
    answer = interface.answer or (
        "value" if not is_classifier else "proba" if model.answers.has_probabilities else "class"
    )
    if answer != "value" and not is_classifier:
        raise ConfigError(f"--answer {answer} needs a classifier; this model is for {model.answers.task.value}")
    parameters = dict(zip(("is_classifier", "predict_proba"), _ANSWER_PARAMETERS[answer], strict=True))
    takes_records = _takes_records(model, interface.records)
    if interface.ignored_columns and not takes_records:
        raise ConfigError("only a model that takes records can ignore columns; pass --records")
    if interface.instance_kind == "KIND_GPU" and not takes_records:
        # Otherwise Triton copies tensors in CUDA shared memory to the host before an isolated instance sees them.
        parameters["FORCE_CPU_ONLY_INPUT_TENSORS"] = "no"
    chosen = {
        "threshold": None if threshold is None else repr(threshold),
        **{name: str(value) for name in REASON_PARAMETERS if (value := getattr(interface, name)) is not None},
        "ignored_columns": interface.ignored_columns and json.dumps(interface.ignored_columns, ensure_ascii=False),
    }
    parameters |= {key: text for key, text in chosen.items() if text}
    matrix = {"name": INPUT, "data_type": FP64} if interface.fp64 else {"name": INPUT}
    reasons = [] if interface.n_reasons is None else [{"name": each, "dims": [interface.n_reasons]} for each in REASONS]
    config: Config = {
        "name": name,
        "backend": BACKEND,
        "input": [{"name": RECORDS} if takes_records else matrix, *[{"name": BASE_MARGIN}] * interface.base_margin],
        "output": [*({"name": output} for output in interface.extra_outputs), *reasons],
        "instance_group": [{"kind": interface.instance_kind}] if interface.instance_kind else [],
        "parameters": {key: {"string_value": text} for key, text in parameters.items()},
    }
    config = complete_config(config, model)
    for output in config["output"]:
        if output["name"] in FURTHER_OUTPUTS and FURTHER_OUTPUTS[output["name"]].is_per_tree:
            output["dims"][0] = -1
    return config


def _takes_records(model: Model, asked: bool | None) -> bool:
    """Unless records are asked for, categories go in a matrix wherever the trained object takes their codes in one."""
    if merged := columns_beyond_doubles(model):
        if asked is False:
            raise ConfigError(f"no float tells the categories of {listed(merged)} apart; leave out --no-records")
        return True
    features = model.features
    has_no_codes = is_compound(model) or features.looks_up_matrices
    coders = (features.coder_of_input or {}).items()
    reads_text = any(coder.is_text and place in features.needed_inputs for place, coder in coders)
    return bool(features.spare_categories) or (has_no_codes and reads_text) if asked is None else asked


def check_interface(config: Config, contract: Contract, interface: Interface) -> None:
    """Refuses to add a model under a config that would not give what was asked for."""
    declared = [tensor.role for tensor in contract.outputs]
    lacks = [output for output in interface.extra_outputs if output not in declared]
    if interface.base_margin and contract.base_margin is None:
        lacks.append(BASE_MARGIN)
    if interface.n_reasons is not None:
        lacks += [output for output in REASONS if output not in declared]
    if interface.records and not contract.takes_records:
        lacks.append(RECORDS)
    if lacks:
        raise ConfigError(f"it does not declare {', '.join(lacks)}")
    parameters = contract.parameters
    if interface.records is False and contract.takes_records:
        raise ConfigError("it takes records, not a matrix")
    for option in "n_reasons", *REASON_PARAMETERS:
        if (asked := getattr(interface, option)) not in (None, configured := getattr(parameters, option)):
            raise ConfigError(f"its {option.replace('n_reasons', 'number of reasons')} is {configured}, not {asked}")
    if heeded := [name for name in interface.ignored_columns if name not in parameters.ignored_columns]:
        raise ConfigError(f"its ignored_columns lack {listed(heeded)}")
    answer = "proba" if parameters.predict_proba else "class" if parameters.is_classifier else "value"
    if interface.answer not in (None, answer):
        raise ConfigError(f"it answers with {answer}, not {interface.answer}")
    if interface.fp64 and contract.precision != FP64:
        raise ConfigError(f"its input is {contract.input.data_type}, not {FP64}")
    kinds = [group.get("kind", "KIND_AUTO") for group in config.get("instance_group", [{}])]
    if interface.instance_kind not in (None, *kinds):
        raise ConfigError(f"its instances are {', '.join(kinds)}, not {interface.instance_kind}")
