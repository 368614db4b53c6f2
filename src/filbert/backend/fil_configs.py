"""A config that NVIDIA's FIL would load has clients that were written for FIL, so it is answered as FIL answers it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filbert.backend.files import find_model_file, has_config_from_add
from filbert.backend.like_fil import chosen_by_server
from filbert.backend.outputs import SHAP
from filbert.backend.parameters import parameter_texts
from filbert.backend.tensors import FLOATS, INPUT, OUTPUT
from filbert.errors import FilbertError
from filbert.readers.formats import HEAD_BYTES, MODEL_FILES, check_head

_DEFAULT_TYPE = "xgboost"
_MODEL_TYPES = (_DEFAULT_TYPE, "xgboost_json", "xgboost_ubj", "lightgbm", "treelite_checkpoint")
_BOOLEANS = ("is_classifier", "predict_proba", "xgboost_allow_unknown_field")


def as_answered(stated: Mapping[str, Any], folder: Path, version: Path) -> Mapping[str, Any]:
    """The config with `like_fil` set, if nobody has chosen and FIL would load it with this version of the model.

    It must be as its author wrote it: FIL completes nothing, and much that filbert has completed it would load.
    """
    texts = parameter_texts(stated)
    if "like_fil" in texts or chosen_by_server() is not None or not _has_fils_tensors(stated):
        return stated
    if any(texts.get(name, "true") not in ("true", "false") for name in _BOOLEANS):
        return stated
    like_fil = {**stated, "parameters": {**stated.get("parameters", {}), "like_fil": {"string_value": "true"}}}
    if "model_type" in texts:
        return like_fil if texts["model_type"] in _MODEL_TYPES else stated
    # `add` names no model_type, so FIL would load what it makes of a file in the default format.
    return like_fil if _is_of_default_type(like_fil, version) and not has_config_from_add(folder) else stated


def _has_fils_tensors(stated: Mapping[str, Any]) -> bool:
    inputs, outputs = stated.get("input", ()), stated.get("output", ())
    return (
        [declared.get("name") for declared in inputs] == [INPUT]
        and {declared.get("name") for declared in outputs} - {SHAP} == {OUTPUT}
        and all(declared.get("dims") and declared.get("data_type") == FLOATS[0] for declared in (*inputs, *outputs))
    )


def _is_of_default_type(config: Mapping[str, Any], version: Path) -> bool:
    try:
        path = find_model_file(config, version)
        if path.name == MODEL_FILES[_DEFAULT_TYPE]:
            return True
        with path.open("rb") as file:
            return (
                path.name == config.get("default_model_filename") and check_head(file.read(HEAD_BYTES)) == _DEFAULT_TYPE
            )
    except (FilbertError, OSError):
        # Whoever reads the model next says what is wrong with it.
        return False
