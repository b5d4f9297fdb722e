"""The API page and the docstrings name all that is public. Its examples run in test_docs.py."""

import inspect
import re
from dataclasses import fields

import pytest

import pipeprep
from pipeprep.inspect.bench import BenchReport
from pipeprep.inspect.overview import Overview
from pipeprep.inspect.verify import Checked, VerifyReport
from pipeprep.packing.summary import BuildReport, OutputSummary
from pipeprep.reader import keras, torch
from pipeprep.reader.augment import Augment
from pipeprep.reader.batches.feed import FeedOptions
from tests.conftest import ROOT
from tests.helpers import packed
from tests.manual import BLOCK, sections

SECTIONS = sections("api.md")
JOBS = ["pack", "resize", "verify", "info", "bench"]
FUNCTIONS = {name: value for name in pipeprep.__all__ if inspect.isfunction(value := getattr(pipeprep, name))}  # fmt: skip
READERS = {name: getattr(module, name) for module in (torch, keras) for name in module.__all__}
CALLABLES = FUNCTIONS | READERS | {"Augment": Augment}


def missing(names, *headings):
    """Those that are not in backticks under these headings. An example is not enough."""
    text = BLOCK.sub("", "".join(SECTIONS[heading] for heading in headings))
    return set(names) - set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", text))))


def written(name, function):
    """Its signature as the page writes it."""
    signature = inspect.signature(function)
    plain = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return f"{name}{inspect.Signature(plain)}`".replace("'", '"')


def public(members):
    return [name for name in members if not name.startswith("_")]


def test_every_exported_name():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in pipeprep.__all__ if f"`pipeprep.{name}" not in page] == []


@pytest.mark.parametrize("name", CALLABLES)
def test_every_argument_and_an_example(name):
    arguments, headings = set(inspect.signature(CALLABLES[name]).parameters), [name]
    if name in JOBS:
        headings.append("Options of every job")
    if name in ("pack", "resize"):
        headings.append("Options of pack and resize")
    if "options" in arguments:
        arguments |= FeedOptions.__annotations__.keys()
        headings.append("Options of every batch reader")
    assert not missing(arguments, *headings)
    assert f"{name}(" in "".join(code for _, code in BLOCK.findall(SECTIONS[name]))
    if name not in (*JOBS, "Augment"):  # Those have their defaults in tables.
        assert written(name, CALLABLES[name]) in SECTIONS[name]


@pytest.mark.parametrize("kind", [pipeprep.Store, torch.Loader, torch.Dataset, keras.Batches])
def test_every_method(kind):
    text = SECTIONS[kind.__name__]
    assert not missing(public(vars(kind)), kind.__name__)
    for name in public(vars(kind)):
        if f"`{name}(" in text:
            assert written(name, getattr(kind, name)) in text


def test_every_attribute_of_a_store_a_report_and_an_error(dataset):
    assert not missing(public(dir(packed(dataset.images))), "Store")
    assert not missing(public(vars(pipeprep.DataError("headline"))), "Errors")
    for report in (BuildReport, OutputSummary, VerifyReport, Checked, Overview, BenchReport):
        assert not missing([field.name for field in fields(report)], "Reports")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_has_every_keyword_and_an_example(name):
    text = inspect.getdoc(FUNCTIONS[name])
    assert re.search(rf"^    .*pipeprep\.{name}\(", text, re.MULTILINE)
    described = re.findall(r"^    (\w+): .+", text, re.MULTILINE)
    assert sorted(described) == sorted(inspect.signature(FUNCTIONS[name]).parameters)
