"""One feature of a pipeline, followed from the trees' thresholds back to the raw values that they came from.

The unknowns are precisions, numbered as `Promotion`s are: that of the input, and those that its steps compute in.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from filbert.model.ensemble import Bools, Doubles
from filbert.model.steps.dtypes import PRECISIONS, Dtype, Promotion, is_fixed
from filbert.model.steps.operations import Operation
from filbert.model.steps.recipe_book import follow
from filbert.model.steps.recipes import Recipe
from filbert.model.training.lattices import DECISIVE, DOUBLE, HALF, LARGEST, SINGLE, Evidence, on_lattices, spacing

Splits = Literal["on values", "between values", "anywhere"]
"""Where a library puts its thresholds among the values of training."""
Guess = Mapping[int, int]
"""A precision for each unknown of a track."""

_KEEPING = ("replace", "round", "clip", "absent as missing", "positive")
"""They leave most values as they are."""
_MOST_ASKED = 256
_WINDOW = np.linspace(-3, 3, 25)
_DIGITS = np.arange(7)
_SHORT = 6.0
"""A decimal is short if the chance that it lies so near a threshold is worth this many bits."""
_MISS = 7.0


class Stage(NamedTuple):
    """The thresholds as they were before some last operations."""

    unknown: int | None
    """The precision that they were held in there."""
    numbers: Doubles
    slope: Doubles
    """How fast they change with the thresholds."""
    noise: Doubles
    is_computed: bool
    keeps_midpoints: bool
    is_raw: bool = False


class Track:
    def __init__(
        self,
        recipe: Recipe,
        thresholds: Doubles,
        n_inputs: int,
        promotions: Sequence[Promotion],
        reads_float32: bool,
        splits: Splits,
    ) -> None:
        self.input, self._reads_float32, self._splits = recipe.input, reads_float32, splits
        self._operations = [_lenient(op) for op in recipe.operations if not op.kind.startswith("refuse")]
        self._n_codes = len(recipe.operations[0].arrays[0]) - 2 if recipe.starts_with_table else None
        numbered = dict.fromkeys(op.dtype for op in self._operations if op.dtype is not None)
        self._fixed = {
            at: np.dtype(promotions[at - n_inputs].rule) for at in numbered if is_fixed(at, n_inputs, promotions)
        }
        self.unknowns = list(dict.fromkeys([self.input, *(at for at in numbered if at not in self._fixed)]))
        rules = [promotions[at - n_inputs].rule for at in self.unknowns if at >= n_inputs]
        self._may_narrow = bool(self._fixed) or "integers as float32" in rules
        self._thresholds, self._widest = thresholds, dict.fromkeys(self.unknowns, DOUBLE)
        self._finite = thresholds[np.abs(thresholds) < LARGEST]

    def guesses(self, options: Mapping[int, Iterable[int]]) -> Iterator[Guess]:
        for chosen in itertools.product(*(options[unknown] for unknown in self.unknowns)):
            yield dict(zip(self.unknowns, chosen, strict=True))

    def by_last_bits(self) -> Iterator[tuple[int, Evidence]]:
        """Steps that compute in doubles can be undone exactly enough to show the precision before them."""
        if self._splits == "anywhere" or not len(asked := self._telling):
            return
        seen, was_rounded = set(), False
        for stage in self._stages(asked, self._widest):
            if stage.unknown in seen:
                continue
            seen.add(stage.unknown)
            evidence = on_lattices(stage.numbers, stage.noise, stage.is_computed)
            if was_rounded or (not stage.keeps_midpoints and self._splits != "on values"):
                # Only a threshold that was a value still says anything, by being a float32 or a short decimal.
                is_decimal = _short_decimals(stage.numbers, stage.noise)[1] & (stage.unknown == self.input)
                evidence = evidence[((evidence[:, DOUBLE] > DECISIVE) | is_decimal) & (not self._reads_float32)]
            evidence = evidence.sum(axis=0)
            if stage.unknown in self.unknowns:
                yield stage.unknown, evidence
            was_rounded |= stage.unknown in self._fixed or evidence[DOUBLE] > evidence.min()

    def by_trial(self, options: Mapping[int, Sequence[int]]) -> Iterator[tuple[int, Evidence]]:
        """For trees that read float32, whose thresholds have no bits to spare: which guesses can give them at all."""
        guesses, asked = list(self.guesses(options)), self._telling
        if not self._reads_float32 or self._splits == "anywhere" or len(guesses) < 2 or not len(asked):
            return
        if (raw := self._raw(asked, self._widest)) is None or all(op.kind in _KEEPING for op in self._operations):
            return
        worth = (self._worth_on_values if self._splits == "on values" else self._worth_between)(asked, raw, guesses)
        # A step that rounds a wide input would excuse it, but only a narrow input makes a step round.
        is_sound = np.array([self._may_narrow or guess[self.input] == min(guess.values()) for guess in guesses])
        for unknown in self.unknowns:
            own = np.array([guess[unknown] for guess in guesses])
            if unknown == self.input and is_sound.any():
                own[~is_sound] = -1
            best = np.array([worth[own == precision].max(initial=-np.inf) for precision in range(3)])
            # What was not tried gains nothing and loses nothing beside the worst that was.
            yield unknown, worth.max() - np.where(np.isfinite(best), best, best[np.isfinite(best)].min())

    def differs(self, chosen: Guess, rivals: Sequence[Guess], counts_chance: bool) -> bool:
        """Whether one of them sends another way a value that whole groups of rows may have.

        Without `counts_chance`, a last bit of float32 counts only where thresholds seek such values out.
        """
        raw = self._raw(self._finite, chosen)
        cuts = self._cuts(chosen) if raw is None else raw.numbers
        reach = 4 * spacing(cuts, SINGLE) if raw is None else _reach(raw, self._finite, SINGLE)
        decimals, is_short = _short_decimals(cuts, reach)
        is_sought = raw is None or self._splits == "on values" or 3 * is_short.sum() > len(cuts)
        could_be_bytes = not ((cuts < -129) | (cuts > 256)).any()

        def matters(rival: Guess) -> bool:
            if not any(rival[at] == HALF != chosen[at] for at in self.unknowns):
                return is_sought or counts_chance
            return rival[self.input] == HALF or could_be_bytes

        small = cuts[np.abs(cuts) < 2**24]
        cells: list[Any] = [np.floor(small), np.ceil(small), [np.nan]]
        # Other values are not expected in a column whose thresholds are mostly on or midway between integers.
        if raw is None or 2 * np.sum(np.abs(np.rint(2 * cuts) / 2 - cuts) <= 3 * reach) <= len(cuts):
            cells.append(decimals[is_short])
            computes_otherwise = any(rival[at] != chosen[at] for rival in rivals for at in self.unknowns[1:])
            if raw is not None and (self._splits == "on values" or (counts_chance and computes_otherwise)):
                cells.append((cuts[~is_short, None] + reach[~is_short, None] * _WINDOW).ravel())
        if any(rival[self.input] == HALF != chosen[self.input] for rival in rivals):
            cells += [cuts * (1 - 2**-13), cuts * (1 + 2**-13)]
        tried = np.concatenate(cells) if self._n_codes is None else np.append(np.arange(-1.0, self._n_codes), np.nan)
        guesses = (chosen, *filter(matters, rivals))
        own, *others = (self._thresholds.searchsorted(self._follow(tried, guess), "right") for guess in guesses)
        return any((ranks != own).any() for ranks in others)

    def _worth_on_values(self, asked: Doubles, raw: Stage, guesses: list[Guess]) -> Doubles:
        """Some value must give each threshold exactly. The fewer such values there are, the more a hit is worth."""
        reach = _reach(raw, asked, SINGLE)
        decimals, bits = _decimals(raw.numbers, reach)
        # The outermost may only part values from gaps.
        miss = -_MISS * ((asked > self._thresholds[0]) & (asked < self._thresholds[-1]))
        worth, has_stairs = [], any(operation.kind == "stairs" for operation in self._operations)
        for guess in guesses:
            own = (self._raw(asked, guess) if has_stairs else None) or raw
            far = np.maximum(reach, _reach(raw, asked, min(SINGLE, *guess.values())))[:, None]
            cells = np.concatenate([decimals, own.numbers[:, None] + far * _WINDOW], axis=1)
            given = self._follow(cells, guess)
            hits = (given == asked[:, None]) & (np.abs(cells - own.numbers[:, None]) <= 3 * far)
            # Stairs give every value just past a threshold as that threshold, so a hit there says nothing.
            sparseness = 0.0 if has_stairs else _sparseness(given[:, len(_DIGITS) :], asked, raw, guess[self.input])
            best = np.maximum((hits[:, : len(_DIGITS)] * bits * (bits >= _SHORT)).max(axis=1), sparseness)
            worth.append(np.where(hits.any(axis=1), best, miss).sum())
        return np.array(worth)

    def _worth_between(self, asked: Doubles, raw: Stage, guesses: list[Guess]) -> Doubles:
        """Where values lie on a grid with few gaps, the true guess gives nearly every threshold between neighbours."""
        decimals, is_short = _short_decimals(raw.numbers, _reach(raw, asked, SINGLE))
        middles = np.unique(decimals[is_short])
        places = next((n for n in range(1, 8) if np.array_equal(np.round(middles, n), middles)), 8)
        middles = middles[np.rint(middles * 10**places) % 10 == 5]
        if len(middles) < 6 or not raw.keeps_midpoints:
            return np.zeros(len(guesses))
        pairs = np.round(middles[:, None] + np.array([-5, 5]) / 10**places, places - 1)
        marks = np.append(self._thresholds, np.nextafter(self._thresholds, -np.inf))
        means = [self._follow(pairs, guess).mean(axis=1) for guess in guesses]
        counts = np.array([np.sum(np.isin(own, marks) | np.isin(own.astype(np.float32), marks)) for own in means])
        return counts * (_MISS if counts.max() == len(middles) else 2.0 * (counts.max() >= 0.9 * len(middles)))

    def _cuts(self, chosen: Guess) -> Doubles:
        """For operations that cannot be undone: where the first of them steps, as raw values."""
        first = next(at for at, op in enumerate(self._operations) if _undone(op, np.zeros(1), DOUBLE) is None)
        step = self._operations[first]
        if step.kind == "table":
            return np.empty(0)
        cuts = step.arrays[0] if step.arrays else np.array(step.numbers[:1] or np.arange(-256.0, 257))
        for operation in reversed(self._operations[:first]):
            cuts = (_undone(operation, cuts, self._precision(operation, chosen)) or (cuts,))[0]
        return cuts[np.abs(cuts) < LARGEST]

    @cached_property
    def _telling(self) -> Doubles:
        """Some thresholds, apart from those beside what an imputer fills in, which is no value of the column's."""
        thresholds = self._finite
        fills = [
            self._follow(np.array(op.numbers[1:]), self._widest, at + 1)[0]
            for at, op in enumerate(self._operations)
            if op.kind == "replace"
        ]
        for fill in fills:
            near = 64 * spacing(np.array(max(abs(fill), 1.0)), SINGLE)
            first, last = thresholds.searchsorted([fill - near, fill + near])
            beside = self._splits == "between values"
            thresholds = np.delete(thresholds, slice(max(0, first - beside), last + beside))
        return thresholds[:: len(thresholds) // _MOST_ASKED + 1]

    def _stages(self, thresholds: Doubles, guess: Guess) -> Iterator[Stage]:
        """From the trees back to the input, or to an operation that cannot be undone."""
        noise = spacing(thresholds, SINGLE if self._reads_float32 else DOUBLE)
        stage = Stage(None, thresholds, np.ones(len(thresholds)), noise, False, True)
        for operation in reversed(self._operations):
            if operation.kind in _KEEPING:
                continue
            if (undone := _undone(operation, stage.numbers, self._precision(operation, guess))) is None:
                return
            is_curved = operation.kind in ("stairs", "sqrt")
            is_idle = operation.kind == "negative" or operation.numbers == (operation.kind in ("multiply", "divide"),)
            if not is_idle:
                yield stage._replace(unknown=operation.dtype, is_computed=is_curved)
            numbers, slope = undone
            noise = stage.noise * slope * (4 if is_curved else 1) + spacing(numbers, DOUBLE)
            stage = Stage(None, numbers, stage.slope * slope, noise, False, stage.keeps_midpoints and not is_curved)
        yield stage._replace(unknown=self.input, is_raw=True)

    def _raw(self, thresholds: Doubles, guess: Guess) -> Stage | None:
        stages = list(self._stages(thresholds, guess))
        return stages[-1] if stages and stages[-1].is_raw else None

    def _precision(self, operation: Operation, guess: Guess) -> int:
        if operation.dtype in self._fixed:
            return SINGLE if self._fixed[operation.dtype] == np.float32 else DOUBLE
        return DOUBLE if operation.dtype is None else guess[operation.dtype]

    def _follow(self, cells: Doubles, guess: Guess, start: int = 0) -> Doubles:
        dtypes: dict[int, Dtype] = {unknown: PRECISIONS[precision] for unknown, precision in guess.items()}
        # An integer dtype would refuse what it cannot hold.
        dtypes |= {at: own if own in PRECISIONS else PRECISIONS[DOUBLE] for at, own in self._fixed.items()}
        held = cells if self._n_codes is not None else cells.astype(dtypes[self.input])
        values = follow(Recipe(self.input, tuple(self._operations[start:])), held.ravel(), dtypes)
        return values.astype(np.float32 if self._reads_float32 else np.float64).astype(np.float64).reshape(cells.shape)


def _lenient(operation: Operation) -> Operation:
    return replace(operation, numbers=(operation.numbers[0], 0.0)) if operation.kind == "look up" else operation


def _undone(operation: Operation, results: Doubles, precision: int) -> tuple[Doubles, Any] | None:
    """What gives these results, and how fast that changes with them."""
    number = operation.numbers[0] if operation.numbers else 0.0
    match operation.kind:
        case "add" | "subtract":
            return results + (number if operation.kind == "subtract" else -number), 1.0
        case "multiply" | "divide" if number:
            return (
                (results * number, abs(number)) if operation.kind == "divide" else (results / number, 1 / abs(number))
            )
        case "negative":
            return -results, 1.0
        case "sqrt":
            return results**2, 2 * np.abs(results)
        case "stairs":
            return _down_the_stairs(operation.arrays[2 * precision], operation.arrays[2 * precision + 1], results)
    return (results, 1.0) if operation.kind in _KEEPING else None


def _down_the_stairs(cuts: Doubles, values: Doubles, results: Doubles) -> tuple[Doubles, Doubles]:
    """Each stair starts where a threshold is crossed, so the one with the nearest value starts at the answer."""
    is_usable = (np.abs(cuts) < LARGEST) & (np.abs(values[1:]) < LARGEST)
    values, first = np.unique(values[1:][is_usable], return_index=True)
    cuts = cuts[is_usable][first]
    if not len(cuts):
        return np.full(len(results), np.nan), np.ones(len(results))
    nearest = ((values[1:] + values[:-1]) / 2).searchsorted(results)
    is_apart = np.diff(values) > 64 * spacing(values[1:], SINGLE)
    slopes = np.pad(np.where(is_apart, np.abs(np.diff(cuts) / np.diff(values)), 0), 1)
    slope = np.maximum(slopes[:-1], slopes[1:])[nearest]
    return cuts[nearest], np.where(slope > 0, slope, np.abs(cuts[nearest]) + 1)


def _reach(raw: Stage, thresholds: Doubles, precision: int) -> Doubles:
    """How far one rounding in that precision can move the raw value that gives each threshold."""
    return np.maximum(spacing(raw.numbers, precision), raw.slope * spacing(thresholds, precision))


def _sparseness(around: Doubles, thresholds: Doubles, raw: Stage, precision: int) -> Doubles:
    """In bits, how few of the float32s near each threshold can be given at all. `around` are some that can."""
    step = spacing(thresholds, SINGLE)
    coarseness = spacing(raw.numbers, precision) / (raw.slope * step)
    gaps = np.abs(np.diff(around)) / step[:, None]
    # A window that is wide for the results would skip some by itself.
    is_fine = _reach(raw, thresholds, SINGLE) <= 2 * raw.slope * step
    mean_gap = np.where(gaps > 0, np.maximum(gaps, 1), 0).sum(axis=1) / np.maximum((gaps > 0).sum(axis=1), 1)
    return np.log2(np.maximum(np.where(is_fine & np.isfinite(mean_gap), mean_gap, coarseness), 1))


def _decimals(numbers: Doubles, reach: Doubles) -> tuple[Doubles, Doubles]:
    """Each number rounded to 1, 2, ... digits, and the bits that it is worth if that brings it no further."""
    places = (_DIGITS - np.floor(np.log10(np.maximum(np.abs(numbers), 64 * reach)))[:, None]).clip(-22, 22)
    scale, numbers = 10.0 ** np.abs(places), numbers[:, None]
    decimals = np.where(places >= 0, np.rint(numbers * scale) / scale, np.rint(numbers / scale) * scale)
    return decimals, np.log2(10.0**-places / reach[:, None])


def _short_decimals(numbers: Doubles, reach: Doubles) -> tuple[Doubles, Bools]:
    """The shortest decimal within rounding of each number, and whether there is one."""
    decimals, bits = _decimals(numbers, reach)
    is_near = (np.abs(decimals - numbers[:, None]) <= 3 * reach[:, None]) & (bits >= _SHORT)
    return decimals[np.arange(len(numbers)), is_near.argmax(axis=1)], is_near.sum(axis=1) > 0
