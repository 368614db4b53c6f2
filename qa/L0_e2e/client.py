"""One way to call the server with `tritonclient`, over either protocol."""

from contextlib import contextmanager

import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

PROTOCOLS = {"http": tritonclient.http, "grpc": tritonclient.grpc}


def as_inputs(api, arrays):
    return [
        api.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]


class Client:
    def __init__(self, api, triton):
        self.api, self.triton = api, triton

    def infer(self, model, rows, outputs=(), version="", name="input__0", **other_inputs):
        """Every output that the response holds, by name."""
        inputs = as_inputs(self.api, {name: rows} | other_inputs)
        requested = [self.api.InferRequestedOutput(output) for output in outputs] or None
        result = self.triton.infer(model, inputs, model_version=version, outputs=requested)
        response = result.get_response() if self.api is tritonclient.http else result.get_response(as_json=True)
        return {output["name"]: result.as_numpy(output["name"]) for output in response["outputs"]}

    def predict(self, model, rows, **options):
        return self.infer(model, rows, ["output__0"], **options)["output__0"]


@contextmanager
def connect(server, protocol="grpc"):
    api = PROTOCOLS[protocol]
    with api.InferenceServerClient(server.http_url if protocol == "http" else server.grpc_url) as triton:
        yield Client(api, triton)
