"""Settles each input's training dtype: by the sample, by what is stored, or by what the model itself shows."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from filbert.errors import ConfigError, listed
from filbert.model import Features, Model
from filbert.model.assembly import require
from filbert.model.forests import forests_in, with_features
from filbert.model.training.inference import DtypeClues, Inference
from filbert.model.training.lattices import PROOF, Evidence
from filbert.readers.codecs import dtype_name
from filbert.readers.notes import Notes, Signature
from filbert.readers.sample import dtypes_in

logger = logging.getLogger("filbert")

_AGAINST = {
    **dict.fromkeys(("double", "long", "float64", "int64"), (PROOF, PROOF, 0)),
    # MLflow calls float16 a float too, and any integer of up to 32 bits an integer.
    "float": (0, 0, PROOF),
    "float32": (PROOF, 0, PROOF),
}


def with_dtypes(model: Model, notes: Notes, sample: Any, must_answer: bool) -> tuple[Model, Notes]:
    """The Notes get what the model file could not show again.

    With `must_answer`, the model was stored before dtypes were, and takes the likeliest rather than refuse.
    """
    features = model.features
    if traced := next((each.features.steps for each in forests_in(model) if each.features.formulas), None):
        return with_features(model, dtypes=traced.dtypes), notes
    given = None if sample is None else dtypes_in(sample, features)
    if given is None and notes.dtypes is not None:
        require(len(notes.dtypes) == features.n_inputs, "its dtypes do not fit its inputs")
        return with_features(model, dtypes=notes.dtypes), notes

    clues = [each.clues or DtypeClues() for each in ([member.notes for member in notes.members or ()] or [notes])]
    if given is not None:
        if wrong := Inference(model, clues).contradicted(*given):
            found = dict.fromkeys(dtype_name(given[0][place]) for place in wrong)
            raise ConfigError(
                f"the sample has {features.named(wrong)} as {listed(list(found))}, but the model shows that it was "
                "trained on other dtypes. Give the rows as training had them, or no sample"
            )
        return with_features(model, dtypes=given[0]), replace(notes, dtypes=given[0])

    signed = _in_signature(notes.signature or (), features)
    inferred = Inference(model, clues, signed).result()
    dtypes = tuple(None if place in inferred.doubtful else dtype for place, dtype in enumerate(inferred.dtypes))
    is_guess = must_answer and bool(inferred.doubtful)
    if is_guess:
        logger.warning(
            "this model was stored without the dtypes of training, and does not show that of %s; add it again with "
            "a sample",
            features.named(sorted(inferred.doubtful)),
        )
        dtypes = inferred.dtypes
    if is_guess or signed or any(each.splits for each in clues):
        notes = replace(notes, dtypes=dtypes)
    return with_features(model, dtypes=dtypes), notes


def _in_signature(signature: Signature, features: Features) -> dict[int, Evidence]:
    """A tensor has one type for all its columns. Others go by name, or else in order."""
    types = [kind for _, kind in signature] * (features.n_inputs if len(signature) == 1 else 1)
    by_name = {features.spelling.of(str(name)): kind for name, kind in signature}
    if features.names and by_name.keys() & features.names:
        types = [by_name.get(name, "") for name in features.names]
    found = enumerate(types if len(types) == features.n_inputs else ())
    return {place: np.array(_AGAINST[kind], float) for place, kind in found if kind in _AGAINST}
