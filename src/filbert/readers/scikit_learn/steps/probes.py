"""Runs made-up rows through all of a pipeline's steps, and refuses it unless the recipes give the same features."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import UnsupportedModelError
from filbert.model.categories import UNSEEN, Coder
from filbert.model.ensemble import Doubles
from filbert.model.steps.dtypes import FLOAT32, FLOAT64, OBJECT, Dtype, resolve
from filbert.model.steps.recipe_book import RecipeBook
from filbert.model.steps.recipes import CodedInput, Recipe, Steps
from filbert.readers.scikit_learn.steps.composites import Named
from filbert.readers.scikit_learn.steps.encoders import strangers
from filbert.readers.scikit_learn.steps.stairs import cuts_before
from filbert.readers.scikit_learn.steps.step_checks import USUAL_NUMBERS, accept, differences
from filbert.readers.scikit_learn.steps.value_maps import is_nan

_ROWS = 64
_HASHED_VALUES = (1, 2, 30)


class Probe:
    """`coders` are the last step's own, by feature. `checked` are all the recipes that can refuse a cell.

    `objects` are the inputs whose encoder was fitted on Python objects, and takes no other dtype.
    """

    def __init__(
        self, steps: Steps, checked: Sequence[Recipe], coders: Mapping[int, Coder], width: int, objects: set[int]
    ) -> None:
        self._steps, self._checked, self._coders, self._width, self._objects = steps, checked, coders, width, objects
        self._rng = np.random.default_rng(0)
        self._values = {
            place: self._category_values(coded) for place, coded in steps.coded.items() if not coded.stays_number
        }

    def check(self, fitted: Sequence[Named], names: Sequence[str] | None, is_sparse: bool) -> None:
        steps, features = self._steps, list(self._steps.recipes)
        program = RecipeBook(steps.n_inputs, steps.promotions, list(steps.recipes.values()))
        made_up = self._rows()
        for precision in FLOAT64, FLOAT32:
            rows, dtypes = made_up.copy(), [precision] * steps.n_inputs
            for place in range(steps.n_inputs):
                is_apart = place in self._values or place in self._objects
                if is_apart or (place in steps.coded and not _fit(steps.coded[place].known, precision)):
                    dtypes[place] = self._dtype_of(place, precision)
                else:
                    rows[:, place] = rows[:, place].astype(precision)
            if names is None and len(set(dtypes)) > 1:
                dtypes = [np.result_type(*set(dtypes))] * steps.n_inputs
            try:
                accept(rows, steps.promotions, self._checked, tuple(dtypes))
            except UnsupportedModelError:
                if precision == FLOAT64:
                    raise
                continue
            theirs = self._as_given(rows, dtypes, names, is_sparse)
            for path, step in fitted:
                try:
                    theirs = step.transform(theirs)
                except (ValueError, TypeError) as error:
                    raise UnsupportedModelError(
                        f"step {path!r} cannot be checked, since it raises: {error!s:.300}"
                    ) from error
            coders = {feature: partial(_coded, coder) for feature, coder in self._coders.items()}
            if theirs.shape[1] != self._width:
                raise UnsupportedModelError(
                    f"its steps give {theirs.shape[1]} columns, and filbert counts {self._width}"
                )
            if (differ := differences(program.derive(rows, tuple(dtypes)), theirs, features, coders)).any():
                place, operations = steps.recipes[features[differ.argmax()]]
                blamed = ", ".join(dict.fromkeys(op.step for op in operations if op.step)) or f"step {fitted[0][0]!r}"
                raise UnsupportedModelError(
                    f"column {names[place] if names else place!r} does not come out of {blamed} as filbert computes it "
                    f"for {precision} rows, so it cannot be reproduced"
                )

    def _category_values(self, coded: CodedInput) -> dict[float, Any]:
        """By their codes, but for a missing one."""
        if coded.coded_as is not None:
            return dict(zip(self._coders[coded.coded_as].code_values(_HASHED_VALUES), _HASHED_VALUES, strict=True))
        unseen = {} if coded.rule.unseen_is_error else {UNSEEN: next(strangers(coded.known))}
        return {**{float(code): value for code, value in enumerate(coded.known)}, **unseen}

    def _dtype_of(self, place: int, precision: Dtype) -> Dtype:
        coded = self._steps.coded[place]
        if coded.coded_as is not None or place in self._objects:
            return OBJECT
        return next((dtype for dtype in (precision, FLOAT64) if _fit(coded.known, dtype)), OBJECT)

    def _rows(self) -> Doubles:
        """As the recipes take them: numbers and codes, with every gap that is not refused."""
        steps = self._steps
        own: dict[int, list[Any]] = {}
        dtypes = resolve(steps.promotions, [FLOAT64] * steps.n_inputs)
        for place, operations in (*self._checked, *steps.recipes.values()):
            if place not in self._values:
                own.setdefault(place, []).extend(op.numbers[0] for op in operations if op.kind in ("replace", "equals"))
                if operations and operations[-1].kind == "look up":
                    own[place] += self._some(cuts_before(operations, np.empty(0), dtypes), _ROWS // 2)
        rows = np.empty((_ROWS, steps.n_inputs))
        for place in range(steps.n_inputs):
            coded = steps.coded.get(place)
            cells = [np.nan] * (coded is None or not coded.rule.missing_is_error)
            if place in self._values:
                cells = 2 * (cells + [UNSEEN] * (UNSEEN in self._values[place]))
                cells += self._some(list(self._values[place]), _ROWS - len(cells))
            elif coded is not None and coded.rule.unseen_is_error:
                cells += self._some(coded.known, _ROWS - 1)
            else:
                cells += [*USUAL_NUMBERS, *(cell for cell in dict.fromkeys(own.get(place, ())) if abs(cell) < 1e30)]
            rows[:, place] = self._rng.permutation(np.resize(cells, _ROWS))
        return rows

    def _some(self, values: Any, count: int) -> list[Any]:
        return self._rng.permutation(np.array(values, np.float64))[:count].tolist()

    def _as_given(self, rows: Doubles, dtypes: list[Dtype], names: Sequence[str] | None, is_sparse: bool) -> Any:
        columns = []
        for place, (cells, dtype) in enumerate(zip(rows.T, dtypes, strict=True)):
            values = self._values.get(place)
            columns.append(np.array(cells if values is None else [values.get(code, np.nan) for code in cells], dtype))
            coded = self._steps.coded.get(place)
            if coded and None not in coded.known and any(isinstance(value, str) for value in coded.known):
                # None has no code of its own, so it takes turns with the value whose code it gets.
                alike = cells == UNSEEN if coded.rule.tells_none_from_nan else np.isnan(cells)
                columns[-1][np.flatnonzero(alike)[1::2]] = None
        if names is not None:
            return _frame(names, columns)
        if is_sparse:
            from scipy.sparse import csr_matrix

            return csr_matrix(np.stack(columns, axis=1))
        return np.stack(columns, axis=1)


def _fit(values: Sequence[Any], dtype: Dtype) -> bool:
    return all(isinstance(value, int | float) and dtype.type(value).item() == value for value in values)


def _frame(names: Sequence[str], columns: list[NDArray[Any]]) -> Any:
    try:
        import pandas as pd
    except ImportError as error:
        raise UnsupportedModelError("it was fitted on a frame, and checking its steps needs pandas") from error
    frame = pd.DataFrame({place: pd.Series(cells, dtype=cells.dtype) for place, cells in enumerate(columns)})
    return frame.set_axis(list(names), axis=1)


def _coded(coder: Coder, cells: NDArray[Any]) -> Doubles:
    values = cells.tolist()
    if coder.is_open:
        return coder.code_values([int(v) if isinstance(v, float) and not is_nan(v) else v for v in values])
    codes = coder.code_values(values)
    return np.where(codes == UNSEEN, np.nan, codes)
