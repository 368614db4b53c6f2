"""The `fil` backend. Only `model`, `batching` and `stub` import Triton's module; the rest works without a server."""
