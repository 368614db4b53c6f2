"""Scalers, discretisers and the other steps that work on numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model.steps.operations import EXACT_FUNCTIONS, FUNCTIONS, Operation
from filbert.readers.scikit_learn.steps.columns import Holder, Sheet, Trace, bare, dense_holder, holder_after
from filbert.readers.scikit_learn.steps.step_checks import operations_that_agree

Make = Callable[..., Operation]
"""Makes an operation of a kind and its numbers, in the dtype of the step."""
Describe = Callable[[Any, int, Make, bool], list[Operation]]
"""What a step does to its column at a place, which is in a sparse matrix or not."""


def _standard(step: Any, place: int, make: Make, is_sparse: bool) -> list[Operation]:
    return _scaled(
        step.mean_ if step.with_mean else None, step.scale_ if step.with_std else None, place, make, is_sparse
    )


def _robust(step: Any, place: int, make: Make, is_sparse: bool) -> list[Operation]:
    centre, scale = step.center_ if step.with_centering else None, step.scale_ if step.with_scaling else None
    return _scaled(centre, scale, place, make, is_sparse)


def _max_abs(step: Any, place: int, make: Make, is_sparse: bool) -> list[Operation]:
    return _scaled(None, step.scale_, place, make, is_sparse) + [make("clip", -1, 1)] * getattr(step, "clip", False)


def _scaled(centre: Any, scale: Any, place: int, make: Make, is_sparse: bool) -> list[Operation]:
    operations = [] if centre is None else [make("subtract", centre[place])]
    if scale is not None:
        operations.append(make("multiply", (1 / scale[[place]])[0]) if is_sparse else make("divide", scale[place]))
    return operations


def _min_max(step: Any, place: int, make: Make, is_sparse: bool) -> list[Operation]:
    scaled = [make("multiply", step.scale_[place]), make("add", step.min_[place])]
    return scaled + [make("clip", *step.feature_range)] * step.clip


def _power(step: Any, place: int, make: Make, is_sparse: bool) -> list[Operation]:
    alone = bare(step, n_features_in_=1, lambdas_=step.lambdas_[[place]], standardize=False)
    is_box_cox = step.method == "box-cox"
    curve = make("stairs", curve=partial(_transformed, alone, 0.0 if is_box_cox else -np.inf))
    scaled = [make("refuse infinite"), *_standard(step._scaler, place, make, False)] if step.standardize else []
    return [make("refuse up to", 0)] * is_box_cox + [curve, *scaled]


def _quantile(step: Any, place: int, make: Make, is_sparse: bool) -> list[Operation]:
    alone = bare(step, n_features_in_=1, quantiles_=step.quantiles_[:, [place]])
    refusal = make("refuse up to", np.nextafter(0, -1), rounds_numbers=False, skips_absent=False)
    curve = make("stairs", curve=partial(_transformed, alone, -np.inf))
    return [refusal, curve] if is_sparse and not step.ignore_implicit_zeros else [curve]


def _transformed(alone: Any, above: float, cells: NDArray[Any]) -> NDArray[Any]:
    """NaN for the cells that the step would refuse."""
    values, taken = np.full_like(cells, np.nan), (cells > above) & (cells < np.inf)
    if taken.any():
        values[taken] = alone.transform(cells[taken, None])[:, 0]
    return values


def _binarizer(step: Any, place: int, make: Make, is_sparse: bool) -> list[Operation]:
    return [make("above", step.threshold, skips_absent=False)]


def _bins(step: Any, place: int, make: Make, is_sparse: bool) -> list[Operation]:
    return [make("round"), make("bins", arrays=(step.bin_edges_[place][1:-1].astype(np.float64),))]


def _columnwise(
    describe: Describe, step: Any, sheet: Sheet, name: str, trace: Trace, dtype: int | None, *refused: str
) -> Sheet:
    sheet, is_sparse = trace.refusing(sheet, name, "infinite", *refused), sheet.holder is Holder.SPARSE

    def operations(dtype: int | None, rounds_numbers: bool) -> list[list[Operation]]:
        def make(kind: str, *numbers: Any, **more: Any) -> Operation:
            usual: dict[str, Any] = {
                "dtype": dtype,
                "rounds_numbers": rounds_numbers,
                "skips_absent": is_sparse,
                "step": name,
            }
            return Operation(kind, tuple(map(float, numbers)), **usual | more)

        return [describe(step, place, make, is_sparse) for place in range(len(sheet.columns))]

    agreed = operations_that_agree(step, name, operations, dtype, is_sparse, takes_nan=not refused)
    columns = [column.then(*own).typed(dtype) for column, own in zip(sheet.columns, agreed, strict=True)]
    trace.checked += [
        column for column, own in zip(columns, agreed, strict=True) if any("refuse" in op.kind for op in own)
    ]
    return Sheet(columns, holder_after(step, sheet))


def _in_floats(describe: Describe, step: Any, sheet: Sheet, name: str, trace: Trace) -> Sheet:
    return _columnwise(describe, step, sheet, name, trace, trace.joint("float", sheet))


def through_binarizer(step: Any, sheet: Sheet, name: str, trace: Trace) -> Sheet:
    columns, holder = _columnwise(_binarizer, step, sheet, name, trace, trace.joint("float", sheet), "missing")
    dtype = trace.joint("number", sheet)
    return Sheet([column.typed(dtype) for column in columns], holder)


def through_discretizer(step: Any, sheet: Sheet, name: str, trace: Trace) -> Sheet:
    dtype = trace.joint("float32 or 64", sheet) if step.dtype is None else trace.fixed(step.dtype)
    columns = _columnwise(_bins, bare(step, encode="ordinal"), sheet, name, trace, dtype, "missing").columns
    if step.encode != "ordinal":
        pairs = zip(columns, step.n_bins_, strict=True)
        columns = [column.then(Operation("one hot", (float(hot),))) for column, count in pairs for hot in range(count)]
    return Sheet(columns, Holder.SPARSE if step.encode == "onehot" else dense_holder(step))


def through_function(step: Any, sheet: Sheet, name: str, trace: Trace) -> Sheet:
    if step.validate:
        dtype, holder = trace.joint("number", sheet), holder_after(step, sheet)
        sheet = Sheet([one.typed(dtype) for one in trace.refusing(sheet, name, "infinite", "missing").columns], holder)
    holder = sheet.holder if sheet.holder is Holder.FRAME else holder_after(step, sheet)
    if step.func is None:
        return Sheet(sheet.columns, holder)
    kind = next((kind for kind in FUNCTIONS if step.func is getattr(np, kind)), None)
    if kind is None or step.kw_args:
        raise UnsupportedModelError(
            f"{name} calls {getattr(step.func, '__name__', step.func)!r:.60}, which is not supported without a sample"
        )
    rule = "least float" if step.func(np.ones(1, np.int8)).dtype.kind == "f" else "number"
    kind, curve = (kind, None) if kind in EXACT_FUNCTIONS else ("stairs", step.func)
    columns = []
    for column in sheet.columns:
        dtype = trace.promoted(rule, [column.dtype])
        operation = Operation(kind, dtype=dtype, skips_absent=holder is Holder.SPARSE, step=name, curve=curve)
        columns.append(column.then(operation).typed(dtype))
    return Sheet(columns, holder)


NUMERIC_STEPS: dict[str, Callable[[Any, Sheet, str, Trace], Sheet]] = {
    "StandardScaler": partial(_in_floats, _standard),
    "RobustScaler": partial(_in_floats, _robust),
    "MaxAbsScaler": partial(_in_floats, _max_abs),
    "MinMaxScaler": partial(_in_floats, _min_max),
    "PowerTransformer": partial(_in_floats, _power),
    "QuantileTransformer": partial(_in_floats, _quantile),
    "Binarizer": through_binarizer,
    "KBinsDiscretizer": through_discretizer,
    "FunctionTransformer": through_function,
}
