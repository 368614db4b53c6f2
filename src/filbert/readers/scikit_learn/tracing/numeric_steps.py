"""The steps and functions of scikit-learn and SciPy that compute on numbers."""

import copy
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from filbert.errors import UnsupportedModelError
from filbert.model.formulas.algebra import NAN, NO, all_of, constant, make, named, rounded
from filbert.model.formulas.formula import Formula
from filbert.model.steps.dtypes import precision_of, resolve
from filbert.model.steps.formulas import formula_of
from filbert.model.steps.recipe_book import dtype_of
from filbert.readers.scikit_learn.steps import composites
from filbert.readers.scikit_learn.steps.columns import Holder, Sheet, Trace, TracedColumn
from filbert.readers.scikit_learn.steps.numeric import NUMERIC_STEPS
from filbert.readers.scikit_learn.steps.value_maps import Refuse
from filbert.readers.scikit_learn.tracing.arithmetic import function_of
from filbert.readers.scikit_learn.tracing.conversions import as_number
from filbert.readers.scikit_learn.tracing.holders import dtypes_of
from filbert.readers.scikit_learn.tracing.journal import Untraceable, journal
from filbert.readers.scikit_learn.tracing.quantiles import quantile_of
from filbert.readers.scikit_learn.tracing.reductions import across, weighted
from filbert.readers.scikit_learn.tracing.stand_ins import Invocation, StandIn, rule
from filbert.readers.scikit_learn.tracing.variants import FLOAT, Variants, Varying, chosen, just, numpy_dtype


def numbers_in(rows: StandIn, takes_gaps: bool = False) -> list[Formula]:
    """After scikit-learn's check of its input."""
    numbers = list(map(as_number, rows.held))
    for x in numbers:
        journal().refuse(make("isinf", x), "an infinite value, which it refuses")
        journal().refuse(NO if takes_gaps else make("isnan", x), "a missing value, which it refuses")
    return numbers


def _result(call: Invocation, formulas: Any, stored: Any = None) -> Any:
    columns = [just(Varying(formula, FLOAT)) for formula in formulas]
    if hasattr(call.real, "toarray"):
        flags = stored or [formula if formula.is_truth else make("not_equal", formula, 0) for formula in formulas]
        columns = [column._replace(is_stored=flag) for column, flag in zip(columns, flags, strict=True)]
    return call.result(columns)


def _precision(call: Invocation) -> np.dtype[Any]:
    return precision_of(numpy_dtype(dtypes_of(call.real)[0]))


@rule("sklearn.check_array", "sklearn.as_float_array", "sklearn.validate_data", "BaseEstimator._validate_data")
def _validated(call: Invocation, *args: Any, **options: Any) -> Any:
    (rows,) = call.stand_ins
    is_strict = options.get("ensure_all_finite", options.get("force_all_finite", True))
    if options.get("skip_check_array") or call.real.dtype.kind not in "biuf" or not is_strict:
        return call.result(rows.held)
    return _result(call, numbers_in(rows, is_strict == "allow-nan"), [own.is_stored for own in rows.held])


@rule(*(f"sklearn.{kind}.transform" for kind in NUMERIC_STEPS.keys() - {"FunctionTransformer"}))
def _columnwise(call: Invocation, step: Any, rows: StandIn) -> Any:
    """By the recipes that the step has in any pipeline."""
    is_sparse, dtypes = hasattr(rows.real, "toarray"), list(map(numpy_dtype, dtypes_of(rows.real)))
    holder = Holder.SPARSE if is_sparse else Holder.FRAME if isinstance(rows.real, pd.DataFrame) else Holder.ARRAY
    trace, sheet = Trace(len(dtypes)), Sheet([TracedColumn(place, place) for place in range(len(dtypes))], holder)
    # A subclass's own `transform` has been followed to this point.
    step = copy.copy(step)
    step.__class__ = next(kind for kind in type(step).__mro__ if kind.__name__ == call.name.split(".")[1])
    try:
        columns = composites.through(step, sheet, journal().path, trace).columns
    except UnsupportedModelError as error:
        raise Untraceable(str(error).partition(") ")[2] or str(error)) from None
    numbers, computed_in, formulas = list(map(as_number, rows.held)), resolve(list(trace.promotions), dtypes), []
    for column in columns:
        x = numbers[column.input]
        for operation in (*(one.operation for one in column.valuewise if isinstance(one, Refuse)), *column.operations):
            dtype = precision_of(dtype_of(operation, computed_in))
            if operation.curve is not None:
                new = _curve(call.name.split(".")[1], operation.curve, rounded(x, dtype), dtype, step, column.input)
            else:
                new = formula_of(operation, x, dtype, journal().refuse)
            x = (
                make("select", rows.held[column.input].is_stored or NO, new, NO)
                if operation.skips_absent and new is not x
                else new
            )
        formulas.append(x)
    return _result(call, formulas, [rows.held[column.input].is_stored for column in columns] if is_sparse else None)


def _curve(label: str, curve: Any, x: Formula, dtype: np.dtype[Any], step: Any, place: int) -> Formula:
    """It is monotone, so it is measured where a split can tell. Only if its very value is needed is it computed."""
    exactly = NAN
    if hasattr(step, "lambdas_") and dtype == FLOAT:
        exactly = _power(x, float(step.lambdas_[place]), step.method == "box-cox")
    elif dtype == FLOAT:
        exactly = quantile_of(x, step, place)
    fault = Untraceable(f"{label} is compiled only where its result goes on, by itself, to a split")
    return Formula("curve", [x, exactly], label, curve, dtype, fault)


def _power(x: Formula, power: float, is_box_cox: bool) -> Formula:
    def bent(logarithm: Formula, power: float) -> Formula:
        raised = function_of("expm1", [make("multiply", logarithm, power)], FLOAT)
        return logarithm if abs(power) < np.spacing(1.0) else make("divide", raised, power)

    if is_box_cox:
        return named("box_cox", bent(function_of("log", [x], FLOAT), power), x, power)
    logarithm = function_of("log1p", [make("absolute", x)], FLOAT)
    sides = bent(logarithm, power), make("negative", bent(logarithm, 2 - power))
    return named("yeo_johnson", make("select", make("greater_equal", x, 0), *sides), x, power)


@rule("scipy.boxcox", "scipy.boxcox1p", "scipy.yeojohnson", "scipy.expit", "scipy.logit", "scipy.ndtr")
def _of_scipy(call: Invocation, x: StandIn, lmbda: Any = None) -> Any:
    name, dtype = call.name.partition(".")[2], _precision(call)
    if np.ndim(lmbda) or (lmbda is None and name.startswith(("boxcox", "yeo"))):
        raise Untraceable(f"with no lmbda, {name} fits one to the batch", "Pass the one that fit found")

    def curve(cells: Any) -> Any:
        values, taken = (
            np.full_like(cells, np.nan),
            (cells > 0) & (cells < np.inf) if name == "boxcox" else np.isfinite(cells) | (name != "yeojohnson"),
        )
        # SciPy refuses values that are all alike.
        values[taken] = call.function(
            np.append(cells[taken], np.array([0.25, 0.5], cells.dtype)), *[lmbda] * (lmbda is not None)
        )[:-2]
        return values

    def formula(own: Formula) -> Formula:
        if name in ("boxcox", "yeojohnson"):
            journal().refuse(make("isinf", own), "an infinite value")
            journal().refuse(make("less_equal", own, 0) if name == "boxcox" else NO, "a value that is not positive")
        if name == "expit":
            # SciPy has its `exp` from the C library, for float32 too.
            power = rounded(function_of("exp", [make("negative", rounded(own, dtype))], dtype, True), dtype)
            exactly = rounded(make("divide", 1, rounded(make("add", 1, power), dtype)), dtype)
        elif name == "ndtr":
            exactly = NAN
        elif name == "logit":
            exactly = function_of("log", [make("divide", own, make("subtract", 1, own))], FLOAT)
        else:
            exactly = _power(make("add", own, 1) if name == "boxcox1p" else own, float(lmbda), name != "yeojohnson")
        fault = Untraceable(f"in {dtype}, {name} is compiled only where its result goes on, by itself, to a split")
        return Formula(
            "curve",
            [rounded(own, dtype), exactly if dtype == FLOAT or name == "expit" else NAN],
            name,
            curve,
            dtype,
            fault,
        )

    return _result(call, [formula(as_number(column)) for column in x.held])


@rule(
    *(
        f"sklearn.{kind}.inverse_transform"
        for kind in ("StandardScaler", "RobustScaler", "MaxAbsScaler", "MinMaxScaler")
    )
)
def _unscaled(call: Invocation, step: Any, rows: StandIn) -> Any:
    return _result(call, _unscale(step, list(map(as_number, rows.held)), _precision(call)))


def _unscale(step: Any, xs: list[Formula], dtype: np.dtype[Any]) -> list[Formula]:
    centre = getattr(step, "mean_" if getattr(step, "with_mean", False) else "center_", None)
    if hasattr(step, "min_"):
        steps = [("subtract", step.min_), ("divide", step.scale_)]
    else:
        steps = [(kind, own) for kind, own in (("multiply", step.scale_), ("add", centre)) if own is not None]
    # Some releases first round their own numbers to the dtype of the rows.
    probes = np.tile(np.linspace(-4, 4, 500, dtype=dtype)[:, None], len(xs))
    unrounded = reduce(lambda cells, one: getattr(np, one[0])(cells, one[1]).astype(dtype), steps, probes)
    own_dtype = FLOAT if np.array_equal(unrounded, step.inverse_transform(probes.copy())) else dtype
    for kind, numbers in steps:
        xs = [rounded(make(kind, x, number), dtype) for x, number in zip(xs, numbers.astype(own_dtype), strict=True)]
    return xs


def _inverse_box_cox(x: Formula, power: float, function: str = "exp") -> Formula:
    logarithm = make("divide", function_of("log1p", [make("multiply", x, power)], FLOAT), power)
    return function_of(function, [logarithm if power else x], FLOAT)


@rule("scipy.inv_boxcox", "scipy.inv_boxcox1p")
def _unbent_by_scipy(call: Invocation, x: StandIn, power: Any) -> Any:
    if isinstance(power, StandIn) or np.size(power) != 1:
        raise call.unsupported()
    dtype, function = _precision(call), "expm1" if call.name.endswith("1p") else "exp"
    power = np.asarray(power, dtype).item()
    return _result(call, [rounded(_inverse_box_cox(as_number(own), power, function), dtype) for own in x.held])


@rule("sklearn.PowerTransformer.inverse_transform")
def _unbent(call: Invocation, step: Any, rows: StandIn) -> Any:
    dtype, xs, formulas = _precision(call), list(map(as_number, rows.held)), []

    def yeo_johnson(x: Formula, power: Any) -> Formula:
        """Rounded as scikit-learn's is, since a negative power magnifies a float32's last bit."""
        if abs(power) < np.spacing(1.0):
            return make("subtract", rounded(function_of("exp", [x], dtype, True), dtype), 1)
        own = (np.ones(1, dtype) * power).dtype
        base = rounded(make("add", rounded(make("multiply", x, own.type(power)), own), 1), own)
        return make("subtract", rounded(function_of("power", [base, constant(own.type(1 / power))], own, True), own), 1)

    for x, power in zip(_unscale(step._scaler, xs, dtype) if step.standardize else xs, step.lambdas_, strict=True):
        if step.method == "box-cox":
            formula = _inverse_box_cox(x, float(power))
        else:
            below = make("negative", yeo_johnson(make("negative", x), 2 - power))
            formula = make("select", make("less", x, 0), below, yeo_johnson(x, power))
        formulas.append(named(f"inverse {step.method}", rounded(formula, dtype), x, power))
    return _result(call, formulas)


@rule("sklearn.PolynomialFeatures.transform")
def _polynomial(call: Invocation, step: Any, rows: StandIn) -> Any:
    dtype, is_sparse = _precision(call), hasattr(rows.real, "toarray")
    numbers = [rounded(x, dtype) for x in numbers_in(rows)]
    factors = [np.repeat(np.arange(len(powers)), powers)[:: 1 if is_sparse else -1] for powers in step.powers_]
    times = lambda x, y: rounded(make("multiply", x, y), dtype)  # noqa: E731
    products = [reduce(times, [numbers[at] for at in own]) if len(own) else constant(1) for own in factors]
    return _result(call, products, [all_of(rows.held[at].is_stored or NO for at in own) for own in factors])


def _affine(call: Invocation, rows: StandIn, weights: Any, offsets: Any = 0.0) -> list[Formula]:
    numbers, weights = numbers_in(rows), np.atleast_2d(weights)
    pairs = zip(weights, np.resize(offsets, len(weights)), strict=True)
    return [make("add", weighted(numbers, own, _precision(call)), offset) for own, offset in pairs]


@rule("sklearn._BasePCA.transform", "sklearn.TruncatedSVD.transform")
def _projection(call: Invocation, step: Any, rows: StandIn) -> Any:
    mean = getattr(step, "mean_", None)
    formulas = _affine(call, rows, step.components_, 0 if mean is None else -(mean @ step.components_.T))
    if getattr(step, "whiten", False):
        scales = np.maximum(np.sqrt(step.explained_variance_), np.finfo(float).eps)
        formulas = [make("divide", x, scale) for x, scale in zip(formulas, scales, strict=True)]
    return _result(call, formulas)


@rule("sklearn.LinearModel.predict")
def _linear(call: Invocation, step: Any, rows: StandIn) -> Any:
    return _result(call, _affine(call, rows, step.coef_, step.intercept_))


@rule("sklearn.Normalizer.transform")
def _normalizer(call: Invocation, step: Any, rows: StandIn) -> Any:
    numbers, dtype = numbers_in(rows), _precision(call)
    sizes = [make("multiply", x, x) if step.norm == "l2" else make("absolute", x) for x in numbers]
    norm = across("max", sizes, dtype, False) if step.norm == "max" else weighted(sizes, np.ones(len(sizes)), dtype)
    norm = named(f"{step.norm} norm", make("sqrt", norm) if step.norm == "l2" else norm, *numbers)
    norm = make("select", make("less", norm, 10 * np.finfo(dtype).eps), 1, norm)
    return _result(call, [make("divide", x, norm) for x in numbers])


def _squared_distances(call: Invocation, rows: StandIn, centres: Any) -> list[Formula]:
    """Multiplied out, as scikit-learn has them."""
    numbers, centres = numbers_in(rows), np.asarray(centres, np.float64)
    dtype = np.result_type(np.float32, *map(numpy_dtype, dtypes_of(rows.real)))
    norm = weighted([make("multiply", x, x) for x in numbers], np.ones(len(numbers)), dtype)
    sums = (make("add", make("add", weighted(numbers, -2 * own, dtype), norm), own @ own) for own in centres)
    return [
        named("squared distance", make("maximum", total, 0), *numbers, *own)
        for total, own in zip(sums, centres, strict=True)
    ]


@rule("sklearn.rbf_kernel", "sklearn.euclidean_distances")
def _kernel(call: Invocation, X: StandIn, Y: Any, gamma: Any = None, squared: bool = False) -> Any:
    if isinstance(Y, StandIn):
        raise call.unsupported()
    distances = _squared_distances(call, X, Y)
    if "rbf" in call.name:
        return _result(
            call, [function_of("exp", [make("multiply", x, -(gamma or 1 / len(X.lanes)))], FLOAT) for x in distances]
        )
    return _result(call, distances if squared else [make("sqrt", x) for x in distances])


@rule("sklearn._BaseKMeans.transform", "sklearn._BaseKMeans.predict")
def _clusters(call: Invocation, step: Any, rows: StandIn) -> Any:
    distances = _squared_distances(call, rows, step.cluster_centers_)
    if call.name.endswith("transform"):
        return _result(call, [make("sqrt", x) for x in distances])
    return _result(call, [named("nearest", across("argmin", distances, FLOAT, False), *distances)])


@rule("sklearn.BaseDecisionTree.predict", "sklearn.DecisionTreeClassifier.predict_proba")
def _tree(call: Invocation, step: Any, rows: StandIn) -> Any:
    tree, numbers = step.tree_, [rounded(x, np.dtype(np.float32)) for x in numbers_in(rows)]
    values = tree.value[:, :, 0]
    if call.name.endswith("proba"):
        values = (
            tree.value[:, 0]
            if np.allclose(tree.value[0].sum(), 1)
            else tree.value[:, 0] / tree.value[:, 0].sum(axis=1, keepdims=True)
        )
    elif hasattr(step, "classes_"):
        values = step.classes_[tree.value[:, 0].argmax(axis=1), None]

    def below(output: int, node: int) -> Variants:
        if tree.children_left[node] < 0:
            return just(values[node, output])
        is_left = make("less_equal", numbers[tree.feature[node]], tree.threshold[node])
        return chosen(is_left, [below(output, tree.children_right[node]), below(output, tree.children_left[node])])

    return call.result([below(output, 0) for output in range(values.shape[1])])
