"""Write docs/api.md from the docstrings: python docs/make_api.py"""

import inspect
import re
import textwrap
from dataclasses import fields, is_dataclass
from functools import cached_property
from pathlib import Path

import pipeprep
from pipeprep.config.for_python import with_keywords
from pipeprep.config.option import Heading
from pipeprep.inspect.bench import BenchReport
from pipeprep.inspect.overview import Overview
from pipeprep.inspect.verify import Checked, VerifyReport
from pipeprep.model.report import Report
from pipeprep.packing.summary import BuildReport, OutputSummary
from pipeprep.reader import augment, keras, torch
from pipeprep.reader.batches.feed import FeedOptions

PAGE = Path(__file__).with_name("api.md")
OPENING = """<!-- Made from the docstrings by docs/make_api.py. Edit those, and run it again. -->

# Python API

Look up a name or an argument here. Each argument is described once, where it first comes.
`help(pipeprep.pack)` and the like say more, and give examples."""
FUNCTIONS = "pack resize verify info bench open concat prepare to_rle".split()
REPORTS = [BuildReport, OutputSummary, VerifyReport, Checked, Overview, BenchReport]
# The others have only their first paragraph, as the manual's pages tell the rest.
IN_FULL = ("pack", "resize", "verify", "Store")
# Groups of arguments that are only named here, with the page that describes each.
OWN_PAGES = {
    Heading.TABLE: "labels.md",
    Heading.FOLDS: "labels.md",
    Heading.PARTS: "regions.md",
    Heading.BOXES: "boxes.md",
    Heading.MASKS: "masks.md",
    Heading.SCANS: "decoders.md",
    "Augment": "augmentation.md",
}
# Members that only pipeprep itself or a framework uses.
INTERNAL = """all_stored field fields labels on_disk rows_checksum stored
num_batches on_epoch_begin on_epoch_end""".split()


def parsed(thing):
    """The paragraphs of its docstring, without examples, and its arguments under their headings."""
    paragraphs, arguments = [], {}
    for block in inspect.cleandoc(thing.__doc__ or "").split("\n\n"):
        if heading := re.match(r"(.*):\n    \w+: ", block):
            entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", block, re.MULTILINE)
            arguments[heading[1]] = {name: brief(" ".join(text.split())) for name, text in entries}
        elif not block.startswith(" "):
            paragraphs.append(" ".join(block.split()))
    return paragraphs, arguments


def brief(text):
    """Its first sentence, and any that gives the default."""
    first, *others = re.split(r"(?<=\.) (?=[A-Z`])", text)
    kept = " ".join([first, *(one for one in others if one.startswith("Default"))])
    return with_keywords(kept, [])


def signature(name, function):
    """Many keyword-only parameters are left to the list below it."""
    shown = [
        one.replace(annotation=one.empty)
        for one in inspect.signature(function).parameters.values()
        if one.name != "self"
    ]
    if sum(one.kind == one.KEYWORD_ONLY for one in shown) > 4:
        shown = [one for one in shown if one.kind != one.KEYWORD_ONLY]
        shown.append(inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD))
    return f"`{name}{inspect.Signature(shown)}`".replace("'", '"').replace(repr(4 / 3), "4 / 3")


def wrapped(text):
    indent = "  " if text.startswith("- ") else ""
    return textwrap.fill(text, 100, subsequent_indent=indent, break_on_hyphens=False)


def section(name, title, thing, described):
    """`described` has the arguments of earlier sections, and gets those of this one."""
    paragraphs, headings = parsed(thing)
    yield from [f"## {name}", title, *map(wrapped, paragraphs[: None if name in IN_FULL else 1])]
    lines = []
    for heading, arguments in headings.items():
        new = {key: text for key, text in arguments.items() if (key, text) not in described}
        described.update(new.items())
        new.pop("options", None)
        if page := OWN_PAGES.get(heading if heading in OWN_PAGES else name):
            names = ", ".join(f"`{key}`" for key in new)
            lines += [f"- [{heading}]({page}): {names}."] if new else []
        else:
            lines += [f"- `{key}`: {text}" for key, text in new.items()]
    if inspect.isclass(thing) and not is_dataclass(thing):
        lines += members(thing)
    yield "\n".join(map(wrapped, lines))


def members(kind):
    for name, member in vars(kind).items():
        if not (name.startswith("_") or name in INTERNAL) and member.__doc__:
            is_value = isinstance(member, property | cached_property)
            title = f"`.{name}`" if is_value else signature(f".{name}", member)
            yield f"- {title}: {brief(parsed(member)[0][0])}"


def blocks():
    yield OPENING
    described = set()
    for name in filter(pipeprep.__all__.__contains__, FUNCTIONS):
        function = getattr(pipeprep, name)
        yield from section(name, signature(f"pipeprep.{name}", function), function, described)
    yield from section("Store", "`pipeprep.Store`", pipeprep.Store, described)
    for module in (torch, keras, augment):
        for name in sorted(module.__all__, key=lambda name: name != "Loader"):
            thing = getattr(module, name)
            title = signature(f"{module.__name__}.{name}", thing)
            yield from section(name, title, thing, described)
            if name == "Loader":
                yield from section("Options of every batch reader", "", FeedOptions, described)
    yield "## Reports"
    yield from map(wrapped, parsed(Report)[0])
    yield "\n".join(
        wrapped(f"- `{kind.__name__}`: {', '.join(f'`{field.name}`' for field in fields(kind))}.")
        for kind in REPORTS
    )
    yield "## Errors"
    yield from map(wrapped, parsed(pipeprep.PipeprepError)[0][1:])
    errors = [name for name in pipeprep.__all__ if name.endswith(("Error", "BadImage"))]
    yield "\n".join(
        wrapped(f"- `pipeprep.{name}`: {parsed(getattr(pipeprep, name))[0][0]}") for name in errors
    )


def page():
    return "\n\n".join(filter(None, blocks())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
