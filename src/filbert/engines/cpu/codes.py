"""All that kernels take from outside this package. The library is keyed on these values, wherever they come from."""

from filbert.engines.protocol import MARGIN, PAIR, VALUE
from filbert.model.links import Link

__all__ = ["MARGIN", "PAIR", "VALUE", "Link"]
