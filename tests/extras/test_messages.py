import os
import re
import sys
import tomllib
from importlib.metadata import version

import pytest

from tests.conftest import ROOT
from tests.drawing import put
from tests.extras.uses import USES, draw
from tests.helpers import python

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = {name: needs for name, needs in PROJECT["optional-dependencies"].items() if name != "dev"}
USE = """
import sys
from tests.extras.uses import USES, pipeprep
try: USES[sys.argv[1]]()
except pipeprep.PipeprepError as error: print(error)
"""


def test_every_extra_has_a_short_use():
    assert USES.keys() == EXTRAS.keys()


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_command_for_a_missing_extra_keeps_numpy_and_pillow(extra):
    library = re.match(r"[\w-]+", EXTRAS[extra][0])[0]
    module = {"augment": "cv2", "yolo": "yaml"}.get(extra, library.replace("-", "_"))
    draw(extra)
    # Python imports this as it starts, so the decoders' child processes lack the library too.
    hiding = put("hiding/sitecustomize.py", f"import sys; sys.modules[{module!r}] = None")
    paths = os.pathsep.join(map(str, [hiding.parent.absolute(), ROOT]))
    said = python(USE, extra, env=os.environ | {"PYTHONPATH": paths})
    kept = f"numpy=={version('numpy')} pillow=={version('pillow')}"
    assert f"`{extra}` extra: pip install {library} {kept}\n" in said


@pytest.mark.parametrize(
    ("installed", "kept"),
    [
        ({"numpy": "2.5.9", "pillow": "11.3.0"}, "numpy==2.5.9 pillow==11.3.0"),
        ({"numpy": "2.10.0", "pillow": "11.3.0"}, f'"{EXTRAS["tensorflow"][1]}" pillow==11.3.0'),
        ({"numpy": "2.0.2", "pillow-simd": "12.1.1.post0"}, "numpy==2.0.2"),
    ],
)
def test_the_command_names_only_versions_that_can_stay(monkeypatch, installed, kept):
    from pipeprep.reader.tf.dataset import tf_dataset

    monkeypatch.setitem(sys.modules, "tensorflow", None)
    monkeypatch.setattr(
        "importlib.metadata.version", lambda name: installed.get(name) or version(f"no-{name}")
    )
    with pytest.raises(ImportError, match=f"pip install tensorflow {kept}$"):
        tf_dataset("s.h5", 4)
