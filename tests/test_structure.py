"""Which parts of the project may import which."""

import ast
import subprocess
import sys
from collections import Counter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imports(folder, import_root):
    """(place, dotted name in parts) for all that the folder's modules import, inside functions too."""
    for path in sorted(folder.rglob("*.py")):
        package = ".".join(path.parent.relative_to(import_root).parts)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                prefix = ""
            elif isinstance(node, ast.ImportFrom):
                prefix = resolve_name("." * node.level + (node.module or ""), package) + "."
            else:
                continue
            for alias in node.names:
                yield f"{path.relative_to(ROOT)}:{node.lineno}", (prefix + alias.name).split(".")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_qa_does_not_import_the_tests():
    found = list(imports(ROOT / "qa", ROOT))
    assert found
    assert [place for place, parts in found if parts[0] == "tests"] == []


def test_no_module_imports_another_ones_private_name():
    found = [(place, parts) for place, parts in imports(ROOT / "src", ROOT / "src") if parts[0] == "filbert"]
    assert found
    assert [(place, ".".join(parts)) for place, parts in found if any(map(is_private, parts))] == []


def test_no_two_public_classes_share_a_name():
    """But for the mirrors of C's structs, which are always written with their module's name."""
    paths = [path for path in (ROOT / "src").rglob("*.py") if path.name != "structs.py"]
    nodes = (node for path in paths for node in ast.parse(path.read_bytes()).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef) and not is_private(node.name))
    assert names
    assert [name for name, count in names.items() if count > 1] == []


def test_the_build_needs_no_package_but_numpy():
    """And Numba. A wheel is built before its dependencies are installed."""
    program = """
import sys
before = set(sys.modules)
import filbert.engines.cpu.codes, filbert.engines.cpu.native.builder, filbert.runtime.native_library
print(*{name.partition(".")[0] for name in sys.modules.keys() - before if getattr(sys.modules[name], "__spec__", None)})
"""
    imported = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert {name for name in imported - sys.stdlib_module_names if name[0] != "_"} == {"filbert", "numpy"}
