"""The example models: how each is trained and configured, and what its training library answers.

No answer here comes from filbert, so tests can hold filbert to them.
"""

from qa.examples.catalogue import EXAMPLES
from qa.examples.raw_columns import RECORD_EXAMPLES
from qa.examples.repositories import CPU_REPOSITORY, GPU_REPOSITORY, ROOT, Example, load_estimator, load_example

__all__ = [
    "CPU_REPOSITORY",
    "EXAMPLES",
    "GPU_REPOSITORY",
    "RECORD_EXAMPLES",
    "ROOT",
    "Example",
    "load_estimator",
    "load_example",
]
