"""The bit-sliced kernel, for many rows."""
