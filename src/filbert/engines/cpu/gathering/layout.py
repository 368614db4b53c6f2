"""What the gathering kernels are told of their sources."""

from typing import NamedTuple

UNREAD, FLOAT32, FLOAT64, INT32, INT64 = range(5)
ADDRESS, STRIDE, KIND = range(3)
COLUMN_WORDS = 3
"""A column is the address of its first cell, the bytes from each to the next, and their kind."""
BAND = 8
"""So many columns are transposed together."""


class Interpreter(NamedTuple):
    """Where CPython keeps what a list of numbers is made of."""

    header_words: int
    """The last is an object's type. Then comes a float's value, or a sequence's length."""
    tuple_words: int
    list_type: int
    tuple_type: int
    float_type: int
    int_type: int
    none: int
    read_int: int
    """The address of `PyLong_AsLongLongAndOverflow`."""
