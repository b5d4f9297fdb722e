"""A hash of what a user's function does, so that a change to it is noticed.

Stores record the hash, so the text that is hashed must stay the same for the same function.
"""

import ast
import inspect
import re
import sys
from functools import cached_property, partial
from types import FunctionType
from typing import Any

import numpy as np

from pipeprep.imaging.functions.memos import file_source, memos_of, nodes_of
from pipeprep.model.arrays import checksum

_DEPTH = 5  # of the settings that are followed, which may refer to each other


def function_hash(function: Any, named: Any) -> str:
    """The function's source and settings, and its whole module's source for the helpers it calls.

    A script or notebook is left out of that, as it changes for many other reasons.
    """
    survey = _Describer(named.__module__, {})
    described = survey.described(function, _DEPTH)
    if memos := memos_of(survey.functions, getattr(named, "__name__", "")):
        described = _Describer(named.__module__, memos).described(function, _DEPTH)
    parts = [described, _source(named)]
    if named.__module__ != "__main__":
        parts.append(_source(sys.modules.get(named.__module__)))
    return checksum(re.sub(r" at 0x\w+", "", "\n".join(parts)).encode(errors="replace"))


class _Describer:
    """Puts a value into words with all that it refers to, within the user's own module."""

    def __init__(self, module: str, memos: dict[str, object]) -> None:
        self._module = module
        self._memos = memos  # each is described as it starts out, whatever it holds by now
        self.functions: list[FunctionType] = []  # those that were met

    def described(self, value: Any, depth: int) -> str:
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return checksum(value)
        inner: dict[Any, Any]
        if isinstance(value, dict):
            inner = value
        elif isinstance(value, list | tuple):
            inner = dict(enumerate(value))
        elif isinstance(value, set | frozenset):
            return repr(sorted(map(repr, value)))
        elif isinstance(value, partial):
            inner = {"": value.func, "()": value.args, **value.keywords}
        elif inspect.ismethod(value):
            inner = {"": value.__func__, "self": value.__self__}
        elif getattr(value, "__module__", None) != self._module and not _is_lambda(value):
            return value.__name__ if inspect.ismodule(value) else repr(value)
        elif inspect.isfunction(value):
            inner = self._function_parts(value)
        else:
            inner = self._object_parts(value)
        return repr(
            [(key, self.described(item, depth - 1)) for key, item in inner.items() if depth]
        )

    def _function_parts(self, function: FunctionType) -> dict[str, Any]:
        self.functions.append(function)
        captured, source = inspect.getclosurevars(function), _source(function)
        # A list that the function itself appends to is a log, not a setting.
        logs = re.findall(r"(?<![\w.])(\w+)\.append\(", source)
        names = sorted({**captured.globals, **captured.nonlocals}.items())
        parts = {name: self._memos.get(name, item) for name, item in names if name not in logs}
        if _is_lambda(function):
            source += _which_lambda(function, source)
        code, defaults = function.__code__, function.__defaults__
        if defaults:
            with_defaults = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
            defaults = tuple(map(self._memos.get, with_defaults, defaults))
        return parts | {"": source, "()": defaults, "*": function.__kwdefaults__}

    def _object_parts(self, value: Any) -> dict[str, Any]:
        fields = dict(vars(value if isinstance(value, type) else type(value)))
        for name, item in getattr(value, "__dict__", {}).items():
            if not isinstance(fields.get(name), cached_property):
                fields[name] = item
        return {
            name: self._memos.get("." + name, item)
            for name, item in fields.items()
            if name == "__call__" or name[:2] != "__"
        }


def _source(definition: Any) -> str:
    try:
        return inspect.getsource(definition)
    except (OSError, TypeError):
        code = getattr(definition, "__code__", None)
        return repr(code and (code.co_code, code.co_consts, code.co_names))


def _is_lambda(value: Any) -> bool:
    return inspect.isfunction(value) and value.__code__.co_name == "<lambda>"


def _which_lambda(function: FunctionType, source: str) -> str:
    """The lambda's own text where `source`, which is whole lines, leaves a doubt; else nothing."""
    code, file = function.__code__, file_source(function)
    on_its_line = [
        node
        for node in nodes_of(file)
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
    ]
    # Instructions that stand for no source have no column, or an empty span at column 0.
    starts = [
        (line, column)
        for line, _, column, end_column in code.co_positions()
        if line and column is not None and end_column
    ]
    around = [node for node in on_its_line if starts and _spans(node.body, max(starts))]
    if not around:
        return repr((code.co_code, code.co_consts)) if len(on_its_line) > 1 else ""
    own = around[-1]  # The innermost, as nodes come breadth first.
    relatives = {*around, *ast.walk(own)}
    text = ast.get_source_segment(file, own) or ""
    return "" if relatives.issuperset(on_its_line) and text in source else text


def _spans(node: ast.expr, place: tuple[int, int]) -> bool:
    return (node.lineno, node.col_offset) <= place < (node.end_lineno, node.end_col_offset)
