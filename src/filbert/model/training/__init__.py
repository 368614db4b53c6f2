"""The dtypes that a model was trained on: how they are found, and how rows that have none are read in them."""
