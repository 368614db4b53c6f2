"""The model file formats: their names, and how their content tells them apart."""

import re

from filbert.errors import ConfigError, ModelError, UnsupportedModelError
from filbert.readers.catboost import binary as catboost_binary
from filbert.readers.catboost import document as catboost_json
from filbert.readers.draft import Draft
from filbert.readers.lightgbm import text as lightgbm_text
from filbert.readers.treelite import checkpoint
from filbert.readers.xgboost import document as xgboost_document
from filbert.readers.xgboost import legacy as xgboost_legacy

MODEL_FILES = {
    "xgboost": "xgboost.model",
    "xgboost_json": "xgboost.json",
    "xgboost_ubj": "xgboost.ubj",
    "lightgbm": "model.txt",
    "treelite_checkpoint": "checkpoint.tl",
    "catboost_json": "catboost.json",
    "catboost": "catboost.cbm",
}
"""Each `model_type`, and the name of its file in a Triton version folder."""

HEAD_BYTES = 4096

_READERS = {
    "xgboost": xgboost_legacy.read_legacy,
    "xgboost_json": xgboost_document.read_json,
    "xgboost_ubj": xgboost_document.read_ubjson,
    "lightgbm": lightgbm_text.read_text,
    "treelite_checkpoint": checkpoint.read_checkpoint,
    "catboost_json": catboost_json.read_json,
    "catboost": catboost_binary.read_binary,
}
_BOM = rb"(\xef\xbb\xbf)?"
_JSON = "json"
_SIGNATURES = (
    (catboost_binary.SIGNATURE, "catboost"),
    (_BOM + rb"\s*tree\r?\n", "lightgbm"),
    (_BOM + rb'\s*\{\s*"', _JSON),
    (rb"\{[LlIiU]\x00{0,7}[^\x00][A-Za-z]{3}", "xgboost_ubj"),
    # 136 bytes of parameters, then the objective's name and the booster's, each after its length.
    (rb"(binf)?.{136}.\x00{7}[\w:]*.\x00{7}(gbtree|dart|gblinear)", "xgboost"),
    # Three parts of a version, then the types of thresholds and leaves.
    (rb"[\x01-\x20]\x00{3}.\x00{3}.\x00{3}[\x01-\x03]{2}", "treelite_checkpoint"),
)
_UNPICKLE = "load it yourself and pass the estimator, or pass pickle=True (--pickle on the command line)"
_REFUSALS = (
    (rb"\x80[\x02-\x05]|ccopy_reg\n", f"it is a pickle or joblib file, and opening one runs code: {_UNPICKLE}"),
    (
        rb"\x1f\x8b|\x78[\x01\x5e\x9c\xda]|BZh|\xfd7zXZ|\x04\x22\x4d\x18|\x5d\x00\x00|PK\x03\x04",
        f"it is compressed: unpack it, or store it with filbert add; if joblib wrote it, {_UNPICKLE}",
    ),
    (rb'booster\[0\]|0:\[|\[\s*\{\s*"nodeid"', "it is a dump of XGBoost trees: save the model with save_model"),
    (rb"version https://git-lfs", "it is a Git LFS pointer: fetch the model with git lfs pull"),
)


def check_head(head: bytes) -> str:
    """The kind of file that starts so. Refuses anything else before the rest of it is read."""
    for signature, kind in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            return kind
    for signature, reason in _REFUSALS:
        if re.match(signature, head):
            raise UnsupportedModelError(reason)
    if not head:
        raise ModelError("it is empty")
    raise ModelError("it is damaged, or is not an XGBoost, LightGBM, CatBoost or Treelite model file")


def identify(data: bytes) -> str:
    """The `model_type` of a file's content."""
    kind = check_head(data[:HEAD_BYTES])
    if kind != _JSON:
        return kind
    key = re.search(rb'"(learner|features_info|tree_structure|max_feature_idx)"\s*:', data)
    if key is None:
        raise ModelError("it is cut short, or is JSON that neither XGBoost's nor CatBoost's save_model wrote")
    if key[1] not in (b"learner", b"features_info"):
        raise UnsupportedModelError(
            "it is LightGBM's JSON dump, which LightGBM cannot load either: save the model with save_model"
        )
    return "xgboost_json" if key[1] == b"learner" else "catboost_json"


def check_model_type(stated: str | None, found: str) -> None:
    """One library's formats may stand for each other, since XGBoost itself has saved them under any name."""
    if stated is None:
        return
    if stated not in MODEL_FILES:
        raise ConfigError(f"model_type is {stated!r}; expected one of {', '.join(MODEL_FILES)}")
    if stated.partition("_")[0] != found.partition("_")[0]:
        raise ConfigError(f"model_type is {stated!r}, but the model is {found!r}")


def parse(model_type: str, data: bytes) -> Draft:
    return _READERS[model_type](data)
