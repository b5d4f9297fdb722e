"""What `--help` says of each command. Each option's help is declared with it, in `config`."""

from pipeprep.config.option import Argument, Heading
from pipeprep.config.settings import Settings

# A paragraph that starts with \b keeps its line breaks.
APP = """Resize and pack image datasets once, into stores that keep a GPU busy.

\b
Example:
  pipeprep pack jpeg/train train.h5 --size 256 --labels train.csv --folds 5
  pipeprep pack jpeg/test test.h5 --like train.h5
  pipeprep verify train.h5 test.h5

`pipeprep pack --help` lists a command's options. The exit status is 0 when done, 1 if the data or
the store is at fault, 2 for wrong usage and 130 when interrupted.
"""

COMMANDS = {
    "pack": """Resize images and write them, with their labels, into one store.

Run the same command again to resume, update or repair the store. Read it in Python with
pipeprep.open(STORE).

\b
Examples:
  pipeprep pack flowers flowers.h5 --size 224
  pipeprep pack jpeg/train train.h5 --size 256 --labels train.csv --folds 5
  pipeprep pack jpeg/test test.h5 --like train.h5
  pipeprep pack pets pets.h5 --size 224 --pattern '{label}_{n:d}'
  pipeprep pack train.parquet hub.h5 --size 224
  pipeprep pack images seg.h5 --size 256 --masks masks --mask-threshold 128
  pipeprep pack images det.h5 --size 512 --boxes instances.json
  pipeprep pack dicom ct.h5 --size 512 --labels train.csv --window 40:400
""",
    "resize": """Write a folder of smaller images, with the same names and sub-folders.

\b
Examples:
  pipeprep resize jpeg/train train_256 --size 256
  pipeprep resize photos 'photos_{size}' --size 224 --size 384 --fit shorter
""",
    "verify": """Check every byte of stores or resized folders.

\b
Examples:
  pipeprep verify train.h5 test.h5
  pipeprep verify train.h5 --source jpeg/train --labels train.csv
""",
    "info": """Show what is inside a store.

\b
Examples:
  pipeprep info train.h5
  pipeprep info train.h5 --preview sheet.png --csv table.csv
""",
    "bench": """Measure how fast a store or image folder can feed a model.

\b
Examples:
  pipeprep bench jpeg/train
  pipeprep bench train.h5
""",
}

_ONE_OF_EACH = (
    "Name the folder of the images, not its files, and quote a path that has spaces or a *.\n"
    "An option takes one value, as in --size 192x256 or --labels a.csv --labels b.csv."
)
TOO_MANY = {"pack": _ONE_OF_EACH, "resize": _ONE_OF_EACH}


def option_rows(kind: type[Settings]) -> dict[Heading, list[tuple[str, str]]]:
    """Under each heading, how each option is typed and what it does."""
    rows: dict[Heading, list[tuple[str, str]]] = {}
    for heading, options in kind.sections().items():
        for option in options:
            typed = option.label
            if option.kind.metavar and not isinstance(option, Argument):
                typed += f" {option.kind.metavar}"
            rows.setdefault(heading, []).append((typed, option.help))
    rows[Heading.GENERAL] += [
        ("--json", "Print the report, or the error, as JSON."),
        ("-h, --help", "Show this message."),
    ]
    return rows
