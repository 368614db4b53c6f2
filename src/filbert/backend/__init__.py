"""The `fil` backend. Only `isolated` imports Triton's module; the rest works without a server."""
