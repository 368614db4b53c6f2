"""Checks the kernels for another instruction set. A program, since the set is fixed when kernels are imported.

With no argument, it runs them as Numba's settings have it. Given the name of an instruction set, it
runs that set's very IR with the one instruction that is its own emulated, then assembles the IR for
the real processor and prints the assembly.
"""

import re
import sys

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from filbert.engines.cpu.native import compiler, kernels, loading
from filbert.engines.cpu.simd import target

X86 = "x86_64-unknown-linux-gnu"
TRIPLES = {"AVX512_VBMI": X86, "AVX512": X86, "NEON": "aarch64-unknown-linux-gnu"}
BYTE, INDEX = ir.IntType(8), ir.IntType(32)


def source_lane(builder, name, index, lane):
    """From the processors' manuals: which table byte a lane takes, and whether it takes zero instead."""
    if "pshuf" in name:
        within = builder.or_(builder.and_(index, BYTE(15)), builder.and_(builder.trunc(lane, BYTE), BYTE(48)))
        return within, builder.icmp_signed("<", index, BYTE(0))
    is_zero = builder.icmp_unsigned(">=", index, BYTE(64)) if "tbl4" in name else ir.IntType(1)(0)
    return builder.and_(index, BYTE(63)), is_zero


def emit_emulated_call(builder, name, result, args):
    from numba.core import cgutils

    name = f"emulated_{name}"
    if name not in builder.module.globals:
        function = ir.Function(builder.module, ir.FunctionType(result, [arg.type for arg in args]), name)
        function.linkage = "linkonce_odr"
        function.attributes.add("noinline")
        body = ir.IRBuilder(function.append_basic_block())
        table, out = body.alloca(args[0].type, len(args) - 1), body.alloca(result)
        for i, part in enumerate(function.args[:-1]):
            body.store(part, body.gep(table, [INDEX(i)]))
        with cgutils.for_range(body, INDEX(result.count), intp=INDEX) as loop:
            place, is_zero = source_lane(body, name, body.extract_element(function.args[-1], loop.index), loop.index)
            entry = body.load(body.gep(body.bitcast(table, BYTE.as_pointer()), [place]))
            body.store(
                body.select(is_zero, BYTE(0), entry), body.gep(body.bitcast(out, BYTE.as_pointer()), [loop.index])
            )
        body.ret(body.load(out))
    return builder.call(builder.module.globals[name], args)


def real_machine(name):
    return compiler.machine_for(getattr(target, name), TRIPLES[name])


def assemble(text, are_integers, name):
    text = re.sub(r"define internal (.*)@emulated_([^(]*\(.*?\)).*\{\n(?:.*\n)*?\}", r"declare \1@\2", text)
    machine, module = real_machine(name), llvm.parse_assembly(text.replace("@emulated_", "@"))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return machine.emit_assembly(compiler.finish(module, are_integers, machine))


def check_sliced_kernel():
    from qa.support.random_forests import ensemble_of_kind, symmetric_ensemble
    from tests.engines.kernels import PLAIN_KINDS, check_kernel

    for kind in PLAIN_KINDS:
        for dtype in (np.float32, np.float64):
            check_kernel("sliced", ensemble_of_kind(kind), dtype, (7, 577))
    for depth in (3, 5, 6, 7, 9):
        check_kernel("sliced", symmetric_ensemble(0, depth, n_trees=9), np.float32, (7, 577))
    print(target.TARGET.name)


def emulate(name):
    machine = compiler.machine_for(target.TARGET, llvm.get_process_triple())
    compiler.aim_at(target.TARGET)
    target.TARGET = getattr(target, name)

    from filbert.engines.cpu import program
    from filbert.engines.cpu.simd import planes

    planes.emit_call = emit_emulated_call
    module, are_integers = compiler.translate(kernels.SLICED)
    print(assemble(str(module), are_integers, name))
    emulated = loading.link(machine.emit_object(compiler.finish(module, are_integers, machine)))
    program.load_kernel = {kernels.SLICED: emulated}.get
    for kernel in (kernels.WALK, kernels.SHAP_FLOAT32) if name == "NEON" else ():
        module, are_integers = compiler.translate(kernel)
        print(assemble(str(module), are_integers, name))


def main(name=None):
    if name:
        emulate(name)
    check_sliced_kernel()


if __name__ == "__main__":
    main(*sys.argv[1:])
