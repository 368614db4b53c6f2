"""`Counters.derive` as a kernel. It serves the features stage, whichever compiled engine runs the trees."""
