"""Turns a pipeline's Python into formulas, by following it on stand-ins for its rows."""
