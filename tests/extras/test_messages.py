import re
import tomllib
from importlib.metadata import version

import pytest

from tests.conftest import ROOT
from tests.extras.uses import USES, draw
from tests.helpers import python

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = {name: needs for name, needs in PROJECT["optional-dependencies"].items() if name != "dev"}
WITHOUT = """
import sys
sys.path.insert(0, sys.argv[1])
sys.modules[sys.argv[3]] = None
from tests.extras.uses import USES, pipeprep
try: USES[sys.argv[2]]()
except pipeprep.PipeprepError as error: print(error)
"""


def test_every_extra_has_a_short_use():
    assert USES.keys() == EXTRAS.keys()


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_command_for_a_missing_extra_keeps_numpy_and_pillow(extra):
    library = re.match(r"[\w-]+", EXTRAS[extra][0])[0]
    module = "cv2" if extra == "augment" else library.replace("-", "_")
    draw(extra)
    said = python(WITHOUT, ROOT, extra, module)
    kept = f"numpy=={version('numpy')} pillow=={version('pillow')}"
    assert f"`{extra}` extra: pip install {library} {kept}\n" in said
