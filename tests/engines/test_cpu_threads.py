import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from filbert.engines.cpu import CpuEngine
from filbert.engines.cpu.costs import Costs
from filbert.engines.protocol import MARGIN
from filbert.process.cores import usable_cores
from qa.support.random_forests import probing_rows, random_ensemble
from tests.engines.kernels import KERNELS, assert_close

ENSEMBLE = random_ensemble(0, n_trees=200, n_categorical=1)
ROWS = probing_rows(ENSEMBLE, 20_000)


@pytest.mark.parametrize("kernel", KERNELS)
def test_threads_change_no_bit(kernel):
    program = KERNELS[kernel](ENSEMBLE, ROWS.dtype)
    alone, together = np.full((2, len(ROWS), 1), np.nan, np.float32)
    program.run(ROWS, MARGIN, None, alone)
    program.run_scheduled(ROWS, MARGIN, None, together, 5, 5120)
    assert np.isfinite(alone).all()
    np.testing.assert_array_equal(together, alone)


def test_one_engine_serves_many_threads_from_its_first_call():
    want, engine = CpuEngine(ENSEMBLE, 1).scores(ROWS, MARGIN, None), CpuEngine(ENSEMBLE, 3)
    batches = [slice(start, start + size) for start in range(40) for size in (1, 5, 70, 600, 9000)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda batch: engine.scores(ROWS[batch], MARGIN, None), batches)
        for batch, got in zip(batches, answers, strict=True):
            assert_close(got, want[batch])


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_threads_work_in_a_forked_child():
    engine = CpuEngine(ENSEMBLE, 2)
    want = engine.scores(ROWS, MARGIN, None)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_close(engine.scores(ROWS, MARGIN, None), want), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_small_batches_walk_on_one_thread_and_large_ones_are_sliced_on_all():
    costs = Costs(ENSEMBLE, 4)
    chosen = [(is_sliced, schedule.n_threads) for is_sliced, schedule in map(costs.choose, (1, 64, 1_000_000))]
    assert chosen == [(False, 1), (True, 1), (True, 4)]


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 16),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "max 100000\n"}, 16),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "250000 100000\n"}, 2),
        ({"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/cpu.max": "50000 100000\n"}, 1),
        ({"proc/self/cgroup": "0::/pod/box\n", "sys/fs/cgroup/pod/cpu.max": "300000 100000\n"}, 3),
        (
            {
                "proc/self/cgroup": "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "400000\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            },
            4,
        ),
    ],
)
def test_usable_cores_follow_affinity_and_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores
