"""From Python an error names keywords, and in the shell flags. Users' text is never reworded."""

import traceback

import pytest
from PIL import Image

import pipeprep
from pipeprep.config.for_python import with_keywords
from tests.drawing import put
from tests.helpers import packed
from tests.manual import command


def error_of(source="in", store="s.h5", **options):
    with pytest.raises(pipeprep.PipeprepError) as raised:
        pipeprep.pack(source, store, quiet=True, **options)
    return raised.value


def test_the_keyword_that_is_offered_gets_past_the_stop():
    put("in/a.png", 1)
    put("in/b.png", b"")
    assert "add skip_bad=True to" in str(error := error_of(size=8)) and "--" not in str(error)
    assert "add --skip-bad to" in command("pipeprep pack in s.h5 --size 8")[1]
    pipeprep.pack("in", "s.h5", size=8, skip_bad=True)
    assert error_of(size=4, skip_bad=True).advice.startswith("Add overwrite=True to")
    assert len(traceback.extract_tb(error.__traceback__)) == 2 and error.__cause__ is None


def test_a_readers_traceback_is_short_too(dataset):
    from pipeprep.reader.torch import Loader

    with pytest.raises(pipeprep.UsageError, match="no column 'absent'") as raised:
        Loader(packed(dataset.images, **dataset.options), 4, columns="absent")
    assert len(raised.traceback) <= 3


def test_a_long_list_of_faults_points_to_the_error_itself():
    put("in/good.png", 1)
    for number in range(201):
        put(f"in/{number}.png", b"")
    assert "and 1 more (its `faults` lists them all)" in str(error_of(size=8))


@pytest.mark.parametrize("name", ["--skip-bad", "my --size 3 photo", "it's --overwrite"])
def test_names_that_look_like_flags(name):
    put("in/!.png", 1)
    put(f"in/{name}.png", Image.new("RGB", (9, 9)))
    assert f"{name}.png" in error_of().headline
    put(f"in/{name}.png", b"")
    assert [fault.name for fault in error_of(size=8).faults] == [f"in/{name}.png"]
    assert error_of(name).headline == f"{name} does not exist"
    put("t.csv", f"id,{name},other\n!,1,2\n")
    assert name in error_of(size=8, labels="t.csv", subset=True, target="absent").advice


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("Add --group site to keep them, or --group none.", 'Add group="site" to keep them, or group="none".'),
        ("from --folds 3 --seed 0 --group a --group 'b c'", 'from folds=3, seed=0, group=["a", "b c"]'),
        ("--rle needs --rle-order: rows", "`rle=` needs `rle_order=`: rows"),
        ("the --like store's (--fit pad) or --size.", 'the `like=` store\'s (fit="pad") or `size=`.'),
        ("add --labels FILE, or --mask-suffix=-gt.", 'add labels=FILE, or mask_suffix="-gt".'),
        ("--no-target --subset, or --id '{a}/{b}'", 'no_target=True subset=True, or id="{a}/{b}"'),
        ("see `pipeprep info --preview`, pip --user", "see `pipeprep info --preview`, pip --user"),
    ],
)  # fmt: skip
def test_values_and_prose(flags, keywords):
    assert with_keywords(flags, []) == keywords


def test_a_stores_methods_have_short_tracebacks():
    put("in/a.png", 1)
    pipeprep.pack("in", "s.h5", quiet=True)
    with pytest.raises(pipeprep.UsageError, match="no column 'age'") as caught:
        pipeprep.open("s.h5").feature_names("age")
    assert len(caught.traceback) == 2


def test_reading_a_row_has_a_short_traceback():
    put("in/a.png", 1)
    (store := packed("in")).close()
    with pytest.raises(pipeprep.StoreError) as caught:
        store[0]
    assert len(caught.traceback) == 2
