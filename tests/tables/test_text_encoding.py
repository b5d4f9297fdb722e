import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

import pipeprep
from tests.drawing import encoded, photo, put
from tests.helpers import cli, packed

CODE_PAGES = {
    "cp1252": ["Käfer", "Möwe"],
    "cp1250": ["żółw", "łoś"],
    "cp1251": ["кот", "собака"],
    "cp932": ["ソファ", "ソース"],  # The second byte of ソ is a backslash.
    "gbk": ["猫", "狗"],  # The first is also sound UTF-8.
}


def zip_in_code_page(encoding, members, flagged=()):
    """zipfile writes only ASCII and UTF-8, so the names replace stand-ins of their length."""
    names = [name.encode(encoding) for name in members]
    stand_ins = [chr(ord("Q") + k) * len(name) for k, name in enumerate(names)]
    with zipfile.ZipFile("data.zip", "w") as archive:
        for name, content in [*zip(stand_ins, members.values(), strict=True), *flagged]:
            archive.writestr(name, content, zipfile.ZIP_DEFLATED)
    data = Path("data.zip").read_bytes()
    for stand_in, name in zip(stand_ins, names, strict=True):
        data = data.replace(stand_in.encode(), name)
    return put("data.zip", data)


@pytest.mark.parametrize(("encoding", "names"), CODE_PAGES.items())
@pytest.mark.parametrize("unicode", ["utf-8", "utf-16"])
def test_a_table_in_a_code_page_beside_one_in_unicode(encoding, names, unicode):
    for number, name in enumerate("abc"):
        put(f"in/{name}.jpg", number)
    tables = [
        put("1.csv", f"id,label\na,{names[1]}\nb,{names[0]}\n".encode(encoding)),
        put("2.csv", "id,label\nc,été\n".encode(unicode)),
    ]
    with pytest.raises(pipeprep.DataError, match=r"(?s)1.csv, line 2.*UTF-8.*text_encoding="):
        packed("in", size=8, labels=tables)
    store = packed("in", size=8, labels=tables, text_encoding=encoding)
    assert store.table["label"].tolist() == [names[1], names[0], "été"]
    assert pipeprep.verify("s.h5", labels=tables, text_encoding=encoding).ok


@pytest.mark.parametrize(("encoding", "names"), CODE_PAGES.items())
def test_a_zip_in_a_code_page_works_in_every_command(encoding, names):
    image, options = encoded(photo()), {"text_encoding": encoding}
    table = "id,label\n" + "".join(f"{name}/a,{name}\n" for name in names)
    members = {f"{name}/a.jpg": image for name in names} | {"table.csv": table.encode(encoding)}
    source = zip_in_code_page(encoding, members, [("été/a.jpg", image)])
    with pytest.raises(pipeprep.DataError, match="text_encoding="):
        packed(source, size=8)
    assert packed(source, size=8, **options).classes == sorted([*names, "été"])
    pipeprep.resize(source, "out", size=8, **options)
    assert packed("out", "out.h5").classes == sorted([*names, "été"])
    assert pipeprep.bench(source, **options).images == 3
    options["labels"] = "data.zip/table.csv"
    assert packed(source, "t.h5", size=8, subset=True, **options).classes == sorted(names)
    assert pipeprep.verify("t.h5", source=source, **options).ok


@pytest.mark.parametrize("option", [None, "cp1252"])
def test_a_zip_of_utf_8_names_without_the_flag_is_unicode(option):
    source = zip_in_code_page("utf-8", {"Käfer/a.jpg": encoded(photo())})
    assert packed(source, size=8, text_encoding=option).classes == ["Käfer"]


def test_a_name_that_is_never_used_needs_no_option():
    members = {"in/a.jpg": encoded(photo()), "in/Erklärung.txt": "", "größe/b.jpg": ""}
    assert len(packed(zip_in_code_page("cp850", members) / "in", size=8)) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always use Unicode")
@pytest.mark.parametrize("kind", [None, "zip", "tar"])
def test_names_are_the_same_in_an_ascii_locale(kind):
    put("all/données/bébé/naïve.jpg", 1)
    table = put("t.csv", "id,label\nbébé/naïve,1\n".encode())
    source = (shutil.make_archive("data", kind, "all") if kind else "all") + "/données"
    env = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    pipeprep.resize(source, "out", size=8)
    assert cli("pack", source, "s.h5", "--labels", table, env=env).returncode == 0
    assert pipeprep.open("s.h5").ids.tolist() == ["bébé/naïve"]
    assert cli("verify", "s.h5", "out", "--source", source, env=env).returncode == 0
