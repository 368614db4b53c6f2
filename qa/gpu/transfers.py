"""Checks what lies around the kernels: streams, foreign arrays, pieces, threads, memory and huge batches."""

import argparse
import dataclasses
import importlib.util
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np

from filbert import EngineError, Forest
from filbert.engines.gpu.card_programs import CardProgram
from filbert.engines.interpreter import interpret
from filbert.execution.lowering import derived_from
from filbert.execution.questions import Source
from filbert.ir.program import Program
from filbert.model import Model, Task
from filbert.model.links import Link
from qa.support.random_forests import probing_rows, random_ensemble


class Subject:
    """A forest on the GPU, some rows, and the NumPy engine's answers for them."""

    def __init__(self, n_rows, device=None, **shape):
        model = Model.around(random_ensemble(0, **{"n_trees": 40, "n_outputs": 2, **shape}))
        self.forest, self.rows = Forest(model, "gpu", device=device), probing_rows(model.ensemble, n_rows)
        self.want = Forest(model, "numpy").predict_value(self.rows)

    def require(self, got):
        np.testing.assert_allclose(cupy.asnumpy(got), self.want, rtol=2e-6, atol=2e-6)


def the_runtime_passes_its_start_up_checks(scale):
    """Otherwise every later check, and every timing, would be of the slower way that is left."""
    engine = Subject(1).forest._runner.engine
    assert engine.runtime and engine.runtime.steps
    for dtype in map(np.dtype, (np.float32, np.float64)):
        scorer = engine.scorer(dtype)
        assert scorer.scores.is_native and scorer.each_tree.is_native and engine.explainer(dtype).shap.is_native


def host_rows_in_pieces(scale):
    subject = Subject(1000, n_features=300)
    got = subject.forest.predict_value(np.tile(subject.rows, (scale, 1)))
    for part in got.reshape(scale, 1000, -1):
        subject.require(part)


def rows_still_being_written_on_a_stream(scale):
    subject = Subject(1000)
    with cupy.cuda.Stream(non_blocking=True):
        rows = cupy.asarray(np.tile(subject.rows, (scale, 1)))[::-1].copy()[::-1]
        got = subject.forest.predict_value(rows)
    subject.require(got[-1000:])


def many_threads_get_the_same_bits(scale):
    subject = Subject(50, n_trees=600)
    on_device = cupy.asarray(subject.rows)
    cupy.cuda.Device().synchronize()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(subject.forest.predict_value, [subject.rows, on_device] * 4 * scale))
        explanations = list(pool.map(subject.forest.shap_values, [subject.rows[:3], on_device[:3]] * scale))
    subject.require(answers[0])
    for results in (answers, explanations):
        assert len({cupy.asnumpy(result).tobytes() for result in results}) == 1, "answers changed between calls"


def every_gpu_answers_rows_from_the_first(scale):
    for device in range(cupy.cuda.runtime.getDeviceCount()):
        subject = Subject(100, device=device)
        got = subject.forest.predict_value(cupy.asarray(subject.rows))
        assert got.device.id == device
        subject.require(got)
        subject.require(subject.forest.predict_value(subject.rows))


def a_new_thread_keeps_its_lack_of_a_context(scale):
    subject = Subject(100, device=cupy.cuda.runtime.getDeviceCount() - 1)

    def call():
        subject.require(subject.forest.predict_value(subject.rows))
        return cupy.cuda.driver.ctxGetCurrent(), cupy.cuda.runtime.getDevice()

    with ThreadPoolExecutor(1) as pool:
        context, device = pool.submit(call).result()
    assert device == 0 and (not context or cupy.cuda.runtime.getDeviceCount() == 1)


def rows_of_every_dtype_are_read_as_on_the_host(scale):
    """Past 2**24, an integer that is rounded to float32 first can take another branch."""
    ensemble = random_ensemble(0, n_trees=40)
    far = dataclasses.replace(ensemble.nodes, threshold=2.0**26 + np.round(8 * ensemble.nodes.threshold.clip(-9, 9)))
    rows = 2**26 + np.random.default_rng(0).integers(-20, 20, (500, ensemble.n_features))
    for rounds in (False, True):
        model = Model.around(dataclasses.replace(ensemble, nodes=far))
        model = dataclasses.replace(model, features=dataclasses.replace(model.features, integers_as_float32=rounds))
        forest, reference = Forest(model, "gpu"), Forest(model, "numpy")
        for cells in (
            *(rows.astype(dtype) for dtype in ("i4", "u4", "i8", "u8", "i1")),
            rows % 2 == 0,
            (rows % 9).astype("f2"),
        ):
            np.testing.assert_array_equal(forest.apply(cupy.asarray(cells)).get(), reference.apply(cells))


def widening_keeps_subnormals_and_missing_values(scale):
    for missing in (0.0, 0.1, 3e-45):
        forest = Forest(Model.around(random_ensemble(0, n_features=8, missing_value=missing)), "gpu")
        rows = np.array([[0, -0.0, 1e-45, -3e-45, 3e-45, 1.1e-38, 0.1, np.inf]], np.float32)
        runner = forest._runner
        wide = derived_from(Source(forest.model.features, rows.dtype), 0, widens=True)
        on_card = CardProgram(Program(wide), [runner.engine]).run([cupy.asarray(rows)])[0]
        on_host = interpret(Program(wide), [rows], [None], None)[0]
        np.testing.assert_array_equal(on_card.get(), on_host, strict=True)


def classes_of_millions_of_rows(scale):
    ensemble = random_ensemble(0, n_trees=40, link=Link.SIGMOID)
    model, rows = (
        Model.around(ensemble, task=Task.BINARY, classes=(np.array([3.5, -1.0]),)),
        probing_rows(ensemble, 1000),
    )
    base = np.zeros((1000, 1))
    # These lie within the link's own rounding, which only the host settles.
    base[::100] = -Forest(model, "numpy").predict_margin(rows.astype(float), base_margin=base)[::100, None]
    want, copies = Forest(model, "numpy").predict(rows, base_margin=base), scale**2 + 2 * scale
    rows, base, forest = np.tile(rows, (copies, 1)), np.tile(base, (copies, 1)), Forest(model, "gpu")
    for given in (rows, cupy.asarray(rows)):
        np.testing.assert_array_equal(cupy.asnumpy(forest.predict(given, base_margin=base)), np.tile(want, copies))


def the_call_after_running_out_of_memory_works(scale):
    subject = Subject(10, n_trees=2000, n_leaves=(1, 2), n_outputs=500, leaf_width=500, n_features=1)
    try:
        subject.forest.predict_per_tree(cupy.empty((1 << 20, 1), np.float32))
    except EngineError as error:
        assert "out of memory" in str(error), error
    else:
        raise AssertionError("four terabytes of answers fitted")
    subject.require(subject.forest.predict_value(cupy.asarray(subject.rows)))


def rows_past_two_billion_cells(scale):
    subject = Subject(10, n_features=1 << 17)
    rows = cupy.empty((4 * scale**2 + 10, 1 << 17), np.float32)
    rows[-10:] = cupy.asarray(subject.rows)
    subject.require(subject.forest.predict_value(rows)[-10:])


def pytorch_rows_on_their_own_stream(scale):
    import torch

    subject = Subject(1000)
    with torch.cuda.stream(torch.cuda.Stream()):
        rows = torch.from_numpy(subject.rows).cuda().repeat(scale * 16, 1).flip(0).flip(0)
        got = torch.from_dlpack(subject.forest.predict_value(rows))
        subject.require(got[-1000:].cpu().numpy())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearsal", action="store_true", help="tiny sizes, and no PyTorch")
    rehearsal = parser.parse_args().rehearsal
    checks = [
        the_runtime_passes_its_start_up_checks,
        host_rows_in_pieces,
        rows_still_being_written_on_a_stream,
        many_threads_get_the_same_bits,
        every_gpu_answers_rows_from_the_first,
        a_new_thread_keeps_its_lack_of_a_context,
        rows_of_every_dtype_are_read_as_on_the_host,
        widening_keeps_subnormals_and_missing_values,
        classes_of_millions_of_rows,
        the_call_after_running_out_of_memory_works,
        rows_past_two_billion_cells,
    ]
    if not rehearsal and importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available():
        checks.append(pytorch_rows_on_their_own_stream)
    else:
        print("not checked: PyTorch rows")
    for check in checks:
        check(scale=2 if rehearsal else 64)
        print("passed:", check.__name__.replace("_", " "), flush=True)


if __name__ == "__main__":
    main()
