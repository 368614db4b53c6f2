"""The runtime does each operation of a Program as NumPy states it."""

import numpy as np
import pytest

from filbert.engines.cpu.native_programs import NativeProgram
from filbert.engines.cpu.step_table import KINDS, NeedsNumpyError
from filbert.engines.interpreter import interpret
from filbert.ir import operations as ops
from filbert.ir.program import INPUT, Program
from filbert.ir.values import Value

EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3e-45, 1e-310, 3e38, 1e300, 65519.0, 6e-8, 2.0**53]
UFUNCS = [getattr(np, kind) for kind in KINDS if isinstance(getattr(np, kind, None), np.ufunc)]
FROM_THE_C_LIBRARY = (np.exp, np.expm1, np.log, np.log1p, np.logaddexp)
OF_TRUTHS = (np.invert, np.bitwise_and, np.bitwise_or)

each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def cells(n_rows, width, dtype, seed=0, edges=0.3):
    rng = np.random.default_rng(seed)
    usual = rng.normal(size=(n_rows, width)) * 10.0 ** rng.integers(-3, 4, (n_rows, width))
    with np.errstate(over="ignore"):
        return np.where(rng.random(usual.shape) < edges, rng.choice(EDGES, usual.shape), usual).astype(dtype)


def program_of(function, inputs, exact=None):
    given = [Value.of(INPUT, each.shape[1], each.dtype, number=at) for at, each in enumerate(inputs)]
    return Program(function(*given), exact and (lambda: exact(*given)))


def natively(program, inputs, block_rows=512, n_threads=1):
    return NativeProgram(program, [], False, 0, (0, 0)).run(inputs, block_rows, n_threads, 1 << 20)


def check(function, *inputs, ulps=0):
    program = program_of(lambda *given: (answer := function(*given)).astype(np.result_type(answer.dtype, "f4")), inputs)
    with np.errstate(all="ignore"):
        expected = function(*inputs).astype(program.answer.dtype)
    np.testing.assert_array_equal(interpret(program, inputs, [None], None)[0], expected, strict=True)
    for block_rows in 1, 7, 512:
        got = natively(program, inputs, block_rows)[0]
        tiny = np.finfo(got.dtype)
        np.testing.assert_allclose(got, expected, ulps * tiny.eps, ulps * tiny.tiny)
        assert got.dtype == expected.dtype


@each_dtype
@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufuncs(ufunc, dtype):
    a, b, ulps = cells(300, 3, dtype), cells(300, 3, dtype, 1), 4 * (ufunc in FROM_THE_C_LIBRARY)
    if ufunc in OF_TRUTHS:
        check(lambda a, b: ufunc(*[a > 0, b > 0][: ufunc.nin]), a, b)
    elif ufunc is np.logaddexp:
        check(lambda a: ufunc(0, a), a, ulps=ulps)
    elif ufunc.nin == 1:
        check(ufunc, a, ulps=ulps)
    else:
        check(ufunc, a, b)
        check(ufunc, a, b[:, :1].astype(np.float64))
        check(lambda a: ufunc(a, 0.1), a)
        check(lambda a: ufunc(np.array([0.1, np.nan, -3], dtype), a), a)


@each_dtype
@pytest.mark.parametrize("narrow", [np.float16, np.float32])
def test_casts(narrow, dtype):
    check(lambda a: a.astype(narrow).astype(np.float64) / 3, cells(2000, 2, dtype))


@each_dtype
@pytest.mark.parametrize("width", [1, 2, 7, 8, 9, 31, 128, 129, 300])
def test_sums_are_taken_in_numpys_order(width, dtype):
    for in_order in False, True:
        check(lambda a: ops.total(a, in_order=in_order), cells(40, width, dtype, edges=0.001))  # noqa: B023


@each_dtype
def test_operations_along_a_row(dtype):
    a = cells(300, 6, dtype).round()
    check(ops.largest, a)
    check(lambda a: ops.join(a[:, [-1]], a[:, [-2, -1]], a[:, -3:]), a)
    check(ops.first_largest, a)
    check(lambda a: ops.join(ops.leaders(a), ops.leaders(a[:, :1]), ops.leaders(-a[:, 1:3])), a)
    for width in 15, 47, 48, 70, 260:
        check(ops.leaders, cells(300, width, dtype, edges=1 / width).round(-3))
    check(lambda a: ops.pick(a, ops.ranking(a, count=4)), a)
    check(lambda a: ops.ranking(a, count=9), a)
    check(lambda a: np.where(a[:, [0]] > 0, ops.join(a[:, [5, 0]], a[:, 1:3]), -1), a)
    check(lambda a: ops.spread(a, weights=ops.Weights([0, 5, 5], [3, 3, 0], [1, 0.5, 2], 5)), a)


@each_dtype
@pytest.mark.parametrize("count", [1, 3, 5])
def test_the_strongest_of_a_run(count, dtype):
    a, starts = cells(300, 12, dtype).round(), np.arange(300.0)[:, None] % 8
    check(lambda a, starts: ops.strongest(a, starts, -1.0, width=5, count=count), a, starts)
    check(lambda a: ops.strongest(a + 1, np.array([[7]]), 1.0, width=5, count=count), a)


@each_dtype
@pytest.mark.parametrize("side", ["left", "right"])
def test_searching_and_looking_up(side, dtype):
    edges = ops.Lists([np.array([-1, 0, 0.5, 0.5, np.inf, np.nan]), np.empty(0), np.array([1.0])])
    values = ops.Lists([np.arange(7) / 10, np.array([np.nan]), np.array([3.0, -3.0])])
    check(lambda a: ops.look_up(ops.search(a, lists=edges, side=side), lists=values), cells(300, 3, dtype))


@each_dtype
@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_the_c_librarys_functions_agree_to_the_last_bit(name, dtype):
    check(lambda a: ops.in_c(a, name=name), np.random.default_rng(0).uniform(0, 30, (500, 1)).astype(dtype))


def test_a_guard_declines_what_numpy_refuses():
    rows = cells(50, 2, np.float64, edges=0)
    program = program_of(lambda a: ops.guard(a, np.isnan(a), fault=lambda _: ValueError("a gap")) + 1, [rows])
    np.testing.assert_array_equal(natively(program, [rows])[0], rows + 1)
    rows[37, 1] = np.nan
    assert natively(program, [rows], 8) is None
    with pytest.raises(ValueError, match="a gap"):
        interpret(program, [rows], [None], None)


@pytest.mark.parametrize("n_threads", [1, 3])
def test_doubtful_rows_are_answered_again_or_listed(n_threads):
    rows = cells(3000, 1, np.float64, edges=0)
    rows[500:600] = 3
    program = program_of(lambda a: ops.doubt(a + 1, a > 2), [rows], exact=lambda a: -a)
    answer, left = natively(program, [rows], 64, n_threads)
    assert not len(left) and (answer == np.where(rows > 2, -rows, rows + 1)).all()
    program = program_of(lambda a: ops.doubt(a + 1, a > 2), [rows], exact=np.exp)
    np.testing.assert_array_equal(natively(program, [rows], 64, n_threads)[1], np.flatnonzero(rows > 2))


def test_what_only_numpy_can_do_is_left_to_it():
    with pytest.raises(NeedsNumpyError):
        natively(program_of(lambda a: ops.in_numpy(a, function=np.sin), rows := [cells(1, 1, np.float64)]), rows)


@pytest.mark.parametrize("labels", [np.array([0, 2**53 + 1]), np.array([0, 0.5], np.float16)], ids=["vast", "half"])
def test_so_are_labels_that_the_runtime_cannot_hold(labels):
    rows = [np.array([[0.0], [1.0]])]
    with pytest.raises(NeedsNumpyError):
        natively(program_of(lambda a: ops.look_up(a, lists=ops.Lists([labels])), rows), rows)
