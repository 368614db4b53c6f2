"""SimpleImputer and MissingIndicator."""

import sys
from typing import Any

import numpy as np

from filbert.model.steps.operations import Operation
from filbert.readers.codecs import storable
from filbert.readers.scikit_learn.steps.columns import Holder, Sheet, Trace, dense_holder, from_array, holder_after
from filbert.readers.scikit_learn.steps.value_maps import AsNumber, Fill, Flag, Gaps, Refuse, is_nan

_AS_NUMBER = AsNumber()


def through_imputer(step: Any, sheet: Sheet, name: str, trace: Trace) -> Sheet:
    keeps_dtype = step.strategy in ("most_frequent", "constant")
    dtype = None if step._fit_dtype.kind == "O" else trace.joint("common" if keeps_dtype else "float", sheet)
    if not keeps_dtype:
        sheet = Sheet([column.by_value(_AS_NUMBER) for column in sheet.columns], sheet.holder)
    sheet, gaps = _with_gaps(step, sheet, name, trace, dtype)
    is_kept = np.array([step.keep_empty_features or not is_nan(value) for value in step.statistics_])
    # Recent releases first cast what they fill in to the dtype of training.
    fills = step.statistics_[is_kept].astype(getattr(step, "_fill_dtype", step.statistics_.dtype))
    columns = [
        sheet.columns[place].by_value(Fill(gaps, fill, sheet.holder is Holder.SPARSE))
        for place, fill in zip(np.flatnonzero(is_kept), storable(fills, f"what {name} fills in"), strict=True)
    ]
    if step.add_indicator:
        columns += [sheet.columns[place].by_value(Flag(gaps)) for place in step.indicator_.features_]
        if not len(step.indicator_.features_) and dense_holder(step.indicator_) is Holder.FRAME:
            # It is stacked with a frame of no columns, which counts as float64.
            dtype = None
    return from_array([column.typed(dtype) for column in columns], holder_after(step, sheet))


def through_indicator(step: Any, sheet: Sheet, name: str, trace: Trace) -> Sheet:
    sheet, gaps = _with_gaps(step, sheet, name, trace, trace.joint("common", sheet))
    flags = [column.by_value(Flag(gaps)).typed(trace.fixed(bool)) for column in sheet.columns]
    if step.features == "missing-only" and step.error_on_new:
        refusal = Operation("multiply", (-1.0,)), Operation("refuse up to", (-1.0,), step=name)
        trace.checked += [flags[place].then(*refusal) for place in np.setdiff1d(range(len(flags)), step.features_)]
    is_sparse = sheet.holder is Holder.SPARSE if step.sparse == "auto" else step.sparse
    return Sheet([flags[place] for place in step.features_], Holder.SPARSE if is_sparse else dense_holder(step))


def _with_gaps(step: Any, sheet: Sheet, name: str, trace: Trace, dtype: int | None) -> tuple[Sheet, Gaps]:
    gap = step.missing_values
    is_any = gap is getattr(sys.modules.get("pandas"), "NA", ...)
    values = (np.nan, None) if is_any else tuple(storable([gap], f"the missing_values of {name}"))
    is_wide = isinstance(gap, np.number) and (np.ones(1, np.float32) * gap).dtype != np.float32
    gaps = Gaps(name, values, dtype, rounds_numbers=not is_wide)
    sheet = trace.refusing(sheet, name, "infinite")
    if gaps.refuse_nan:
        refusal = Refuse(Operation("refuse missing", step=name))
        trace.checked += [column.by_value(refusal).by_value(Flag(gaps)) for column in sheet.columns]
    return sheet, gaps
