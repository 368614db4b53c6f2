"""From a file or a fitted object to a Forest."""

from collections.abc import Mapping
from typing import Any

from filbert.forest import Forest
from filbert.model.categories import UnseenOption
from filbert.readers import read_model
from filbert.readers.notes import IterationLimit
from filbert.sources import open_source


def load(
    source: Any,
    engine: str = "auto",
    threads: int | None = None,
    *,
    device: int | None = None,
    iteration_limit: IterationLimit | None = None,
    missing_value: float | None = None,
    unseen: UnseenOption | None = None,
    pickle: bool = False,
    sample: Any = None,
    background: Any = None,
    groups: Mapping[str, Any] | None = None,
) -> Forest:
    """Load a file, folder or archive, a `treelite.Model`, or a fitted booster, estimator, pipeline or wrapper.

    engine: "gpu", "cpu", "numpy", or "auto" for the first of those that starts. A named one never falls back.
    threads: the most that the CPU engine uses for one call; by default, the cores this process may use.
    device: the GPU engine's card; by default, CuPy's current one.
    iteration_limit: use only this many boosting rounds, those up to the "best" one, or "all".
    missing_value: a value that means missing, as NaN always does.
    unseen: whether a category that training never saw is an "error" or "missing"; by default, as the library has it.
    pickle: also open pickle and joblib files, alone or in a folder or archive. That runs the code in them.
    sample: rows as training saw them. They give each column's dtype, and the model is checked on them.
    background: the rows that SHAP values and reasons are measured against; by default, those of training.
    groups: the names of reasons, each with the columns whose SHAP values it sums.
    """
    model = read_model(
        open_source(source, pickle=pickle),
        iteration_limit=iteration_limit,
        missing_value=missing_value,
        unseen=unseen,
        sample=sample,
        background=background,
        groups=groups,
    )
    return Forest(model, engine, threads, device)
