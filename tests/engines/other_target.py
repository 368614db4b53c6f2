"""Checks the kernels for another instruction set. A program, since the set is fixed when kernels are imported.

Usage: python -m tests.engines.other_target built|emulated SET FOLDER

A set that this processor has is built into a library of its own. For any other, the kernels are optimised and
assembled for the real processor, and the assembly is printed. That very IR is then run here, with the set's own
look-ups emulated.
"""

import ctypes
import gc
import itertools
import os
import re
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from filbert.engines.cpu import compiler
from filbert.engines.cpu.native import builder, instruction_sets, kernels, library, sources
from filbert.engines.cpu.simd import target
from filbert.runtime.toolchain import compile_library, find_compiler

X86 = "x86_64-unknown-linux-gnu"
TRIPLES = {"AVX512_VBMI": X86, "AVX512": X86, "NEON": "aarch64-unknown-linux-gnu"}
LOOK_UP = r"@llvm\.((?:x86|aarch64)\.[\w.]+)"
BYTE, INDEX = ir.IntType(8), ir.IntType(32)
WAY_IN = """
void the_kernel(void);
extern const char the_kernel_parameters[];
#pragma GCC visibility push(default)
void (*address)(void) = the_kernel;
const char *parameters = the_kernel_parameters;
"""


def source_lane(builder, name, index, lane):
    """From the processors' manuals: which table entry a lane takes, and whether it takes zero instead."""
    if index.type == INDEX:
        return builder.and_(index, INDEX(31 if "vpermi2var" in name else 15)), ir.IntType(1)(0)
    if "pshuf" in name:
        within = builder.or_(builder.and_(index, BYTE(15)), builder.and_(builder.trunc(lane, BYTE), BYTE(48)))
        return within, builder.icmp_signed("<", index, BYTE(0))
    is_zero = builder.icmp_unsigned(">=", index, BYTE(64)) if "tbl4" in name else ir.IntType(1)(0)
    return builder.and_(index, BYTE(63)), is_zero


def emit_emulation(module, name, result, parameters):
    from numba.core import cgutils

    function = ir.Function(module, ir.FunctionType(result, parameters), f"emulated.{name}")
    body = ir.IRBuilder(function.append_basic_block())
    parts, entry_type = list(function.args), result.element
    index = parts.pop(1 if "vpermi2var" in name else -1)
    table, places, out = body.alloca(parameters[0], len(parts)), body.alloca(index.type), body.alloca(result)
    for i, part in enumerate(parts):
        body.store(part, body.gep(table, [INDEX(i)]))
    body.store(index, places)
    entries, places, lanes = (body.bitcast(memory, entry_type.as_pointer()) for memory in (table, places, out))
    with cgutils.for_range(body, INDEX(result.count), intp=INDEX) as loop:
        place, is_zero = source_lane(body, name, body.load(body.gep(places, [loop.index])), loop.index)
        entry = body.select(is_zero, entry_type(0), body.load(body.gep(entries, [place])))
        body.store(entry, body.gep(lanes, [loop.index]))
    body.ret(body.load(out))


def with_emulations(text):
    """The object code of that IR for this processor. How fast it runs is of no account."""
    emulations = ir.Module()
    for declaration in re.finditer(rf"^declare .*{LOOK_UP}.*", text, re.MULTILINE):
        shapes = re.findall(r"<(\d+) x i(\d+)>", declaration[0])
        result, *parameters = (ir.VectorType(ir.IntType(int(bits)), int(lanes)) for lanes, bits in shapes)
        emit_emulation(emulations, declaration[1], result, parameters)
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        library.running_set().cpu, opt=0, reloc="pic", codemodel="small"
    )
    module, others = map(llvm.parse_assembly, (re.sub(LOOK_UP, r"@emulated.\1", text), str(emulations)))
    for each in module, others:
        each.triple, each.data_layout = machine.triple, str(machine.target_data)
    module.link_in(others)
    return machine.emit_object(module)


def real_machine(name):
    return compiler.machine_for(getattr(instruction_sets, name), TRIPLES[name])


def assembled(kernel, name):
    """Prints the assembly, and returns the IR that it came from."""
    machine, module = real_machine(name), compiler.translate(kernel, "the_kernel")
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    text = str(compiler.optimised(module, machine))
    print(machine.emit_assembly(module))
    return text


def check_kernels():
    from qa.support.random_forests import ensemble_of_kind, random_ensemble, symmetric_ensemble
    from tests.engines.kernels import PLAIN_KINDS, check_kernel, kernels_for

    ensembles = [ensemble_of_kind(kind) for kind in PLAIN_KINDS]
    ensembles += [symmetric_ensemble(0, depth, n_trees=9) for depth in (3, 5, 6, 7, 8, 9)]
    ensembles += [random_ensemble(0, 70, (1, 200), 20, n_features=n_features) for n_features in (12, 30, 60, 120)]
    ensembles += [random_ensemble(0, 9, (200, 260), 20, n_features=n_features) for n_features in (5, 60)]
    for ensemble, dtype in itertools.product(ensembles, (np.float32, np.float64)):
        for kernel in kernels_for(ensemble)[1:]:
            check_kernel(kernel, ensemble, dtype, (7, 577) if kernel == "sliced" else (40,))
    print(target.TARGET.name)


def link(code, folder):
    folder.mkdir()
    (folder / "kernel.o").write_bytes(code)
    (folder / "way_in.c").write_text(WAY_IN)
    compile_library(find_compiler(), folder / "kernel.so", [folder / "way_in.c", folder / "kernel.o"], b"id", ["-lm"])
    built = ctypes.CDLL(folder / "kernel.so")
    address = ctypes.c_void_p.in_dll(built, "address").value
    parameters = ctypes.c_char_p.in_dll(built, "parameters").value.decode()
    return library.Kernel(library.runtime().kernel_function(address, parameters), address)


def emulated(name, folder):
    gc.disable()
    compiler.aim_at(target.TARGET)
    target.TARGET = getattr(instruction_sets, name)

    from filbert.engines.cpu import bound_kernel

    run = kernels.SLICED, kernels.ABREAST
    bound_kernel.load_kernel = {each: link(with_emulations(assembled(each, name)), folder / each) for each in run}.get
    for kernel in (kernels.WALK, kernels.SHAP_FLOAT32) if name == "NEON" else ():
        assembled(kernel, name)


def built(name, folder):
    """Beside this processor's own set, so that the variable has to choose."""
    wanted, built = getattr(instruction_sets, name).name, folder / sources.LIBRARY.name
    os.environ[builder.SETS_VARIABLE] = ",".join([wanted, *builder.sets_to_build()])
    os.environ[library.SET_VARIABLE] = wanted
    builder.KERNELS = kernels.SLICED, kernels.ABREAST
    builder.build_runtime(find_compiler(), built, builder.CHECKOUT_CACHE, ["-O0"])
    sources.LIBRARY = built


if __name__ == "__main__":
    way, name, folder = sys.argv[1:]
    {"built": built, "emulated": emulated}[way](name, Path(folder))
    check_kernels()
    # Taking Numba's and LLVM's objects apart would take seconds.
    sys.stdout.flush()
    os._exit(0)
