"""The folder that `xgboost.spark` saves: the booster's JSON in lines of text, and the params that it predicts with."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filbert.errors import ModelError, UnsupportedModelError
from filbert.model import limits
from filbert.model.assembly import require
from filbert.readers.formats import parse
from filbert.readers.notes import Saved, with_options
from filbert.readers.sources import check_size
from filbert.sources.files import named_in, read_description
from filbert.sources.xgboost import estimator_notes

_MODELS = ("SparkXGBClassifierModel", "SparkXGBRegressorModel", "SparkXGBRankerModel")
_SEARCHES = ("CrossValidatorModel", "TrainValidationSplitModel")


@dataclass(frozen=True)
class _Stage:
    folder: Path
    kind: str
    params: dict[str, Any]


def is_model(folder: Path) -> bool:
    return bool(_parts(folder / "metadata"))


def open_model(folder: Path, pickle: bool) -> Saved:
    stages = _stages(folder)
    require(bool(stages), "its Spark pipeline has no stages")
    *steps, last = stages
    if last.kind in ("XGBoostClassificationModel", "XGBoostRegressionModel", "XGBoostRankerModel"):
        raise UnsupportedModelError(
            f"it is from XGBoost4J, whose folders are not read; name the file in {last.folder / 'data'}, "
            f"and give its missing value ({last.params.get('missing', 'NaN')!s:.30}) as an option"
        )
    assembler = steps.pop(0) if steps and steps[0].kind == "VectorAssembler" else None
    if steps or last.kind not in _MODELS:
        raise UnsupportedModelError(
            f"Spark's {[*steps, last][0].kind:.80} is not supported there; "
            "expected one XGBoost model, alone or after a VectorAssembler"
        )
    return _read_model(last, assembler)


def _parts(folder: Path) -> list[Path]:
    return sorted((path for path in folder.glob("part-*") if path.is_file()), key=lambda path: path.name)


def _stages(folder: Path) -> list[_Stage]:
    """With pipelines and searches opened up."""
    require(is_model(folder), f"{folder.name} lacks Spark's metadata")
    metadata = json.loads(read_description(_parts(folder / "metadata")[0]))
    kind, params = metadata["class"].rpartition(".")[2], metadata.get("defaultParamMap", {}) | metadata["paramMap"]
    if kind in _SEARCHES:
        return _stages(named_in(folder, "bestModel"))
    if kind != "PipelineModel":
        return [_Stage(folder, kind, params)]
    digits = len(str(len(params["stageUids"])))
    names = (f"stages/{number:0{digits}}_{uid:s}" for number, uid in enumerate(params["stageUids"]))
    return [stage for name in names for stage in _stages(named_in(folder, name))]


def _read_model(model: _Stage, assembler: _Stage | None) -> Saved:
    parts, params = _parts(model.folder / "model"), model.params
    require(bool(parts), "it lacks the folder 'model', or that holds no parts")
    for part in parts:
        check_size(part, part.name, limits.MAX_MODEL_BYTES // len(parts))
    saved = Saved("xgboost_json", b"".join(line for part in parts for line in part.read_bytes().splitlines()))
    draft = parse(saved.model_type, saved.data)
    notes = estimator_notes(saved, draft, is_classifier="Classifier" in model.kind)

    if column := params.get("base_margin_col"):
        raise UnsupportedModelError(
            f"Spark starts each row from its column {column!r:.60}; name the file in {model.folder / 'model'}, "
            f"give its missing value ({params.get('missing', 'NaN')!s:.30}) as an option, "
            "and pass that column as base_margin"
        )
    first, rounds = params.get("iteration_range") or (0, 0)
    if first or params.get("ntree_limit"):
        raise UnsupportedModelError("Spark's ntree_limit, or an iteration_range that starts past 0, is not supported")
    notes = with_options(notes, rounds or None, params.get("missing"))

    names = params.get("features_cols")
    if not names and assembler is not None:
        if assembler.params["outputCol"] != params["featuresCol"]:
            raise ModelError("its VectorAssembler does not feed its model")
        # A column that is itself a vector makes the model wider than the list of names.
        if len(names := assembler.params["inputCols"]) != draft.features.n_inputs:
            raise UnsupportedModelError(
                f"its VectorAssembler makes {draft.features.n_inputs} features of {len(names)} columns; "
                f"name {model.folder}, which takes the assembled rows"
            )
    return replace(saved, notes=replace(notes, feature_names=tuple(names) if names else None))
