"""The CUDA source of each module: the `.cu` files joined, under the macros that fit one kind of forest."""

import re
from collections.abc import Mapping
from importlib.resources import files

from filbert.engines.gpu.launch_configs import STEPS_THREADS
from filbert.engines.gpu.structs import BATCH, CLASS_RULE, LAYOUT

OPTIONS = ("--std=c++17",)
STEPS_OPTIONS = (*OPTIONS, "--fmad=false")
PREDICT_FILES = ("batch.cu", "splits.cu", "sums.cu", "respond.cu", "walk.cu", "classes.cu", "predict.cu")
SHAP_FILES = ("batch.cu", "splits.cu", "sums.cu", "shap.cu")

Macros = Mapping[str, str | int]


def module_source(names: tuple[str, ...], macros: Macros, checks: str) -> str:
    """One text with no `#include`, since CuPy's kernel cache would not notice an included file change."""
    folder = files("filbert.engines.gpu") / "kernels"
    defines = [f"#define {name} {value}\n" for name, value in macros.items()]
    texts = [f'#line 1 "{name}"\n{(folder / name).read_text("utf-8")}' for name in names]
    return "".join([*defines, *texts, '#line 1 "structs.py"\n', LAYOUT.checks, CLASS_RULE.checks, BATCH.checks, checks])


def steps_source() -> str:
    """With the runtime's headers in place of each `#include` of them. It has no use for the system's."""

    def with_headers(text: str) -> str:
        text = re.sub(r"^#(pragma once|include <.*)$", "", text, flags=re.MULTILINE)
        return re.sub(r'#include "(.*)"', lambda found: with_headers((headers / found[1]).read_text("utf-8")), text)

    headers, kernel = files("filbert.runtime"), files("filbert.engines.gpu") / "kernels" / "steps.cu"
    return f"#define THREADS {STEPS_THREADS}\n{with_headers(kernel.read_text('utf-8'))}"
