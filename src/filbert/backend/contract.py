"""What a config promises its clients, once it is known to agree with its model."""

import math
import re
from dataclasses import dataclass

from filbert.backend.parameters import Parameters
from filbert.backend.tensors import RECORDS, Shape, squeezed

MAX_REQUEST_BYTES = 1 << 30
"""The most that one request's input and the outputs it asks for may hold together."""


@dataclass(frozen=True)
class Tensor:
    name: str
    role: str
    """Its standard name. Only the main input, the main output and columns go by another."""
    data_type: str
    row_shape: Shape

    @property
    def row_size(self) -> int:
        return math.prod(self.row_shape)

    @property
    def row_bytes(self) -> int:
        return self.row_size * (4 if self.data_type.endswith("32") else 8)


@dataclass(frozen=True)
class Contract:
    parameters: Parameters
    input: Tensor
    """The matrix, or the records."""
    columns: tuple[Tensor, ...]
    base_margin: Tensor | None
    outputs: tuple[Tensor, ...]
    has_row_axis: bool
    """False where `max_batch_size` is 0 and the input's dims describe a single row."""
    forwarded_headers: tuple[re.Pattern[str], ...] = ()
    """The server's patterns for the headers that it turns into a request's parameters."""
    may_ask_for_classes: bool = False
    """Whether a request may have the parameter `listing.CLASS_INDEXES`."""

    @property
    def takes_records(self) -> bool:
        return self.input.role == RECORDS

    @property
    def precision(self) -> str:
        """The data type of the rows' numbers."""
        return "TYPE_FP64" if self.takes_records else self.input.data_type

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.input, *self.columns, *filter(None, [self.base_margin]))

    @property
    def input_row_bytes(self) -> int:
        return sum(tensor.row_bytes for tensor in (self.input, *self.columns))

    def response_shape(self, tensor: Tensor) -> Shape:
        return squeezed(tensor.row_shape) if self.parameters.like_fil else tensor.row_shape
