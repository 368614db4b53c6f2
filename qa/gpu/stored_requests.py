"""The stored requests of `qa.gpu.cases`, and sending them. Every answer is held to the trained object's."""

from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
from tritonclient.utils import InferenceServerException

from qa.L0_e2e.client import as_inputs
from qa.L0_e2e.server import wait_until

MAIN = "output__0"
_MISALIGNED = 1
"""Bytes into a region at which a tensor starts, for a kernel that loaded from there would end the context."""


class Case:
    def __init__(self, folder):
        with np.load(folder / "requests.npz") as stored:
            arrays = {
                name: cells.astype(object) if cells.dtype.kind == "S" else cells for name, cells in stored.items()
            }
        inputs, self.answers = (
            {name.removeprefix(side): cells for name, cells in arrays.items() if name.startswith(side)}
            for side in ("in/", "out/")
        )
        self._records = inputs.pop("records", None)
        self._inputs, self.takes_records = inputs, self._records is not None

    def request(self, n_rows, first=0, outputs=None, as_json=False):
        """So many rows, which repeat if there are too few, for all outputs or those named."""
        outputs = outputs or list(self.answers)
        picked = np.arange(first, first + n_rows) % min(len(self.answers[name]) for name in outputs)
        inputs = {"records": self._records} if as_json else self._inputs
        return Request(
            {name: cells[picked] for name, cells in inputs.items()},
            {name: self.answers[name][picked] for name in outputs},
        )


class Request:
    def __init__(self, inputs, expected):
        self.inputs, self.expected = inputs, expected

    def check(self, answers, what):
        for name, expected in self.expected.items():
            got = answers[name].reshape(expected.shape)
            assert got.dtype == expected.dtype, f"{name} of {what} is {got.dtype}"
            if expected.dtype == object:
                np.testing.assert_array_equal(got, expected, f"{name} of {what}")
            else:
                np.testing.assert_allclose(got, expected, 1e-5, 2e-5, err_msg=f"{name} of {what}")

    def ask(self, client, model):
        with self.prepared(client) as (send, read):
            return read(send(model))

    @contextmanager
    def prepared(self, client, card=None, misaligned=False):
        """Yields a function that sends it to a model, and one that reads the result.

        With a card, the tensors of numbers pass through CUDA shared memory, in and out.
        """
        inputs = as_inputs(client.api, self.inputs)
        outputs = [client.api.InferRequestedOutput(name) for name in self.expected]
        offset, readers = _MISALIGNED * misaligned, {}
        # No answer is a NaN, so one that was never written shows.
        blank = (cells if cells.dtype == object else np.full_like(cells, np.nan) for cells in self.expected.values())

        def read(result):
            return {
                name: readers[name]()[offset:].view(cells.dtype) if name in readers else result.as_numpy(name)
                for name, cells in self.expected.items()
            }

        with ExitStack() as regions:
            for tensor, cells in zip([*inputs, *outputs], [*self.inputs.values(), *blank], strict=True):
                if card is not None and cells.dtype != object:
                    name, content = tensor.name(), np.frombuffer(bytes(offset) + cells.tobytes(), np.uint8)
                    handle, readers[name] = regions.enter_context(card.region(name, content))
                    client.triton.register_cuda_shared_memory(name, handle, 0, len(content))
                    regions.callback(wait_until, partial(_unregisters, client, name), f"the server to let go of {name}")
                    tensor.set_shared_memory(name, cells.nbytes, offset)
            yield lambda model: client.triton.infer(model, inputs, outputs=outputs), read


def _unregisters(client, name):
    """Triton holds a region until a moment after it has answered."""
    try:
        client.triton.unregister_cuda_shared_memory(name)
    except InferenceServerException as error:
        if "in use" not in str(error):
            raise
        return False
    return True
