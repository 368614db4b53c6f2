"""LightGBM's text format, and its fitted objects."""
