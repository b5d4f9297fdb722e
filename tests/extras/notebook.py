"""Installing extras under a running notebook, whose NumPy and Pillow must stay as they are.

It changes the environment that it runs in, so only .ci/environments runs it:

    python -m tests.extras.notebook readme EXTRA...   the README's cell, then again with these extras
    python -m tests.extras.notebook error EXTRA       the commands that the errors give
"""

import re
import shutil
import sys
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path

import numpy
import PIL
from IPython.core.interactiveshell import InteractiveShell

ROOT = Path(__file__).parents[2]


def run_cell(cell):
    print(cell.strip(), flush=True)
    shell = InteractiveShell.instance()
    shell.run_cell(cell).raise_error()
    assert shell.user_ns["_exit_code"] == 0, "pip failed"
    assert (version("numpy"), version("pillow")) == (numpy.__version__, PIL.__version__)


def follow_the_readme(*extras):
    (cell,) = re.findall(r"```ipython\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    shutil.copytree(ROOT / "pipeprep", "clone/pipeprep")
    for name in ("README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, "clone")
    with chdir("clone"):
        run_cell(cell)
        run_cell(re.sub(r"\[.*\]", f"[{','.join(extras)}]", cell))


def follow_the_errors(extra):
    """After each command the same process tries again, as a notebook's user does."""
    from pipeprep import PipeprepError
    from tests.extras.uses import USES

    obeyed = []
    while True:
        try:
            USES[extra]()
            break
        except PipeprepError as error:
            (command,) = re.findall("pip install .*", str(error))
        assert command not in obeyed, f"{command} did not help"
        run_cell(f"%{command}")
        obeyed.append(command)
    assert obeyed, f"{extra} was not missing"


if __name__ == "__main__":
    {"readme": follow_the_readme, "error": follow_the_errors}[sys.argv[1]](*sys.argv[2:])
