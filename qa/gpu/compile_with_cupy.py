"""Compiles filbert's kernels and one of CuPy's operators through the real CuPy, with no card and no CUDA toolkit."""

import sys
from pathlib import Path

import cupy
import numpy as np
from cupy.cuda import compiler

from filbert.engines.gpu.cuda import compile_module
from filbert.engines.gpu.shap_tables import pack_for_shap
from filbert.engines.gpu.sources import STEPS_OPTIONS, steps_source
from filbert.engines.gpu.walk_tables import pack_forest
from qa.support.random_forests import random_ensemble

ARCHITECTURE = "90"


class Compiled(Exception):
    """Loading the machine code would need a card, so this ends each attempt just before."""


def stop_after_compiling(*arguments, real=compiler._NVRTCProgram.compile, **options):
    code = real(*arguments, **options)[0]
    raise Compiled(len(code))


def compiled_bytes(attempt):
    try:
        attempt()
    except Compiled as done:
        return done.args[0]
    raise AssertionError("nothing was compiled")


def main():
    # These ask the card what it is.
    compiler._get_arch = lambda: ARCHITECTURE
    compiler._get_arch_for_options_for_nvrtc = lambda arch=None: (f"-arch=sm_{ARCHITECTURE}", "cubin")
    compiler._preprocess = lambda *_, **__: ""
    compiler._NVRTCProgram.compile = stop_after_compiling

    ensemble = random_ensemble(0, n_categorical=2)
    sources = {pack.__name__: [pack(ensemble, np.dtype(np.float32)).source] for pack in (pack_forest, pack_for_shap)}
    for name, source in (sources | {"steps": [steps_source(), STEPS_OPTIONS]}).items():
        module = compile_module(cupy, *source)
        # `RawModule.compile` does the same, once it has asked which card is current.
        size = compiled_bytes(
            lambda module=module: cupy._core.core.compile_with_cache(
                module.code, module.options, prepend_cupy_headers=False
            )
        )
        print(f"{name}: {size:,} bytes")

    # The native runtime launches by these handles.
    assert hasattr(cupy.RawKernel, "kernel") and hasattr(cupy.cuda.function.Function, "ptr")
    assert cupy.cuda.Stream.null.ptr == 0

    # CuPy puts its own headers before an operator's source, and those need CUDA's.
    operator = """
        #include <cuda_fp16.h>
        extern "C" __global__ void halve(CArray<float, 1> x) { x[threadIdx.x] = __half(x[threadIdx.x] / 2); }
    """
    print(f"an operator: {compiled_bytes(lambda: cupy._core.core.compile_with_cache(operator)):,} bytes")
    (library,) = {
        line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libnvrtc.so" in line
    }
    assert Path(library).is_relative_to(Path(sys.prefix).resolve()), f"NVRTC came from {library}"
    print(f"CuPy {cupy.__version__} compiled all with {Path(library).name}")


if __name__ == "__main__":
    main()
