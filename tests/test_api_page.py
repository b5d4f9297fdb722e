"""The API page is made from the docstrings, which name all that is public."""

import inspect
import re
import runpy

import pytest

import pipeprep
from pipeprep.reader import augment, keras, torch
from pipeprep.reader.batches.feed import FeedOptions
from tests.conftest import ROOT

MAKER = runpy.run_path(str(ROOT / "docs/make_api.py"))
PAGE = MAKER["page"]()
FUNCTIONS = {name: value for name in pipeprep.__all__ if inspect.isfunction(value := getattr(pipeprep, name))}  # fmt: skip
READERS = {name: getattr(module, name) for module in (torch, keras, augment) for name in module.__all__}  # fmt: skip


def missing(names):
    quoted = re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", PAGE, re.DOTALL)))
    return {name for name in names if not name.startswith("_")} - {*quoted, *MAKER["INTERNAL"]}


def test_the_page_is_current():
    assert MAKER["PAGE"].read_text("utf-8") == PAGE, "run python docs/make_api.py"


def test_every_exported_name_and_argument():
    assert not missing([*pipeprep.__all__, *READERS, *FeedOptions.__annotations__])
    for function in (FUNCTIONS | READERS).values():
        assert not missing(inspect.signature(function).parameters)


@pytest.mark.parametrize("kind", [pipeprep.Store, torch.Loader, torch.Dataset, keras.Batches])
def test_every_member(kind):
    assert not missing(vars(kind))


def test_an_argument_that_is_only_named_is_described_on_the_page_beside_it():
    for page, names in re.findall(r"^- \[.*\]\((.*)\): ([^.]*)", PAGE, re.MULTILINE):
        text = (ROOT / "docs" / page).read_text("utf-8").replace("-", "_")
        assert [name for name in re.findall(r"\w+", names) if name not in text] == [], page


def test_every_attribute_of_an_error():
    assert not missing(vars(pipeprep.DataError("headline")))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_has_every_keyword_and_an_example(name):
    text = inspect.getdoc(FUNCTIONS[name])
    assert re.search(rf"^    .*pipeprep\.{name}\(", text, re.MULTILINE)
    described = re.findall(r"^    (\w+): .+", text, re.MULTILINE)
    assert sorted(described) == sorted(inspect.signature(FUNCTIONS[name]).parameters)
