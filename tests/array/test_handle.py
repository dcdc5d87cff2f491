"""The handle keeps its slots to its own package, and gets its methods from one list."""

import ast

from functrans._src.array.handle import TracedArray
from tests.checkout import ROOT

PACKAGE = ROOT / "functrans"


def test_only_its_own_package_touches_a_handles_slots():
    slots = set(TracedArray.__slots__)
    touched = [
        f"{path}:{node.lineno}"
        for path in PACKAGE.rglob("*.py")
        if path.parent != PACKAGE / "_src" / "array"
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Attribute) and node.attr in slots
        # An object of another class may have an attribute of the same name.
        if ast.unparse(node.value) != "self" or "self: TracedArray" in path.read_text("utf-8")
    ]
    assert not touched


def test_one_file_installs_the_methods():
    paths = [path for path in PACKAGE.rglob("*.py") if "setattr(TracedArray" in path.read_text("utf-8")]
    assert [path.name for path in paths] == ["methods.py"]
