"""The last step of every scoring kernel: from sums of leaves to margins and values."""
