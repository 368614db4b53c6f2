"""The lockstep walk, for few rows and for very large trees."""
