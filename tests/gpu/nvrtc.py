"""Compiles with the real NVRTC, which needs no GPU, and reads its resource report."""

import re
from typing import NamedTuple

from cuda.bindings import nvrtc

from filbert.engines.gpu.sources import OPTIONS

CUPY_OPTIONS = ("-ftz=true",)


class Resources(NamedTuple):
    stack_bytes: int
    spill_bytes: int
    registers: int


class Compiled(NamedTuple):
    log: str
    ptx: str
    kernels: dict[str, Resources]


def _text(program, size_of, read):
    buffer = b" " * size_of(program)[1]
    read(program, buffer)
    return buffer.rstrip(b"\0").decode()


def compile_for(source, architecture):
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"filbert.cu", 0, [], [])
    # A cached build would come with no report.
    options = [*OPTIONS, *CUPY_OPTIONS, f"-arch={architecture}", "--ptxas-options=-v", "--no-cache"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    log = _text(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    ptx = _text(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    nvrtc.nvrtcDestroyProgram(program)
    report = r"properties for (\w+)\s.*?(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) registers"
    found = re.findall(report, log, re.DOTALL)
    return Compiled(log, ptx, {name: Resources(*map(int, numbers)) for name, *numbers in found})
