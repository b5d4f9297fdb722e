"""Typer commands made from the options' declarations. Each prints what one function reports."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import pipeprep
from pipeprep.cli import help as texts
from pipeprep.config.option import Argument, Option
from pipeprep.config.settings import COMMANDS
from pipeprep.model.errors import PipeprepError, UsageError
from pipeprep.model.wording import listed


class _Command(TyperCommand):
    """A command with pipeprep's own help, and its own complaint about words left over."""

    allow_extra_args = True

    def invoke(self, ctx: Any) -> Any:
        if ctx.args:
            advice = texts.TOO_MANY.get(str(self.name), "Give one at a time.")
            ctx.fail(f"too many arguments: {listed(ctx.args, 3)}\n{advice}")
        return super().invoke(ctx)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Under headings. typer would need rich for that, which is slow to load."""
        for heading, rows in texts.option_rows(COMMANDS[str(self.name)]).items():
            with formatter.section(heading):
                formatter.write_dl(rows)


class _App(TyperGroup):
    """Gives the parser's own complaints as JSON too."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _usage_errors_as_json():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _usage_errors_as_json():
            return super().invoke(ctx)


@contextmanager
def _usage_errors_as_json() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # typer does not export the class of its usage errors.
        if "--json" in sys.argv and hasattr(error, "format_message"):
            print_as_json(UsageError(error.format_message()))
        raise


def build_app(first_word: list[str]) -> typer.Typer:
    """Only the command that was asked for gets its options, as building them takes time."""
    app = typer.Typer(
        cls=_App,
        help=texts.APP,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in COMMANDS:
        function = _function(name, in_use=[name] == first_word)
        app.command(name, cls=_Command, help=texts.COMMANDS[name])(function)

    @app.callback(invoke_without_command=True)
    def options(
        version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
    ) -> None:
        if version:
            print(f"pipeprep {pipeprep.__version__}")
            raise typer.Exit

    return app


def _function(name: str, in_use: bool) -> Any:
    options = COMMANDS[name].options()
    positional = [key for key, option in options.items() if isinstance(option, Argument)]

    def run(**values: Any) -> None:
        as_json = values.pop("json")
        given = {key: value for key, value in values.items() if value not in (None, False)}
        arguments = [given.pop(key, [] if options[key].repeats else None) for key in positional]
        raise typer.Exit(call_and_print(name, arguments, given, as_json))

    hints = {}
    if in_use:
        hints = {key: _hint(option) for key, option in options.items()}
        hints["json"] = Annotated[bool | None, typer.Option("--json")]
    # typer reads a command's options from its signature.
    run.__annotations__ = hints
    run.__signature__ = Signature(  # type: ignore[attr-defined]
        [
            Parameter(key, Parameter.KEYWORD_ONLY, default=None, annotation=hint)
            for key, hint in hints.items()
        ]
    )
    return run


def _hint(option: Option[Any, Any]) -> Any:
    """Values stay text, so that flags, TOML and Python keywords are all checked by one parser."""
    metavar = option.kind.metavar
    kind: Any = list[str] if option.repeats else str
    if metavar is None:
        kind = bool
    if isinstance(option, Argument):
        declared = typer.Argument(metavar=metavar)
    else:
        declared = typer.Option(option.label)
    return Annotated[kind | None, declared]


def call_and_print(name: str, arguments: list[Any], options: dict[str, Any], as_json: bool) -> int:
    try:
        report = getattr(pipeprep, name).__wrapped__(*arguments, **options)
    except (PipeprepError, OSError, MemoryError) as raised:
        cause = "out of memory" if isinstance(raised, MemoryError) else str(raised)
        error = raised if isinstance(raised, PipeprepError) else PipeprepError(cause)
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


def print_as_json(error: PipeprepError) -> None:
    faults = [vars(fault) for fault in error.faults]
    details = {"error": error.headline, "faults": faults, "advice": error.advice}
    print(json.dumps({"ok": False} | details))
