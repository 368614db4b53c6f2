"""skops files, which rebuild an estimator from data and from the types that they name.

skops itself trusts NumPy's arrays and scikit-learn's estimators. What else is trusted is fixed here, never by the file,
and each name only in the role given: a Booster may be restored from its state, but never called.
"""

import io
import json
import re
import zipfile
from collections.abc import Mapping
from typing import Any

from filbert.errors import ModelError, UnsupportedModelError
from filbert.readers.estimators import installed_release
from filbert.sources.archives import check_unpacked

SCHEMA = "schema.json"

_OLDEST = (0, 13)
"""Earlier releases can be led past their own checks."""
_TRUSTED = {
    "ObjectNode": (
        r"lightgbm\.(basic\.Booster|sklearn\.LGBM(Classifier|Regressor|Ranker))",
        r"xgboost\.(core\.Booster|sklearn\.XGB(RF)?(Classifier|Regressor|Ranker))",
        r"catboost\.core\.CatBoost(Classifier|Regressor|Ranker)?",
        r"imblearn\.pipeline\.Pipeline",
        r"imblearn\.over_sampling\._random_over_sampler\.RandomOverSampler",
        r"imblearn\.under_sampling\._prototype_selection\._random_under_sampler\.RandomUnderSampler",
        r"sklearn\._loss\.link\.(Interval|(Identity|Log|Logit|HalfLogit)Link|MultinomialLogit)",
        r"sklearn\._loss\.loss\.(AbsoluteError|HalfSquaredError|(Half[A-Z][a-z]+|Exponential|Huber|Pinball)Loss)",
        r"sklearn\.calibration\._(CalibratedClassifier|SigmoidCalibration|TemperatureScaling)",
        r"sklearn\.compose\._column_transformer\.make_column_selector",
        r"sklearn\.ensemble\._hist_gradient_boosting\.(binning\._BinMapper|predictor\.TreePredictor)",
        r"sklearn\.metrics\._scorer\._(Curve|Multimetric|Passthrough)?Scorer",
        r"sklearn\.model_selection\._split\.((Repeated)?(Stratified)?(Group)?(KFold|ShuffleSplit)|TimeSeriesSplit)",
        r"sklearn\.utils\._metadata_requests\.(Method)?MetadataRequest",
    ),
    "DictNode": (r"collections\.OrderedDict", r"sklearn\.utils\._bunch\.Bunch"),
    "TypeNode": (r"collections\.OrderedDict",),
    "DTypeNode": (r"numpy\.dtype",),
    "TreeNode": (r"sklearn\.tree\._tree\.Tree",),
    # HistGradientBoosting keeps a partial of check_array; searches and selectors keep what they scored with.
    "PartialNode": (r"functools\.partial",),
    "FunctionNode": (
        r"sklearn\.utils\.validation\.check_array",
        r"sklearn\.metrics\._(classification|ranking|regression)\.[a-z]\w*_(score|loss|error)",
        r"sklearn\.feature_selection\._univariate_selection\.(chi2|[fr]_(classif|regression))",
        r"sklearn\.feature_selection\._mutual_info\.mutual_info_(classif|regression)",
    ),
}


def is_skops(files: Mapping[str, bytes]) -> bool:
    return b'"_skops_version"' in files.get(SCHEMA, b"")


def load(files: Mapping[str, bytes], trusts_all: bool) -> Any:
    skops = _skops()
    roles = _roles(files)
    # Stored anew, so that skops reads just the bytes that have been held to the limits.
    with zipfile.ZipFile(stored := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    data = stored.getvalue()
    try:
        needed = skops.get_untrusted_types(data=data)
        refused = [name for name in needed if not trusts_all and not _is_trusted(name, roles.get(name, set()))]
        estimator = None if refused else skops.loads(data, trusted=needed)
    except ImportError as error:
        raise ModelError(f"it needs the library that trained it to be installed: {error}") from error
    except Exception as error:  # Each library raises errors of its own for a state that it cannot restore.
        raise ModelError(f"it is not a readable skops file: {error!r:.300}") from error
    if refused:
        raise UnsupportedModelError(
            f"it is a skops file that names {', '.join(map(repr, refused)):.600}, which could run code; "
            "if you trust it, pass pickle=True (--pickle on the command line)"
        )
    return estimator


def _skops() -> Any:
    advice = "it is a skops file, which takes skops 0.13 or later: pip install 'filbert[skops]'"
    try:
        import skops.io
    except ImportError as error:
        raise ModelError(advice) from error
    if installed_release("skops") < _OLDEST:
        raise ModelError(advice)
    return skops.io


def _roles(files: Mapping[str, bytes]) -> dict[str, set[str]]:
    """The loaders that the schema uses each type with. Also holds the arrays that it names to the limit."""
    roles: dict[str, set[str]] = {}
    arrays: list[tuple[Any, str]] = []

    def note(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(node.get("__loader__"), str):
            roles.setdefault(f"{node['__module__']}.{node['__class__']}", set()).add(node["__loader__"])
            arrays.extend([(node.get("__id__") or object(), node["file"])] if "file" in node else [])
        return node

    json.loads(files[SCHEMA], object_hook=note)
    # skops writes a file for each array, but would read one again for every object that names it.
    check_unpacked(sum(len(files[name]) for _, name in set(arrays)), 2 * sum(map(len, files.values())))
    return roles


def _is_trusted(name: str, loaders: set[str]) -> bool:
    return bool(loaders) and all(
        any(re.fullmatch(pattern, name) for pattern in _TRUSTED.get(loader, ())) for loader in loaders
    )
