"""The caller's sample: the dtypes that it carries, and the forms in which a fitted object may take it."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.errors import ConfigError, InputError
from filbert.inputs import is_untyped, match_columns
from filbert.inputs.sparse import is_sparse
from filbert.model import Features
from filbert.model.casts import rounding_of
from filbert.model.derivation import FOREIGN_FLOAT32
from filbert.model.steps.dtypes import FLOAT16, FLOAT32, FLOAT64, OBJECT, Dtype

Form = tuple[Any, bool]
"""Rows, and whether they are known to be as training had them."""


def check_sample(sample: Any) -> None:
    if sample is None:
        return
    if isinstance(sample, str | bytes) or not (is_sparse(sample) or hasattr(sample, "__len__")):
        raise ConfigError(f"sample is a {type(sample).__name__}; expected rows, in a form that predict takes")
    cells = next(iter(sample.values()), ()) if isinstance(sample, dict) and not is_sparse(sample) else sample
    if (cells.shape[:1] == (0,)) if hasattr(cells, "shape") else isinstance(cells, Sized) and not len(cells):
        raise ConfigError("the sample has no rows")


def dtypes_in(sample: Any, features: Features) -> tuple[tuple[Dtype, ...], NDArray[np.bool_]] | None:
    """Each input's dtype, and whether it is float64 though it holds only float32s. None if the rows carry no dtypes."""
    if is_untyped(sample):
        return None
    if is_sparse(sample) or isinstance(sample, np.ndarray):
        if sample.dtype.kind not in "biuf":
            return None
        dtype = np.dtype(sample.dtype.name)
        if dtype.kind != "f" and features.integers_as_float32:
            dtype = FLOAT32
        by_column = [sample.tocsr().data] if is_sparse(sample) else np.asarray(sample).T
        return (dtype,) * features.n_inputs, np.resize(list(map(_is_widened, by_column)), features.n_inputs)
    columns = _columns(sample)
    found = [
        None if place is None else columns[place][1] for place in _places([label for label, _ in columns], features)
    ]
    dtypes = tuple(FLOAT64 if cells is None else _dtype_of(cells) for cells in found)
    pairs = zip(found, dtypes, strict=True)
    return dtypes, np.array([dtype == FLOAT64 and (cells is None or _is_widened(cells)) for cells, dtype in pairs])


def forms_of_sample(sample: Any, features: Features) -> Iterator[Form]:
    if is_sparse(sample) or (isinstance(sample, np.ndarray) and sample.dtype.kind in "biuf"):
        yield sample, True
        return
    if hasattr(sample, "to_series") or hasattr(sample, "iloc"):
        labels = list(sample.columns)
        places = [place for place in _places(labels, features) if place is not None]
        yield (sample.iloc if hasattr(sample, "iloc") else sample)[:, places], True
    if (pd := _pandas()) is None:
        yield np.asarray(sample), False
        return
    try:
        frame = sample.to_pandas() if hasattr(sample, "to_pandas") else pd.DataFrame(sample)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"the sample does not form a table: {error}") from error
    if features.names and is_untyped(sample) and list(frame.columns) != list(range(features.n_inputs)):
        # A dict may leave a column out.
        given = {features.spelling.of(str(label)) for label in frame.columns}
        frame = frame.assign(**{name: np.nan for name in features.names if name not in given})
    frame = frame.iloc[:, [place for place in _places(list(frame.columns), features) if place is not None]]
    if dtypes_in(sample, features) is None and frame.shape[1] == features.n_inputs:
        frame = _in_training_dtypes(frame, features)
    yield from _forms(frame, features)


def traced_forms(sample: Any, features: Features) -> Iterator[Form]:
    """For a pipeline with code of its own."""
    from filbert.readers.scikit_learn.tracing.inputs import forms_of

    return ((form.as_given(form.frame), False) for form in forms_of(sample, features.names))


def forms_of_columns(columns: Sequence[NDArray[Any]], features: Features) -> Iterator[Form]:
    """For made-up ones, whose categories are objects."""
    plain = [np.array(cells.tolist(), object if _has_text(cells) else None) for cells in columns]
    if features.names is not None and (pd := _pandas()) is not None:
        frame = pd.DataFrame({place: pd.Series(cells, dtype=cells.dtype) for place, cells in enumerate(plain)})
        yield from _forms(frame.set_axis(list(features.names), axis=1), features)
    else:
        yield np.stack(plain, axis=1), False


def _forms(frame: Any, features: Features) -> Iterator[Form]:
    """With pandas' categories, with their values, with those as objects, and last as a matrix."""
    labels = dict(enumerate(frame.columns)) if frame.shape[1] == features.n_inputs else {}
    coded = [label for place, label in labels.items() if place in (features.coder_of_input or ())]
    unread = [label for place, label in labels.items() if place not in features.needed_inputs]
    if coded:
        yield frame.astype(dict.fromkeys(coded, "category")), False
    yield frame, False
    if coded or unread:
        yield frame.astype(dict.fromkeys(coded + unread, object)), False
    yield frame.to_numpy(), False


def _in_training_dtypes(frame: Any, features: Features) -> Any:
    """Integers stay as they are where the model's dtype for them does not hold them all."""
    frame, coders = frame.copy(), features.coder_of_input or {}
    for place, dtype in enumerate(features.dtypes or ()):
        cells = frame.iloc[:, place]
        if dtype is None or dtype == OBJECT or (place in coders and cells.dtype.kind != "f"):
            continue
        with suppress(TypeError, ValueError):
            cast = cells.astype("Float32" if dtype == FOREIGN_FLOAT32 else dtype)
            if dtype.kind not in "biu" or (cast == cells).all():
                frame.isetitem(place, cast)
    return frame


def _places(labels: Sequence[Any], features: Features) -> list[int | None]:
    try:
        return match_columns(labels, features)
    except InputError as error:
        raise ConfigError(f"the sample does not fit: {error}") from None


def _columns(sample: Any) -> list[tuple[Any, Any]]:
    if hasattr(sample, "to_series"):
        return [(cells.name, cells) for cells in sample]
    if hasattr(sample, "column_names"):
        # Only pandas can tell which of its dtypes a Parquet file was written from.
        if sample.schema.pandas_metadata and _pandas():
            return list(sample.to_pandas().items())
        return list(zip(sample.column_names, sample.columns, strict=True))
    if isinstance(sample, Mapping) or hasattr(sample, "iloc"):
        return list(sample.items())
    raise ConfigError(f"sample is a {type(sample).__name__}; expected rows, in a form that predict takes")


def _dtype_of(cells: Any) -> Dtype:
    from filbert.inputs.columns import dtype_of

    if hasattr(cells, "iloc"):
        own = getattr(cells.dtype, "categories", cells).dtype
        if isinstance(own, np.dtype):
            return np.dtype(own.name) if own.kind in "biuf" else OBJECT
        dtype = dtype_of(cells.array, "pandas")
    else:
        dtype = dtype_of(cells, "polars" if hasattr(cells, "to_arrow") else "arrow")
    if dtype == FOREIGN_FLOAT32 and str(cells.dtype).startswith(("Float16", "halffloat")):
        raise ConfigError(f"the sample has a column of {cells.dtype}; give it as NumPy's {FLOAT16}")
    return dtype if dtype.kind in "biuf" or rounding_of(dtype) == FLOAT32 else OBJECT


def _is_widened(cells: Any) -> bool:
    with suppress(TypeError, ValueError), np.errstate(over="ignore"):
        cells = np.asarray(cells, np.float64)
        return bool(np.array_equal(cells.astype(np.float32), cells, equal_nan=True))
    return False


def _has_text(cells: NDArray[Any]) -> bool:
    return cells.dtype == object and any(isinstance(value, str) for value in cells)


def _pandas() -> Any:
    if find_spec("pandas") is None:
        return None
    import pandas

    return pandas
