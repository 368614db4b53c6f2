"""The files that `filbert predict` reads and writes, a batch of rows at a time. Arrow does the parsing."""
