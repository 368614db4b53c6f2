"""The shortest way from Python to a kernel and back, for one row of a matrix."""
