"""onbeat as users get it: built, installed in a clean environment, and driven by the words of a page."""

import os
import re
import subprocess
import sys

import uv

from tests.support import servers
from tests.support.stack import ROOT, Stack

# Some prose, and then the language and the text of a code block.
PASSAGE = re.compile(r"(.*?)^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def run_uv(*args):
    # The system's certificates, as behind a proxy or a mirror.
    environment = {"UV_SYSTEM_CERTS": "true", "UV_PYTHON": sys.executable, **os.environ}
    done = subprocess.run([uv.find_uv_bin(), *map(str, args)], env=environment, capture_output=True, text=True)
    if done.returncode and "error sending request" in done.stderr:
        servers.missing("A package index")
    assert done.returncode == 0, done.stderr


class Install(Stack):
    """A stack whose `onbeat` is installed from `requirement`, with no extra and no way to the checkout."""

    def __init__(self, folder, requirement, **environment):
        super().__init__(folder, **{"ONBEAT_MODULES": "", **environment})
        self.bin = self.folder / ".venv/bin"
        self.program = [self.bin / "onbeat"]
        self.env["PATH"] = f"{self.bin}{os.pathsep}{os.defpath}"
        for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV"):
            self.env.pop(name, None)
        run_uv("venv", self.bin.parent)
        self.add(requirement)

    def add(self, requirement):
        run_uv("pip", "install", "--python", self.bin / "python", "--constraint", ROOT / "constraints.txt", requirement)

    def shell(self, line):
        """Run a line as typed at a prompt. Its output is all that a terminal would show."""
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(line, shell=True, env=self.env, cwd=self.folder, text=True, timeout=120, **streams)

    def follow(self, page, up):
        """Save each file and type each command of a page, in order, and compare what is printed.

        `…` in the page matches any text. `up` starts onbeat, before the first command.
        """
        started = False
        for before, language, text in PASSAGE.findall((ROOT / page).read_text()):
            if name := re.search(r"Save this as `(\S+)`", before):
                (self.folder / name[1]).write_text(text)
            elif language == "console":
                started = started or up()
                for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                    printed = self.shell(line).stdout
                    pattern = ".*".join(map(re.escape, re.split("…\n?", shown.strip())))
                    assert re.fullmatch(pattern, printed.strip(), re.DOTALL), f"$ {line}\n{printed}"
        assert started
