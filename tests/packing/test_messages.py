"""Reports as a notebook shows them, and errors that stay short."""

import json

import numpy as np
import pandas as pd
import pytest

import pipeprep
from tests.drawing import encoded, noise, photo, put
from tests.helpers import cli, packed

LONG = "x" * 100_000


def test_a_report_shows_as_its_summary_and_only_when_asked(dataset, capsys):
    reports = [
        pipeprep.pack("images", "s.h5", size=8),
        pipeprep.resize("images", "small", size=8),
        pipeprep.verify("s.h5"),
        pipeprep.info("s.h5"),
        pipeprep.bench("s.h5"),
    ]
    printed = capsys.readouterr()
    assert printed.out == ""
    for report in reports:
        assert repr(report) == str(report) and str(report).startswith(("s.h5", "small"))
        assert str(report) not in printed.err


@pytest.mark.parametrize("fit", ["shorter", "longer"])
@pytest.mark.parametrize(("build", "name"), [(pipeprep.pack, "s.h5"), (pipeprep.resize, "small")])
def test_a_report_claims_no_shape_for_rows_that_have_their_own(build, name, fit):
    put("in/a.png", photo(60, 20))
    report = build("in", name, size=10, fit=fit)
    assert (report.outputs[0].shape, report.outputs[0].side) == ([None, None, 3], 10)
    assert f"{fit} side 10," in str(report)
    assert build("in", f"other/{name}", size=(4, 6)).outputs[0].shape == [4, 6, 3]


@pytest.mark.parametrize(
    "options",
    [
        {"source": ["a.png", *(encoded(noise(seed=seed)) for seed in range(20))]},
        {"source": [np.zeros((3, 8, 8))] * 300},
        {"source": encoded(noise())},
        {"source": LONG},
        {"source": pd.DataFrame({LONG: ["a"]})},
        {"store": LONG + ".h5"},
        {"labels": list(range(50_000))},
        {"labels": LONG},
        {"labels": "labels.csv", "target": LONG},
        {"labels": pd.DataFrame({"id": [LONG], "label": ["a"]})},
        {"like": LONG},
        {"config": LONG},
        {"size": [LONG]},
        {"transform": LONG},
        {LONG: 1},
    ],
    ids=lambda options: " ".join(options)[:20],
)
def test_an_error_is_short_whatever_was_given(dataset, options):
    with pytest.raises(pipeprep.PipeprepError) as stop:
        pipeprep.pack(**{"source": "images", "store": "s.h5", "size": 8} | options)
    for text in (str(stop.value), repr(stop.value)):
        assert len(text) < 3000 and text.count("\n") < 20


def test_so_is_what_a_users_function_says(dataset):
    def refuses(data):
        raise ValueError(f"first {LONG} last")

    with pytest.raises(pipeprep.DataError, match=r"first x+ \.\.\. x+ last") as stop:
        pipeprep.pack("images", "s.h5", size=8, decode=refuses)
    assert len(stop.value.faults) == 12 and len(str(stop.value)) < 7000


def test_so_are_the_errors_of_a_lookup(dataset):
    store = packed("images", size=8)
    for look_up in (store.__getitem__, store.table.__getitem__, store.prepare, pipeprep.open):
        with pytest.raises((LookupError, pipeprep.UsageError), match=r"x \.\.\. x") as stop:
            look_up(LONG)
        assert len(str(stop.value)) < 800


def test_very_many_bad_images_are_all_in_the_json():
    put("in/good.jpg", 1)
    for number in range(230):
        put(f"in/{number}.jpg", b"")
    failed = cli("pack", "in", "s.h5", "--size", 8, "--json")
    assert failed.stderr.count("is empty") == 200 and "and 30 more (--json" in failed.stderr
    assert len(json.loads(failed.stdout)["faults"]) == 230
