"""Calling one public function, and turning its report or its error into text and an exit status."""

import json
import sys
from typing import Any

import pipeprep
from pipeprep.model.errors import PipeprepError


def call_and_print(name: str, arguments: list[Any], options: dict[str, Any], as_json: bool) -> int:
    try:
        report = _call(name, arguments, options)
    except PipeprepError as error:
        print(f"error: {error}", file=sys.stderr)
        if as_json:
            print_as_json(error)
        return error.exit_status
    except KeyboardInterrupt:
        advice = "; run the same command to resume" if name in ("resize", "pack") else ""
        print(f"\ninterrupted{advice}", file=sys.stderr)
        return 130
    print(json.dumps(report.to_dict()) if as_json else report)
    return 0 if report.ok else 1


def _call(name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
    try:
        return getattr(pipeprep, name)(*arguments, **options)
    except OSError as error:
        raise PipeprepError(str(error)) from None
    except MemoryError:
        raise PipeprepError("out of memory") from None


def print_as_json(error: PipeprepError) -> None:
    faults = [vars(fault) for fault in error.faults]
    details = {"error": error.headline, "faults": faults, "advice": error.advice}
    print(json.dumps({"ok": False} | details))
