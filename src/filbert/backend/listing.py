"""What a served version takes and gives, as plain JSON. Its instances put this in the roll call, for the JSON port."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, TypedDict

import numpy as np

from filbert.backend.contract import Contract
from filbert.backend.outputs import REASONS
from filbert.backend.tensors import fit_dims
from filbert.model import Model
from filbert.model.formulas.moments import DateCoder
from filbert.model.hash_coder import HashCoder
from filbert.model.steps.recipes import NumberCoder

VARIABLE = "FILBERT_HAS_JSON_PORT"
CLASS_INDEXES = "filbert_class_indexes"
"""A request with this parameter gets its main output a second time, with each row's class indexes at its start.

Only the engine can settle a near tie, and Triton passes on no tensor under a name that the config lacks.
"""


class ColumnListing(TypedDict):
    name: str
    is_needed: bool
    types: list[str]
    """As JSON Schema names them."""
    categories: list[Any]
    """Or an example of a date."""
    is_closed: bool
    """Whether any other category is refused."""
    code_rule: dict[str, Any] | None
    """The CategoryRule of a column that a matrix gives by code."""


class VersionListing(TypedDict):
    input: str
    data_type: str
    row_dims: list[int]
    has_row_axis: bool
    most_rows: int
    outputs: list[str]
    """The main one, and then any reasons' names and values."""
    score_dims: list[int]
    labels: list[list[Any]]
    """For each target. There are none if it does not classify, or cannot say which class it chose."""
    asks_for_classes: bool
    """Otherwise the main output holds them."""
    columns: list[ColumnListing]
    has_names: bool
    unplaced: dict[str, Any] | None
    """The lists of categories and the clues to their columns, where only rows can tell which those are."""
    required: list[str]
    ignored: list[str]
    spelling: dict[str, Any]
    unseen: Any
    missing_value: float
    library: str


def has_json_port() -> bool:
    return bool(os.environ.get(VARIABLE))


def may_ask_for_classes(config: Mapping[str, Any], model: Model, contract: Contract) -> bool:
    """Triton's cache would give one client's tensors to another, since its key leaves out parameters."""
    classifies = bool(model.answers.classes) or contract.parameters.is_classifier
    is_cached = config.get("response_cache", {}).get("enable", False)
    return has_json_port() and classifies and not _gives_classes(contract) and not is_cached


def listing_of(config: Mapping[str, Any], model: Model, contract: Contract) -> VersionListing:
    features, answers = model.features, model.answers
    declared = next(each for each in config["input"] if each["name"] == contract.input.name)
    dims, most_rows = [int(dim) for dim in declared["dims"]], int(config["max_batch_size"])
    if not most_rows:
        n_rows = dims.pop(0) if contract.has_row_axis else 1
        most_rows = 1 << 31 if n_rows == -1 else n_rows
    labels = [list(map(_plain, own)) for own in answers.classes] or [list(range(max(2, answers.n_outputs)))]
    marks = {column.place: column.marks for column in model.baseline or ()}
    declared_outputs = [tensor.name for tensor in contract.outputs]
    return VersionListing(
        input=contract.input.name,
        data_type=contract.input.data_type,
        row_dims=list(fit_dims(dims, (contract.input.row_size,)) or dims),
        has_row_axis=contract.has_row_axis,
        most_rows=most_rows,
        outputs=[declared_outputs[0], *(REASONS if set(REASONS) <= set(declared_outputs) else ())],
        score_dims=[math.prod(shape)] if (shape := contract.response_shape(contract.outputs[0])) else [],
        labels=labels if contract.may_ask_for_classes or _gives_classes(contract) else [],
        asks_for_classes=contract.may_ask_for_classes,
        columns=[_column(model, place, name, marks.get(place, ())) for place, name in enumerate(features.column_names)],
        has_names=bool(features.names),
        unplaced=_unplaced(model),
        required=list(features.required),
        ignored=sorted(contract.parameters.ignored_columns.union(tensor.name for tensor in contract.columns)),
        spelling=asdict(features.spelling),
        unseen=features.unseen,
        missing_value=features.reading.missing_value,
        library=model.library,
    )


def _unplaced(model: Model) -> dict[str, Any] | None:
    if (categories := model.features.categories) is None or categories.features is not None or not categories.clues:
        return None
    return {"values": [list(map(_plain, own)) for own in categories.values], "clues": asdict(categories.clues)}


def _gives_classes(contract: Contract) -> bool:
    return contract.parameters.is_classifier and not contract.parameters.predict_proba


def _column(model: Model, place: int, name: str, edges: tuple[float, ...]) -> ColumnListing:
    features = model.features
    # Any column of numbers takes true and false, but clients are not told so of one that is known to be no flag.
    may_be_flag = all(-1 <= edge <= 2 for edge in edges)
    types, is_needed = ["number", *["boolean"] * may_be_flag], place in features.needed_inputs
    column = ColumnListing(name=name, is_needed=is_needed, types=types, categories=[], is_closed=False, code_rule=None)
    if features.coder_of_input is None:
        return column | {"types": [*types, "string"]}
    if (coder := features.coder_of_input.get(place)) is None:
        return column
    if isinstance(coder, HashCoder):
        return column | {"types": ["string", "integer"]}
    if isinstance(coder, DateCoder):
        return column | {"types": ["string"], "categories": [coder.example]}
    if isinstance(coder, NumberCoder) and not coder.rule.unseen_is_error and features.unseen != "error":
        return column
    known, rule = list(map(_plain, coder.known)), coder.rule
    is_closed = not rule.is_free_text and (features.unseen == "error" if features.unseen else rule.unseen_is_error)
    # Where the server looks codes up, what an unseen one means is its to say.
    rule = replace(rule, keeps_unseen=rule.keeps_unseen or features.looks_up_matrices)
    code_rule = asdict(rule) if coder.is_text or not features.looks_up_matrices else None
    types = json_types(known) or (["string"] if coder.is_text else types)
    return column | {"types": types, "categories": known, "is_closed": is_closed, "code_rule": code_rule}


def json_types(values: list[Any]) -> list[str]:
    names = {str: "string", bool: "boolean", int: "integer", float: "number"}
    return list(dict.fromkeys(names[type(value)] for value in values if value is not None and value == value))


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if value is None or type(value) in (str, bool, int, float) else math.nan
