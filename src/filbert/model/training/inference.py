"""Works out the dtypes of training from what a model shows of them.

The unknowns are the precision of each input, and each one that a pipeline's steps compute in. Thresholds, categories
and the fitted steps give evidence against some. The widest that are left are taken, unless another that is left, and
that there is reason to suspect, would answer otherwise. That input's dtype then stays unknown.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from filbert.model.casts import rounding_of
from filbert.model.counters import Above, Counters
from filbert.model.derivation import FOREIGN_FLOAT32, Chain
from filbert.model.ensemble import Doubles, ragged_take, thresholds_above
from filbert.model.forests import forests_in
from filbert.model.model import Model
from filbert.model.steps.dtypes import PRECISIONS, UNKNOWN, Dtype, is_fixed, resolve
from filbert.model.steps.recipe_book import recipe_book_in
from filbert.model.training.lattices import (
    DECISIVE,
    DOUBLE,
    HALF,
    SINGLE,
    SOME_INPUT,
    SUSPICIOUS,
    Evidence,
    on_lattices,
    spacing,
)
from filbert.model.training.tracks import Splits, Track

_FIRST_NODES = 1 << 14
_FAINT, _OVERWHELMING = 3.0, 40.0
_INTEGERS = (np.dtype(np.uint8), np.dtype(np.int16))
"""NumPy's functions compute on these in float16 and in float32."""


@dataclass(frozen=True)
class DtypeClues:
    """What the source of a forest showed, beyond the forest itself."""

    evidence: Sequence[tuple[int, Evidence]] = ()
    """By the number of an input, or of a Promotion."""
    splits: Splits | None = None


@dataclass(frozen=True)
class Inferred:
    dtypes: tuple[Dtype, ...]
    """They give the answers of training's own, though integers may count as floats."""
    doubtful: frozenset[int]
    """The inputs for which that is only the likeliest."""


class _Forest:
    """One member's unknowns. Those of the inputs are all members'."""

    def __init__(self, model: Model, clues: DtypeClues, of_inputs: Evidence) -> None:
        self.n_inputs, self._of_inputs = model.features.n_inputs, of_inputs
        program = recipe_book_in(model.features.derivation)
        self.promotions = () if program is None else tuple(program.promotions)
        self._of_steps = np.zeros((len(self.promotions), 3))
        self.add((unknown, bits) for unknown, bits in clues.evidence if unknown != SOME_INPUT)
        self.signs_of_wide = sum(bits[SINGLE] for unknown, bits in clues.evidence if unknown == SOME_INPUT)
        self.add(_in_categories(model))
        self.tracks: list[Track] = []
        self.is_bare_and_reads_doubles = program is None and not model.ensemble.reading.float32
        if program is None:
            of_inputs += _in_bare_thresholds(model)
            return
        thresholds, reads_float32 = _thresholds_by_feature(model), model.ensemble.reading.float32
        splits = clues.splits or _splits_in(model)
        for feature, recipe in enumerate(program.recipes):
            own = thresholds.get(feature, np.empty(0))
            self.tracks.append(Track(recipe, own, self.n_inputs, self.promotions, reads_float32, splits))
            self.add(self.tracks[-1].by_last_bits())

    def add(self, evidence: Iterable[tuple[int, Evidence]]) -> None:
        for unknown, bits in evidence:
            self._row(unknown)[:] += bits

    def against(self, unknown: int) -> Evidence:
        return self._row(unknown) - self._row(unknown).min()

    def alive(self, unknown: int) -> list[int]:
        return np.flatnonzero(self.against(unknown) <= DECISIVE).tolist()

    def _row(self, unknown: int) -> Evidence:
        return self._of_inputs[unknown] if unknown < self.n_inputs else self._of_steps[unknown - self.n_inputs]

    @property
    def steps(self) -> list[int]:
        numbers = range(self.n_inputs, self.n_inputs + len(self.promotions))
        return [unknown for unknown in numbers if not is_fixed(unknown, self.n_inputs, self.promotions)]

    def precisions(self, dtypes: Sequence[Dtype]) -> list[int]:
        """Of every unknown, for those of the inputs."""
        return [PRECISIONS.index(rounding_of(dtype)) for dtype in resolve(self.promotions, dtypes)]

    def narrow(self, widest: Any) -> None:
        """No input is wider than a step that computes with it."""
        limits = {unknown: self.alive(unknown)[-1] for unknown in self.steps}
        for unknown in reversed(self.steps):
            for earlier in self.promotions[unknown - self.n_inputs].of:
                if earlier < self.n_inputs:
                    widest[earlier] = min(widest[earlier], limits[unknown])
                elif earlier in limits:
                    limits[earlier] = min(limits[earlier], limits[unknown])

    def narrowest(self) -> dict[int, int]:
        """No step is narrower than what it is given, and a NumPy function is no wider."""
        least = {unknown: self.alive(unknown)[0] for unknown in (*range(self.n_inputs), *self.steps)}
        for unknown in self.steps:
            rule, of = self.promotions[unknown - self.n_inputs]
            if rule == "least float" and of[0] in least:
                least[of[0]] = max(least[of[0]], least[unknown])
        for unknown in self.steps:
            rule, of = self.promotions[unknown - self.n_inputs]
            if rule != "integers as float32":
                least[unknown] = max(least[unknown], *(least.get(earlier, HALF) for earlier in of))
        return least

    def inputs_of(self, unknowns: Sequence[int]) -> set[int]:
        found = set(unknowns)
        for unknown in reversed(self.steps):
            found.update(self.promotions[unknown - self.n_inputs].of if unknown in found else ())
        return {unknown for unknown in found if unknown < self.n_inputs}

    def unforeseeable(self, dtypes: Sequence[Dtype]) -> set[int]:
        resolved = resolve(self.promotions, dtypes)
        return self.inputs_of([unknown for unknown in self.steps if resolved[unknown] == UNKNOWN])

    def refuted(self, dtypes: Sequence[Dtype], bits: float = DECISIVE) -> set[int]:
        """The inputs of the steps that did not compute as these dtypes would have them."""
        resolved, precisions = resolve(self.promotions, dtypes), self.precisions(dtypes)
        steps = [unknown for unknown in self.steps if resolved[unknown] != UNKNOWN]
        return self.inputs_of([unknown for unknown in steps if self.against(unknown)[precisions[unknown]] > bits])


class Inference:
    """`clues` has one for each forest in the model. `signed` is what its signature says of some inputs."""

    def __init__(self, model: Model, clues: Sequence[DtypeClues], signed: Mapping[int, Evidence] | None = None) -> None:
        of_inputs = np.zeros((model.features.n_inputs, 3))
        for place, evidence in (signed or {}).items():
            of_inputs[place] = evidence
        with np.errstate(all="ignore"):
            self._forests = [_Forest(*pair, of_inputs) for pair in zip(forests_in(model), clues, strict=True)]
            for forest in self._forests:
                for track in forest.tracks:
                    forest.add(track.by_trial({unknown: _to_try(forest, unknown) for unknown in track.unknowns}))
        self._against = of_inputs - of_inputs.min(axis=1, keepdims=True)

    def contradicted(self, dtypes: Sequence[Dtype], is_widened: Any) -> list[int]:
        """The inputs that cannot have had these dtypes. A float64 column that `is_widened` holds only float32s."""
        precisions = np.array([PRECISIONS.index(rounding_of(dtype)) for dtype in dtypes])
        bits = self._against[np.arange(len(dtypes)), precisions] - self._against[:, SINGLE:].min(axis=1)
        is_float = np.array([dtype.kind == "f" for dtype in dtypes])
        found = set(np.flatnonzero((bits > _OVERWHELMING) & is_float & ~is_widened).tolist())
        return sorted(found.union(*(forest.refuted(dtypes, _OVERWHELMING) for forest in self._forests)))

    def result(self) -> Inferred:
        against = self._against
        leaning = against[:, DOUBLE] - against[:, SINGLE]
        holds_float32 = leaning > DECISIVE
        if holds_float32.any() and (leaning > -SUSPICIOUS).all():
            # Columns are mostly cast together, so less will do for the rest.
            holds_float32 = leaning > _FAINT
        # Round numbers in any dtype can look like float16, so only a step that computed in it settles that.
        widest = np.where(holds_float32, SINGLE, DOUBLE)
        for forest in self._forests:
            forest.narrow(widest)
        dtypes = self._dtypes(widest, holds_float32)

        is_narrow, is_wide = widest < DOUBLE, leaning < -DECISIVE
        is_doubtful = (is_narrow & is_wide) | ((widest > HALF) & (against[:, SINGLE:].min(axis=1) > DECISIVE))
        if any(forest.is_bare_and_reads_doubles for forest in self._forests):
            is_doubtful |= ~is_narrow & (leaning > (0 if is_narrow.any() else SUSPICIOUS))
        doubtful = set(np.flatnonzero(is_doubtful).tolist())
        has_wide = bool(max(each.signs_of_wide for each in self._forests) - leaning.clip(max=0).sum() > DECISIVE)
        with np.errstate(all="ignore"):
            for forest in self._forests:
                doubtful |= forest.refuted(dtypes)
                doubtful.update(self._doubts(forest, dtypes, bool(is_narrow.any()), has_wide))
        return Inferred(tuple(dtypes), frozenset(doubtful))

    def _dtypes(self, precisions: Any, holds_fractions: Any) -> list[Dtype]:
        """A narrow column that a step read as float64 held integers, was not NumPy's, or had been widened."""
        dtypes = [PRECISIONS[precision] for precision in precisions]
        for place in set().union(*(forest.refuted(dtypes) for forest in self._forests)):
            if precisions[place] < DOUBLE:
                dtypes[place] = FOREIGN_FLOAT32 if holds_fractions[place] else _INTEGERS[precisions[place]]
        for place in set().union(*(forest.unforeseeable(dtypes) for forest in self._forests)):
            dtypes[place] = PRECISIONS[DOUBLE] if dtypes[place] == FOREIGN_FLOAT32 else dtypes[place]
        return dtypes

    def _doubts(self, forest: _Forest, dtypes: list[Dtype], has_narrow: bool, has_wide: bool) -> Iterator[int]:
        """Where some columns are known to be float64 and none to be narrower, the other floats count as float64 too."""
        if not forest.tracks:
            return
        chosen = forest.precisions(dtypes)
        least = forest.narrowest()

        def options(unknown: int) -> list[int]:
            against = forest.against(unknown)
            # That other columns were float64 says nothing of the integers, of which np.log1p(int8) is float16.
            rule = forest.promotions[unknown - forest.n_inputs].rule if unknown >= forest.n_inputs else None
            suspects = [
                rule == "least float" or against[SINGLE:].min() > against[HALF],
                has_narrow or not has_wide,
                rule not in (None, "least float"),
            ]
            return [
                precision
                for precision in forest.alive(unknown)
                if precision >= least[unknown]
                and (suspects[precision] or against[chosen[unknown]] - against[precision] >= SUSPICIOUS)
            ]

        known = {at: {chosen[at], *options(at)} for at in {at for track in forest.tracks for at in track.unknowns}}
        for track in forest.tracks:
            own = {unknown: chosen[unknown] for unknown in track.unknowns}
            rivals = [
                guess for guess in track.guesses(known) if guess != own and guess[track.input] <= own[track.input]
            ]
            if rivals and track.differs(own, rivals, has_narrow):
                yield track.input


def _to_try(forest: _Forest, unknown: int) -> list[int]:
    """float16 is costly to try, and shows in the last bits wherever it is likely."""
    is_curve = unknown >= forest.n_inputs and forest.promotions[unknown - forest.n_inputs].rule == "least float"
    alive = np.flatnonzero(forest.against(unknown) <= _OVERWHELMING).tolist()
    return [own for own in alive if own != HALF or is_curve or forest.against(unknown)[SINGLE:].min() > 0]


def _splits_in(model: Model) -> Splits:
    thresholds = model.ensemble.nodes.threshold
    are_values = model.ensemble.reading.float32 and np.array_equal(thresholds.astype("f4"), thresholds, equal_nan=True)
    return "on values" if are_values else "between values"


def _in_categories(model: Model) -> Iterator[tuple[int, Evidence]]:
    for place, coder in (model.features.coder_of_input or {}).items():
        if fractions := [value for value in coder.known if isinstance(value, float) and value % 1 > 0]:
            yield place, on_lattices(np.array(fractions)).sum(axis=0)


def _in_bare_thresholds(model: Model) -> Evidence:
    ensemble, evidence = model.ensemble, np.zeros((model.features.n_inputs, 3))
    if model.features.derivation is not None:
        return evidence
    # Where the library rounds to float32 itself only float16 could matter, and the first trees show that.
    asked = slice(_FIRST_NODES if ensemble.reading.float32 else None)
    column, threshold = ensemble.nodes.column[asked], ensemble.nodes.threshold[asked]
    is_numeric = (column >= 0) & np.isfinite(threshold) & (ensemble.nodes.category_set[asked] < 0)
    distinct = np.unique(ensemble.columns.feature[column[is_numeric]] + 1j * threshold[is_numeric])
    noise = spacing(distinct.imag, SINGLE) if ensemble.reading.float32 else 0.0
    np.add.at(evidence, distinct.real.astype(np.intp), on_lattices(distinct.imag, noise))
    return evidence


def _thresholds_by_feature(model: Model) -> dict[int, Doubles]:
    """For the features of its Program: ascending numbers between which the trees cannot tell one value from another."""
    ensemble, derivation = model.ensemble, model.features.derivation
    nodes, sets = ensemble.nodes, ensemble.category_sets
    is_numeric, by_set = (nodes.column >= 0) & (nodes.category_set < 0), np.flatnonzero(nodes.category_set >= 0)
    starts, members = ragged_take(sets.start, nodes.category_set[by_set])
    of_members = np.repeat(nodes.column[by_set], np.diff(starts))
    feature = ensemble.columns.feature[np.concatenate([nodes.column[is_numeric], of_members, of_members])]
    threshold = np.concatenate([nodes.threshold[is_numeric], sets.members[members], sets.members[members] + 1.0])
    if isinstance(derivation, Chain) and isinstance(counters := derivation.second, Counters):
        tests = [part for lookup in counters.lookups for part in lookup.elements if isinstance(part, Above)]
        is_number = feature < len(counters.numbers)
        feature = np.append(np.array(counters.numbers, int)[feature[is_number]], [test.input for test in tests])
        threshold = np.append(threshold[is_number], thresholds_above(np.array([test.border for test in tests])))
    is_finite = np.isfinite(threshold)
    distinct = np.unique(feature[is_finite] + 1j * threshold[is_finite])
    features, firsts = np.unique(distinct.real.astype(int), return_index=True)
    return dict(zip(features.tolist(), np.split(distinct.imag, firsts[1:]), strict=False))
