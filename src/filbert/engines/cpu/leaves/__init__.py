"""Leaf values as the scoring kernels add them: a leaf's values lie together, and join a row's sums as vectors."""
