"""The native host's entry gives what Python gives, bit for bit, and touches nothing beside its buffers."""

import ctypes
import gc
import mmap
from dataclasses import replace

import numpy as np
import pytest

import filbert
from filbert.backend.answers import DTYPES, Predictor
from filbert.backend.config import check_config
from filbert.engines import EngineChoice
from filbert.engines.cpu import costs
from filbert.engines.cpu.native.library import runtime
from filbert.engines.cpu.plans import aligned_zeros
from filbert.execution.runner import Runner
from filbert.model import Adjustment, Model, Task
from qa.support.cases import trained
from qa.support.random_forests import KINDS, ensemble_of_kind, probing_rows, random_ensemble

FLOAT_PAIRS = [(given, gives) for given in ("FP32", "FP64") for gives in ("FP32", "FP64")]
CLASS_PAIRS = [*FLOAT_PAIRS, ("FP32", "INT32"), ("FP32", "INT64"), ("FP64", "INT32"), ("FP64", "INT64")]
SIZES = (0, 1, 2, 7, 9, 63, 65, 130, 513, 700)
PROBABILITIES, CLASSES = {"is_classifier": "true", "predict_proba": "true"}, {"is_classifier": "true"}
_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64
RUN_PLAN = ctypes.CFUNCTYPE(_INTEGER, *[_POINTER] * 3, _INTEGER, *[_POINTER] * 3, _INTEGER)


def predictor_for(model, given="FP32", gives="FP32", dims=(), engine="cpu", threads=1, outputs=(), **parameters):
    config = {
        "max_batch_size": 8192,
        "input": [{"name": "input__0", "data_type": f"TYPE_{given}"}],
        "output": [{"name": "output__0", "data_type": f"TYPE_{gives}", "dims": dims}, *outputs],
        "parameters": {name: {"string_value": text} for name, text in parameters.items()},
    }
    contract = check_config(config, model)
    return Predictor(Runner(model, EngineChoice((engine,), threads)), contract), contract.outputs[-1]


def fenced(shape, dtype, at_end=True):
    """An array that begins just after a forbidden page, or ends just before one."""
    size, page = int(np.prod(shape)) * np.dtype(dtype).itemsize, mmap.PAGESIZE
    room = (size // page + 1) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        assert ctypes.CDLL(None).mprotect(_POINTER(memory.ctypes.data + start), page, 0) == 0
    start = page + room - size if at_end else page
    return memory[start : start + size].view(dtype).reshape(shape)


def native_program(predictor, tensor):
    runner = predictor._runner
    sources = runner.sources_of_matrices(DTYPES[predictor._contract.precision])
    natives = sources and runner.execution(predictor.extracts[tensor.name].question, sources).natives
    return natives and natives.for_any_rows()


class Host:
    def __init__(self, predictor, tensor):
        self.call, self._tensor = native_program(predictor, tensor), tensor
        self._scratch = fenced(self.call.scratch_bytes, np.uint8)
        assert self._scratch.ctypes.data % 64 == 0

    def answer(self, rows, at_end=True):
        """None if Python must answer."""
        given = fenced(rows.shape, rows.dtype, at_end)
        out = fenced((len(rows), self._tensor.row_size), DTYPES[self._tensor.data_type], at_end)
        given[:], out[:] = rows, -7
        matrix = (_INTEGER * 3)(given.ctypes.data, given.shape[1] * given.itemsize, given.itemsize)
        arguments = self.call.address, self._scratch.ctypes.data, matrix, len(rows), out.ctypes.data
        status = RUN_PLAN(runtime().functions()[2])(*arguments, None, None, 1 << 62)
        return None if status else out


def count_left_to_python(model, pairs, sizes=SIZES, **options):
    """Checks every batch that is answered."""
    n_left, rows = 0, probing_rows(model.ensemble, max(sizes), np.float64)
    for given, gives in pairs:
        predictor, tensor = predictor_for(model, given, gives, **options)
        host, runner = Host(predictor, tensor), predictor._runner
        question = predictor.extracts[tensor.name].question
        execution = runner.execution(question, runner.sources_of_matrices(DTYPES[f"TYPE_{given}"]))
        with np.errstate(over="ignore"):
            cells = rows.astype(DTYPES[f"TYPE_{given}"])
            for place, n_rows in enumerate(sizes):
                batch = cells[len(cells) - min(n_rows, host.call.most_rows) :]
                if (got := host.answer(batch, at_end=place % 4 != 2)) is None:
                    n_left += 1
                else:
                    assert got.tobytes() == predictor.answer(tensor.name, batch, None).tobytes(), (given, gives, n_rows)
                    np.testing.assert_allclose(
                        got, execution._interpret(execution.program.exact, [batch])[0], 2e-6, 2e-6
                    )
    return n_left


def model_of(name):
    return filbert.load(trained(name).source, "numpy").model


@pytest.mark.parametrize("kind", KINDS)
def test_values(kind):
    assert count_left_to_python(Model.around(ensemble_of_kind(kind)), FLOAT_PAIRS) == 0


@pytest.mark.parametrize("n_features", [1, 3, 5, 8, 13])
def test_rows_of_any_width(n_features):
    model = Model.around(random_ensemble(0, n_trees=60, n_features=n_features))
    assert count_left_to_python(model, FLOAT_PAIRS, (1, 8, 63, 72)) == 0


@pytest.mark.parametrize("dims", [[1], [2]])
@pytest.mark.parametrize("name", ["xgb_binary", "sk_forest_binary", "sk_boosted_regressor"])
def test_probabilities_of_two_classes(name, dims):
    assert count_left_to_python(model_of(name), FLOAT_PAIRS, dims=dims, **PROBABILITIES) == 0


@pytest.mark.parametrize(
    ("name", "threshold"),
    [
        ("xgb_binary", ""),
        ("xgb_binary", "0.3"),
        ("sk_forest_binary", "0.25"),
        ("sk_forest_tied_votes", ""),
        ("sk_forest_tied_votes", "0.5"),
        ("sk_forest_two_targets", ""),
        ("sk_forest_multi_label", ""),
        ("sk_boosted_regressor", "0.1"),
        ("sk_boosted_multiclass", ""),
        ("sk_isolation", ""),
        ("lgb_linear_multiclass", ""),
    ],
)
def test_classes(name, threshold):
    n_left = count_left_to_python(model_of(name), CLASS_PAIRS, threshold=threshold, **CLASSES)
    # Infinite cells give linear leaves no margin to compare.
    assert n_left == 0 or "linear" in name


def test_a_tie_within_the_links_own_rounding_is_settled_as_the_library_does():
    source, model = trained("xgb_binary").source, model_of("xgb_binary")
    rows = np.nan_to_num(probing_rows(model.ensemble, 20))
    second = source.predict_proba(rows)[:, 1]
    host = Host(*predictor_for(model, threshold=repr(float(second[-1])), **CLASSES))
    np.testing.assert_array_equal(host.answer(rows)[:, 0], second > second[-1])


def test_batches_that_would_use_threads_go_to_python():
    model = Model.around(random_ensemble(0, n_trees=1000))
    host, choose = Host(*predictor_for(model, threads=4)), costs.Costs(model.ensemble, 4).choose
    most_rows = host.call.most_rows
    assert (choose(most_rows)[1].n_threads, choose(most_rows + 1)[1].n_threads) == (1, 2)
    assert count_left_to_python(model, FLOAT_PAIRS[:1], [most_rows], threads=4) == 0


def test_the_owner_alone_keeps_the_plans_alive():
    def new_model():
        ensemble = random_ensemble(0, n_trees=40, n_outputs=2, leaf_width=2)
        votes = replace(ensemble.leaves, value=(ensemble.leaves.value > 0).astype(float))
        ensemble = replace(ensemble, leaves=votes, response=replace(ensemble.response, base=np.zeros(2)))
        return Model.around(ensemble, task=Task.MULTICLASS, classes=(np.arange(2),))

    host, rows = Host(*predictor_for(new_model(), **CLASSES)), probing_rows(new_model().ensemble, 300)
    gc.collect()
    litter = [aligned_zeros(size) - np.uint8(1) for size in range(8, 40_000, 40)]
    np.testing.assert_array_equal(host.answer(rows), filbert.Forest(new_model(), "numpy").predict_class_index(rows))
    del litter


def test_further_outputs_and_adjusted_values():
    ensemble = random_ensemble(0, n_outputs=2)
    for name in "margin_output", "treeshap_output":
        assert count_left_to_python(Model.around(ensemble), FLOAT_PAIRS[:1], (1, 70), outputs=[{"name": name}]) == 0
    assert count_left_to_python(Model.around(ensemble, adjustment=Adjustment.SORT), FLOAT_PAIRS, (1, 70)) == 0


def test_there_is_none_where_python_has_a_part():
    assert native_program(*predictor_for(Model.around(random_ensemble(0)), engine="numpy")) is None
    assert native_program(*predictor_for(model_of("sk_histogram_odd_categories"))) is None
