"""The host that runs every model inside Triton's own process: a small C library, and the Python that it starts."""
