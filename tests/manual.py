"""Running the manual's code. It runs in this process, which has the frameworks loaded already."""

import re
import runpy
import shlex

from typer.testing import CliRunner

from pipeprep.cli.app import build_app
from tests.conftest import ROOT
from tests.drawing import put

BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUN_SCRIPT = "import runpy, sys; sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"


def sections(page):
    """The text under each `##` heading."""
    parts = (ROOT / "docs" / page).read_text("utf-8").split("\n## ")[1:]
    return dict(part.split("\n", 1) for part in parts)


def command(line):
    """The exit status and the output of a `pipeprep ...` line."""
    program, *words = shlex.split(line, comments=True)
    assert program == "pipeprep"
    done = CliRunner().invoke(build_app(words[:1]), words, catch_exceptions=False)
    return done.exit_code, done.output


def run_blocks(text):
    """Run the commands, then the Python as one script. Gives its names, and `printed`."""
    code, printed = [], ""
    for language, block in BLOCK.findall(text):
        if language == "toml":
            put("job.toml", block)
        elif language == "python":
            code.append(block)
        else:
            for line in block.splitlines():
                status, output = command(line)
                assert status == 0, f"{line}\n{output}"
                printed += output
    script = put("page.py", "\n".join(code)).absolute()
    return runpy.run_path(str(script), run_name="__main__") | {"printed": printed}
