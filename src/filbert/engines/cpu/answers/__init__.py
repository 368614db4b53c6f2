"""From rows to a finished answer in one call: classes, or values in the form and type that a server declares."""
