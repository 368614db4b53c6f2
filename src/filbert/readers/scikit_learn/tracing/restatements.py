"""Library calls, said again with those that have rules. This code is followed as a user's own is.

Each does its arithmetic in the library's order, and returns NotImplemented for arguments that it does not cover.
"""

import math
from collections import namedtuple
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate, combinations
from typing import Any

import numpy as np
import pandas as pd

from filbert.model.formulas.algebra import YES, table
from filbert.readers.scikit_learn.tracing.branches import decided
from filbert.readers.scikit_learn.tracing.calls import MACROS, call
from filbert.readers.scikit_learn.tracing.journal import journal, refused_with
from filbert.readers.scikit_learn.tracing.stand_ins import (
    RULES,
    CellStandIn,
    Invocation,
    StandIn,
    invoke,
    rule,
    substituted,
    traced_in,
)
from filbert.readers.scikit_learn.tracing.variants import Varying, chosen

_ACROSS = (1, -1, "columns")
_FOLDS = (np.logical_and, np.logical_or, np.bitwise_and, np.bitwise_or, np.maximum, np.minimum, np.fmax, np.fmin)
_IsoDate = namedtuple("_IsoDate", ["year", "week", "weekday"])


def restates(*names: str) -> Callable[[Callable[..., Any]], Any]:
    return lambda function: rule(*names)(partial(_follow, function))


def _follow(function: Callable[..., Any], invocation: Invocation, /, *args: Any, **kwargs: Any) -> Any:
    if any(each.is_transposed for each in invocation.stand_ins):
        raise invocation.unsupported()
    if not invocation.stand_ins:
        args, kwargs = substituted((args, kwargs), _narrowed)
        if not any(_varies(cell) for cell in traced_in((args, kwargs))):
            return RULES["any cell"](invocation, *args, **kwargs)
    try:
        made = call(function, *args, **kwargs)
    except Exception as error:
        if invocation.stand_ins or not hasattr(error, "traced_lines"):
            raise invocation.unsupported() from error
        # The library may have raised another error, or none.
        journal().refuse(YES, refused_with(error))
        raise
    if made is NotImplemented or (invocation.stand_ins and not isinstance(made, StandIn)):
        raise invocation.unsupported()
    return invocation.result(made.held) if invocation.stand_ins else made


def _varies(cell: Any) -> bool:
    return any(isinstance(each, Varying) for each in cell.column.options)


def _narrowed(cell: CellStandIn) -> CellStandIn:
    """To its options that vary, or else to those that the library itself can be asked about."""
    (index, options), varying = cell.column[:2], [isinstance(each, Varying) for each in cell.column.options]
    side = decided(table(index, varying))
    filler = options[varying.index(side)]
    return CellStandIn(
        chosen(index, [each if own == side else filler for each, own in zip(options, varying, strict=True)])
    )


@restates("numpy.ptp")
def _ptp(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return np.asarray(a).max(axis=axis) - np.asarray(a).min(axis=axis)


@restates("numpy.count_nonzero")
def _count_nonzero(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return np.asarray(a).astype(bool).sum(axis=axis)


@restates("numpy.average")
def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return np.asarray(a).mean(axis=axis)
    weights = np.asarray(weights, float)
    return (np.asarray(a) * weights).sum(axis=1) / weights.sum() if axis in _ACROSS else NotImplemented


@restates("ufunc.reduce")
def _folded(function: Any, arrays: Any, axis: int = 0) -> Any:
    if function not in _FOLDS or isinstance(arrays, list | tuple) == (axis in _ACROSS):
        return NotImplemented
    columns = [np.asarray(each) for each in (np.asarray(arrays).T if axis else arrays)]
    return reduce(function, columns, columns[0])


@restates("numpy.diff")
def _diff(a: Any, *, axis: int = -1) -> Any:
    a = np.asarray(a)
    return a[:, 1:] - a[:, :-1] if axis in _ACROSS else NotImplemented


@restates("numpy.cumsum")
def _cumsum(a: Any, axis: Any = None) -> Any:
    if axis not in _ACROSS or not isinstance(a, np.ndarray):
        return NotImplemented
    return np.column_stack(list(accumulate(list((a * 1).T))))


@restates("numpy.sort")
def _sort(a: Any, axis: int = -1) -> Any:
    """Gaps come last."""
    if axis not in _ACROSS or np.ndim(a) != 2:
        return NotImplemented
    ranked = list(np.asarray(a).T)
    for top in range(len(ranked)):
        for at in range(top, 0, -1):
            ranked[at - 1], ranked[at] = np.fmin(ranked[at - 1], ranked[at]), np.maximum(ranked[at - 1], ranked[at])
    return np.column_stack(ranked)


@restates("numpy.quantile")
def _quantile(a: Any, q: float, axis: Any = None) -> Any:
    if axis not in _ACROSS:
        return NotImplemented
    ranked = np.sort(a, axis=1)
    place, share = divmod((ranked.shape[1] - 1) * float(q), 1)
    low, high = ranked[:, int(place)], ranked[:, min(int(place) + 1, ranked.shape[1] - 1)]
    between = low + (high - low) * share if share < 0.5 else high - (high - low) * (1 - share)
    return np.where(np.isnan(ranked[:, -1]), np.nan, between)


@restates("numpy.percentile")
def _percentile(a: Any, q: float, axis: Any = None) -> Any:
    return np.quantile(a, q / 100, axis=axis) if axis in _ACROSS else NotImplemented


@restates("numpy.piecewise")
def _piecewise(x: Any, condlist: Any, funclist: Any) -> Any:
    x = np.asarray(x)
    values = [each(x) if callable(each) else each for each in funclist]
    otherwise = values[-1] if len(values) > len(condlist) else 0
    return np.select(condlist[::-1], values[: len(condlist)][::-1], otherwise).astype(x.dtype)


@restates("numpy.polyval")
def _polyval(p: Any, x: Any) -> Any:
    return reduce(lambda total, coefficient: total * x + coefficient, list(np.asarray(p, float)), 0.0)


@restates("numpy.heaviside")
def _heaviside(x: Any, at_zero: Any) -> Any:
    return np.where(x == 0, at_zero, np.maximum(np.sign(x), 0))


@restates("numpy.busday_count")
def _busday_count(begindates: Any, enddates: Any) -> Any:
    """Some releases count the later end, and not the earlier, if the dates come in reverse."""
    days = [np.asarray(each, "M8[D]").astype(np.int64) + 3 for each in (begindates, enddates)]
    shift = (days[1] < days[0]) * int(np.busday_count("2024-01-08", "2024-01-07") != 0)
    first, last = [(day + shift) // 7 * 5 + np.minimum((day + shift) % 7, 5) for day in days]
    return last - first


@restates("scipy.cdist")
def _distances(XA: Any, XB: Any, metric: str = "euclidean") -> Any:
    if metric not in ("euclidean", "sqeuclidean", "cityblock"):
        return NotImplemented
    gaps = [np.asarray(XA, float) - centre for centre in np.asarray(XB, float)]
    sums = np.column_stack([(abs(gap) if metric == "cityblock" else gap * gap) @ np.ones(gap.shape[1]) for gap in gaps])
    return np.sqrt(sums) if metric == "euclidean" else sums


@restates("rv_continuous.cdf")
def _normal_share(distribution: Any, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    from scipy.special import ndtr

    is_normal = type(distribution).__name__ == "norm_gen" and np.all(np.asarray(scale) > 0)
    return ndtr((np.asarray(x) - np.asarray(loc)) / np.asarray(scale)) if is_normal else NotImplemented


@restates("sklearn._BasePCA.inverse_transform")
def _unprojected(step: Any, X: Any) -> Any:
    scales = np.sqrt(step.explained_variance_[:, None]) if step.whiten else 1
    return np.asarray(X) @ (scales * step.components_) + step.mean_


@restates("sklearn.MultiLabelBinarizer.transform")
def _labels_held(step: Any, y: Any) -> Any:
    if step.sparse_output or not isinstance(y, pd.Series):
        return NotImplemented
    return np.column_stack([y.apply(lambda items, label=label: label in items) for label in step.classes_.tolist()])


@restates(".nunique")
def _nunique(rows: Any, axis: Any = 0) -> Any:
    if axis not in _ACROSS:
        return NotImplemented
    columns = [rows[label] for label in rows]
    firsts = [own.notna() for own in columns]
    for earlier, at in combinations(range(len(columns)), 2):
        firsts[at] = firsts[at] & (columns[at] != columns[earlier])
    return pd.concat(firsts, axis=1).sum(axis=1)


@restates(".pct_change")
def _pct_change(rows: Any, *, axis: Any = 0) -> Any:
    """pandas 2 fills gaps first."""
    if axis not in _ACROSS:
        return NotImplemented
    cells = (rows.ffill(axis=1) if pd.__version__.startswith("2.") else rows).to_numpy()
    return np.column_stack([cells[:, 0] * np.nan, cells[:, 1:] / cells[:, :-1] - 1])


@restates(".combine")
def _combine(rows: Any, other: Any, func: Any) -> Any:
    if not (isinstance(rows, pd.Series) and isinstance(other, pd.Series)):
        return NotImplemented
    return np.array([func(x, y) for x, y in zip(rows.to_numpy(), other.to_numpy(), strict=True)])


@restates("builtins.divmod")
def _divmod(x: Any, y: Any) -> Any:
    return x // y, x % y


@restates("operator.lshift")
def _shifted_left(x: Any, count: Any) -> Any:
    return x * 2**count if isinstance(x, int) and count in range(53) else NotImplemented


@restates("cell.is_integer")
def _is_integer(x: Any) -> Any:
    return x % 1 == 0 if isinstance(x, float) else NotImplemented


@restates("math.log to a base")
def _logarithm(x: Any, base: Any) -> Any:
    return math.log(x) / math.log(base)


@restates("cell.partition")
def _partition(text: Any, separator: str) -> Any:
    parts = text.split(separator, 1)
    return (parts[0], separator, parts[1]) if len(parts) > 1 else (text, "", "")


@restates("datetime.timedelta")
def _timedelta(days: Any = 0, seconds: Any = 0, *, minutes: Any = 0, hours: Any = 0, weeks: Any = 0) -> Any:
    total = (((weeks * 7 + days) * 24 + hours) * 60 + minutes) * 60 + seconds
    if not abs(total) < 9e9:
        raise ValueError("it is no duration")
    return pd.to_timedelta(total, unit="s")


@restates("datetime.utcfromtimestamp")
def _from_timestamp(_: Any, seconds: Any) -> Any:
    return _sound(pd.to_datetime(seconds, unit="s"))


@restates("datetime.fromisoformat")
def _from_iso(_: Any, text: Any) -> Any:
    return _sound(pd.Timestamp(text)) if isinstance(text, str) else NotImplemented


@restates("cell.isocalendar")
def _isocalendar(moment: Any) -> Any:
    thursday = _sound(moment) + pd.to_timedelta(3 - moment.weekday(), unit="D")
    return _IsoDate(thursday.year, pd.Timestamp(moment).week, moment.isoweekday())


def _sound(moment: Any) -> Any:
    if pd.isna(moment):
        raise ValueError("it is no date")
    return moment


def _update(rows: Any, other: Any) -> None:
    for label in [label for label in rows.columns if label in other.columns]:
        rows.loc[:, label] = rows[label].where(other[label].isna(), other[label])


def _mapped(function: Any, *columns: Any) -> Any:
    return [function(*cells) for cells in zip(*columns, strict=True)]


def _into(name: str, function: Any, /, *args: Any, out: Any, where: Any = True, **kwargs: Any) -> Any:
    made = np.asarray(invoke(name, function, *args, **kwargs))
    out[:] = made if where is True else np.where(where, made, out)
    return out


MACROS |= {".update": partial(call, _update), "map": partial(call, _mapped), "out": partial(call, _into)}
