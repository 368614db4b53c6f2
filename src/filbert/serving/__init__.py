"""Finds a Triton server, gives it the `fil` backend, and looks after it while it runs."""
