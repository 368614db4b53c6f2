"""Holds each CPU kernel, whichever the engine would pick, to the NumPy engine."""

import numpy as np

from filbert.engines.cpu.abreast.plan import bind_abreast
from filbert.engines.cpu.response.layout import LEAVES
from filbert.engines.cpu.sliced.plan import bind_sliced
from filbert.engines.cpu.walk.plan import bind_walk
from filbert.engines.cpu.work import count_abreast
from filbert.engines.numpy import NumpyEngine
from filbert.engines.protocol import MARGIN, VALUE
from qa.support.random_forests import KINDS, probing_rows

KERNELS = {"walk": bind_walk, "abreast": bind_abreast, "sliced": bind_sliced}
PLAIN_KINDS = [kind for kind in KINDS if kind != "linear"]
TOLERANCE = {np.dtype(np.float32): 2e-6, np.dtype(np.float64): 1e-12}


def assert_close(got, want):
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got, want, rtol=TOLERANCE[got.dtype], atol=TOLERANCE[got.dtype])


def kernels_for(ensemble):
    """The abreast kernel takes only so many lists of cuts."""
    return [kernel for kernel in KERNELS if kernel != "abreast" or count_abreast(ensemble)]


def check_kernel(kernel, ensemble, dtype, sizes=(1, 7, 64, 65, 577), seed=0):
    program, reference = KERNELS[kernel](ensemble, np.dtype(dtype)), NumpyEngine(ensemble)
    for n_rows in sizes:
        rows = probing_rows(ensemble, n_rows, dtype, seed + n_rows)
        leaves = np.full((n_rows, ensemble.n_trees), -1, np.int32)
        program.run(rows, LEAVES, None, leaves)
        np.testing.assert_array_equal(ensemble.leaves.number[leaves], reference.leaves(rows))
        for form in (MARGIN, VALUE):
            out = np.full((n_rows + 1, ensemble.n_outputs), np.nan, dtype)
            program.run(rows, form, None, out)
            assert_close(out[:-1], reference.scores(rows, form, None))
            assert np.isnan(out[-1]).all()
