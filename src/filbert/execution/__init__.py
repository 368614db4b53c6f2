"""From a question about some rows, by way of a Program, to its answer."""
