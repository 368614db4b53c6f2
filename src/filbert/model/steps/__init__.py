"""The steps of a pipeline, as data: each feature that a split reads is one input and a list of operations."""
