"""Treelite checkpoints."""
