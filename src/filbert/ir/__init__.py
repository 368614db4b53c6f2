"""The Program: the one form in which every model is run."""
