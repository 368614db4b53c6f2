"""The inputs of a config that takes records: `records` itself, and one for each of the model's columns."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from filbert.backend.parameters import Parameters
from filbert.backend.tensors import BASE_MARGIN, BOOL, INTEGERS, RECORDS, STRING, Declaration, Offer
from filbert.errors import ConfigError, listed
from filbert.model import Model
from filbert.model.categories import Coder
from filbert.model.forests import forests_in
from filbert.model.formulas.moments import DateCoder
from filbert.model.hash_coder import HashCoder

EXACT_INTEGERS = 1 << 53
"""A float64 below this size stands for just one integer."""
_FP64 = "TYPE_FP64"
_NUMBERS = (_FP64, "TYPE_FP32", *INTEGERS, BOOL)
_TAKEN_NAMES = ("", RECORDS, BASE_MARGIN)
"""A column of such a name can come only inside a record."""


def declares_records(inputs: Sequence[Mapping[str, Any]]) -> bool:
    """A matrix may go by any name, this one too, but then has dims and is not text."""
    return any(
        declared.get("name") == RECORDS and (declared.get("data_type") == STRING or not declared.get("dims"))
        for declared in inputs
    )


def needed_columns(model: Model) -> list[str]:
    names = model.features.column_names
    return [names[place] for place in model.features.needed_inputs]


def columns_beyond_doubles(model: Model) -> list[str]:
    """Those whose categories a matrix gives by value, and are integers that no float64 tells apart."""
    features, names = model.features, model.features.column_names
    coders = (features.coder_of_input or {}).items() if features.looks_up_matrices else ()
    return [
        names[place]
        for place, coder in coders
        if place in features.needed_inputs and not coder.is_text and _has_large_integers(coder)
    ]


def coders_by_column(model: Model) -> dict[str, Coder]:
    if (coders := model.features.coder_of_input) is None:
        raise ConfigError(
            "this model cannot take records, since its file does not say which categories each column had in training. "
            "Add it with a sample of the training rows (--sample)"
        )
    names = model.features.column_names
    return {names[place]: coder for place, coder in coders.items()}


def declare_columns(inputs: list[Declaration], model: Model, parameters: Parameters) -> list[Declaration]:
    """Adds the columns that the list lacks, and returns all that it then has."""
    names, needed = model.features.column_names, dict.fromkeys(needed_columns(model))
    if repeated := [name for name, count in Counter(names).items() if count > 1 and name in needed]:
        raise ConfigError(f"this model cannot take records, since several of its columns are named {repeated[0]!r}")
    if ignored := [name for name in needed if name in parameters.ignored_columns]:
        raise ConfigError(f"ignored_columns lists {listed(ignored)}, which the model reads")
    stated = Counter(declared.get("name", "") for declared in inputs)
    if repeated := [name for name, count in stated.items() if count > 1]:
        raise ConfigError(f"the config declares {repeated[0]!r} twice")
    absent = [name for name in _columns_of_known_type(model) if name not in stated and name not in _TAKEN_NAMES]
    # On its own, an input that is no column is one that an earlier version read.
    strange = sorted(stated.keys() - {*names, RECORDS, BASE_MARGIN} - parameters.ignored_columns)
    if strange and (lacking := [name for name in absent if name in needed]):
        raise ConfigError(
            f"it declares {listed(strange)}, which the model lacks, and not its {listed(lacking)}. "
            "If that is no misspelling, declare those too"
        )
    inputs += [{"name": name} for name in absent]
    for declared in inputs:
        if declared.get("name") != BASE_MARGIN and not declared.get("dims"):
            declared["optional"] = True
    return [declared for declared in inputs if declared.get("name") not in (RECORDS, BASE_MARGIN)]


def column_offers(model: Model) -> dict[str, Offer]:
    """For any name: what the model does not read may be of any type."""
    offers: dict[str, Offer] = defaultdict(lambda: Offer(((1,),), (*_NUMBERS, STRING), "it holds one value a row"))
    coders, needed = coders_by_column(model), set(needed_columns(model))
    hashed = _hashed_columns(model)
    for name in _columns_of_known_type(model):
        data_types, meaning = _types_for(coders.get(name))
        if name in hashed:
            # To CatBoost an integer and its digits are one category.
            data_types = tuple(dict.fromkeys((hashed[name], _FP64, STRING, *INTEGERS)))
            meaning = "that column holds categories"
        offers[name] = Offer(((1,),), data_types if name in needed else (*data_types, *_NUMBERS, STRING), meaning)
    return offers


def column_kinds(model: Model) -> dict[str, str]:
    """Whether clients send "text", "numbers" or "either" for each column that has an input."""
    coders, unread = coders_by_column(model), _hashed_columns(model).keys() - needed_columns(model)

    def kind(name: str) -> str:
        coder = coders.get(name)
        if name in unread:
            # Only the hashes in splits show what a column held.
            return "either"
        if coder is None or not coder.is_text or (isinstance(coder, HashCoder) and coder.holds_small_integers):
            return "numbers"
        return "either" if coder.is_mixed else "text"

    return {name: kind(name) for name in _columns_of_known_type(model)}


def example_record(model: Model, number: float | None = 1) -> dict[str, Any]:
    """Each column that the model reads, with a category that training saw, or else with the number."""
    coders = coders_by_column(model)

    def example(coder: Coder | None) -> Any:
        if isinstance(coder, HashCoder):
            return 1 if coder.holds_small_integers else "text"
        if isinstance(coder, DateCoder):
            return coder.example
        known = (value for value in coder.known if value is not None and value == value) if coder else iter(())
        return (
            value.item()
            if isinstance(value := next(known, "text" if coder and coder.is_text else number), np.generic)
            else value
        )

    return {name: example(coders.get(name)) for name in (*needed_columns(model), *model.features.required)}


def _columns_of_known_type(model: Model) -> list[str]:
    """A pipeline keeps no word of what a column held that it drops."""
    features, categorical = model.features, {*coders_by_column(model), *_hashed_columns(model)}
    is_pipeline = any(forest.features.steps for forest in forests_in(model))
    return [
        name
        for place, name in enumerate(model.features.column_names)
        if place in features.needed_inputs or name in categorical or not is_pipeline
    ]


def _hashed_columns(model: Model) -> dict[str, str]:
    """CatBoost's categorical columns, read or not, with the type that suits what each is known to have held."""
    features, names = model.features, model.features.column_names
    kinds = ["" if dtype is None else dtype.kind for dtype in features.dtypes or [None] * len(names)]
    are_numbers = {place: kinds[place] in ("i", "u") for place in features.spare_categories} | {
        place: coder.holds_small_integers and kinds[place] != "O"
        for place, coder in (features.coder_of_input or {}).items()
        if isinstance(coder, HashCoder)
    }
    return {names[place]: _FP64 if is_number else STRING for place, is_number in are_numbers.items()}


def _has_large_integers(coder: Coder) -> bool:
    return any(isinstance(value, Integral) and abs(int(value)) >= EXACT_INTEGERS for value in coder.known)


def _types_for(coder: Coder | None) -> tuple[tuple[str, ...], str]:
    """The first is the default."""
    if coder is None:
        return _NUMBERS, "that column holds numbers"
    known = [value for value in coder.known if value is not None and value == value]
    if coder.is_date or coder.rule.is_free_text:
        return (STRING,), f"that column holds {'dates, as ISO text' if coder.is_date else 'text'}"
    if not all(isinstance(value, Real | np.bool_) for value in known):
        return (STRING,), "that column's categories are text"
    if known and all(isinstance(value, bool | np.bool_) for value in known):
        return (BOOL, _FP64, *INTEGERS), "that column's categories are true and false"
    if _has_large_integers(coder):
        return (STRING, INTEGERS[1]), "that column's categories are integers that no float64 holds exactly"
    return (_FP64, *INTEGERS, STRING), "that column's categories are numbers"
