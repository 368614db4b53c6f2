"""The CUDA source of each module: the `.cu` files joined, under the macros that fit one kind of forest."""

from collections.abc import Mapping
from importlib.resources import files

from filbert.engines.gpu.structs import BATCH, CLASS_RULE, LAYOUT

OPTIONS = ("--std=c++17",)
PREDICT_FILES = ("batch.cu", "splits.cu", "sums.cu", "respond.cu", "walk.cu", "classes.cu", "predict.cu")
SHAP_FILES = ("batch.cu", "splits.cu", "sums.cu", "shap.cu")

Macros = Mapping[str, str | int]


def module_source(names: tuple[str, ...], macros: Macros, checks: str) -> str:
    """One text with no `#include`, since CuPy's kernel cache would not notice an included file change."""
    folder = files("filbert.engines.gpu") / "kernels"
    defines = [f"#define {name} {value}\n" for name, value in macros.items()]
    texts = [f'#line 1 "{name}"\n{(folder / name).read_text("utf-8")}' for name in names]
    return "".join([*defines, *texts, '#line 1 "structs.py"\n', LAYOUT.checks, CLASS_RULE.checks, BATCH.checks, checks])
