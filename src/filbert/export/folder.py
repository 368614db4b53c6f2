"""Writes the folder: the model's file, the library and its header."""

import pickle
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from filbert.engines.cpu.native.library import running_set
from filbert.engines.cpu.native.sources import PACKAGE
from filbert.engines.cpu.plans import Address
from filbert.errors import ConfigError, EngineError, UnsupportedModelError
from filbert.execution.questions import Question
from filbert.explanations import ReasonPicker
from filbert.export.contents import pack_contents
from filbert.export.image import image_of
from filbert.export.library import HEADER, build_id, built_sets, find_library
from filbert.model import Model
from filbert.model.answers import Threshold
from filbert.model.forests import check_explainable, forests_in, with_features
from filbert.model.untyped_rows import require_dtypes, untyped
from filbert.tables.writers import replacing

MODEL_FILE = "model.filbert"
USUAL_REASONS = 10
_DOUBLES = np.dtype(np.float64)


def export_model(
    model: Model, folder: Path, threshold: float | None = None, needs_reasons: bool = False, **reasons: Any
) -> str | None:
    """Says why the model gives no reasons, if it does not. `reasons` are a ReasonPicker's, whose `k` is the most."""
    require_dtypes(model)
    if any(forest.features.coder_of_input is None for forest in forests_in(model)):
        raise UnsupportedModelError(
            "the model's file does not say which columns hold its categories; give --sample, a Parquet file of "
            "training rows with their categorical dtypes"
        )
    if len(set(model.features.column_names)) < len(model.features.column_names):
        model = with_features(model, names=None)
    if not model.members and model.features.derivation is None and (folded := untyped(model)).features.cast is None:
        # Its thresholds now do the rounding, and so its numbers need none.
        coded, dtypes = model.features.coder_of_input or {}, model.features.dtypes or ()
        model = with_features(folded, dtypes=tuple(own if at in coded else _DOUBLES for at, own in enumerate(dtypes)))
    answers, sets = model.answers, built_sets()
    classes = Question("classes", answers.decision_for(threshold), gives=_DOUBLES)
    if threshold is not None and not (answers.classes and isinstance(classes.detail, Threshold)):
        raise ConfigError("--threshold needs a classifier with two classes")
    questions: list[Question | str] = [
        Question("values", gives=_DOUBLES),
        classes if answers.classes else f"the model has no classes, since it is for {answers.task.value}",
        _reasons(model, reasons, needs_reasons),
    ]
    files: dict[str, bytes | bytearray] = {path.name: path.read_bytes() for path in (find_library(), HEADER)}
    files[MODEL_FILE] = image_of([_packed_for(name, model, questions) for name in sets], build_id(sets))
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        # A running program may have the old library mapped, which writing over it would crash.
        with replacing(folder / name) as file:
            file.write(content)
    return questions[2] if isinstance(questions[2], str) else None


def _reasons(model: Model, chosen: dict[str, Any], are_needed: bool) -> Question | str:
    usual: dict[str, Any] = {"k": USUAL_REASONS, "direction": "up", "toward": None, "target": None}
    try:
        check_explainable(model)
        return Question("reasons", ReasonPicker(model, **usual | chosen), gives=_DOUBLES)
    except (ConfigError, UnsupportedModelError) as error:
        if are_needed:
            raise
        cause = (
            "it has several targets; give --reasons K and --reason-target N"
            if isinstance(error, ConfigError)
            else error
        )
        return f"the model was exported without reasons: {cause}"


def _packed_for(name: str, model: Model, questions: Sequence[Question | str]) -> Address:
    if name == running_set().name:
        return pack_contents(model, questions)
    # From there, Python finds these very sources before any that are installed.
    command = [sys.executable, "-m", "filbert.export.packer", name]
    done = subprocess.run(command, input=pickle.dumps((model, questions)), capture_output=True, cwd=PACKAGE.parent)
    if done.returncode:
        raise EngineError(f"the model cannot be packed for {name}: {done.stderr.decode(errors='replace')[-500:]}")
    return pickle.loads(done.stdout)
