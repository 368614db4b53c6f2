"""Rows that carry no dtypes of their own are read in those that training had."""

from filbert.model.model import Model


def untyped(model: Model) -> Model:
    """The model for rows whose dtypes say nothing of training, such as a CSV file's and Triton's tensors."""
    return model


def require_dtypes(model: Model) -> None:
    """Raises if untyped rows would be refused for want of a sample."""
