"""Holds a captured pipeline or wrapper, as a whole, to the fitted object's own answers.

Any release of scikit-learn may change how a wrapper combines its parts, and no attribute would show it.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import InputError, UnsupportedModelError
from filbert.model import Model
from filbert.model.answers import Task
from filbert.readers.scikit_learn.wrappers.made_up_inputs import made_up_columns

_TOLERANCE = 1e-4
"""Far more than rounding, and far less than a change of rule."""


def vet(source: Any, model: Model) -> None:
    """The dtypes of training are not known, so it is enough that one way of giving the rows gets the same answers."""
    import joblib
    import sklearn

    # Alone among the readers' work, this takes an engine. It is never reached from a model file.
    from filbert.forest import Forest

    if model.answers.is_classifier:
        # A bare booster at a pipeline's end has no `predict_proba`, and no labels either.
        methods = ["predict_proba", "predict"] if hasattr(source, "predict_proba") else []
    else:
        methods = ["predict"] if model.answers.task is Task.REGRESSION else []
    forest, differing = Forest(model, "numpy"), None
    # With one job, trees are added in order and no process is started.
    with warnings.catch_warnings(), np.errstate(all="ignore"), joblib.parallel_backend("sequential"):
        warnings.simplefilter("ignore")
        for rows in _ways_to_give(made_up_columns(model), model.features.names):
            if differing is not None and isinstance(rows, np.ndarray):
                break
            if (answers := _answers(forest, source, methods, rows)) is not None:
                differing = next((method for method, pair in answers.items() if not _agree(*pair)), None)
                if differing is None:
                    return
    if differing is not None:
        raise UnsupportedModelError(
            f"{type(source).__name__}'s {differing} under scikit-learn {sklearn.__version__} does not give what "
            "filbert computes for made-up rows, so it cannot be reproduced"
        )


def _ways_to_give(columns: list[NDArray[Any]], names: tuple[str, ...] | None) -> Iterator[Any]:
    """A frame with pandas' categories, one with their values, and last a matrix."""
    plain = [np.array(cells.tolist(), object if _has_text(cells) else None) for cells in columns]
    if names is not None and (pd := _pandas()) is not None:
        frame = pd.DataFrame({place: pd.Series(cells, dtype=cells.dtype) for place, cells in enumerate(plain)})
        if coded := [place for place, cells in enumerate(columns) if cells.dtype == object]:
            yield frame.astype(dict.fromkeys(coded, "category")).set_axis(list(names), axis=1)
        yield frame.set_axis(list(names), axis=1)
    yield np.stack(plain, axis=1)


def _has_text(cells: NDArray[Any]) -> bool:
    return cells.dtype == object and any(isinstance(value, str) for value in cells)


def _pandas() -> Any:
    try:
        import pandas
    except ImportError:
        return None
    return pandas


def _answers(forest: Any, source: Any, methods: list[str], rows: Any) -> dict[str, tuple[Any, Any]] | None:
    """Ours and theirs, by method. None if either refuses the rows, which is no fault in a model: they are a guess."""
    try:
        ours = [getattr(forest, method)(rows) for method in methods]
    except InputError:
        return None
    try:
        # A step with copy=False changes its input.
        theirs = [getattr(source, method)(rows.copy()) for method in methods]
    except Exception:  # Each library has errors of its own.
        return None
    return dict(zip(methods, zip(ours, theirs, strict=True), strict=True))


def _agree(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, np.ndarray) and ours.dtype.kind == "i" and np.shape(theirs) == (*ours.shape, 2):
        # XGBoost takes a softmax of two classes for two labels, and marks the likelier.
        theirs = theirs[:, 1]
    ours, theirs = (np.ravel(np.hstack(each) if isinstance(each, list) else each) for each in (ours, theirs))
    if ours.shape != theirs.shape:
        return False
    if ours.dtype.kind != "f" or theirs.dtype.kind != "f":
        return bool((ours.astype(object) == theirs.astype(object)).all())
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    return bool(np.allclose(ours, theirs, rtol=0, atol=_TOLERANCE * scale, equal_nan=True))
