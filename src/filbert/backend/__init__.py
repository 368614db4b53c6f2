"""The `fil` backend. `native` and `isolated` host it in Triton; the rest is common to both, and needs no server."""
