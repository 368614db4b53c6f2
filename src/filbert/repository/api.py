"""`filbert.add`: the command, from the training process."""

import os
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

from filbert.backend.outputs import FURTHER_OUTPUTS
from filbert.errors import ConfigError
from filbert.model.categories import UnseenOption
from filbert.readers.notes import IterationLimit
from filbert.repository.addition import add_model
from filbert.repository.interface import Interface
from filbert.sources import open_source


def add(
    source: Any,
    repository: str | os.PathLike[str],
    *,
    name: str,
    sample: Any = None,
    background: Any = None,
    groups: Mapping[str, Any] | None = None,
    answer: Literal["proba", "class", "value"] | None = None,
    records: bool | None = None,
    ignored_columns: Iterable[str] = (),
    required_columns: Iterable[str] = (),
    reasons: int | None = None,
    reason_direction: Literal["up", "down"] | None = None,
    reason_class: Any = None,
    reason_target: int | None = None,
    reason_units: Literal["margin", "probability"] | None = None,
    shap: bool = False,
    margin: bool = False,
    leaf: bool = False,
    per_tree: bool = False,
    label: bool = False,
    base_margin: bool = False,
    fp64: bool = False,
    kind: Literal["cpu", "gpu"] | None = None,
    iteration_limit: IterationLimit | None = None,
    missing_value: float | None = None,
    unseen: UnseenOption | None = None,
    pickle: bool = False,
    carry_over: bool = True,
    force: bool = False,
) -> Path:
    """Store anything that `load` takes as the next version of the model `name`, and return that version's folder.

    Each keyword is a flag of `filbert add`. What is stored is data, never a pickle.
    """
    if not isinstance(repository, str | os.PathLike) or not isinstance(name, str):
        raise ConfigError("expected the model, then the repository's path, and a name that is text")
    if reasons is not None and (isinstance(reasons, bool) or not isinstance(reasons, Integral) or reasons < 1):
        raise ConfigError(f"reasons is {reasons!r}; expected how many to give, from 1 up")
    asked = {"--shap": shap, "--margin": margin, "--leaf": leaf, "--per-tree": per_tree, "--label": label}
    interface = Interface(
        answer=_one_of("answer", answer, ("proba", "class", "value")),
        extra_outputs=tuple(tensor for tensor, output in FURTHER_OUTPUTS.items() if asked[output.flag]),
        base_margin=base_margin,
        fp64=fp64,
        records=records,
        ignored_columns=_names(ignored_columns),
        n_reasons=None if reasons is None else int(reasons),
        reason_direction=_one_of("reason_direction", reason_direction, ("up", "down")),
        reason_class=None if reason_class is None else str(reason_class),
        reason_target=reason_target,
        reason_units=_one_of("reason_units", reason_units, ("margin", "probability")),
        instance_kind=_one_of("kind", kind, ("cpu", "gpu")) and f"KIND_{str(kind).upper()}",
    )
    return add_model(
        open_source(source, pickle=pickle),
        Path(repository),
        name,
        interface,
        iteration_limit=iteration_limit,
        missing_value=missing_value,
        unseen=unseen,
        sample=sample,
        background=background,
        groups=groups,
        required_columns=_names(required_columns),
        carry_over=carry_over,
        force=force,
    )


def _names(given: Iterable[Any]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, given))


def _one_of(option: str, given: str | None, choices: tuple[str, ...]) -> str | None:
    if given not in (None, *choices):
        raise ConfigError(f"{option} is {given!r}; expected {' or '.join(map(repr, choices))}")
    return given
