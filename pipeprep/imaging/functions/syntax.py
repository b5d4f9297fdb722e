"""A digest of a function's code, which comments, docstrings and layout leave as it is."""

import ast
import dis
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

from pipeprep.model.arrays import checksum

_CONSTANT = (int, float, str)


def code_digest(function: Any, module: str) -> str:
    """It covers the helpers in `module`, and the numbers and strings that they name.

    No other value is looked into: what those do shows when the function is run.
    """
    codes: list[str] = []
    constants: list[tuple[str, Any]] = []
    assigned: set[str] = set()
    pending: list[tuple[str, Any]] = [("", function)]
    seen = set()
    for name, value in pending:
        if isinstance(value, _CONSTANT):
            constants.append((name, value))
        elif callable(value) and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, FunctionType) and value.__module__ == module:
                codes.append(_text(value.__code__, id(value.__code__)))
                assigned |= _names(value.__code__, "STORE_GLOBAL", "STORE_DEREF")
            pending += _parts(value, module)
    kept = [str(value) for name, value in constants if name not in assigned]
    return checksum(ascii((codes, kept)).encode())


def _parts(value: Any, module: str) -> list[tuple[str, Any]]:
    """What a callable refers to, with the name of each that is a variable."""
    variables: dict[str, Any] = {}
    if isinstance(value, partial):
        others = [value.func, *value.args, *value.keywords.values()]
    elif inspect.ismethod(value):
        others = [value.__func__, type(value.__self__)]
    elif getattr(value, "__module__", None) != module:
        others = []
    elif isinstance(value, FunctionType):
        others = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        for name in sorted(_names(value.__code__, "LOAD_GLOBAL")):
            variables[name] = value.__globals__.get(name)
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                variables[name] = cell.cell_contents
    elif isinstance(value, type):
        others = [*filter(inspect.isfunction, vars(value).values()), *value.__bases__]
    else:
        others = [type(value), getattr(value, "__wrapped__", None)]
    return [*variables.items(), *(("", other) for other in others)]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@lru_cache
def _names(code: CodeType, *operations: str) -> set[str]:
    instructions = (one for inner in _nested(code) for one in dis.get_instructions(inner))
    return {one.argval for one in instructions if one.opname in operations}


@lru_cache  # By identity too, as equal code can come from sources that differ in their defaults.
def _text(code: CodeType, identity: int) -> str:
    """Its syntax tree, or else its bytecode. A lambda's source comes with the rest of its line."""
    if code.co_name != "<lambda>":
        with suppress(OSError, SyntaxError):
            tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
            for node in ast.walk(tree):
                if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
                    del node.body[0]
            return ast.unparse(tree)
    return ascii(
        [
            (one.co_code, one.co_names, [c for c in one.co_consts if not inspect.iscode(c)])
            for one in _nested(code)
        ]
    )
