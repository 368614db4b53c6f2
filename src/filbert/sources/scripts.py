"""The serving code that may lie beside a model. It is never run, so it must do nothing but load the model."""

import ast
import re
from pathlib import Path

from filbert.errors import UnsupportedModelError
from filbert.sources.files import read_description

_HOOKS = re.compile(
    # SageMaker takes a hook that is defined, assigned or imported.
    rb"^((async +)?def +|from +[\w.]+ +import\b *(\([\w\s,]*|[\w ,]*)\b)?"
    rb"((model|input|predict|transform|output)_fn|(input|output)_handler)\b"
    rb"|^def +init\(\)|^def +run\((raw_data|data|mini_batch|request)\b"  # Azure Machine Learning
    rb"|^class +\w+\([\w., ]*(Predictor|MLModel|PythonModel|BaseHandler)[,)]"  # Vertex AI and others
    rb"|^class +TritonPythonModel\b|^(from|import) +(kserve|kfserving|mlserver|bentoml)\b",
    re.MULTILINE,
)
_LIBRARIES = {
    "os",
    "pathlib",
    "pickle",
    "joblib",
    "skops",
    "xgboost",
    "lightgbm",
    "catboost",
    "sklearn",
    "numpy",
    "pandas",
}
_LIBRARIES |= {"__future__", "io", "json", "logging", "sys", "typing"}
_LOADING = re.compile(r"open|print|str|join|Path|load|load_model|getLogger|info|debug|Booster|(XGB|LGBM|CatBoost)\w*")
_PLAIN = (
    *(ast.Module, ast.Import, ast.ImportFrom, ast.alias, ast.FunctionDef, ast.arguments, ast.arg, ast.Return, ast.Pass),
    *(ast.Assign, ast.With, ast.withitem, ast.Expr, ast.Call, ast.keyword, ast.Name, ast.Attribute, ast.expr_context),
    *(ast.Constant, ast.JoinedStr, ast.FormattedValue, ast.BinOp, ast.Add, ast.Div),
)


def check_script(path: Path, name: str, is_unpacked: bool) -> None:
    code = read_description(path)
    if (path.name.lower() == "inference.py" or _HOOKS.search(code)) and not _only_loads(code):
        raise UnsupportedModelError(
            f"its {name} may change the rows or the answers, and is never run. If it changes neither, "
            f"{'' if is_unpacked else 'unpack the archive and '}name the model's own file. "
            "Otherwise put its steps in a scikit-learn pipeline, or apply them to the rows yourself"
        )


def _only_loads(code: bytes) -> bool:
    try:
        return all(map(_is_loading, ast.walk(ast.parse(code))))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False


def _is_loading(node: ast.AST) -> bool:
    match node:
        case ast.FunctionDef():
            return node.name == "model_fn" and not node.decorator_list
        case ast.Import():
            return all(alias.name.partition(".")[0] in _LIBRARIES for alias in node.names)
        case ast.ImportFrom():
            return not node.level and (node.module or "").partition(".")[0] in _LIBRARIES
        case ast.alias():
            return not (node.asname or "").endswith(("_fn", "handler"))
        case ast.Call():
            is_known = _LOADING.fullmatch(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))
            return bool(is_known) and all(each.arg in ("model_file", "mode") for each in node.keywords)
        case ast.Name(ctx=ast.Store()):
            return not node.id.endswith(("_fn", "handler"))
        case ast.Attribute():
            return isinstance(node.ctx, ast.Load)
        case ast.Return():
            return isinstance(node.value, ast.Name | ast.Call)
    return isinstance(node, _PLAIN)
