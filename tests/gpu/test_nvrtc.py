"""Every kernel, and every branch of their macros, compiles with the real NVRTC and stays in registers."""

import dataclasses
import re

import numpy as np
import pytest

from filbert.engines.gpu.launch_configs import SCORE_KERNELS
from filbert.engines.gpu.shap_tables import pack_for_shap
from filbert.engines.gpu.sources import STEPS_OPTIONS, steps_source
from filbert.engines.gpu.walk_tables import pack_forest
from qa.support.random_forests import random_ensemble
from tests.gpu.nvrtc import compile_for, machine_code, most_loads_in_flight

FORESTS = {
    "plain": ({}, np.float32),
    "vectors_and_set_table": (
        {"n_outputs": 3, "leaf_width": 3, "n_categorical": 2, "symmetric_depths": [4]},
        np.float64,
    ),
    "linear_and_set_masks": ({"linear": True, "n_categorical": 2, "n_categories": 9, "float32": True}, np.float64),
}


def sources(name):
    shape, dtype = FORESTS[name]
    explainable = random_ensemble(0, **{**shape, "linear": False})
    ensemble = random_ensemble(0, **shape)
    response = dataclasses.replace(ensemble.response, sums_in_float32=name == "plain", adds_base_last=name != "plain")
    predicting = pack_forest(dataclasses.replace(ensemble, response=response), np.dtype(dtype))
    return predicting.source, pack_for_shap(explainable, np.dtype(dtype)).source


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "sm_120"])
@pytest.mark.parametrize("name", FORESTS)
def test_kernels_compile_with_no_warning_spill_or_local_array(name, architecture):
    kernels = {}
    for source in sources(name):
        assert "#include" not in source
        compiled = compile_for(source, architecture)
        assert "warning" not in compiled.log
        # An atomic operation on floats would make sums vary from run to run.
        assert set(re.findall(r"\s(?:atom|red)\.\S*?(\w+\.\w+)\s", compiled.ptx)) <= {"inc.u32", "min.u32"}
        kernels |= compiled.kernels
    assert set(kernels) == {*SCORE_KERNELS, "each_tree", "shap"}
    assert {name: used for name, used in kernels.items() if used.stack_bytes or used.spill_bytes} == {}


def test_steps_spill_nothing_and_neither_fuse_nor_flush():
    compiled = compile_for(steps_source(), "sm_90", STEPS_OPTIONS)
    # The sine of a vast angle takes a small array.
    stack_bytes, spill_bytes, _ = compiled.kernels["steps"]
    assert "warning" not in compiled.log and stack_bytes <= 64 and not spill_bytes
    # The assembler may fuse only what names no rounding. The fused operations that remain are in `exp` and its kin.
    assert set(re.findall(r"\s(?:add|sub|mul)\.(\S*)f64", compiled.ptx)) == {"rn."}
    casts = [each.split()[0] for each in machine_code(compiled.cubin, "steps") if each.startswith("F2F")]
    assert {"F2F.F32.F64", "F2F.F64.F32"} <= set(casts) and not [each for each in casts if "FTZ" in each]


def test_the_forests_set_every_macro_both_ways():
    values = {}
    for source in (source for name in FORESTS for source in sources(name)):
        for macro, value in re.findall(r"#define (\w+) (.*)", source.partition("#line")[0]):
            values.setdefault(macro, set()).add(value)
    assert [macro for macro, seen in values.items() if len(seen) < 2] == ["THREADS"]


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_the_staging_copy_and_the_sum_across_blocks_keep_several_loads_in_flight(architecture):
    predicting, explaining = (compile_for(source, architecture).cubin for source in sources("plain"))
    staged = machine_code(predicting, "staged")
    assert most_loads_in_flight(staged, r"LDG\.E\.128") >= 4
    for kernel in (staged, machine_code(predicting, "tiled"), machine_code(explaining, "shap")):
        assert most_loads_in_flight(kernel, r"LDG\.E\.64\.STRONG\.GPU") >= 8
