"""The caller's groups of columns, each of which is one reason."""

from collections.abc import Iterable, Mapping
from itertools import chain
from numbers import Integral
from typing import Any

from filbert.errors import ConfigError, listed
from filbert.model import Features
from filbert.model.spelling import loosely

Groups = dict[str, list[str]]


def checked_groups(given: Any) -> Groups:
    """As JSON can hold them. A column with no name goes by its number."""
    if not isinstance(given, Mapping):
        raise ConfigError(f"groups is a {type(given).__name__}; expected each reason's name with a list of its columns")
    groups = {}
    for name, columns in given.items():
        if not (isinstance(name, str) and name.strip()):
            raise ConfigError(f"a group is named {name!r:.60}; expected some text")
        columns = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
        if not columns or not all(isinstance(each, str | Integral) for each in columns):
            raise ConfigError(f"group {name!r:.60} holds {columns!r:.60}; expected the names of some columns")
        groups[str(name)] = list(map(str, columns))
    return groups


def own_names(names: Iterable[str], features: Features) -> dict[str, str | None]:
    """For each, that column as the model's library spells it, if the model has it."""
    columns, alike = set(features.column_names), {loosely(name): name for name in features.column_names}
    return {name: name if name in columns else alike.get(loosely(name)) for name in names}


def within(groups: Groups, features: Features) -> Groups:
    """Less the columns that the model lacks."""
    own = own_names(chain(*groups.values()), features)
    return {name: kept for name, columns in groups.items() if (kept := [each for each in columns if own[each]])}


def reason_names(groups: Groups, features: Features) -> tuple[str, ...] | None:
    """For each input: its group's name, or else its own."""
    own, grouped = own_names(chain(*groups.values()), features), dict[str, str]()
    for name, columns in groups.items():
        for given in columns:
            if (column := own[given]) is None:
                known = listed(features.column_names)
                raise ConfigError(f"group {name!r:.60} holds {given!r:.60}, but the model's columns are {known}")
            if grouped.setdefault(column, name) != name:
                raise ConfigError(f"column {given!r:.60} is in two groups, {listed([grouped[column], name])}")
    if taken := [column for column in features.column_names if column in groups and column not in grouped]:
        raise ConfigError(f"group {taken[0]!r:.60} has the name of a column that is in no group; add it, or rename it")
    return tuple(grouped.get(column, column) for column in features.column_names) if groups else None
