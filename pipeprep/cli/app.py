"""Typer commands, generated from the one declaration of each option."""

import json
import sys
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

import pipeprep
from pipeprep.cli import help as texts
from pipeprep.config.options import COMMANDS, Option, flag
from pipeprep.model.errors import PipeprepError

_JSON = Option("Print the report as JSON.")


def build_app(first_word: list[str]) -> typer.Typer:
    """Only the command that was asked for gets its options, as building them takes time."""
    app = typer.Typer(
        help=texts.APP,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in COMMANDS:
        app.command(name, help=texts.COMMANDS[name])(_command(name, [name] == first_word))

    @app.callback(invoke_without_command=True)
    def options(
        version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
    ) -> None:
        if version:
            print(f"pipeprep {pipeprep.__version__}")
            raise typer.Exit

    return app


def _command(name: str, in_use: bool) -> Any:
    command = COMMANDS[name]

    def run(**values: Any) -> None:
        as_json = values.pop("json")
        arguments = [values.pop(argument) for argument in command.arguments]
        given = {key: value for key, value in values.items() if value not in (None, False, [])}
        raise typer.Exit(
            _report(
                name,
                [a or [] for a in arguments] if name == "verify" else arguments,
                given,
                as_json,
            )
        )

    if in_use:
        # Values stay text, so that flags, TOML and Python keywords are all checked by one parser.
        kind = list[str] | None if name == "verify" else str | None
        hints = {
            argument: Annotated[
                kind,
                typer.Argument(
                    metavar=argument.upper(), help=texts.ARGUMENTS[argument], show_default=False
                ),
            ]
            for argument in command.arguments
        }
        options = sorted(
            command.options.items(), key=lambda item: item[0] in ("config", "quiet", "jobs")
        )
        hints |= {key: _hint(key, option) for key, option in [*options, ("json", _JSON)]}
        run.__annotations__ = hints
        parameters = [
            Parameter(key, Parameter.KEYWORD_ONLY, default=None, annotation=hint)
            for key, hint in hints.items()
        ]
    else:
        parameters = []
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return run


def _hint(name: str, option: Option) -> Any:
    kind = (
        bool | None
        if option.metavar is None
        else list[str] | None
        if option.repeats
        else str | None
    )
    declared = typer.Option(
        flag(name), help=option.help, metavar=option.metavar, show_default=False
    )
    return Annotated[kind, declared]


def _run(name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
    try:
        return getattr(pipeprep, name)(*arguments, **options)
    except OSError as error:
        raise PipeprepError(str(error)) from None
    except MemoryError:
        raise PipeprepError("out of memory") from None


def _report(name: str, arguments: list[Any], options: dict[str, Any], as_json: bool) -> int:
    try:
        report = _run(name, arguments, options)
    except PipeprepError as error:
        print(f"error: {error}", file=sys.stderr)
        if as_json:
            faults = [vars(fault) for fault in error.faults]
            print(
                json.dumps(
                    {"ok": False, "error": error.headline, "faults": faults, "advice": error.advice}
                )
            )
        return error.exit_status
    except KeyboardInterrupt:
        resumable = name in ("resize", "pack")
        print("\ninterrupted" + "; run the same command to resume" * resumable, file=sys.stderr)
        return 130
    print(json.dumps(report.to_dict()) if as_json else report)
    return 0 if report.ok else 1
