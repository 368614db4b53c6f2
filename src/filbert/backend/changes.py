"""What a new version changes that clients cannot notice: tensors carry no names, categories or labels."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from filbert.backend.files import read_version
from filbert.errors import FilbertError
from filbert.inputs.names import listed
from filbert.model import Model

logger = logging.getLogger("filbert")


def newest_readable(config: Mapping[str, Any], folder: Path, numbers: Iterable[int]) -> tuple[int, Model] | None:
    """A damaged version has answered no client, and is a good reason to add the next."""
    for number in sorted(numbers, reverse=True):
        try:
            return number, read_version(config, folder / str(number))
        except FilbertError as error:
            logger.warning("not comparing with version %d: %s", number, error)
    return None


def breaking_changes(before: Model, after: Model) -> list[str]:
    """Why a client that was written for one model would be answered wrongly by the other."""
    return [*_in_features(before, after), *_in_codes(before, after), *_in_answers(before, after)]


def category_codes(model: Model) -> list[tuple[int | None, tuple[Any, ...]]]:
    """The categories that a tensor gives by their place in a list, with each list's feature where that is known."""
    categories = model.inputs.categories
    if categories is None:
        return []
    features = categories.features or [None] * len(categories.values)
    return [
        (feature, values)
        for feature, values in zip(features, categories.values, strict=True)
        if not categories.in_matrices or any(isinstance(value, str) for value in values)
    ]


def _in_features(before: Model, after: Model) -> Iterator[str]:
    if (old_width := before.ensemble.n_features) != (new_width := after.ensemble.n_features):
        yield f"it has {new_width} features, not {old_width}"
    elif before.feature_names and after.feature_names:
        for feature, (old, new) in enumerate(zip(before.feature_names, after.feature_names, strict=True)):
            # LightGBM stores a space as an underscore, and CatBoost calls a dropped feature by its number.
            if old.replace(" ", "_") != new.replace(" ", "_") and new != str(feature):
                yield f"the features or their order differ: feature {feature} is {new!r}, not {old!r}"
                break
    old_missing, new_missing = (model.ensemble.reading.missing_value for model in (before, after))
    if str(old_missing) != str(new_missing):
        yield f"the value that means missing is {new_missing}, not {old_missing}"


def _in_codes(before: Model, after: Model) -> Iterator[str]:
    old_lists, new_lists = category_codes(before), category_codes(after)
    by_order = any(feature is None for feature, _ in old_lists + new_lists)
    old_codes, new_codes = (
        {place if by_order else feature: values for place, (feature, values) in enumerate(lists)}
        for lists in (old_lists, new_lists)
    )
    for key in old_codes | new_codes:
        # With no list, a number stands for itself.
        numbers = tuple(range(len(old_codes.get(key) or new_codes.get(key, ()))))
        old, new = old_codes.get(key, numbers), new_codes.get(key, numbers)
        code = next((code for code, value in enumerate(old) if new[code : code + 1] != (value,)), None)
        if code is not None:
            names = dict(enumerate(after.feature_names or ()))
            owner = f"categorical column {key}" if by_order else f"feature {names.get(key or 0, key)!r}"
            meaning = f"{new[code]!r:.60}" if code < len(new) else "nothing"
            yield f"the categories' codes differ: in {owner}, {code} means {meaning}, not {old[code]!r:.60}"


def _in_answers(before: Model, after: Model) -> Iterator[str]:
    old_labels, new_labels = ([labels.tolist() for labels in model.classes] for model in (before, after))
    if bool(old_labels) != bool(new_labels) or (before.isolation is None) != (after.isolation is None):
        yield f"it is for {after.task.value}, not {before.task.value}"
    elif old_labels != new_labels:
        old, new = ("; ".join(map(listed, labels)) for labels in (old_labels, new_labels))
        yield f"the class labels differ: they are {new}, not {old}"
    elif not old_labels and before.ensemble.n_outputs != after.ensemble.n_outputs:
        yield f"it has {after.ensemble.n_outputs} outputs, not {before.ensemble.n_outputs}"
