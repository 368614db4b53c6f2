"""Holds a traced step to the step itself, feature by feature, on rows far from its sample."""

import json
import warnings
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
from sklearn.preprocessing import FunctionTransformer

from filbert.engines.cpu.native.library import runtime
from filbert.engines.cpu.native_programs import NativeProgram
from filbert.engines.cpu.schema import Schema
from filbert.engines.cpu.step_table import NeedsNumpyError
from filbert.inputs import read_rows
from filbert.ir.program import INPUT, Program
from filbert.ir.values import Value
from filbert.model import Features
from filbert.model.categories import Categories
from filbert.model.derivation import Chain
from filbert.model.ensemble import Reading
from filbert.model.formulas.formula import INEXACT, in_order
from filbert.model.step_placement import _coder
from filbert.model.steps.recipe_book import RecipeBook
from filbert.readers.scikit_learn.steps.storage import decode_steps, encode_steps
from filbert.readers.scikit_learn.tracing.pipeline import traced_steps

PANDAS = int(pd.__version__.partition(".")[0])
WORDS = ["Car", " car", "HOUSE ", "house", "debt-free", "Mr. Li, 12 Mill Lane", "a,b,c", "10+ years", "< 1 year"]
ODD_WORDS = [
    "",
    " ",
    "new",
    "12",
    "nan",
    "None",
    "x y  z",
    "a,",
    ",",
    "München",
    "Straße",
    "İstanbul",
    "ΟΔΟΣ",
    "車 a",
    "٣",
]
AMOUNTS = ["12", "0.5", "1200.75", "-3", "7"]
ODD_AMOUNTS = ["", " ", " 4 ", "+2", "1e3", ".5", "5.", "abc", "1,200", "$5", "inf", "nan", "1_0", "29.849999999999998"]
EDGES = [0, 1, -1, 2, 3, 0.5, 2.5, 0.125, 2.675, 10, 100]


@cache
def tame(n=120):
    """A sample, with no infinity, few zeros, and gaps only in `b` and `t`."""
    rng = np.random.default_rng(0)
    when = pd.Timestamp("2019-11-01") + pd.to_timedelta(rng.integers(0, 5e7, n), unit="s")
    return pd.DataFrame({
        "a": rng.lognormal(1, 1, n).round(2),
        "b": np.where(rng.random(n) < 0.1, np.nan, rng.normal(1, 3, n)),
        "f": rng.lognormal(0, 1, n).astype(np.float32),
        "i": rng.integers(1, 30, n),
        "j": rng.integers(1, 5, n).astype(np.int8),
        "flag": rng.random(n) < 0.5,
        "t": pd.Series(rng.choice(WORDS, n)).mask(rng.random(n) < 0.1),
        "u": rng.choice(WORDS, n),
        "amount": rng.choice(AMOUNTS, n),
        "grade": pd.Categorical(rng.choice(list("ABC"), n)),
        "when": when,
        "then": when + pd.to_timedelta(rng.integers(0, 900_000, n), unit="s"),
        "day": when.strftime("%Y-%m-%d"),
    })  # fmt: skip


@cache
def wild(n=150):
    """The same columns and dtypes, with gaps, zeros, infinities, unseen text and numbers beside thresholds."""
    rng = np.random.default_rng(1)
    rows = tame().iloc[rng.integers(120, size=n)].reset_index(drop=True)

    def odd(values, dtype):
        edges = np.array(values, dtype)
        return [*edges, *np.nextafter(edges, np.inf), *np.nextafter(edges, -np.inf), *[np.nan, np.inf, -np.inf, 0] * 3]

    moments = [
        "1969-12-31 23:59:59",
        "2000-02-29",
        "2100-03-01",
        "2020-12-31 12:00:00.25",
        "2021-01-03",
        "2024-12-30",
        None,
    ]
    changes = {
        "a": odd(EDGES, "f8"),
        "b": odd(EDGES, "f8"),
        "f": odd([*EDGES, 0.1], "f4"),
        "i": [0, -1, -7, 2, 3, 10, 100, 1000],
        "j": [0, -1, 5, 10],
        "t": [*ODD_WORDS, np.nan],
        "u": [*ODD_WORDS, np.nan],
        "amount": [*ODD_AMOUNTS, np.nan],
        "grade": [np.nan, "A"],
        "when": [pd.Timestamp(moment) for moment in moments],
        "then": [pd.Timestamp(moment) for moment in moments],
        "day": ["2020-02-29", "2021-02-29", "1999-12-31", "2020-13-01", "", "unknown", "0000-00-00", np.nan],
    }
    for label, values in changes.items():
        cells = rows[label].tolist()
        for at, row in enumerate(rng.permutation(n)[: n // 2]):
            cells[row] = values[at % len(values)]
        rows[label] = pd.Series(cells, dtype=object).astype(rows[label].dtype)
    return rows


def as_matrix(made):
    made = made.toarray() if hasattr(made, "toarray") else made
    return pd.DataFrame(made).astype(object).fillna(np.nan).to_numpy(np.float64)


def trace(step, sample, width=None):
    """Its Features, as a server reads them from a sidecar, before a last step that needs every feature's very value."""
    step = step if hasattr(step, "transform") else FunctionTransformer(lambda X, own=step: _as_table(own(X)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        width = width or step.transform(sample.copy()).shape[1]
    every = list(range(width))
    last = SimpleNamespace(
        name="the last step", features=Features(width, Reading()), needed=every, used=every, linear=every,
        missing_value=None, thresholds=lambda _: np.empty(0), skips_zero_band=lambda _: False,
    )  # fmt: skip
    steps, names = traced_steps([("step", step)], last, sample, None)
    steps = decode_steps(json.loads(json.dumps(encode_steps(steps), allow_nan=False)))
    coders = {place: _coder(coded, last.features, np.nan) for place, coded in steps.coded.items()}
    return step, Features(
        steps.n_inputs, Reading(), names, Categories.coded_by(coders, True) if coders else None, steps.needed,
        derivation=Chain(steps.formulas, RecipeBook(steps.formulas.n_features, (), tuple(steps.recipes.values()))),
        steps=steps, dtypes=steps.dtypes, n_readings=len(steps.formulas.readings),
    )  # fmt: skip


def _as_table(made):
    if isinstance(made, list):
        return pd.concat(made, axis=1)
    return made if len(made.shape) == 2 else pd.DataFrame({"made": made})


def own_answers(step, rows, width):
    """For each row, and whether the step raises an error for it."""
    try:
        return as_matrix(step.transform(rows.reset_index(drop=True))), np.zeros(len(rows), bool)
    except Exception:
        if len(rows) == 1:
            return np.full((1, width), np.nan), np.ones(1, bool)
    # Rows that differ only in columns which the step never reads fail alike, so few calls are needed.
    halves = own_answers(step, rows[: len(rows) // 2], width), own_answers(step, rows[len(rows) // 2 :], width)
    return np.vstack([halves[0][0], halves[1][0]]), np.append(halves[0][1], halves[1][1])


def hold(step, sample=None, rows=None, may_refuse=0.0):
    """`may_refuse` is the share of the rows that filbert may refuse although the step answers them."""
    sample, rows = tame() if sample is None else sample, wild() if rows is None else rows
    step, features = trace(step, sample)
    model = SimpleNamespace(features=features, library="the pipeline")
    model.for_untyped_rows = SimpleNamespace(features=features.for_untyped_rows(), library=model.library)
    (matrix,) = read_rows(rows, model).blocks
    made = features.formulas.evaluated(matrix)
    refused = np.zeros(len(rows), bool)
    for condition, _ in features.formulas.refusals:
        refused |= made[condition][:, 0] != 0
    ours = features.derived(matrix[~refused], features.dtypes)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        theirs, raises = own_answers(step, rows[~refused], ours.shape[1])
        some = rows[refused].drop_duplicates([rows.columns[at] for at in features.needed_inputs])
        spurned = some[~own_answers(step, some, ours.shape[1])[1]] if len(some) and may_refuse < 1 else some[:0]
    needed = [rows.columns[at] for at in features.needed_inputs]
    assert len(spurned) <= may_refuse * len(rows), f"refuses\n{spurned[needed]}\n{features.formulas.refusals}"
    assert not raises.any(), f"answers rows that the step refuses:\n{rows[~refused][raises][needed]}"
    assert len(ours) >= len(rows) / 5
    is_exact = not any(each.kind in (*INEXACT, "dot") for each in in_order(features.formulas.outputs))
    agrees = np.isclose(ours, theirs, rtol=0 if is_exact else 1e-11, atol=0 if is_exact else 1e-11, equal_nan=True).all(
        axis=1
    )
    assert agrees.all(), (
        f"\n{rows[~refused][~agrees][needed][:6]}\nours {ours[~agrees][:6]}\ntheirs {theirs[~agrees][:6]}"
    )
    _hold_natively(model.for_untyped_rows, rows[~refused], matrix[~refused], ours)
    return features


def _hold_natively(model, rows, matrix, expected):
    features, schema = model.features, Schema(model, [model])
    read, n_declined = np.empty((1, 1, features.width)), 0
    for record, row in zip(rows.to_dict("records"), matrix, strict=True):
        if runtime().read_dicts(schema.address, schema.names, [record], read):
            np.testing.assert_array_equal(read[0, 0], row, err_msg=str(record))
        else:
            n_declined += 1
            assert not all(text.isascii() and "_" not in text for text in record.values() if isinstance(text, str))
    assert n_declined < len(rows) / 2
    try:
        program = NativeProgram(
            Program(features.derived(Value.of(INPUT, features.width, float, number=0))), [], False, 0, (0, 0)
        )
    except NeedsNumpyError:
        assert not features.formulas.are_doubles
        return
    np.testing.assert_array_equal(program.run([np.ascontiguousarray(matrix)], 7, 1, 1 << 20)[0], expected)
