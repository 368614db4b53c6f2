"""The lockstep walk, for a few wide rows and for large trees."""
