"""The stated limits. Each lies far above real use and keeps every index inside 32 bits."""

MAX_MODEL_BYTES = 8 << 30
MAX_NODES = 250_000_000
MAX_DEPTH = 10_000
MAX_FEATURES = 1 << 24
MAX_OUTPUTS = 1 << 16
MAX_LEAF_VALUES = 1 << 30
MAX_CATEGORY = (1 << 31) - 1
