"""`filbert.add`: the command, from the training process."""

import os
from pathlib import Path
from typing import Any, Literal

from filbert.backend.outputs import FURTHER_OUTPUTS
from filbert.errors import ConfigError
from filbert.model.categories import UnseenOption
from filbert.repository.adding import add_model
from filbert.repository.interface import Interface
from filbert.sources import open_source


def add(
    source: Any,
    repository: str | os.PathLike[str],
    *,
    name: str,
    answer: Literal["proba", "class", "value"] | None = None,
    shap: bool = False,
    margin: bool = False,
    leaf: bool = False,
    per_tree: bool = False,
    label: bool = False,
    base_margin: bool = False,
    fp64: bool = False,
    kind: Literal["cpu", "gpu"] | None = None,
    iteration_limit: int | Literal["best"] | None = None,
    missing_value: float | None = None,
    unseen: UnseenOption | None = None,
    pickle: bool = False,
    force: bool = False,
) -> Path:
    """Store anything that `load` takes as the next version of the model `name`, and return that version's folder.

    Each keyword is a flag of `filbert add`. What is stored is data, never a pickle.
    """
    if not isinstance(repository, str | os.PathLike) or not isinstance(name, str):
        raise ConfigError("expected the model, then the repository's path, and a name that is text")
    asked = {"--shap": shap, "--margin": margin, "--leaf": leaf, "--per-tree": per_tree, "--label": label}
    interface = Interface(
        answer=_one_of("answer", answer, ("proba", "class", "value")),
        extra_outputs=tuple(tensor for tensor, output in FURTHER_OUTPUTS.items() if asked[output.flag]),
        base_margin=base_margin,
        fp64=fp64,
        instance_kind=_one_of("kind", kind, ("cpu", "gpu")) and f"KIND_{str(kind).upper()}",
    )
    options: dict[str, Any] = {"iteration_limit": iteration_limit, "missing_value": missing_value, "unseen": unseen}
    return add_model(open_source(source, pickle=pickle), Path(repository), name, interface, force=force, **options)


def _one_of(option: str, given: str | None, choices: tuple[str, ...]) -> str | None:
    if given not in (None, *choices):
        raise ConfigError(f"{option} is {given!r}; expected {' or '.join(map(repr, choices))}")
    return given
