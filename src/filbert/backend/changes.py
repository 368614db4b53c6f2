"""What a new version changes that clients cannot notice: tensors carry no names, categories or labels."""

from collections.abc import Callable, Collection, Iterator

from filbert.backend.columns import column_kinds, needed_columns
from filbert.errors import listed
from filbert.model import Model
from filbert.model.hash_coder import HashCoder


def breaking_changes(before: Model, after: Model, inputs: Collection[str] | None = None) -> list[str]:
    """Why a client that was written for one model would be answered wrongly by the other.

    `inputs` are those that a config for records declares. Records go by name, so the order of columns and the codes
    of categories are each version's own affair.
    """
    if inputs is not None:
        return [*_in_columns(before, after, inputs), *_in_answers(before, after)]
    return [
        *_in_features(before, after),
        *_in_codes(before, after),
        *_in_hashes(before, after),
        *_in_answers(before, after),
    ]


def lost_guards(before: Model, after: Model) -> Iterator[str]:
    """What the one was told to refuse and the other would score, and how its reasons were to be given."""
    if before.ensemble.population and not after.ensemble.population:
        yield "its reasons are measured against its training rows, and not against a background"
    if before.reason_names and not after.reason_names:
        yield "its reasons are not grouped"
    if before.features.unseen == "error" and after.features.unseen != "error" and after.features.coders:
        yield "it scores unseen categories, which that one was added to refuse"
    spelt = _speller(before, after)
    unguarded = {spelt(name) for name in needed_columns(after)} - set(map(spelt, after.features.required))
    if lost := [name for name in before.features.required if spelt(name) in unguarded]:
        yield f"it does not require {listed(lost)}"


def _speller(before: Model, after: Model) -> Callable[[str], str]:
    return (before.features.spelling | after.features.spelling).of


def _in_columns(before: Model, after: Model, inputs: Collection[str]) -> Iterator[str]:
    if not (before.features.names and after.features.names):
        yield from _in_features(before, after)
        return
    spelt = _speller(before, after)
    old, new = ({spelt(name): kind for name, kind in column_kinds(each).items()} for each in (before, after))
    read, sent = list(map(spelt, needed_columns(after))), {*old, *map(spelt, inputs)}
    if added := [name for name in read if name not in sent]:
        yield f"it also reads {listed(added)}, which would always be missing"
    for name in read:
        if old.get(name, new[name]) != new[name] and "either" not in (old[name], new[name]):
            yield f"column {name!r} holds {new[name]}, not {old[name]}"
    yield from _in_missing_value(before, after)


def _in_features(before: Model, after: Model) -> Iterator[str]:
    if (old_width := before.features.n_inputs) != (new_width := after.features.n_inputs):
        yield f"it has {new_width} features, not {old_width}"
    elif before.features.names and after.features.names:
        spelt = _speller(before, after)
        for feature, (old, new) in enumerate(zip(before.features.names, after.features.names, strict=True)):
            if _is_dropped(before, feature, old) or _is_dropped(after, feature, new):
                continue
            if spelt(old) != spelt(new):
                yield f"the features or their order differ: feature {feature} is {new!r}, not {old!r}"
                break
    yield from _in_missing_value(before, after)


def _in_missing_value(before: Model, after: Model) -> Iterator[str]:
    old_missing, new_missing = (model.features.reading.missing_value for model in (before, after))
    if str(old_missing) != str(new_missing):
        yield f"the value that means missing is {new_missing}, not {old_missing}"


def _is_dropped(model: Model, feature: int, name: str) -> bool:
    """CatBoost forgets the name of a feature that it drops, and calls it by its number."""
    return name == str(feature) and feature not in model.features.needed_inputs


def _in_codes(before: Model, after: Model) -> Iterator[str]:
    old_lists, new_lists = before.features.tensor_codes, after.features.tensor_codes
    by_order = any(feature is None for feature, _ in old_lists + new_lists)
    old_codes, new_codes = (
        {place if by_order else feature: values for place, (feature, values) in enumerate(lists)}
        for lists in (old_lists, new_lists)
    )
    for key in old_codes | new_codes:
        if not by_order and key not in after.features.needed_inputs:
            continue
        # With no list, a number stands for itself.
        numbers = tuple(range(len(old_codes.get(key) or new_codes.get(key, ()))))
        old, new = old_codes.get(key, numbers), new_codes.get(key, numbers)
        code = next((code for code, value in enumerate(old) if new[code : code + 1] != (value,)), None)
        if code is not None:
            names = dict(enumerate(after.features.names or ()))
            owner = f"categorical column {key}" if by_order else f"feature {names.get(key or 0, key)!r}"
            meaning = f"{new[code]!r:.60}" if code < len(new) else "nothing"
            yield f"the categories' codes differ: in {owner}, {code} means {meaning}, not {old[code]!r:.60}"


def _in_hashes(before: Model, after: Model) -> Iterator[str]:
    if (lost := _beyond_tensors(after)) and not _beyond_tensors(before):
        names = [after.features.names[place] if after.features.names else place for place in lost]
        yield f"no number in a tensor can stand for its categories of {listed(names)}"


def _beyond_tensors(model: Model) -> list[int]:
    coders, needed = (model.features.coder_of_input or {}).items(), model.features.needed_inputs
    return [
        place
        for place, coder in coders
        if place in needed and isinstance(coder, HashCoder) and not coder.holds_small_integers
    ]


def _in_answers(before: Model, after: Model) -> Iterator[str]:
    old_labels, new_labels = ([labels.tolist() for labels in model.answers.classes] for model in (before, after))
    if bool(old_labels) != bool(new_labels) or (before.answers.isolation is None) != (after.answers.isolation is None):
        yield f"it is for {after.answers.task.value}, not {before.answers.task.value}"
    elif old_labels != new_labels:
        old, new = ("; ".join(map(listed, labels)) for labels in (old_labels, new_labels))
        yield f"the class labels differ: they are {new}, not {old}"
    elif not old_labels and before.answers.n_outputs != after.answers.n_outputs:
        yield f"it has {after.answers.n_outputs} outputs, not {before.answers.n_outputs}"
