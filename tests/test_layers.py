"""Imports point one way. Those inside functions and under TYPE_CHECKING count as well."""

import ast
import re
from graphlib import TopologicalSorter

from tests.conftest import ROOT

LAYERS = """version model config system imaging files tables store containers fields packing reader inspect
api cli __main__""".split()
FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in (ROOT / "pipeprep").rglob("*.py")
}


def imports_of(module):
    """Every module of ours that this one names, in an import or as text for a lazy one."""
    names = set()
    for node in ast.walk(ast.parse(FILES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            parts = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {part if part in FILES else node.module for part in parts}
        elif isinstance(node, ast.Constant) and re.fullmatch(r"pipeprep(\.\w+)+", str(node.value)):
            names.add(node.value)
    return names & FILES.keys() - {module}


def level(module):
    """The package's own `__init__` lies between the API that it exports and the shell."""
    return LAYERS.index(module.split(".")[1]) if "." in module else LAYERS.index("api") + 0.5


def test_no_module_imports_from_a_later_layer():
    upward = [
        (one, other) for one in FILES for other in imports_of(one) if level(other) > level(one)
    ]
    assert upward == []


def test_no_modules_import_each_other():
    order = TopologicalSorter({module: imports_of(module) for module in FILES}).static_order()
    assert set(order) == FILES.keys()
