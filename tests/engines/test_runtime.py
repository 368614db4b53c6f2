"""The functions of the runtime's Python module. `test_library.py` runs these under the sanitizers too."""

import math
import random
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from filbert.engines.cpu.native import kernels
from filbert.engines.cpu.native.library import load_kernel, running_set, runtime

WORDS = np.zeros(8, np.int64)


class Listed(list):
    def __getitem__(self, _):
        raise AssertionError


def test_every_kernel_is_there():
    built = {name for isa, name in runtime().kernels() if isa == running_set().name}
    assert sorted(built) == sorted(map(kernels.short_name, kernels.KERNELS))


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((), TypeError),
        ((WORDS, WORDS, 0, WORDS, None), TypeError),
        ((WORDS, WORDS, "none", WORDS), TypeError),
        ((WORDS, WORDS, 0.0, WORDS), TypeError),
        ((WORDS, b"bytes", 0, WORDS), TypeError),
        ((WORDS, WORDS, 1 << 63, WORDS), OverflowError),
    ],
)
def test_a_kernel_refuses_a_wrong_call(arguments, error):
    run = load_kernel(kernels.HASHES).run
    assert run(WORDS, None, np.int32(0), WORDS) == 1
    with pytest.raises(error):
        run(*arguments)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("features", (0,)),
        ("kernels", (0,)),
        ("kernel_function", (0, b"pp")),
        ("kernel_function", (0, "p" * 17)),
        ("read_lists", ([], -1, 1)),
        ("read_lists", ([], 1 << 62, 1 << 62)),
        ("read_lists", ([],)),
    ],
)
def test_a_function_refuses_a_wrong_call(name, arguments):
    with pytest.raises((TypeError, ValueError)):
        getattr(runtime(), name)(*arguments)


def test_lists_of_anything_are_read_as_numpy_reads_them_or_are_declined():
    rng, n_read = random.Random(0), 0
    numbers = [0, -1, 7, 0.5, -0.0, 1e300, math.inf, math.nan, None]
    large = [2**24 + 1, 2**63 - 1, -(2**63)]
    others = [2**63, -(2**64), True, "1", b"1", 1j, np.float64(1), np.int64(1), [1.0], (), {}]
    for _ in range(3000):
        n_rows, width, cells = rng.randrange(4), rng.randrange(5), numbers * 3 + large + rng.choice([[], others])
        rows = [rng.choice([list, tuple])(rng.choices(cells, k=width)) for _ in range(n_rows)]
        flat = [cell for row in rows for cell in row]
        is_plain = all(any(cell is known for known in numbers + large) for cell in flat)
        is_exact = float in map(type, flat) or not any(cell is known for cell in flat for known in large)
        matrix = runtime().read_lists(rng.choice([list, tuple])(rows), n_rows, width)
        assert (matrix is not None) == (is_plain and is_exact)
        if matrix is not None:
            assert_array_equal(matrix, np.array(flat, np.float64).reshape(n_rows, width), strict=True)
            n_read += bool(flat)
    assert n_read > 500


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 2]],
        [[1, 2]] * 3,
        [[1, 2], [3]],
        [[1, 2], [3, 4, 5]],
        [[1, 2], "34"],
        [[1, 2], None],
        None,
        "12",
        Listed([[1, 2], [3, 4]]),
        [[1, 2], Listed([3, 4])],
        np.ones((2, 2)),
    ],
    ids=type,
)
def test_ragged_lists_and_other_sequences_are_declined(rows):
    assert runtime().read_lists(rows, 2, 2) is None


def test_no_function_keeps_or_loses_a_reference():
    rows = [[0.25, None]]
    watched = (rows, rows[0], rows[0][0], None, np.dtype(np.float64))
    before = np.array(list(map(sys.getrefcount, watched)))
    for _ in range(2000):
        runtime().read_lists(rows, 1, 2), runtime().read_lists(rows, 1, 3)
    assert abs(list(map(sys.getrefcount, watched)) - before).max() < 500
