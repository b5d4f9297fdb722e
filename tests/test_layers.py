import ast

from tests.conftest import ROOT

LAYERS = ["engine", "imaging", "sources", "stores", "reader", "jobs", "cli"]


def level(parts):
    return LAYERS.index(parts[0]) if parts and parts[0] in LAYERS else -1


def test_imports_point_one_way():
    package, upward = ROOT / "pipeprep", []
    for file in set(package.rglob("*.py")) - {package / "__init__.py", package / "__main__.py"}:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            ours = isinstance(node, ast.ImportFrom) and node.module.startswith("pipeprep.")
            if ours and level(node.module.split(".")[1:]) > level(file.relative_to(package).parts):
                upward.append((file.name, node.module))
    assert upward == []
