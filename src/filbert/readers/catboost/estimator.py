"""A fitted CatBoost object, as its own model file and Notes."""

import tempfile
from pathlib import Path
from typing import Any

from filbert.errors import UnsupportedModelError
from filbert.model import Task
from filbert.readers.catboost.document import transforms_margins, with_width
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
    data = _model_file(source)
    # A sum of models has no such attribute.
    if len(source.feature_names_) < (n_features := getattr(source, "n_features_in_", None) or 0):
        data = with_width(data, n_features)
    if is_classifier or (is_a(source, "CatBoostRegressor") and not _skips_its_link(source)):
        return Saved("catboost_json", data)
    # The plain CatBoost class and the ranker answer with raw scores, whatever the loss.
    return Saved("catboost_json", data, Notes(task=Task.REGRESSION, answers_margins=True))


def _skips_its_link(regressor: Any) -> bool:
    """A CatBoostRegressor goes by its own parameters, which lack the model's loss after `sum_models`."""
    is_raw = regressor._get_default_prediction_type() == "RawFormulaVal"
    return is_raw and transforms_margins(dict(regressor.get_metadata()))


def _model_file(source: Any) -> bytes:
    from catboost import CatBoostError

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.json"
        try:
            source.save_model(str(path), format="json")
        except CatBoostError as error:
            raise UnsupportedModelError(f"CatBoost cannot save it as JSON: {str(error).splitlines()[0]}") from error
        return path.read_bytes()
