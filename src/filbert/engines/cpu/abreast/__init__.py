"""Trees abreast, each in a lane of a vector: for few rows and narrow ones."""
