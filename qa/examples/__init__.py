"""The example models: how each is trained and configured, and what its training library answers.

Nothing here imports filbert, so tests can hold filbert to it.
"""

from qa.examples.catalogue import EXAMPLES
from qa.examples.repositories import CPU_REPOSITORY, GPU_REPOSITORY, ROOT, Example, load_example

__all__ = ["CPU_REPOSITORY", "EXAMPLES", "GPU_REPOSITORY", "ROOT", "Example", "load_example"]
