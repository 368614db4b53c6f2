"""A fitted CatBoost object, as its own model file and Notes."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from filbert.errors import UnsupportedModelError
from filbert.model import Task
from filbert.readers.catboost.binary import WIDTH_KEY, has_categories
from filbert.readers.catboost.document import with_width
from filbert.readers.catboost.outputs import transforms_margins
from filbert.readers.estimators import check_fitted, check_not_overridden, is_a
from filbert.readers.notes import Notes, Saved


def capture(source: Any) -> Saved:
    check_not_overridden(source, "catboost", "CatBoost")
    check_fitted(source, "CatBoost", "is_fitted")
    for kind, features in (
        ("text", source.get_text_feature_indices()),
        ("embedding", source.get_embedding_feature_indices()),
    ):
        if features:
            raise UnsupportedModelError(f"CatBoost's {kind} features are not supported")
    is_classifier = is_a(source, "CatBoostClassifier")
    if is_classifier and not isinstance(source.get_params().get("loss_function", ""), str) and not len(source.classes_):
        raise UnsupportedModelError("with this custom loss and eval_metric, CatBoost has kept no classes")
    model_type, data = _model_file(source)
    if is_classifier or (is_a(source, "CatBoostRegressor") and not _skips_its_link(source)):
        return Saved(model_type, data)
    # The plain CatBoost class and the ranker answer with raw scores, whatever the loss.
    return Saved(model_type, data, Notes(task=Task.REGRESSION, answers_margins=True))


def _skips_its_link(regressor: Any) -> bool:
    """A CatBoostRegressor goes by its own parameters, which lack the model's loss after `sum_models`."""
    is_raw = regressor._get_default_prediction_type() == "RawFormulaVal"
    return is_raw and transforms_margins(dict(regressor.get_metadata()))


def _model_file(source: Any) -> tuple[str, bytes]:
    """JSON where that will do. It is slow for counters, mixes some of them up, and cannot hold an infinite border."""
    # A sum of models has no such attribute.
    n_features = getattr(source, "n_features_in_", None) or 0
    has_dropped = len(source.feature_names_) < n_features
    if not (source.get_cat_feature_indices() and has_categories(_saved(source, "cbm"))):
        with suppress(UnsupportedModelError):
            data = _saved(source, "json")
            return "catboost_json", with_width(data, n_features) if has_dropped else data
    if has_dropped:
        source = source.copy()
        source.get_metadata()[WIDTH_KEY] = str(n_features)
    return "catboost", _saved(source, "cbm")


def _saved(source: Any, form: str) -> bytes:
    from catboost import CatBoostError

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model"
        try:
            source.save_model(str(path), format=form)
        except CatBoostError as error:
            raise UnsupportedModelError(f"CatBoost cannot save it: {str(error).splitlines()[0]}") from error
        return path.read_bytes()
