import random
import re

import pytest

import pipeprep
from pipeprep.files.patterns import Pattern


def read(pattern, path):
    fitting, columns = Pattern(pattern).match(["", path])
    return {name: cells[-1] for name, cells in columns.items()} if 1 in fitting else None


@pytest.mark.parametrize(
    ("pattern", "path", "columns"),
    [
        ("{a}/{b}/*", "p 1/é/x.jpg", {"a": "p 1", "b": "é"}),
        ("{a}/*", "p/q/x.jpg", None),
        ("{a}.{n:d}", "cat.12.JPG", {"a": "cat", "n": "12"}),
        ("{a}_{n:d}", "great_dane_007.png", {"a": "great_dane", "n": "007"}),
        ("{a}{n:d}", "rain12.png", {"a": "rain", "n": "12"}),
        ("{a}_{n:d}", "dane_x.png", None),
        ("{a}_{b}", "_x.png", None),
        ("{a}.png", "x.png", {"a": "x"}),
        ("{a}.png", "x.jpg", None),
        ("{a}.npy", "x.npy", {"a": "x"}),
        ("Train/*", "train/x.jpg", None),
        ("./train/**", "train/a/b/x.jpg", {}),
        ("**/{a}/*", "cat/x.jpg", {"a": "cat"}),
        ("**/{a}/*", "/data/v1/cat/x.jpg", {"a": "cat"}),
        ("*/{a:path}/*", "c/church/indoor/x.jpg", {"a": "church/indoor"}),
        ("{p}/{p}_{n}", "A_1/A_1_2.png", {"p": "A_1", "n": "2"}),
        ("{p}/{p}_{n}", "A/B_2.png", None),
        ("{{x}} [1]+(é)/{a}", "{x} [1]+(e\N{COMBINING ACUTE ACCENT})/b.png", {"a": "b"}),
        ("{a}/*_*", "cat/x_y_z.png", {"a": "cat"}),
        ("{a}", "1.2.840.113", {"a": "1.2.840.113"}),
    ],
)
def test_what_a_pattern_reads(pattern, path, columns):
    assert read(pattern, path) == columns


@pytest.mark.parametrize(
    "pattern", ["{a", "a}", "{}", "{0!r}", "{n:04d}", "a**/b", "{a}/{A}", "{a/b}", "x" * 501]
)
def test_what_is_no_pattern(pattern):
    with pytest.raises(pipeprep.UsageError):
        Pattern(pattern)


@pytest.mark.parametrize(
    ("pattern", "offer"), [("{a}_{n}", "{a}_{n:d}"), ("{a}_*", "{a}_{number:d}")]
)
def test_two_readings_are_shown_with_the_pattern_that_has_one(pattern, offer):
    with pytest.raises(pipeprep.DataError, match=r"(?s)1 path.*a=great\b.*a=great_dane") as stop:
        Pattern(pattern).match(["pug_1.jpg", "great_dane_2.jpg"])
    assert offer in stop.value.advice


PIECES = {"{a}": "[^/]+", "{b}": "[^/]+", "{c:d}": "[0-9]+", "{d:path}": ".+", "*": "[^/]*"}


def every_reading(pieces, path):
    if not pieces:
        return set() if path else {()}
    rule = PIECES.get(pieces[0]) or pieces[0].replace("**/", "(.*/)?")
    return {
        (path[:end],) * ("{" in pieces[0]) + rest
        for end in range(len(path) + 1)
        if re.fullmatch(rule, path[:end])
        for rest in every_reading(pieces[1:], path[end:])
    }


def test_it_agrees_with_trying_every_split():
    rng, counts = random.Random(0), set()
    for _ in range(60):
        wild = rng.sample(list(PIECES), 3)
        pieces = [wild[0], rng.choice(["_", "/", "/**/"]), wild[1], rng.choice("_/x"), wild[2]]
        paths = ["".join(rng.choices("xy12_/", k=9)) for _ in range(30)]
        readings = {path: every_reading(pieces, path) for path in paths}
        counts |= set(map(len, readings.values()))
        for path in (path for path in paths if len(readings[path]) > 1):
            with pytest.raises(pipeprep.DataError):
                Pattern("".join(pieces)).match([path])
        assert not Pattern("".join(pieces)).match([p for p in paths if not readings[p]]).fitting
        for path in (path for path in paths if len(readings[path]) == 1):
            try:
                assert {tuple(read("".join(pieces), path).values())} == readings[path]
            except pipeprep.DataError:  # Equal values in two places are two readings too.
                assert any(path.count(value) > 1 for value in next(iter(readings[path])))
    assert {0, 1, 2} <= counts


def test_a_pattern_that_would_backtrack_for_ever_does_not():
    assert Pattern("*a" * 40 + "{x}b").match(["a" * 250] * 50).fitting == []


def test_columns_stay_with_their_paths_in_a_long_list():
    paths = [f"{n % 7}/x_{n}.png" if n % 3 else f"{n}.png" for n in range(5000)]
    fitting, columns = Pattern("{a}/x_{n:d}").match(paths)
    assert fitting == list(map(int, columns["n"])) == [n for n in range(5000) if n % 3]
