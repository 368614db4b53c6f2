"""What `filbert serve` tells the JSON port's workers, and the limits that they keep."""

from typing import TypedDict

MAX_BODY_BYTES = 1 << 24
MAX_ROWS = 100_000


class JsonPortSettings(TypedDict):
    listener: int
    """An inherited descriptor."""
    triton_address: str
    triton_port: int | None
    """Of its HTTP endpoint. A private one has a socket's path, and no port."""
    roll_call: str
    keys: dict[str, dict[str, str]]
    """For each API that Triton restricts, the header that it asks for."""
    shadows: list[tuple[str, str, str]]
    """A model, its candidate, and the file that both their answers go to."""
