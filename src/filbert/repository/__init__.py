"""Triton model repositories on disk: adding to them, and checking them without a server."""
