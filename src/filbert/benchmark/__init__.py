"""Side-by-side timing, for `filbert bench` and the project's own benchmarks."""
