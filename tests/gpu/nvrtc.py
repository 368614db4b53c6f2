"""Compiles with the real NVRTC, which needs no GPU, and reads its resource report."""

import re
import subprocess
import tempfile
from functools import cache
from importlib.metadata import distribution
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
    cubin: bytes


def _text(program, size_of, read):
    buffer = b" " * size_of(program)[1]
    read(program, buffer)
    return buffer.rstrip(b"\0").decode()


@cache
def compile_for(source, architecture, options=OPTIONS):
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"filbert.cu", 0, [], [])
    # A cached build would come with no report.
    options = [*options, *CUPY_OPTIONS, f"-arch={architecture}", "--ptxas-options=-v", "--no-cache"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    log = _text(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    ptx = _text(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    cubin = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, cubin)
    nvrtc.nvrtcDestroyProgram(program)
    report = r"properties for (\w+)\s.*?(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) registers"
    found = re.findall(report, log, re.DOTALL)
    return Compiled(log, ptx, {name: Resources(*map(int, numbers)) for name, *numbers in found}, cubin)


def machine_code(cubin, kernel):
    """A kernel's instructions, in order."""
    program = distribution("nvidia-cuda-nvdisasm").locate_file("nvidia/cu13/bin/nvdisasm")
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin), file.flush()
        text = subprocess.check_output([program, "--print-code", file.name], text=True)
    section = text.partition(f"\n.text.{kernel}:")[2].partition("\n.text.")[0]
    return re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+ )?(.*?) ?;", section)


def most_loads_in_flight(instructions, load):
    """The longest run of such loads in which no instruction reads what one of them fetched."""
    most, pending, count = 0, set(), 0
    for instruction in instructions:
        registers = [int(number) for number in re.findall(r"\bR(\d+)", instruction)]
        if pending & set(registers if instruction.startswith("ST") else registers[1:]) or "BRA" in instruction:
            pending, count = set(), 0
        if re.match(load, instruction):
            pending, count = pending | {registers[0]}, count + 1
            most = max(most, count)
    return most
