"""Readers turn each library's files and objects into a Model.

Every source is first reduced to the bytes of a standard model file plus Notes, so a fitted estimator and its
export are read by the very same code.
"""

import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from filbert.errors import ModelError
from filbert.inputs.streams import whole
from filbert.model import Model
from filbert.model.assembly import require
from filbert.model.categories import UnseenOption
from filbert.model.forests import check_explainable, with_features, wrapped
from filbert.readers import sidecar
from filbert.readers.backgrounds import count_populations, with_populations
from filbert.readers.baselines import checked_baseline, with_baseline
from filbert.readers.conversion_check import check_readable, vet
from filbert.readers.draft import as_configured, finish
from filbert.readers.dtypes import with_dtypes
from filbert.readers.formats import MODEL_FILES, check_model_type, parse
from filbert.readers.groups import checked_groups, reason_names
from filbert.readers.marks import check_whole, marked
from filbert.readers.notes import IterationLimit, Notes, Saved, with_options
from filbert.readers.sample import check_sample
from filbert.readers.scikit_learn.wrappers import estimator as wrappers
from filbert.readers.sources import Signed, capture, is_stored, naming_faults

__all__ = ["Exported", "export_model", "read_model", "read_unchecked"]

logger = logging.getLogger("filbert")


@dataclass(frozen=True)
class Exported:
    model_type: str
    path: Path


def read_model(
    source: Any,
    *,
    model_type: str | None = None,
    iteration_limit: IterationLimit | None = None,
    missing_value: float | None = None,
    unseen: UnseenOption | None = None,
    sample: Any = None,
    background: Any = None,
    groups: Any = None,
    as_booster: bool = False,
) -> Model:
    """The Model in a file or a fitted object. Content decides the format; `model_type` must name the same library.

    With `as_booster`, an estimator's file that has no sidecar is read as FIL and a bare Booster read it.
    """
    return _read(source, model_type, (iteration_limit, missing_value, unseen), sample, as_booster, background, groups)[
        1
    ]


def read_unchecked(source: Any, sample: Any = None) -> Model:
    """Only to learn which columns a sample must have. Its answers have not been checked."""
    return _read(source, None, (None, None, None), sample, False, is_checked=False)[1]


def export_model(
    source: Any,
    directory: str | Path,
    *,
    iteration_limit: IterationLimit | None = None,
    missing_value: float | None = None,
    unseen: UnseenOption | None = None,
    sample: Any = None,
    background: Any = None,
    groups: Any = None,
    as_booster: bool = False,
    keeps_baseline: bool = False,
) -> Exported:
    """Write a standard model file, and a sidecar if needed, that `read_model` answers just as it does the source."""
    saved, model = _read(source, None, (iteration_limit, missing_value, unseen), sample, as_booster, background, groups)
    saved = marked(with_baseline(saved, model, sample) if keeps_baseline else saved)
    path = Path(directory) / MODEL_FILES[saved.model_type]
    files = {sidecar.path_beside(path): sidecar.encode(saved.notes, saved.data)} if saved.notes.to_store() else {}
    # The model comes last, so whoever finds it finds its sidecar too.
    files[path] = saved.data
    for taken in (path, sidecar.path_beside(path)):
        if taken.exists():
            raise ModelError(f"{taken} already exists")
    path.parent.mkdir(parents=True, exist_ok=True)
    for target, content in files.items():
        target.write_bytes(content)
    return Exported(saved.model_type, path)


def _read(
    source: Any,
    model_type: str | None,
    options: tuple[IterationLimit | None, float | None, UnseenOption | None],
    sample: Any,
    as_booster: bool,
    background: Any = None,
    groups: Any = None,
    is_checked: bool = True,
) -> tuple[Saved, Model]:
    source, signature = source if isinstance(source, Signed) else (source, None)
    with naming_faults(source) as name:
        check_sample(sample := whole(sample, is_sample=True))
        plain = wrappers.capture(source, partial(capture, as_booster=as_booster, sample=sample))
        check_whole(plain)
        check_model_type(model_type, plain.model_type)
        plain = replace(plain, notes=replace(plain.notes, signature=signature)) if signature else plain
        saved = Saved(plain.model_type, plain.data, with_options(plain.notes, *options), plain.draft)
        model = _model(saved)
        if sample is not None:
            check_readable(model, sample)
        model, notes = with_dtypes(model, saved.notes, sample, as_booster or bool(plain.notes.predates_dtypes))
        if sample is not None and is_stored(source):
            logger.warning("%s is a model file, so there are no answers of its own to check on the sample", name)
        elif is_checked and (sample is not None or wrappers.is_composite(source)):
            # The caller's options change its answers.
            is_plain = all(option is None for option in options)
            vet(source, model if is_plain else with_features(_model(plain), dtypes=model.features.dtypes), sample)
        model = with_features(model, required=notes.required_columns or ())
        model = replace(model, baseline=checked_baseline(notes.baseline, model))
        model, notes = _with_reasons(model, notes, background, groups)
        return replace(saved, notes=notes), replace(model, answers=as_configured(model.answers, notes))


def _with_reasons(model: Model, notes: Notes, background: Any, groups: Any) -> tuple[Model, Notes]:
    """What the caller gives takes the place of what is stored."""
    if groups is not None:
        notes = replace(notes, reason_names=reason_names(checked_groups(groups), model.features))
    if background is not None:
        notes = replace(notes, populations=count_populations(model, background))
    if notes.populations is not None:
        check_explainable(model := with_populations(model, notes.populations))
    names = notes.reason_names
    require(names is None or len(names) == model.features.n_inputs, "its groups do not fit its columns")
    return replace(model, reason_names=names), notes


def _model(saved: Saved) -> Model:
    notes = saved.notes
    if notes.wrapper is None or not notes.members:
        require(notes.wrapper is None and notes.members is None, "it has only one of a wrapper and its members")
        return finish(saved.draft or parse(saved.model_type, saved.data), saved)
    members = (replace(saved, notes=notes.members[0].notes), *notes.members[1:])
    finals = notes.finals or ()
    require(all(each.notes.members is None for each in (*members, *finals)), "a member of its wrapper has members")
    return wrapped(list(map(_model, members)), notes.wrapper, notes.classes or (), list(map(_model, finals)))
