"""One schema for models that read the same rows, such as the folds of a calibrator, which saw different categories."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model.categories import SEEN_BY_OTHERS, UNSEEN, Categories, Coder
from filbert.model.ensemble import starts_of
from filbert.model.features import Features
from filbert.process.first_use import prepared_property


class SharingCoder(Coder):
    """Gives a member's own codes, but reads a matrix by the list of the whole."""

    is_shared = True

    def __init__(self, own: Coder, whole: Coder, by_code: bool) -> None:
        super().__init__(own.known, own.missing_value, own.rule)
        self._whole, self._by_code, self.takes_codes = whole, by_code, by_code
        self._codes = {value: SEEN_BY_OTHERS for value in whole.known if value not in self._codes} | self._codes

    def look_up(self, cells: NDArray[Any]) -> NDArray[np.float64]:
        whole, own = self._translation
        shared = whole.look_up(cells)
        return own[np.where(np.isnan(shared), len(whole.known), shared).astype(np.intp)]

    @prepared_property
    def _translation(self) -> tuple[Coder, NDArray[np.float64]]:
        """What reads a matrix, and the member's code for each of that one's, for a null and for an unseen value."""
        known = self._whole.known
        whole = Coder(tuple(range(len(known))), self.missing_value) if self._by_code else self._whole
        return whole, np.append(self.code_values([*known, self.null]), UNSEEN)


def shared_inputs(members: Sequence[Features]) -> tuple[Features, list[Features]]:
    """What the whole takes, and the members again, each of which still reads the rows itself.

    A code in a matrix then means the same to all, and an unseen cell is one that none of them saw, counted once.
    """
    first = members[0]
    if any(member.n_inputs != first.n_inputs for member in members):
        raise UnsupportedModelError("its members take different numbers of columns")
    starts = starts_of([member.n_readings for member in members]).tolist()
    members = [
        replace(each, first_reading=at, n_readings=starts[-1]) for each, at in zip(members, starts, strict=False)
    ]
    by_input = [member.coder_of_input for member in members]
    needed = sorted(set().union(*(member.needed_inputs for member in members)))
    least_width = max(member.widest for member in members)
    whole = replace(
        next((member for member in members if member.derivation is not None), members[0]),
        names=next((member.names for member in members if member.names), None),
        needed=None if len(needed) == first.n_inputs else tuple(needed),
        spare_categories=tuple(sorted({at for member in members for at in member.spare_categories} - {*needed})),
        least_width=least_width,
    )
    if None in by_input:
        # Only a frame can tell which inputs the lists belong to, so there is no schema to share.
        return whole, [replace(member, least_width=least_width) for member in members]
    coders: list[dict[int, Coder]] = [dict(own or {}) for own in by_input]
    joint = {place: _joint([own[place] for own in coders if place in own]) for place in sorted(set().union(*coders))}
    by_value = any(member.looks_up_matrices for member in members)
    counted: set[int] = set()
    rebased = []
    for member, own in zip(members, coders, strict=True):
        is_as_before = member.looks_up_matrices == by_value and all(own[at].known == joint[at].known for at in own)
        for place, coder in own.items():
            keeps = is_as_before or coder.is_open
            own[place] = copy.copy(coder) if keeps else SharingCoder(coder, joint[place], not by_value)
            own[place].is_counted = place not in counted
        counted.update(own)
        categories = _categories(own, member.looks_up_matrices or not is_as_before)
        rebased.append(replace(member, categories=categories, least_width=least_width))
    return replace(whole, categories=_categories(joint, by_value)), rebased


def _joint(coders: list[Coder]) -> Coder:
    """An open-ended coder speaks for the whole, since it takes less than a list does: no codes."""
    first = next((coder for coder in coders if coder.is_open), coders[0])
    known = tuple(dict.fromkeys(value for coder in coders for value in coder.known))
    return first if first.is_open or known == first.known else Coder(known, first.missing_value, first.rule)


def _categories(coders: dict[int, Coder], in_matrices: bool) -> Categories | None:
    return Categories.coded_by(coders, in_matrices) if coders else None
