"""What `filbert compare` finds out about two models, from the models themselves and from a file of rows.

Each model reads the file for itself, a batch at a time, and only tallies of a fixed size are kept.
"""
