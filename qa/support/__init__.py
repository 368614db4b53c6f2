"""Models and forests that the tests, the end-to-end tests and the GPU checks all use."""
