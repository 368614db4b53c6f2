"""An XGBoost file that MLflow or Spark would load into an estimator, which answers otherwise than a Booster."""

from filbert.errors import UnsupportedModelError
from filbert.model import Task
from filbert.readers.draft import Draft
from filbert.readers.notes import Notes, Saved


def estimator_notes(saved: Saved, draft: Draft, is_classifier: bool) -> Notes:
    """It stops at the best iteration, and its kind decides whether it answers with labels."""
    task, is_softmax = draft.answers.task, b"multi:softmax" in saved.data
    if is_classifier and task is Task.REGRESSION and draft.answers.n_outputs > 1:
        raise UnsupportedModelError("it is a classifier of several outputs whose objective is for regression")
    if is_classifier == (task is not Task.REGRESSION) or is_softmax:
        new_task = None
    else:
        new_task = Task.BINARY if is_classifier else Task.REGRESSION
    return Notes(
        task=new_task,
        iteration_limit=None if draft.best_rounds is None else "best",
        missing_value=saved.notes.missing_value,
    )
