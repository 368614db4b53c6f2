"""How a Triton config is completed from its model, and checked against it.

A config is a dict in Triton's JSON form, with protobuf's own field names. Fields may be left out,
and numbers may be strings, as protobuf writes them.
"""

import copy
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from filbert.backend.columns import (
    column_offers,
    columns_beyond_doubles,
    declare_columns,
    declares_records,
)
from filbert.backend.contract import MAX_REQUEST_BYTES, Contract, Tensor
from filbert.backend.outputs import FURTHER_OUTPUTS, REASONS, base_margin_offer, reasons_offer
from filbert.backend.parameters import (
    Parameters,
    read_parameters,
    refuse_misspelt_parameters,
    warn_of_unknown_parameters,
)
from filbert.backend.response_cache import check_response_cache
from filbert.backend.tensors import (
    BASE_MARGIN,
    COLUMN,
    FLOATS,
    INPUT,
    INTEGERS,
    OUTPUT,
    RECORDS,
    STRING,
    Declaration,
    Offer,
    fit_dims,
)
from filbert.errors import ConfigError
from filbert.model import Model
from filbert.model.forests import forests_in
from filbert.model.precision import float32_risk

logger = logging.getLogger("filbert")

DEFAULT_MAX_BATCH_SIZE = 65_536
HOW_TO_TAKE_DOUBLES = "to keep every digit, declare the input TYPE_FP64 and have its clients send that"


def complete_config(config: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """A checked copy of the config with its gaps filled. What it states stays as stated.

    Batching is off only if `max_batch_size` is given as 0, or the input's dims start with a row axis.
    """
    completed, contract = _settle(config, model)
    if "max_batch_size" not in config and _is_batched(config):
        row_bytes = contract.input_row_bytes + sum(tensor.row_bytes for tensor in contract.outputs)
        completed["max_batch_size"] = max(1, min(DEFAULT_MAX_BATCH_SIZE, MAX_REQUEST_BYTES // row_bytes))
    return with_dynamic_batching(completed)


def is_whole(config: Mapping[str, Any]) -> bool:
    """Whether the config has no gap that only its model could fill."""
    inputs, outputs = config.get("input", ()), config.get("output", ())
    return (
        "max_batch_size" in config
        and any(declared.get("name") == INPUT for declared in inputs)
        and not declares_records(inputs)
        and any(declared.get("name") == OUTPUT for declared in outputs)
        and all(declared.get("dims") and _has_data_type(declared) for declared in (*inputs, *outputs))
    )


def with_dynamic_batching(config: Mapping[str, Any]) -> dict[str, Any]:
    needs_scheduler = _is_batched(config) and "sequence_batching" not in config
    return {**config, "dynamic_batching": config.get("dynamic_batching", {})} if needs_scheduler else dict(config)


def check_config(config: Mapping[str, Any], model: Model) -> Contract:
    """The contract of a config that agrees with its model. Logs what is legal but probably not meant."""
    completed, contract = _settle(config, model)
    check_response_cache(completed, contract, model)
    parameters = read_parameters(config)
    if not parameters.like_fil:
        refuse_misspelt_parameters(config)
    warn_of_unknown_parameters(config)
    decides_by_largest = (
        parameters.is_classifier
        and contract.outputs[0].row_size < model.answers.n_outputs
        and (parameters.like_fil or not model.answers.is_binary)
    )
    if decides_by_largest and not parameters.predict_proba and parameters.threshold not in (None, 0.5):
        logger.warning("threshold has no effect: the model gives each class a probability, and the largest wins")
    if contract.input.data_type == FLOATS[0] and (risk := float32_risk(model)):
        logger.log(logging.WARNING if risk.is_grave else logging.INFO, "%s; %s", risk.message, HOW_TO_TAKE_DOUBLES)
    return contract


def _settle(config: Mapping[str, Any], model: Model) -> tuple[dict[str, Any], Contract]:
    completed = copy.deepcopy(dict(config))
    parameters = read_parameters(config)
    if config.get("model_transaction_policy", {}).get("decoupled"):
        raise ConfigError("model_transaction_policy says decoupled; this backend gives one response per request")
    declared_inputs = completed.setdefault("input", [])
    if all(declared.get("name") == BASE_MARGIN for declared in declared_inputs) and columns_beyond_doubles(model):
        declared_inputs.insert(0, {"name": RECORDS})
    main = RECORDS if declares_records(declared_inputs) else INPUT
    columns = declare_columns(declared_inputs, model, parameters) if main == RECORDS else []
    names = {column["name"] for column in columns}
    rest = [declared for declared in declared_inputs if declared.get("name") not in names] if names else declared_inputs
    inputs = _by_role(rest, main, (BASE_MARGIN,))
    outputs = _by_role(completed.setdefault("output", []), OUTPUT, [*FURTHER_OUTPUTS, *REASONS])
    if main == INPUT and inputs[INPUT].get("optional"):
        raise ConfigError(f"{inputs[INPUT]['name']} is optional, but no request can do without its rows")
    if BASE_MARGIN in inputs and not inputs[BASE_MARGIN].get("dims"):
        inputs[BASE_MARGIN]["optional"] = True
    reason_dims = [dims[-1] for role in REASONS if (dims := _backend_dims(outputs.get(role, {}))) and dims[-1] != -1]
    parameters = replace(parameters, n_reasons=next(iter(reason_dims), parameters.n_reasons))

    input_dims = _backend_dims(inputs[main])
    declares_rows = not _is_batched(config) and (input_dims is None or len(input_dims) > 1)
    row_axis = (input_dims or [-1])[0] if declares_rows else None
    tensors: dict[str, Tensor] = {}
    precision = FLOATS[1] if main == RECORDS else _matrix_type(inputs[INPUT], model)
    for role, declared in (inputs | outputs).items():
        tensors[role] = _settle_tensor(role, declared, _offer(role, model, parameters), precision, row_axis)
    offers = column_offers(model) if columns else {}
    return completed, Contract(
        parameters=replace(parameters, threshold=parameters.threshold_for(model.answers)),
        input=tensors[main],
        columns=tuple(_settle_tensor(COLUMN, each, offers[each["name"]], "", row_axis) for each in columns),
        base_margin=tensors.get(BASE_MARGIN),
        outputs=tuple(tensors[role] for role in outputs),
        has_row_axis=_is_batched(config) or declares_rows,
    )


def _offer(role: str, model: Model, parameters: Parameters) -> Offer:
    if role == INPUT:
        return Offer(((model.features.n_inputs,),), FLOATS, f"the model has {model.features.n_inputs} features")
    if role == RECORDS:
        return Offer(((1,),), (STRING,), "each row is one JSON object")
    if role in REASONS:
        return reasons_offer(role, model, parameters)
    if role != OUTPUT:
        return base_margin_offer(model) if role == BASE_MARGIN else FURTHER_OUTPUTS[role].offer(model)
    answers, n_outputs = model.answers, model.answers.n_outputs
    if parameters.predict_proba and (parameters.is_classifier or answers.is_classifier):
        if not answers.has_probabilities:
            raise ConfigError("predict_proba is true, but this classifier gives classes and no probabilities")
        shapes = ((2,), (1,)) if answers.is_binary else ((n_outputs,),)
        return Offer(shapes, FLOATS, "predict_proba is true, which gives a probability per class")
    if parameters.is_classifier:
        meaning = "is_classifier is true and predict_proba is false, which gives a class index"
        return Offer(((answers.n_targets,),), FLOATS + INTEGERS, meaning)
    return Offer(((n_outputs,),), FLOATS, f"is_classifier is false, which gives the model's {n_outputs} output(s)")


def _matrix_type(declared: Declaration, model: Model) -> str:
    """Unless it is stated, FP32 only for a model whose library would round the rows to that itself."""
    if _has_data_type(declared):
        return str(declared["data_type"])
    rounds = all(forest.features.reading.float32 for forest in forests_in(model)) and float32_risk(model) is None
    return FLOATS[0] if rounds else FLOATS[1]


def _is_batched(config: Mapping[str, Any]) -> bool:
    if "max_batch_size" in config:
        return int(config["max_batch_size"]) > 0
    return not any(len(declared.get("dims", ())) > 1 for declared in config.get("input", ()))


def _by_role(declarations: list[Declaration], main: str, extras: Sequence[str]) -> dict[str, Declaration]:
    """The main tensor, added to the list if it was not there, and then the extras."""
    names = Counter(declared.get("name", "") for declared in declarations)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ConfigError(f"the config declares {min(repeated)!r} twice")
    others = [declared for declared in declarations if declared.get("name") not in extras]
    for declared in others:
        # A misspelt extra must not pass for a renamed main tensor, so renaming takes dims.
        name = declared.get("name", "")
        if name != main and (len(others) > 1 or not name or not declared.get("dims")):
            raise ConfigError(f"the config declares {name!r}; expected only {', '.join([main, *extras])}")
    if not others:
        others = [{"name": main}]
        declarations.insert(0, others[0])
    return {main: others[0]} | {declared["name"]: declared for declared in declarations if declared is not others[0]}


def _has_data_type(declared: Declaration) -> bool:
    return declared.get("data_type", "TYPE_INVALID") != "TYPE_INVALID"


def _backend_dims(declared: Declaration) -> list[int] | None:
    """The dims on the backend's side of any `reshape`."""
    if not declared.get("dims"):
        return None
    return [int(dim) for dim in (declared["reshape"].get("shape", ()) if "reshape" in declared else declared["dims"])]


def _settle_tensor(role: str, declared: Declaration, offered: Offer, precision: str, row_axis: int | None) -> Tensor:
    """Fills the declaration in. `row_axis` is set where dims count the rows, since Triton does not."""
    name, leading = declared["name"], [] if row_axis is None else [row_axis]
    if not _has_data_type(declared):
        declared["data_type"] = precision if precision in offered.data_types else offered.data_types[0]
    if declared["data_type"] not in offered.data_types:
        expected = " or ".join(offered.data_types) + f", since {offered.meaning}" * (role == COLUMN)
        raise ConfigError(f"{name} has data_type {declared['data_type']}; expected {expected}")
    declared["dims"] = [int(dim) for dim in declared.get("dims") or [*leading, *offered.shapes[0]]]
    dims = _backend_dims(declared) or []

    readings = [dims[1:]] if leading and dims[:1] in (leading, [-1]) else []
    if not leading or role not in (INPUT, RECORDS, COLUMN):
        # Like FIL, put the row axis before dims that lack it.
        readings.append(dims)
    for row_dims in readings:
        for shape in offered.shapes:
            if (row_shape := fit_dims(row_dims, shape)) is not None:
                return Tensor(name, role, declared["data_type"], row_shape)
    expected = " or ".join(str([*leading, *shape]) for shape in offered.shapes)
    raise ConfigError(f"{name} has dims {dims}; expected {expected}, since {offered.meaning}")
