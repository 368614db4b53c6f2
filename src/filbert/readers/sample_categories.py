"""Settles by a sample which columns a file's categories belong to."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from filbert.errors import InputError
from filbert.model import Categories, Features
from filbert.readers.formats import parse
from filbert.readers.notes import Saved


def with_categories_of(sample: Any, saved: Saved) -> Saved:
    notes = saved.notes
    if sample is None or notes.categories or notes.steps or notes.wrapper:
        return saved
    draft = saved.draft or parse(saved.model_type, saved.data)
    features = replace(draft.features, names=notes.feature_names or draft.features.names)
    if (given := features.categories) is not None and given.clues is not None:
        found = paired(given, sample, features, {place: place for place in range(features.n_inputs)})
        notes = replace(notes, categories=None if found.features == given.features else found)
    return replace(saved, notes=notes, draft=draft)


def paired(categories: Categories, sample: Any, features: Features, inputs: Mapping[int, int]) -> Categories:
    """The sample has rows as `features` takes them. `inputs` has the place of each feature that is raw."""
    # Frames need Arrow, which takes a while to import.
    from filbert.inputs.category_columns import paired_by, sample_columns

    try:
        columns = sample_columns(sample, features)
        return paired_by({at: columns[place] for at, place in inputs.items() if place in columns}, categories)
    except InputError as error:
        raise InputError(f"in the sample, {error}") from None
