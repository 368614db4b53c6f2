"""Holds recipes to the fitted steps themselves, bit for bit, on rows made up for the purpose."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model.ensemble import Bools, Doubles
from filbert.model.steps.dtypes import FLOAT32, FLOAT64, Promotion
from filbert.model.steps.operations import Operation, RefusedCellsError, is_absent
from filbert.model.steps.recipe_book import RecipeBook
from filbert.model.steps.recipes import Recipe
from filbert.readers.scikit_learn.steps.columns import bare

USUAL_NUMBERS = np.array([1, 0, 2, -1, 0.5, 0.1, 3, -0.3, 7, 0.037, 10, -2.7, 41.3, 365, -999, 1234.56, 52000, 3.3e6])
_LANDMARKS = 8


def operations_that_agree(
    step: Any,
    name: str,
    operations: Callable[[int | None, bool], list[list[Operation]]],
    dtype: int | None,
    is_sparse: bool,
    takes_nan: bool,
) -> list[list[Operation]]:
    """Each column's operations. Whether a step rounds its own numbers for float32 rows depends on the release."""
    for rounds_numbers in False, True:
        # Here every input has the dtype under test, so the first stands for the step's.
        recipes = [Recipe(place, tuple(own)) for place, own in enumerate(operations(0, rounds_numbers))]
        rows = np.stack([_landmarks(recipe, takes_nan) for recipe in recipes], axis=1)
        rows = np.abs(rows) if is_sparse else rows
        precisions = [FLOAT64] if dtype is None else [FLOAT64, FLOAT32]
        if all(_agrees(bare(step), recipes, rows.astype(precision), is_sparse) for precision in precisions):
            return operations(dtype, rounds_numbers)
    raise UnsupportedModelError(f"{name} does not give what filbert computes for it, so it cannot be reproduced")


def _landmarks(recipe: Recipe, takes_nan: bool) -> Doubles:
    """Usual numbers, and the step's own with their neighbours."""
    own = np.concatenate([[1.0], *(part for op in recipe.operations for part in (op.numbers, *op.arrays))])
    own = own[np.abs(own) < 1e30]
    own = own[np.linspace(0, len(own) - 1, _LANDMARKS).astype(int)]
    return np.concatenate([USUAL_NUMBERS, own, np.nextafter(own, np.inf), own * 1.37, [np.nan] * takes_nan])


def _agrees(step: Any, recipes: list[Recipe], rows: NDArray[Any], is_sparse: bool) -> bool:
    from scipy.sparse import csr_matrix

    precision, width = rows.dtype, len(recipes)
    # A step that is told which dtype to compute in ignores that of its input.
    own = getattr(step, "dtype", None)
    dtypes = (precision if own is None else np.dtype(own),) * width
    cells = rows.astype(np.float64)
    accept(cells, [], recipes, dtypes)
    theirs = step.transform(csr_matrix(cells.astype(precision)) if is_sparse else cells.astype(precision))
    return not differences(RecipeBook(width, [], recipes).derive(cells, dtypes), theirs, range(width)).any()


def accept(rows: Doubles, promotions: Sequence[Promotion], checked: Sequence[Recipe], dtypes: Any) -> None:
    """Replaces each cell that a recipe refuses with another of its column."""
    program = RecipeBook(rows.shape[1], promotions, checked)
    while True:
        try:
            program.derive(rows, dtypes)
        except RefusedCellsError as error:
            for place, refused in zip(error.inputs, error.refused, strict=True):
                if refused.all():
                    raise UnsupportedModelError(f"it cannot be checked, since every value tried {error}") from None
                rows[refused, place] = rows[refused.argmin(), place]
        else:
            return


def differences(
    ours: Doubles, theirs: Any, features: Sequence[int], coders: Mapping[int, Callable[[Any], Doubles]] | None = None
) -> Bools:
    """For each of our columns, whether it differs from that feature of their output, which a coder may read first."""
    features, coders = list(features), coders or {}
    if hasattr(theirs, "tocsc"):
        stored = theirs.tocsc()[:, features].tocoo()
        expected = np.zeros(stored.shape)
        expected[stored.row, stored.col] = np.where(stored.data == 0, -0.0, stored.data)
        is_same = is_absent(ours) == is_absent(expected)
    else:
        columns = (np.asarray(theirs.iloc[:, at] if hasattr(theirs, "iloc") else theirs[:, at]) for at in features)
        read = [
            coders.get(at, lambda cells: cells.astype(float))(cells)
            for at, cells in zip(features, columns, strict=True)
        ]
        expected, is_same = np.array(read).reshape(len(features), len(ours)).T, np.ones(ours.shape, bool)
    return ~(is_same & ((ours == expected) | (np.isnan(ours) & np.isnan(expected)))).all(axis=0)
