"""From rows to their classes in one call."""
