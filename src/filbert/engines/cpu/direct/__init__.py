"""The entry that a native host calls: it picks the kernel as the engine would."""
