import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

from filbert.engines.cpu.simd import target
from filbert.engines.cpu.simd.planes import emit_pick
from tests.engines.other_target import BYTE, real_machine


def run_other_target(*args, **environment):
    done = subprocess.run(
        [sys.executable, "-m", "tests.engines.other_target", *args],
        cwd=Path(__file__).parents[2],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("name", "instructions"),
    [
        ("AVX512_VBMI", [r"vpermb\s.*zmm", "vpternlog"]),
        ("AVX512", [r"vpshufb\s.*zmm", r"vperm[it]2(d|ps)\s.*zmm"]),
        ("NEON", [r"tbl\s+v\d+\.16b"]),
    ],
)
def test_other_processors_kernels_are_exact_and_assemble(name, instructions):
    """What this processor can run needs no emulating."""
    isa = getattr(target, name)
    if isa in target.OWN_SETS and set(isa.features) <= set(target.TARGET.features):
        assert run_other_target(NUMBA_CPU_FEATURES=f"+{isa.signs[0]}" if isa.signs else "").strip() == isa.name
        return
    assembly = run_other_target(name)
    for instruction in instructions:
        assert re.search(instruction, assembly)
    assert "emulated" not in assembly


@pytest.mark.skipif(platform.machine() != "x86_64", reason="restricts x86 features")
@pytest.mark.parametrize(
    ("features", "name"), [("+avx,+avx2,+fma,+bmi2", "AVX2"), ("+ssse3", "SSSE3"), ("", "portable")]
)
def test_kernels_are_exact_with_numbas_features_restricted(features, name):
    assert run_other_target(NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=features).strip() == name


@pytest.mark.parametrize(
    ("best", "lacking", "variables", "chosen"),
    [
        ("AVX512_VBMI", "", {}, "AVX512_VBMI"),
        ("AVX512_VBMI", "avx512vl", {}, "AVX2"),
        ("AVX2", "fma", {}, "SSSE3"),
        ("AVX2", "", {"NUMBA_CPU_FEATURES": "+avx512vbmi"}, "AVX2"),
        ("AVX2", "", {"NUMBA_CPU_NAME": "skylake-avx512"}, "AVX2"),
        ("PORTABLE", "", {"NUMBA_CPU_FEATURES": "+avx2"}, "PORTABLE"),
        ("AVX512_VBMI", "", {"NUMBA_CPU_FEATURES": "+avx512bw,-avx512vbmi"}, "AVX512"),
        ("AVX512_VBMI", "", {"NUMBA_CPU_FEATURES": "+avx2,-fma"}, "SSSE3"),
        ("AVX512_VBMI", "", {"NUMBA_CPU_FEATURES": "+sse4.2,+avx"}, "SSSE3"),
        ("AVX512_VBMI", "", {"NUMBA_CPU_NAME": "generic"}, "PORTABLE"),
        ("AVX512_VBMI", "", {"NUMBA_ENABLE_AVX": "0"}, "SSSE3"),
    ],
)
def test_no_setting_chooses_instructions_that_the_processor_lacks(best, lacking, variables, chosen):
    present = {feature: feature != lacking for feature in getattr(target, best).features}
    assert target.best_x86_set(present, variables) is getattr(target, chosen)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="asks for x86 features")
def test_llvm_knows_every_feature_by_the_name_that_is_asked_for():
    assert set(target.AVX512_VBMI.features) <= set(llvm.get_host_cpu_features())


@pytest.mark.parametrize("name", ["AVX512_VBMI", "AVX512"])
def test_llvms_own_model_of_the_avx512_look_ups_agrees(name):
    """On constants, LLVM works the instruction out itself, which checks it where no such processor is at hand."""
    isa, rng, vector = getattr(target, name), np.random.default_rng(0), ir.VectorType(BYTE, 64)
    table, index = rng.integers(1, 128, 64), rng.integers(-128, 128, 64)
    module = ir.Module()
    builder = ir.IRBuilder(ir.Function(module, ir.FunctionType(vector, []), "pick").append_basic_block())
    builder.store(vector(table.tolist()), memory := builder.alloca(vector))
    builder.ret(emit_pick(isa, builder, builder.bitcast(memory, BYTE.as_pointer()), vector(index.tolist())))

    machine, parsed = real_machine(name), llvm.parse_assembly(str(module))
    parsed.triple = machine.triple
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(parsed, passes)
    folded = re.findall(r"i8 (-?\d+)", re.search(r"ret <64 x i8> <.*>", str(parsed))[0])
    assert list(map(int, folded)) == np.where((index < 0) & (isa.span == 16), 0, table[index % isa.span]).tolist()
