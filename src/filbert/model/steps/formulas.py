"""The operations of a recipe, as formulas."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from filbert.model.formulas.algebra import NAN, NO, make, named, rounded, table
from filbert.model.formulas.formula import INEXACT, Formula
from filbert.model.formulas.notation import Notation, spelt
from filbert.model.steps.dtypes import FLOAT64, Dtype, precision_of, resolve
from filbert.model.steps.operations import Operation
from filbert.model.steps.recipe_book import dtype_of

if TYPE_CHECKING:
    from filbert.model.features import Features


def formula_of(operation: Operation, x: Formula, dtype: Dtype, refuse: Callable[[Formula, str], Any]) -> Formula:
    """For a dense column. Of "stairs", which only the fitted step can compute, it gives just the name."""
    precision, kind, arrays = precision_of(dtype), operation.kind, operation.arrays
    numbers = np.array(operation.numbers).astype(precision if operation.rounds_numbers else np.float64).tolist()
    match kind:
        case "round" | "refuse rounded":
            pass
        case "refuse infinite":
            refuse(make("isinf", x), "an infinite value, which it refuses")
        case "refuse missing":
            refuse(make("isnan", x), "a missing value, which it refuses")
        case "refuse up to":
            refuse(make("less_equal", x, *numbers), "a value that is too low, which it refuses")
        case "clip":
            x = named("clip", make("minimum", make("maximum", x, numbers[0]), numbers[1]), x, *numbers)
        case "replace" | "equals":
            is_old = make("isnan", x) if np.isnan(numbers[0]) else make("equal", x, numbers[0])
            x = is_old if kind == "equals" else make("select", is_old, numbers[1], x)
        case "one hot":
            x = make("hot", x, facts=numbers)
        case "above":
            x = make("greater", x, *numbers)
        case "absent as missing":
            x = make("select", make("equal", x, NO), NAN, x)
        case "bins":
            x = make("bins", x, facts=arrays)
        case "table":
            x = table(x, arrays[0])
        case "look up" if x.is_truth:
            x = table(x, [dict(zip(*arrays, strict=True)).get(truth, numbers[0]) for truth in (0, 1)])
        case "look up":
            x = table(make("place", x, facts=arrays[:1]), [*arrays[1], numbers[0]])
        case "add" | "subtract" | "multiply" | "divide":
            x = make(kind, x, *numbers)
        case "stairs":
            x = Formula("named", [x, x], operation.step.rpartition("(")[2], 0, 0)
        case "deg2rad" | "radians" | "rad2deg" | "degrees":
            x = make("multiply", x, getattr(np, kind)(1.0))
        case _ if kind != "positive":
            x = make(kind, x, facts=[precision.name] * (kind in INEXACT))
    return rounded(x, precision)


def written_out(features: "Features", names: Sequence[str]) -> Iterator[str]:
    """A line for each feature of a pipeline's last step that its trees read."""
    if (steps := features.steps) is None:
        return
    coders = features.coder_of_input or {}
    known = {place: coded.known for place, coded in steps.coded.items()}
    inputs = [dtype or FLOAT64 for dtype in features.dtypes or [None] * steps.n_inputs]
    dtypes, formulas = resolve(steps.promotions, inputs), {}
    for feature, recipe in steps.recipes.items():
        x = steps.formulas.outputs[recipe.input] if steps.formulas else Formula("input", (), recipe.input)
        x = Formula("code", (), recipe.input, len(coders[recipe.input].known)) if recipe.starts_with_table else x
        for operation in recipe.operations:
            x = formula_of(operation, x, dtype_of(operation, dtypes), lambda *_: None)
        formulas[spelt(features.feature_names[feature]) if features.feature_names else f"feature {feature}"] = x
    yield from (f"{name} = {text}" for name, text in Notation(names, known).lines(formulas))
