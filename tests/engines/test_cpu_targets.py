import platform
import re
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

from filbert import EngineError
from filbert.engines.cpu.native import builder, instruction_sets, library
from filbert.engines.cpu.simd.planes import emit_pick
from tests.engines.other_target import BYTE, real_machine

only_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="is about x86's instruction sets")


def run_other_target(*args):
    done = subprocess.run(
        [sys.executable, "-m", "tests.engines.other_target", *args],
        cwd=Path(__file__).parents[2],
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
def test_other_processors_kernels_are_exact_and_assemble(name, instructions, tmp_path):
    """What this processor can run needs no emulating."""
    if (isa := getattr(instruction_sets, name)) in instruction_sets.sets_within(library.runtime().features()):
        assert run_other_target("built", name, tmp_path).strip() == isa.name
        return
    assembly = run_other_target("emulated", name, tmp_path)
    for instruction in instructions:
        assert re.search(instruction, assembly)


@only_x86
@pytest.mark.parametrize("name", ["AVX2", "SSSE3", "PORTABLE"])
def test_kernels_are_exact_with_a_lesser_set(name, tmp_path):
    assert run_other_target("built", name, tmp_path).strip() == name.lower()


def features_of(name, lacking=""):
    return set(instruction_sets.OWN_SETS[name].features) - {lacking}


@only_x86
@pytest.mark.parametrize(
    ("best", "lacking", "allowed", "chosen"),
    [
        ("avx512vbmi", "", None, "avx512vbmi"),
        ("avx512vbmi", "avx512vl", None, "avx2"),
        ("avx2", "fma", "", "ssse3"),
        ("avx2", "", "avx512vbmi", "avx2"),
        ("portable", "", "avx2", "portable"),
        ("avx512vbmi", "", "avx512", "avx512"),
        ("avx512vbmi", "", "ssse3", "ssse3"),
        ("avx512vbmi", "", "portable", "portable"),
    ],
)
def test_no_setting_chooses_instructions_that_the_processor_lacks(best, lacking, allowed, chosen):
    assert library.choose_set(set(instruction_sets.OWN_SETS), features_of(best, lacking), allowed).name == chosen


@only_x86
def test_a_build_serves_better_processors_and_is_refused_on_lesser_ones():
    assert library.choose_set({"avx2"}, features_of("avx512"), None).name == "avx2"
    with pytest.raises(EngineError, match=r"built for processors with avx512, .* nothing above avx2; install it"):
        library.choose_set({"avx512"}, features_of("avx2"), None)
    with pytest.raises(EngineError, match="FILBERT_INSTRUCTION_SET and this one allow nothing above ssse3"):
        library.choose_set({"avx2"}, features_of("avx2"), "ssse3")
    with pytest.raises(EngineError, match="FILBERT_INSTRUCTION_SET is 'AVX3'; expected"):
        library.choose_set({"avx2"}, features_of("avx2"), "AVX3")


@only_x86
def test_the_runtime_finds_the_features_that_llvm_does():
    present = llvm.get_host_cpu_features()
    assert library.runtime().features() == {name for name in features_of("avx512vbmi") if present[name]}


@only_x86
def test_a_build_is_for_this_processor_unless_sets_are_named(monkeypatch):
    monkeypatch.delenv(builder.SETS_VARIABLE, raising=False)
    assert builder.sets_to_build() == [instruction_sets.sets_within(library.runtime().features())[0].name]
    for named, sets in ("all", list(instruction_sets.OWN_SETS)), ("ssse3,avx512", ["avx512", "ssse3"]):
        monkeypatch.setenv(builder.SETS_VARIABLE, named)
        assert builder.sets_to_build() == sets
    monkeypatch.setenv(builder.SETS_VARIABLE, "avx2,neon")
    with pytest.raises(EngineError, match="FILBERT_BUILD_SETS is 'avx2,neon'; expected"):
        builder.sets_to_build()


@pytest.mark.parametrize("name", ["AVX512_VBMI", "AVX512"])
def test_llvms_own_model_of_the_avx512_look_ups_agrees(name):
    """On constants, LLVM works the instruction out itself, which checks it where no such processor is at hand."""
    isa, rng, vector = getattr(instruction_sets, name), np.random.default_rng(0), ir.VectorType(BYTE, 64)
    table, index = rng.integers(1, 128, 64), rng.integers(-128, 128, 64)
    module = ir.Module()
    emitter = ir.IRBuilder(ir.Function(module, ir.FunctionType(vector, []), "pick").append_basic_block())
    emitter.store(vector(table.tolist()), memory := emitter.alloca(vector))
    emitter.ret(emit_pick(isa, emitter, emitter.bitcast(memory, BYTE.as_pointer()), vector(index.tolist())))

    machine, parsed = real_machine(name), llvm.parse_assembly(str(module))
    parsed.triple = machine.triple
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(parsed, passes)
    folded = re.findall(r"i8 (-?\d+)", re.search(r"ret <64 x i8> <.*>", str(parsed))[0])
    assert list(map(int, folded)) == np.where((index < 0) & (isa.span == 16), 0, table[index % isa.span]).tolist()
