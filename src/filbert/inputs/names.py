"""Which of a frame's columns, or of a dict's keys, holds each of the model's features."""

from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from numbers import Real
from typing import Any

from filbert.errors import InputError, listed
from filbert.model import Features


def match_columns(labels: Sequence[Any], features: Features) -> list[int | None]:
    """For each feature, its place among the column labels: by name where the model has names, else by position.

    None stands for a feature that is absent, and that the model can do without.
    """
    n_features, prefix = features.n_inputs, features.spelling.made_up_prefix
    wanted, needed = list(features.names or ()), features.needed_inputs
    known = set(wanted)
    given = [_spelt(label, known) if isinstance(label, tuple) else str(label) for label in labels]
    if not wanted and prefix and set(given) >= set(made_up := [f"{prefix}{i}" for i in range(n_features)]):
        wanted = made_up
    given = list(map(features.spelling.of, given))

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


class RecordKeys:
    """A dict may leave a feature out, but then must have no unknown key, which could be that one misspelt."""

    def __init__(self, features: Features) -> None:
        self._is_named, self._spelling = bool(features.names), features.spelling
        self.names = list(features.names or map(str, range(features.n_inputs)))
        self._known = set(self.names)
        self._needed = {self.names[feature] for feature in features.needed_inputs}
        if repeated := [name for name, count in Counter(self.names).items() if count > 1 and name in self._needed]:
            raise InputError(f"columns cannot be matched by name, since {repeated[0]!r} stands for more than one")

    def renamed(self, given: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """With each feature that it holds under that feature's own name."""
        if self._known.issuperset(given) or (given.keys() >= self._needed and not self._spelling):
            return given
        renamed, unknown = {}, []
        for key, value in given.items():
            if (name := self._name_of(key)) not in self._known:
                unknown.append(key)
            elif name in renamed:
                raise InputError(f"two of its keys stand for {name!r}")
            else:
                renamed[name] = value
        if unknown and not renamed.keys() >= self._needed:
            raise self._refusal(unknown, [name for name in self.names if name in self._needed and name not in renamed])
        return renamed

    def _name_of(self, key: Any) -> str:
        name = _spelt(key, self._known) if isinstance(key, tuple) else str(key)
        return self._spelling.of(name) if self._is_named else name.removeprefix(self._spelling.made_up_prefix)

    def _refusal(self, unknown: list[Any], absent: list[str]) -> InputError:
        if not self._is_named:
            return InputError(
                f"the model has no feature names, so {listed(unknown)} cannot be matched; "
                f"expected the keys 0 to {len(self.names) - 1}, or rows that are lists"
            )
        guesses = ((key, name) for key in unknown[:8] for name in get_close_matches(f"{key!s:.100}", absent[:1000], 1))
        hint = next((f"did you mean {name!r} for {key!r:.60}? If not, " for key, name in guesses), "")
        return InputError(
            f"the model has no column {listed(unknown)}, and {listed(absent)} is left out; "
            f"{hint}give None for what is missing, or leave out the other keys"
        )


def _spelt(levels: tuple[Any, ...], wanted: set[str]) -> str:
    """A name of several levels, as the model has it: XGBoost joins the levels, and CatBoost writes the tuple out."""
    return str(levels) if str(levels) in wanted else " ".join(map(str, levels))
