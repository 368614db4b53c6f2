"""Compiles one kernel for one instruction set to an object file, and runs none of it.

Usage: python -m filbert.engines.cpu.compiler KERNEL SET SYMBOL OUTPUT

It is a program because kernels take their shapes from the set as they are imported. Numba only translates the kernel
and its pieces to LLVM IR. Left to optimise, it would do so for every piece again at each level of nesting; here the
whole is optimised once.
"""

import gc
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, get_type_hints

import llvmlite.binding as llvm

from filbert.engines.cpu.native.instruction_sets import OWN_SETS, InstructionSet
from filbert.engines.cpu.simd import target

_RUNTIME_PREFIXES = ("numba", "NRT_", "Py", "ZN")
"""Of the symbols that Numba's code needs in order to allocate or raise, and that are absent where kernels run."""


def main(kernel: str, set_name: str, symbol: str, output: str) -> None:
    gc.disable()
    aim_at(OWN_SETS[set_name])
    machine = machine_for(OWN_SETS[set_name], llvm.get_process_triple())
    Path(output).write_bytes(machine.emit_object(optimised(translate(kernel, symbol), machine)))
    # Taking LLVM's modules apart would only keep the build waiting.
    os._exit(0)


def aim_at(isa: InstructionSet) -> None:
    """Before Numba or any kernel is imported."""
    target.TARGET = isa
    # Labels are named after pieces and all their types. Cut short, two would be one once the IR is read back.
    llvm.set_option("filbert", f"-non-global-value-max-name-size={1 << 24}")
    # A user's settings would change the code, but not the name that it is cached under.
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[name]
    os.environ.update(NUMBA_OPT="0", NUMBA_CPU_NAME=isa.cpu, NUMBA_CPU_FEATURES=_flags(isa))
    os.environ.update(NUMBA_DISABLE_JIT="0", NUMBA_DISABLE_INTEL_SVML="1")


def machine_for(isa: InstructionSet, triple: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(
        isa.cpu, _flags(isa), opt=3, reloc="pic", codemodel="small"
    )


def translate(kernel: str, symbol: str) -> Any:
    """A module with the kernel as a C function, and the kinds of its parameters as `runtime/kernels.h` spells them."""
    import numba
    from numba.core import codegen

    from filbert.engines.cpu.simd.jit import OPTIONS
    from filbert.engines.cpu.simd.memory import DATA

    # Numba would also make machine code of every piece, to call it from here. That is a quarter of a build's time.
    codegen.JitEngine.add_module = codegen.JITCPUCodegen.set_env = lambda *_: None
    module_name, _, function_name = kernel.rpartition(".")
    function = getattr(import_module(f"filbert.engines.cpu.{module_name}"), function_name)
    kinds = "".join("i" if hint is int else "p" for name, hint in get_type_hints(function).items() if name != "return")
    signature = numba.int64(*(numba.int64 if kind == "i" else DATA for kind in kinds))
    compiled = numba.cfunc(signature, **OPTIONS)(function)
    parameters = f'@{symbol}_parameters = hidden constant [{len(kinds) + 1} x i8] c"{kinds}\\00"'
    module = llvm.parse_assembly(f"{compiled.inspect_llvm()}\n{parameters}")
    module.verify()
    entry = module.get_function(compiled.native_name)
    entry.name, entry.visibility = symbol, "hidden"
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and not value.name.startswith((symbol, "llvm.")):
            value.linkage = "internal"
    return module


def optimised(module: Any, machine: Any) -> Any:
    # Only a further round sees, once all is inlined, that no piece returns an error, and drops Numba's handler.
    for level in (3, 1, 2, 3):
        options = llvm.create_pipeline_tuning_options(speed_level=level)
        options.loop_vectorization = options.loop_unrolling = level == 3
        options.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
        needed = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
        if not (foreign := [name for name in needed if name.lstrip("_").startswith(_RUNTIME_PREFIXES)]):
            return module
    raise RuntimeError(f"a kernel may neither allocate nor raise, but this one needs {', '.join(foreign)}")


def _flags(isa: InstructionSet) -> str:
    return ",".join(f"+{feature}" for feature in isa.features)


if __name__ == "__main__":
    main(*sys.argv[1:])
