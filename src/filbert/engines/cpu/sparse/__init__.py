"""Sparse rows, read only in the columns that splits read."""
