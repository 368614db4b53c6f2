"""The rows on which a compiled pipeline is likeliest to part from the trained object, and the comparison."""

from contextlib import suppress

import numpy as np
import pandas as pd

from filbert import Forest, InputError
from tests.pipelines.training import GAPPY, LIBRARY_ERRORS, NUMBERS, TEXTS, as_given, loans, quietly

TOLERANCE = 3e-6
"""XGBoost sums in float32. A row on the wrong side of a split is off by far more."""
ODD_CELLS = [
    *((name, value) for name in ("income", "balance", "amount") for value in (np.nan, 0.0, -1.0, -7.5, 1e30, np.inf)),
    *((name, value) for name in ("state", "job", "grade") for value in ("unseen", np.nan, None)),
    *(("branch", 5), ("debts", 99), ("age", 0), ("rate", 0.33), ("rate", np.nan)),
]


def answers(model, rows):
    is_classifier = model.classes is not None if isinstance(model, Forest) else hasattr(model, "predict_proba")
    with quietly():
        return np.asarray(model.predict_proba(rows) if is_classifier else model.predict(rows))


def assert_same(forest, pipeline, rows, given=None):
    """`given` is the same rows as filbert gets them, if that is another form."""
    given = rows if given is None else given
    expected = answers(pipeline, rows)
    assert len(expected)
    np.testing.assert_allclose(answers(forest, given), expected, rtol=TOLERANCE, atol=TOLERANCE)


def with_cell(frame, name, value):
    dtype = object if frame[name].dtype.kind not in "iuf" else None
    return frame.assign(**{name: pd.Series([value, value, *frame[name][2:]], frame.index, dtype)})


def beside_thresholds(forest, frame, dtypes, as_array, rng):
    """Pairs of rows that reach different leaves, though they are one float apart in one cell."""
    low, high = (frame.sample(48, random_state=rng).reset_index(drop=True) for _ in range(2))
    names = [name for name in (*GAPPY, "amount") if name != "rate"]
    moved = rng.integers(len(names), size=len(low))

    typed = {name: cells.to_numpy() for name, cells in low.astype(dtypes).items() if name not in TEXTS}
    texts = {} if as_array else {name: low[name] for name in TEXTS}

    def with_cells(cells):
        columns = typed | texts
        for place, name in enumerate(names):
            columns[name] = np.where(moved == place, cells, typed[name]).astype(typed[name].dtype)
        return np.stack(list(columns.values()), axis=1) if as_array else pd.DataFrame({n: columns[n] for n in frame})

    below, above = (one[names].fillna(1).to_numpy()[np.arange(len(low)), moved] for one in (low, high))
    start = forest.apply(with_cells(below))
    for _ in range(60):
        middle = (below + above) / 2
        stays = (forest.apply(with_cells(middle)) == start).all(axis=1)
        below, above = np.where(stays, middle, below), np.where(stays, above, middle)
    return [with_cells(below), with_cells(above)]


def probes(forest, frame, dtypes, as_array, seed):
    """Batches of rows. The trained object may refuse some."""
    rng = np.random.default_rng(seed)
    odd = [with_cell(frame.sample(6, random_state=rng), *ODD_CELLS[at]) for at in rng.permutation(len(ODD_CELLS))[:12]]
    frames = [frame, loans(rng, 60)[0], *odd]
    batches = [as_given(one, dtypes, as_array) for one in frames]
    other = {} if dtypes else dict.fromkeys([*NUMBERS, "branch"], "f4")
    if frame.columns.drop(TEXTS * as_array).get_loc("rate") in forest.model.features.coder_of_input:
        # Categories of another width are refused, or unseen.
        other = {name: dtype for name, dtype in other.items() if name != "rate"} | {"rate": dtypes.get("rate", "f8")}
    return batches, [as_given(frame, other, as_array)], beside_thresholds(forest, frame, dtypes, as_array, rng)


def joined(batches):
    if isinstance(batches[0], np.ndarray):
        return np.concatenate(batches)
    return pd.concat([batch.astype(dict.fromkeys(("state", "job", "grade"), object)) for batch in batches])


def assert_same_or_both_refuse(forests, pipeline, batches):
    """filbert may answer a row that the trained object refuses, but never the other way round.

    It fails if no row was left to compare.
    """
    taken = []
    for batch in batches:
        try:
            forests[0].apply(batch)
            taken.append(batch)
        except InputError as error:
            assert refuses(pipeline, batch), error
    answered = _answered(pipeline, taken)
    assert answered, "one or the other refused every batch"
    for rows, expected in answered:
        for forest in forests:
            np.testing.assert_allclose(answers(forest, rows), expected, rtol=TOLERANCE, atol=TOLERANCE)


def assert_alone_as_in_a_batch(forest, frame):
    """For dicts, of which some have gaps and unseen values."""
    usual = frame[:8].to_dict("records")
    taken, leaves = [], []
    for record in [*usual, *(usual[0] | {name: value} for name, value in ODD_CELLS)]:
        with suppress(InputError):
            leaves.append(forest.apply([record])[0])
            taken.append(record)
    assert len(taken) >= len(usual), "it refused rows of training"
    np.testing.assert_array_equal(forest.apply(taken), leaves)


def refuses(pipeline, rows):
    try:
        answers(pipeline, rows)
    except LIBRARY_ERRORS:
        return True
    return False


def _answered(pipeline, batches):
    with suppress(*LIBRARY_ERRORS):
        return [(rows := joined(batches), answers(pipeline, rows))] if batches else []
    half = len(batches) // 2
    return _answered(pipeline, batches[:half]) + _answered(pipeline, batches[half:]) if half else []
