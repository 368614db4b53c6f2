"""The shim exposes the faults that it is there to expose."""

import numpy as np
import pytest

SOURCE = """
struct Argument { float* out; };
extern __shared__ char shared_memory[];
#define KERNEL extern "C" __global__ void
KERNEL reverse(const Argument argument) {
  reinterpret_cast<float*>(shared_memory)[threadIdx.x] = threadIdx.x;
  if (gridDim.x == 1) __syncthreads();
  argument.out[threadIdx.x] = reinterpret_cast<float*>(shared_memory)[blockDim.x - 1 - threadIdx.x];
}
KERNEL diverge(const Argument) {
  if (threadIdx.x) __syncthreads();
}
"""


def launch(cupy, name, blocks=1, shared_mem=128, size=8, stream=None):
    out = cupy.asarray(np.zeros(32, np.float32))
    out.get()
    argument = np.frombuffer(out.data.ptr.to_bytes(size, "little"), f"V{size}")
    kernel = cupy.RawModule(code=SOURCE).get_function(name)
    kernel((blocks,), (32,), (argument,), shared_mem=shared_mem, stream=stream)
    return out


def test_a_missing_barrier_gives_a_wrong_answer(cupy):
    assert launch(cupy, "reverse").get().tolist() == list(range(31, -1, -1))
    assert launch(cupy, "reverse", blocks=2).get().tolist() != list(range(31, -1, -1))


def test_a_missing_wait_gives_a_wrong_answer(cupy):
    stream = cupy.cuda.Stream()
    out = launch(cupy, "reverse", stream=stream)
    assert not out.get().any()
    stream.synchronize()
    assert out.get().any()


def test_bad_launches_are_refused(cupy):
    with pytest.raises(RuntimeError, match="parted at a barrier"):
        launch(cupy, "diverge").get()
    with pytest.raises(TypeError, match=r"takes \[8\] bytes"):
        launch(cupy, "reverse", size=16)
    with pytest.raises(RuntimeError, match="INVALID_VALUE"):
        launch(cupy, "reverse", shared_mem=49 << 10)
