"""Kernels for hashed categories. They serve the features stage, whichever compiled engine runs the trees."""
