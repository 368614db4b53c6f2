"""The child process that compiles one kernel for one instruction set, and runs none of it.

Numba only translates the kernel and its pieces to LLVM IR. Left to optimise, it would do so for every piece again at
each level of nesting; here the whole is optimised once.
"""

import gc
import os
import sys
import traceback
from importlib import import_module
from typing import Any, get_type_hints

import llvmlite.binding as llvm

from filbert.engines.cpu.native.entry import KERNEL_SYMBOL, entry_ir
from filbert.engines.cpu.native.objects import CODE, FINGERPRINT, REFUSAL
from filbert.engines.cpu.simd import target
from filbert.process import cache

_RUNTIME_PREFIXES = ("numba", "NRT_", "Py", "ZN")
"""Of the symbols that Numba's code needs in order to allocate or raise, and that are absent where kernels run."""


def main() -> None:
    kernel, isa_name, fingerprint = sys.argv[1:4]
    # Whatever a library prints must not mix with the answer.
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    gc.disable()
    try:
        if fingerprint != FINGERPRINT:
            raise RuntimeError("filbert or Numba has changed on disk since the process started; restart it")
        isa = next(isa for isa in target.OWN_SETS if isa.name == isa_name)
        aim_at(isa)
        machine = machine_for(isa, llvm.get_process_triple())
        answer = cache.sealed(CODE, machine.emit_object(finish(*translate(kernel), machine)))
    except Exception as error:  # Numba and LLVM raise many kinds.
        traceback.print_exc()
        answer = cache.sealed(REFUSAL, repr(error).encode())
    with out:
        out.write(answer)
    # Taking LLVM's modules apart would only keep the parent waiting.
    os._exit(0)


def aim_at(isa: target.InstructionSet) -> None:
    """Before Numba or any kernel is imported."""
    target.TARGET = isa
    # Labels are named after pieces and all their types. Cut short, two would be one once the IR is read back.
    llvm.set_option("filbert", f"-non-global-value-max-name-size={1 << 24}")
    os.environ.update(NUMBA_OPT="0", NUMBA_CPU_NAME=isa.cpu, NUMBA_CPU_FEATURES=_flags(isa))
    os.environ.update(NUMBA_DISABLE_JIT="0", NUMBA_DISABLE_INTEL_SVML="1")


def machine_for(isa: target.InstructionSet, triple: str) -> Any:
    """Its code can lie anywhere in memory, as Numba's own can."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    relocation = "static" if triple.startswith("x86") else "pic" if triple.startswith("p") else "default"
    return llvm.Target.from_triple(triple).create_target_machine(
        isa.cpu, _flags(isa), opt=3, reloc=relocation, codemodel="jitdefault", jit=True
    )


def finish(module: Any, are_integers: list[bool], machine: Any) -> Any:
    """The module optimised, and with a way in from Python."""
    _optimise(module, machine)
    entry = llvm.parse_assembly(entry_ir(are_integers))
    entry.triple, entry.data_layout = module.triple, module.data_layout
    module.link_in(entry)
    module.verify()
    return module


def translate(kernel: str) -> tuple[Any, list[bool]]:
    """A module that exports the kernel alone, as a C function; and which of its arguments are not pointers."""
    import numba

    from filbert.engines.cpu.simd.jit import OPTIONS
    from filbert.engines.cpu.simd.memory import DATA

    module_name, _, function_name = kernel.rpartition(".")
    function = getattr(import_module(f"filbert.engines.cpu.{module_name}"), function_name)
    are_integers = [hint is int for name, hint in get_type_hints(function).items() if name != "return"]
    signature = numba.int64(*(numba.int64 if is_integer else DATA for is_integer in are_integers))
    compiled = numba.cfunc(signature, **OPTIONS)(function)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.verify()
    module.get_function(compiled.native_name).name = KERNEL_SYMBOL
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != KERNEL_SYMBOL and not value.name.startswith("llvm."):
            value.linkage = "internal"
    return module, are_integers


def _optimise(module: Any, machine: Any) -> None:
    # Only a further round sees, once all is inlined, that no piece returns an error, and drops Numba's handler.
    for level in (3, 1, 2, 3):
        options = llvm.create_pipeline_tuning_options(speed_level=level)
        options.loop_vectorization = options.loop_unrolling = level == 3
        options.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
        needed = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
        if not (foreign := [name for name in needed if name.lstrip("_").startswith(_RUNTIME_PREFIXES)]):
            return
    raise RuntimeError(f"a kernel may neither allocate nor raise, but this one needs {', '.join(foreign)}")


def _flags(isa: target.InstructionSet) -> str:
    return ",".join(f"+{feature}" for feature in isa.features)
