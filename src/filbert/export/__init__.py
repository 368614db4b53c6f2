"""Writes a model as a file that a C library runs with no Python, and builds that library."""
