"""Checks the kernels for another instruction set. A program, since the set is fixed when kernels are imported.

With no argument, it runs them as Numba's settings have it. Given the name of an instruction set, it
runs that set's very IR with the one instruction that is its own emulated, then assembles the IR for
the real processor and prints the assembly.
"""

import re
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir

import filbert

MACHINES = {
    "AVX512_VBMI": ("x86_64-unknown-linux-gnu", "icelake-server"),
    "AVX512": ("x86_64-unknown-linux-gnu", "skylake-avx512"),
    "NEON": ("aarch64-unknown-linux-gnu", "neoverse-n1"),
}
BYTE, INDEX = ir.IntType(8), ir.IntType(32)


def source_lane(builder, name, index, lane):
    """From the processors' manuals: which table byte a lane takes, and whether it takes zero instead."""
    if "pshuf" in name:
        within = builder.or_(builder.and_(index, BYTE(15)), builder.and_(builder.trunc(lane, BYTE), BYTE(48)))
        return within, builder.icmp_signed("<", index, BYTE(0))
    is_zero = builder.icmp_unsigned(">=", index, BYTE(64)) if "tbl4" in name else ir.IntType(1)(0)
    return builder.and_(index, BYTE(63)), is_zero


def emit_emulated_call(builder, name, result, args):
    name = f"emulated_{name}"
    if name not in builder.module.globals:
        function = ir.Function(builder.module, ir.FunctionType(result, [arg.type for arg in args]), name)
        function.linkage = "linkonce_odr"
        function.attributes.add("noinline")
        body = ir.IRBuilder(function.append_basic_block())
        table, out = body.alloca(args[0].type, len(args) - 1), body.alloca(result)
        for i, part in enumerate(function.args[:-1]):
            body.store(part, body.gep(table, [INDEX(i)]))
        with numba.core.cgutils.for_range(body, INDEX(result.count), intp=INDEX) as loop:
            place, is_zero = source_lane(body, name, body.extract_element(function.args[-1], loop.index), loop.index)
            entry = body.load(body.gep(body.bitcast(table, BYTE.as_pointer()), [place]))
            body.store(
                body.select(is_zero, BYTE(0), entry), body.gep(body.bitcast(out, BYTE.as_pointer()), [loop.index])
            )
        body.ret(body.load(out))
    return builder.call(builder.module.globals[name], args)


def machine_for(name):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple, cpu = MACHINES[name]
    return llvm.Target.from_triple(triple).create_target_machine(cpu, opt=2)


def assemble(text, name):
    text = re.sub(r"define linkonce_odr (.*)@emulated_([^(]*\(.*?\)).*\{\n(?:.*\n)*?\}", r"declare \1@\2", text)
    machine, module = machine_for(name), llvm.parse_assembly(text.replace("@emulated_", "@"))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return machine.emit_assembly(module)


def main(name=None):
    # Loaded on its own, since importing its package would import the kernels.
    spec = spec_from_file_location(
        "filbert.engines.cpu.simd.target", Path(filbert.__file__).parent / "engines/cpu/simd/target.py"
    )
    target = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(target)
    if name:
        target.TARGET = getattr(target, name)

    from filbert.engines.cpu import program
    from filbert.engines.cpu.shap import kernel as shap
    from filbert.engines.cpu.simd import jit, planes
    from filbert.engines.cpu.walk import kernel as walk
    from qa.support.random_forests import ensemble_of_kind
    from tests.engines.kernels import PLAIN_KINDS, check_kernel

    compiled = {}

    def compile_uncached(function, signature):
        if function not in compiled:
            compiled[function] = numba.njit(function, **jit.OPTIONS)
        return compiled[function].compile(signature)

    program.compile_kernel = compile_uncached
    if name:
        planes.emit_call = emit_emulated_call
    for kind in PLAIN_KINDS:
        for dtype in (np.float32, np.float64):
            check_kernel("sliced", ensemble_of_kind(kind), dtype, (7, 577))
    print(target.TARGET.name)
    if name == "NEON":
        for kernel in (walk.walk_kernel, shap.float32_kernel):
            compile_uncached(kernel, program.SIGNATURE)
    for dispatcher in compiled.values() if name else ():
        print(assemble(dispatcher.inspect_llvm(program.SIGNATURE), name))


if __name__ == "__main__":
    main(*sys.argv[1:])
