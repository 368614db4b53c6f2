"""Drift: how far the rows that a model is sent have moved from its sample, column by column."""
