"""How the models' columns, categories and labels differ, whatever the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from filbert.backend.changes import breaking_changes
from filbert.inputs.cells import is_gap
from filbert.model import Model
from filbert.repository.schema import Input, inputs_of

Facts = dict[str, Any]


@dataclass(frozen=True)
class ComparedColumn:
    """With its place among the inputs of each model that reads it."""

    name: str | int
    old: int | None
    new: int | None


def paired_columns(old: Model, new: Model) -> list[ComparedColumn]:
    """By name if both have names, and else by position. The old model's come first."""
    by_name = bool(old.features.names and new.features.names)
    spelling = old.features.spelling | new.features.spelling

    def places(model: Model) -> dict[Any, int]:
        names = list(map(spelling.of, model.features.names or ()))
        return {names[place] if by_name else place: place for place in model.features.needed_inputs}

    def name(before: int | None, after: int | None) -> str | int:
        read = [(model.features, place) for model, place in ((old, before), (new, after)) if place is not None]
        read.sort(key=lambda pair: bool(pair[0].spelling))
        return next((features.names[place] for features, place in read if features.names), read[0][1])

    before, after = places(old), places(new)
    pairs = [(before.get(key), after.get(key)) for key in before | after]
    return [ComparedColumn(name(*pair), *pair) for pair in pairs]


def interface_changes(old: Model, new: Model, columns: Sequence[ComparedColumn]) -> Facts:
    before, after = inputs_of(old), inputs_of(new)
    shared = [
        (each, before[each.old], after[each.new]) for each in columns if not (each.old is None or each.new is None)
    ]
    in_new_order = sorted(shared, key=lambda pair: pair[0].new or 0)
    return {
        "added": [column.name for column in columns if column.old is None],
        "dropped": [column.name for column in columns if column.new is None],
        "reordered": [
            {"column": column.name, "old": column.old, "new": column.new}
            for (column, *_), (there, *_) in zip(shared, in_new_order, strict=True)
            if column is not there
        ],
        "retyped": [
            {"column": column.name, "old": was, "new": now}
            for column, *inputs in shared
            for was, now in [map(_type, inputs)]
            if was and now and not (was.startswith(now) or now.startswith(was))
        ],
        "unseen_rules": [
            {"column": column.name, "old": was.unseen, "new": now.unseen}
            for column, was, now in shared
            if was.unseen and now.unseen and was.unseen != now.unseen
        ],
        "categories": [
            {"column": name, **changes}
            for name, was, now, are_codes in _lists_of_categories(old, new, shared)
            if any((changes := _in_list(was, now, "recoded" if are_codes else None)).values())
        ],
        "labels": [
            {"target": target, **changes}
            for target, (was, now) in enumerate(zip(old.answers.classes, new.answers.classes, strict=False))
            if any((changes := _in_list(was.tolist(), now.tolist(), "reordered")).values())
        ],
        "breaks_tensor_clients": breaking_changes(old, new),
    }


def _type(described: Input) -> str | None:
    """Just "category" where the model keeps no list of them."""
    kinds = {
        "text" if isinstance(value, str) else "numbers" for value in described.categories or () if not is_gap(value)
    }
    return f"category ({' and '.join(sorted(kinds))})" if kinds else described.type


def _lists_of_categories(
    old: Model, new: Model, shared: Sequence[tuple[ComparedColumn, Input, Input]]
) -> Iterator[tuple[Any, Sequence[Any], Sequence[Any], bool]]:
    """A column's name, its two lists, and whether a tensor gives a category by its place in both."""
    if old.features.coder_of_input is None or new.features.coder_of_input is None:
        # Only rows can tell which columns such lists belong to, so they are paired in order.
        if len(old.features.coders) == len(new.features.coders):
            for number, (was, now) in enumerate(zip(old.features.coders, new.features.coders, strict=True)):
                if not (was.is_open or now.is_open):
                    yield f"categorical column {number}", was.known, now.known, True
        return
    for column, before, after in shared:
        if before.categories is not None and after.categories is not None:
            yield column.name, before.categories, after.categories, before.tensor == after.tensor == "code"


def _in_list(old: Sequence[Any], new: Sequence[Any], moved_as: str | None) -> Facts:
    # NaN is unequal to itself, and some encoders learn it as a category.
    before, after = ({None if is_gap(value) else value: at for at, value in enumerate(each)} for each in (old, new))
    moved = [
        {"value": value, "old": at, "new": after[value]} for value, at in before.items() if after.get(value, at) != at
    ]
    return {
        "added": [value for value in after if value not in before],
        "dropped": [value for value in before if value not in after],
        moved_as or "recoded": moved if moved_as else [],
    }
