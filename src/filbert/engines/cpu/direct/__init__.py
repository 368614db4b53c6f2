"""The entry that a native host calls: it picks the walk or the bit-sliced kernel as the engine would."""
