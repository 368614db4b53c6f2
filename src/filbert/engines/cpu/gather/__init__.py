"""Rows that are not yet a matrix of floats in C order, copied into one."""
