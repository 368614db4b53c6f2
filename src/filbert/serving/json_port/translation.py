"""Between rows of JSON and one version's tensors, which travel in Triton's binary form.

For one row, parsing and writing the JSON around the tensors would take longer than all the rest. So that is cached.
"""

import json
import math
import re
from array import array
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import quote

from filbert.backend.listing import CLASS_INDEXES, VersionListing
from filbert.backend.tensors import STRING
from filbert.backend.texts import split_texts
from filbert.serving.json_port.matrices import MatrixWriter

_TEXT = "BYTES"
_TYPE_CODES = {"FP32": "f", "FP64": "d", "INT32": "i", "INT64": "q"}
_NOT_FINITE = re.compile(r"nan|-?inf")
_CACHED = 4096


class Translator:
    def __init__(self, name: str, version: int, listing: VersionListing) -> None:
        self.name, self.version, self.listing = name, version, listing
        self.path = f"/v2/models/{quote(name, safe='')}/versions/{version}/infer"
        self._labels = [list(map(json.dumps, own)) for own in listing["labels"]]
        self._head = lru_cache(_CACHED)(self._request_head)

    @cached_property
    def _writer(self) -> MatrixWriter:
        return MatrixWriter(self.listing)

    def request(self, rows: list[bytes]) -> tuple[bytes, bytes]:
        """Its JSON, and the tensor that follows. Raises RowError."""
        if self.listing["data_type"] == STRING:
            data = b"".join([len(row).to_bytes(4, "little") + row for row in rows])
        else:
            data = self._writer.packed(rows)
        return self._head(len(rows), len(data)), data

    def results(self, head: bytes, body: bytes, n_rows: int) -> list[str]:
        """Each row's, as JSON."""
        tensors = {}
        for name, type_code, place, width in _layout(head, n_rows):
            cells = array(type_code, body[place]).tolist() if type_code else split_texts(body[place], n_rows * width)
            tensors[name] = [cells] if n_rows == 1 else [cells[at : at + width] for at in range(0, len(cells), width)]
        scores, *reasons = map(tensors.__getitem__, self.listing["outputs"])
        return list(
            map(self._result, scores, tensors[CLASS_INDEXES] if self.listing["asks_for_classes"] else scores, *reasons)
        )

    def _request_head(self, n_rows: int, n_bytes: int) -> bytes:
        listing = self.listing
        tensor = {
            "name": listing["input"],
            "datatype": _TEXT if listing["data_type"] == STRING else listing["data_type"].removeprefix("TYPE_"),
            "shape": [n_rows] * listing["has_row_axis"] + listing["row_dims"],
            "parameters": {"binary_data_size": n_bytes},
        }
        outputs = [{"name": name, "parameters": {"binary_data": True}} for name in listing["outputs"]]
        parameters = dict.fromkeys(["binary_data_output", *[CLASS_INDEXES] * listing["asks_for_classes"]], True)
        return json.dumps({"inputs": [tensor], "outputs": outputs, "parameters": parameters}).encode()

    def _result(self, row: Any, classes: Any, names: Sequence[Any] = (), values: Sequence[Any] = ()) -> str:
        labels = [own[int(index)] for own, index in zip(self._labels, classes, strict=False)]
        label = f"[{', '.join(labels)}]" if len(labels) > 1 else labels[0] if labels else "null"
        pairs = zip(names, values, strict=True)
        reasons = ", ".join(
            [f'{{"name": {_quoted(name)}, "value": {_numbers(value)}}}' for name, value in pairs if name]
        )
        score = _numbers(row if self.listing["score_dims"] else row[0])
        return f'{{"score": {score}, "label": {label}, "reasons": [{reasons}], "version": {self.version}}}'


@lru_cache(_CACHED)
def _layout(head: bytes, n_rows: int) -> list[tuple[str, str, slice, int]]:
    """Each tensor's name, its `array` type or none for text, its place after the JSON, and its cells in a row."""
    tensors, start = list[tuple[str, str, slice, int]](), 0
    for output in json.loads(head)["outputs"]:
        name = CLASS_INDEXES if any(output["name"] == each[0] for each in tensors) else output["name"]
        place = slice(start, start := start + output["parameters"]["binary_data_size"])
        tensors.append((name, _TYPE_CODES.get(output["datatype"], ""), place, math.prod(output["shape"]) // n_rows))
    return tensors


@lru_cache(_CACHED)
def _quoted(text: bytes) -> str:
    return json.dumps(text.decode())


def _numbers(value: float | list[float]) -> str:
    """JSON has only finite ones."""
    return _NOT_FINITE.sub("null", text) if "n" in (text := repr(value)) else text
