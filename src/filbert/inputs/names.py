"""Which of a frame's columns holds each of the model's features."""

from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import Any

from filbert.errors import InputError, listed
from filbert.model import Features


def match_columns(labels: Sequence[Any], features: Features) -> list[int | None]:
    """For each feature, its place among the column labels: by name where the model has names, else by position.

    None stands for a feature that is absent, and that the model can do without.
    """
    n_features, is_mangled = features.n_inputs, features.underscores_in_names
    wanted, needed = list(features.names or ()), features.needed_inputs
    given = [_spelt(label, wanted) if isinstance(label, tuple) else str(label) for label in labels]
    if not wanted and is_mangled and set(given) >= set(made_up := [f"Column_{i}" for i in range(n_features)]):
        wanted = made_up
    if is_mangled:
        given = [name.replace(" ", "_") for name in given]

    # The numbers that pandas gives to unnamed columns are no names.
    is_numbered = all(isinstance(label, Real) and label == place for place, label in enumerate(labels))
    is_unnamed = is_numbered and not {wanted[feature] for feature in needed if wanted} <= set(given)
    if not wanted or is_unnamed or given == wanted:
        if len(given) != n_features:
            raise InputError(f"the frame has {len(given)} columns ({listed(given)}); expected {n_features}")
        return list(range(n_features))

    counts, names = Counter(given), [wanted[feature] for feature in needed]
    if missing := [name for name in names if name not in counts]:
        raise InputError(
            f"the frame lacks {len(missing)} of the model's {n_features} features: {listed(missing)}; "
            f"its columns are {listed(given)}"
        )
    counts += Counter(names)
    if repeated := [name for name in names if counts[name] > 2]:
        raise InputError(f"columns cannot be matched by name, since {repeated[0]!r} stands for more than one")
    place = {name: index for index, name in enumerate(given)}
    return [place.get(name) for name in wanted]


def _spelt(levels: tuple[Any, ...], wanted: Sequence[str]) -> str:
    """A name of several levels, as the model has it: XGBoost joins the levels, and CatBoost writes the tuple out."""
    return str(levels) if str(levels) in wanted else " ".join(map(str, levels))
