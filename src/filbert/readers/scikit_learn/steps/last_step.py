"""What the estimator at a pipeline's end makes of the columns that reach it."""

from dataclasses import replace
from typing import Any

import numpy as np

from filbert.errors import UnsupportedModelError
from filbert.model.categories import Coder
from filbert.model.category_pairs import pair
from filbert.model.ensemble import ZERO_BAND, Doubles, Reading, ragged_take
from filbert.model.features import Features
from filbert.model.steps.operations import FUNCTIONS, Operation
from filbert.readers.codecs import storable
from filbert.readers.draft import Draft
from filbert.readers.notes import Notes
from filbert.readers.sample_categories import paired
from filbert.readers.scikit_learn.steps.columns import AS_SPARSE, Holder, Sheet, Trace, TracedColumn
from filbert.readers.scikit_learn.steps.value_maps import Encode

_ADVICE = "; give a sample of the training rows (sample=, or --sample)"


class LastStep:
    def __init__(self, draft: Draft, notes: Notes, name: str, sample: Any) -> None:
        self._sample = sample
        self.draft, self.name, self.missing_value = draft, name, notes.missing_value
        self.features = replace(draft.features, categories=notes.categories or draft.features.categories)
        table = draft.table
        self._splits = np.flatnonzero(table.left != -1)
        self._splits = self._splits[np.argsort(table.feature[self._splits], kind="stable")]
        self._split_features = table.feature[self._splits]
        self.linear = set() if table.linear is None else set(table.linear.feature.tolist())
        """The features whose very values count, and not only their side of each threshold."""
        read = self._split_features.tolist() if self.features.derivation is None else self.features.needed_inputs
        self.used = sorted(self.linear.union(read))
        self.needed = self.features.needed_inputs if draft.needs_unused_columns else self.used

    @property
    def was_fitted_on_categories(self) -> bool:
        """Those of a frame, which it does not look up in a matrix."""
        return bool(self.features.coders) and not self.features.looks_up_matrices

    def coders(self, sheet: Sheet, names: tuple[str, ...] | None, n_inputs: int) -> dict[int, Coder]:
        """Its own, by feature. The names are those of the pipeline's inputs."""
        features, coders = self.features, self.features.coder_of_input
        if features.looks_up_matrices:
            return coders or {}
        if sheet.holder is not Holder.FRAME:
            return {}
        # Only a column that was passed through untouched can be of pandas' categorical dtype.
        raw = {at: column.input for at, column in enumerate(sheet.columns) if column.is_raw and not column.valuewise}
        if (categories := features.categories) is not None and categories.clues is not None:
            if categories.values:
                categories = replace(categories, features=pair(categories.values, categories.clues, raw.__contains__))
            if self._sample is not None:
                inputs = Features(n_inputs, Reading(), names, needed=tuple(sorted({*raw.values()})))
                categories = paired(categories, self._sample, inputs, raw)
            coders = replace(features, categories=categories).coder_of_input
        if coders is None and features.takes_pandas_codes:
            if any(self._category_sets(place).size for place in raw):
                raise UnsupportedModelError(f"{self.name} reads pandas' codes, but has kept no categories{_ADVICE}")
            coders = {}
        if coders is None or not coders.keys() <= raw.keys():
            raise UnsupportedModelError(
                f"{self.name} does not say which of its columns were pandas categories{_ADVICE}"
            )
        if features.takes_pandas_codes and not features.categories and any(self._category_sets(at).size for at in raw):
            raise UnsupportedModelError(f"{self.name} reads pandas' category codes, but has kept no categories")
        if any(coder.has_cut_names for coder in coders.values()):
            raise UnsupportedModelError(f"{self.name} has cut short the category names that are not ASCII")
        return coders

    def encoded(self, column: TracedColumn, coder: Coder) -> TracedColumn:
        """For any but a raw column on its way to an open-ended coder, which reads the input itself."""
        if not coder.is_open:
            known = storable(coder.known, f"in {self.name}, categories")
            numbers = {value: float(code) for code, value in enumerate(known)}
            refuses = coder.rule.unseen_is_error
            return column.by_value(Encode(self.name, numbers, np.nan, refuses, np.nan, None not in numbers))
        if column.is_binary:
            values = {0.0, 1.0}
        elif not column.operations and isinstance(encoder := column.valuewise[-1], Encode):
            values = {*encoder.numbers.values(), encoder.unseen, np.nan if encoder.missing is None else encoder.missing}
        else:
            raise UnsupportedModelError(f"{self.name} takes as a category a number that an earlier step computes")
        whole = [int(value) for value in values if value.is_integer()]
        hashes = dict(zip(whole, coder.code_values(whole).tolist(), strict=True))
        return column.by_value(Encode(self.name, hashes, np.nan, False))

    def ending(self, feature: int, operations: tuple[Operation, ...], sheet: Sheet, trace: Trace) -> list[Operation]:
        """The operations, and then the estimator's own rules for the kind of matrix that it is given."""
        features, done = self.features, list(operations)
        if sheet.holder is Holder.SPARSE:
            was_dense = done[-1:] == [AS_SPARSE]
            del done[len(done) - was_dense :]
            if features.absent_is_missing:
                done.append(Operation("replace", (0.0, np.nan)) if was_dense else Operation("absent as missing"))
            if self.skips_zero_band(feature):
                # Of all tiny values, only this one then takes another branch than zero does.
                done.append(Operation("replace", (-ZERO_BAND, float(np.nextafter(-ZERO_BAND, -1)))))
        elif sheet.holder is Holder.ARRAY and features.integers_as_float32:
            dtype = trace.promoted("integers as float32", [sheet.columns[feature].dtype])
            done += [Operation("round", dtype=dtype, step=self.name)] * (dtype is not None)
        if self.missing_value is not None:
            float32 = trace.fixed(np.float32)
            done += [
                Operation("round", dtype=float32),
                Operation("replace", (self.missing_value, np.nan), (), float32, True),
            ]
        if feature in self.linear:
            return [self._computed(operation) for operation in done]
        return done

    def skips_zero_band(self, feature: int) -> bool:
        """Whether a split can tell that a sparse matrix's tiny values are not read as zero."""
        zero_is_missing = self.draft.table.zero_is_missing
        skips = self.features.stored_cells_skip_zero_band and (zero_is_missing is None or not zero_is_missing.any())
        return skips and bool((np.abs(self.thresholds(feature)) < 2 * ZERO_BAND).any())

    def _computed(self, operation: Operation) -> Operation:
        if operation.curve is None:
            return operation
        if (kind := getattr(operation.curve, "__name__", None)) not in FUNCTIONS:
            raise UnsupportedModelError(f"{operation.step} cannot come before the linear leaves of {self.name}")
        return replace(operation, kind=kind, curve=None)

    def thresholds(self, feature: int) -> Doubles:
        """Ascending numbers between which the trees cannot tell one value of the feature from another."""
        if self.features.derivation is not None:
            cuts = np.array((self.draft.input_thresholds or {}).get(feature, ()), np.float64)
        else:
            table, splits = self.draft.table, self._splits_on(feature)
            members = self._category_sets(feature).astype(np.float64)
            parts = [
                table.threshold[splits],
                members,
                members + 1,
                [self.features.reading.category_floor] * bool(len(members)),
            ]
            if table.zero_is_missing is not None and table.zero_is_missing[splits].any():
                parts.append([-ZERO_BAND, np.nextafter(ZERO_BAND, 1)])
            cuts = np.concatenate(parts)
        return np.unique(cuts[~np.isnan(cuts)])

    def _splits_on(self, feature: int) -> np.ndarray:
        return self._splits[slice(*self._split_features.searchsorted([feature, feature + 1]))]

    def _category_sets(self, feature: int) -> np.ndarray:
        """The members of all the sets that the feature is tested against."""
        table = self.draft.table
        if table.category_set is None or table.category_sets is None or self.features.derivation is not None:
            return np.empty(0, int)
        sets = table.category_set[self._splits_on(feature)]
        return table.category_sets.members[ragged_take(table.category_sets.start, sets[sets >= 0])[1]]
