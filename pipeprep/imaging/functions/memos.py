"""Telling a transform's memos, which fill as it runs, from its settings.

A memo is a name that the source starts empty and that only the transform's own code writes to.
Anything else counts as a setting: mistaking a memo for one asks for --overwrite, whereas mistaking
a setting for a memo would mix two kinds of rows in a store.
"""

import ast
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest
from types import FunctionType
from typing import NamedTuple

_EMPTY = re.compile(
    r"None|False|0|\{\}|\[\]|(\w+\.)?((dict|list|set|OrderedDict|Counter)\(\)|defaultdict\(\w*\))"
)
_SCALARS = {"None": None, "False": False, "0": 0}
_WRITING_METHODS = ("setdefault", "update", "add", "append", "extend", "insert")


class _Write(NamedTuple):
    name: str
    line: int
    assigned: str | None  # the source of the value; None where the name is changed in place


def memos_of(functions: Sequence[FunctionType], entry: str) -> dict[str, object]:
    """The memos of these functions, with the values that they start at.

    `entry` is the name of the one that pipeprep calls. An attribute's name begins with a dot.
    """
    own_lines = defaultdict[str, set[int]](set)
    for function in _called(functions, entry):
        lines = {line for _, _, line in function.__code__.co_lines() if line}
        own_lines[file_source(function)] |= lines
    written: set[str] = set()
    starts: dict[str, object] = {}
    settings: set[str] = set()
    for source, lines in own_lines.items():
        for name, line, assigned in _writes(source):
            if assigned and _EMPTY.fullmatch(assigned):
                # What a class's body assigns as a plain name, its methods reach as an attribute.
                starts |= dict.fromkeys((name, "." + name), _SCALARS.get(assigned, ()))
            elif line in lines:
                written.add(name)
            else:
                settings.add(name)
    return {name: starts[name] for name in (written - settings) & starts.keys()}


def file_source(function: FunctionType) -> str:
    """The whole file or notebook cell that defines it; empty if that is not to be had."""
    try:
        return "".join(inspect.findsource(function)[0])
    except OSError:
        return ""


@lru_cache(maxsize=8)
def nodes_of(source: str) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(source)))
    except SyntaxError:  # A notebook cell may hold commands that are not Python.
        return []


def _called(functions: Sequence[FunctionType], entry: str) -> list[FunctionType]:
    """Less the methods that nothing here calls, such as one that the user changes a setting by."""
    named = {"__call__", entry}
    for function in functions:
        named.update(function.__code__.co_names)
    return [
        function
        for function in functions
        if function.__name__ in named or function.__code__.co_varnames[:1] != ("self",)
    ]


@lru_cache(maxsize=8)
def _writes(source: str) -> list[_Write]:
    return [
        _Write(name, target.lineno, ast.unparse(value) if value else None)
        for node in nodes_of(source)
        for target, value in _targets(node)
        if (name := _name_of(target))
    ]


def _targets(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr | None]]:
    """What a node writes to, each with the value if it is assigned whole."""
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            yield from zip(targets, values, strict=False)
        case ast.Assign(targets=[ast.Tuple(elts=targets)]):
            yield from ((target, None) for target in targets)
        case ast.Assign(targets=targets, value=value):
            yield from ((target, value) for target in targets)
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            yield target, value
        case ast.AugAssign(target=target):
            yield target, None
        case ast.Subscript(value=container, ctx=ast.Store()):
            yield container, None
        case ast.Call(func=ast.Attribute(value=container, attr=method)):
            if method in _WRITING_METHODS:
                yield container, None
        case ast.FunctionDef(args=ast.arguments(args=arguments, defaults=defaults)):
            # A parameter is given from outside, unless it is as in `def dim(image, _masks={})`.
            for argument, default in zip_longest(reversed(arguments), reversed(defaults)):
                if argument:
                    start = default if isinstance(default, ast.Dict) else None
                    yield ast.Name(argument.arg, lineno=0), start


def _name_of(target: ast.expr) -> str | None:
    if isinstance(target, ast.Name):
        return target.id
    return "." + target.attr if isinstance(target, ast.Attribute) else None
