"""Which parts of the project may import which."""

import ast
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
