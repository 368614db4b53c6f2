"""What the gathering kernel is told of its sources."""

UNREAD, FLOAT32, FLOAT64, INT32, INT64 = range(5)
ADDRESS, STRIDE, KIND = range(3)
COLUMN_WORDS = 3
"""A column is the address of its first cell, the bytes from each to the next, and their kind."""
BAND = 8
"""So many columns are transposed together."""
