"""What a loaded model is, apart from any file format or device: features, an Ensemble, and answers."""

from filbert.model.answers import Adjustment, Answers, Decision, Isolation, Task
from filbert.model.categories import Categories
from filbert.model.features import Features
from filbert.model.model import Model

__all__ = ["Adjustment", "Answers", "Categories", "Decision", "Features", "Isolation", "Model", "Task"]
