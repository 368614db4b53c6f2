"""What surrounds the kernels: starting up, foreign arrays, streams and memory."""

import gc
import mmap
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from filbert import EngineError, Forest, InputError
from filbert.engines.gpu import launch_configs as launch_configs
from filbert.engines.gpu import launcher as launching
from filbert.model import Model
from filbert.model.made_up_rows import plausible_rows
from qa.support.random_forests import probing_rows, random_ensemble

MODEL = Model.around(random_ensemble(0, n_trees=40, n_outputs=2))
ROWS = probing_rows(MODEL.ensemble, 100)


def assert_right(got, rows=ROWS, model=MODEL, method="predict_value", **options):
    want = getattr(Forest(model, "numpy"), method)(rows, **options)
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def in_place(cupy, array):
    """A device array over the same bytes."""
    return cupy.asarray(SimpleNamespace(__cuda_array_interface__=array.__array_interface__, owner=array))


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(EngineError, match="needs CuPy, which is not installed"):
        Forest(MODEL, "gpu")


def test_without_a_gpu(cupy, monkeypatch):
    with pytest.raises(EngineError, match="there is no GPU 2: CuPy finds 2"):
        Forest(MODEL, "gpu", device=2)
    monkeypatch.setenv("FAKE_CUPY_DEVICES", "0")
    with pytest.raises(EngineError, match=r"no usable GPU.*no CUDA-capable device"):
        Forest(MODEL, "gpu")


def test_without_nvrtc(cupy, monkeypatch):
    def refuse(**_):
        raise OSError("libnvrtc.so.13: cannot open\nshared object file")

    monkeypatch.setattr(cupy, "RawModule", refuse)
    with pytest.raises(EngineError, match=r"cannot compile.*libnvrtc.so.13: cannot open shared"):
        Forest(MODEL, "gpu")


def test_auto_takes_the_gpu(cupy):
    assert Forest(MODEL).engine == "gpu"


@pytest.mark.parametrize("method", ["predict_value", "apply", "predict_per_tree", "shap_values"])
@pytest.mark.parametrize("n_rows", [0, 100])
def test_answers_live_where_the_rows_do(cupy, method, n_rows):
    run, rows = getattr(Forest(MODEL, "gpu", device=1), method), ROWS[:n_rows]
    assert_right(run(rows), rows, method=method)
    with cupy.cuda.Device(1):
        on_device = cupy.asarray(rows)
    got = run(on_device)
    assert got.device.id == 1
    assert_right(got.get(), rows, method=method)


class Producer:
    """Another library's array, still being filled on that library's stream."""

    def __init__(self, cupy):
        self.stream = cupy.cuda.Stream()
        with self.stream:
            self.array = cupy.asarray(ROWS)


class DlpackProducer(Producer):
    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream):
        with self.stream:
            return self.array.__dlpack__(stream=stream)


class InterfaceProducer(Producer):
    @property
    def __cuda_array_interface__(self):
        facts = {"shape": ROWS.shape, "typestr": ROWS.dtype.str, "version": 3, "stream": self.stream.ptr}
        return {**facts, "data": (self.array.data.ptr, False)}


@pytest.mark.parametrize("producer", [DlpackProducer, InterfaceProducer])
def test_foreign_rows_are_read_in_place_once_written(cupy, producer):
    forest, rows = Forest(MODEL, "gpu"), producer(cupy)
    with cupy.cuda.Stream():
        got = forest.predict_value(rows)
        assert forest._runner.engine.adopt(rows).data.ptr == rows.array.data.ptr
    assert_right(got.get())


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda rows: rows[::2],
        lambda rows: rows > 0,
        lambda rows: rows.clip(-9, 9).astype(np.float16),
    ],
)
def test_device_rows_of_any_order_and_real_dtype(cupy, arrange):
    rows = arrange(ROWS)
    assert_right(Forest(MODEL, "gpu").predict_value(in_place(cupy, rows)).get(), rows)


def test_misaligned_device_rows_are_copied(cupy):
    rows = np.frombuffer(b"\0" + ROWS.tobytes(), np.float32, offset=1).reshape(ROWS.shape)
    adopted = Forest(MODEL, "gpu")._runner.engine.adopt(in_place(cupy, rows))
    assert adopted.data.ptr % 4 == 0
    np.testing.assert_array_equal(adopted.get(), ROWS)


def test_unfit_device_rows_are_refused(cupy):
    forest = Forest(MODEL, "gpu")
    with pytest.raises(InputError, match="complex64; expected real"):
        forest.predict_value(cupy.asarray(ROWS.astype(np.complex64)))
    with pytest.raises(InputError, match="6"):
        forest.predict_value(cupy.asarray(ROWS[:, :5]))


def test_a_host_batch_larger_than_the_card_goes_in_pieces(cupy, monkeypatch):
    model = Model.around(random_ensemble(0, n_outputs=2, n_features=2000))
    forest, rows = Forest(model, "gpu"), np.tile(probing_rows(model.ensemble, 101), (10, 1))
    base = np.random.default_rng(0).standard_normal((len(rows), 2))
    monkeypatch.setattr(launching, "LARGEST_PIECE", 1 << 18)
    monkeypatch.setenv("FAKE_CUPY_MEMORY", str(sum(cupy.memory.live.values()) + rows.nbytes // 4))
    assert_right(forest.predict_value(rows, base_margin=base), rows, model, base_margin=base)


def test_a_batch_takes_several_launches_when_scratch_is_short(cupy, monkeypatch):
    monkeypatch.setattr(launch_configs, "SCRATCH_BYTES", 1000)
    model = Model.around(random_ensemble(0, n_trees=30, n_leaves=(2, 30), n_outputs=3, n_features=200))
    forest, rows = Forest(model, "gpu"), probing_rows(model.ensemble, 70)
    before = cupy.kernels.launches["shap"]
    assert_right(forest.shap_values(rows), rows, model, "shap_values")
    assert cupy.kernels.launches["shap"] - before >= 6


def test_repeated_host_calls_allocate_nothing(cupy, monkeypatch):
    gc.collect()
    forest = Forest(MODEL, "gpu")
    forest.warm_up(shap=True)
    for repeated in (False, True):
        before = cupy.memory.allocations
        for rows in (ROWS[:1], np.tile(ROWS, (20, 1)), ROWS):
            forest.predict_value(rows), forest.shap_values(rows[:100])
        assert not repeated or cupy.memory.allocations == before
        monkeypatch.setattr(cupy.cuda, "alloc_pinned_memory", None)


@pytest.mark.parametrize("on_device", [False, True])
def test_out_of_memory_fails_one_call(cupy, monkeypatch, on_device):
    forest, rows = Forest(MODEL, "gpu"), cupy.asarray(ROWS) if on_device else ROWS
    with monkeypatch.context() as patch:
        patch.setenv("FAKE_CUPY_MEMORY", "0")
        with pytest.raises(EngineError, match="out of memory on GPU 0"):
            forest.shap_values(rows)
        with pytest.raises(EngineError, match="out of memory on GPU 0"):
            Forest(MODEL, "gpu")
    assert_right(cupy.asnumpy(forest.shap_values(rows)), method="shap_values")


def test_dropping_a_forest_gives_the_card_its_memory_back_at_once(cupy):
    Forest(MODEL, "gpu")
    gc.collect()
    before = cupy.memory.taken()
    gc.disable()
    try:
        Forest(MODEL, "gpu").shap_values(np.tile(ROWS, (3, 1)))
        assert cupy.memory.taken() == before
    finally:
        gc.enable()


def test_what_cupy_keeps_for_later_gives_way_to_a_forest(cupy, monkeypatch):
    monkeypatch.setenv("FAKE_CUPY_MEMORY", str(sum(cupy.memory.live.values()) + (1 << 22)))
    cupy.empty(1 << 22, np.uint8)
    assert_right(Forest(MODEL, "gpu").predict_value(ROWS))


@pytest.mark.parametrize("method", ["predict_value", "apply"])
def test_indexes_hold_past_four_billion_cells(cupy, method):
    model = Model.around(random_ensemble(0, n_trees=2, n_leaves=(6, 6), n_features=1 << 18))
    # Pages that are only read take no memory. The flag is MAP_NORESERVE, which Python 3.11 does not name.
    pages = mmap.mmap(-1, 4 * (1 << 18) * ((1 << 14) + 3), mmap.MAP_PRIVATE | 0x4000)
    rows = np.frombuffer(pages, np.float32).reshape(-1, 1 << 18)
    rows[-3:] = probing_rows(model.ensemble, 3)
    got = getattr(Forest(model, "gpu"), method)(in_place(cupy, rows)).get()
    assert_right(got[-4:], rows[-4:], model, method)
    assert (got[-3:] != got[0]).any()


@pytest.mark.parametrize("shape", [{"n_trees": 0}, {"n_categorical": 3}, {"n_features": 5000}])
def test_tuning_rows_spread_over_the_leaves(shape):
    model = Model.around(random_ensemble(0, n_leaves=(20, 20), **shape))
    rows = plausible_rows(model.ensemble, 500, np.dtype(np.float32))
    assert rows.shape == (500, model.ensemble.n_features)
    assert sum(len(set(tree)) for tree in Forest(model, "numpy").apply(rows).T) >= model.ensemble.n_trees * 10
