"""What kernels are written in: vectors, pointers and byte shuffles for Numba. It knows nothing of forests."""
