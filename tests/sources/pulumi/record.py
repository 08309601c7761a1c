"""Records what the real Pulumi prints for each edit in shop.py.

.venv/bin/python -m tests.sources.pulumi.record
"""

import json
import lzma
import re
import subprocess
import sys
from pathlib import Path

import pulumi

import sandbox
from scrapeplan.sources.pulumi import previewing
from tests.sources.pulumi import shop
from tests.sources.pulumi.replay import RECORDINGS

_PROGRAMS = ("shop", "monitoring", "fleet")


def _record(box):
    top, env = box.folder / "repository", box.env_with(pulumi="current", yaml=True)

    def run(program, *arguments, check=True):
        command = ["pulumi", *arguments, "--non-interactive", "--color=never"]
        done = subprocess.run(command, cwd=top / program, env=env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        printed = {"out": done.stdout, "err": done.stderr}
        return {name: _portable(text, top) for name, text in printed.items()} | {
            "code": done.returncode
        }

    shop.deploy(top, box, run, _PROGRAMS)
    recordings = {
        program: {
            "export": run(program, *previewing.EXPORT),
            "history": run(program, *previewing.HISTORY),
            "config": run(program, *previewing.CONFIG),
            "preview": run(program, *previewing.PREVIEW),
        }
        for program in _PROGRAMS
    }
    for edit, (program, _) in shop.EDITS.items():
        if program in _PROGRAMS:
            print(edit, file=sys.stderr)
            shop.write(top, edit)
            recordings[edit] = {
                "preview": run(program, *previewing.PREVIEW, check=edit != "failing")
            }
    return recordings


def _portable(text, top):
    """Returns Pulumi's output with a made-up folder in place of each of this machine's."""
    text = text.replace(str(top), "/repository")
    packages = Path(pulumi.__file__).parents[2]
    for folder in (top.parent, packages, sys.prefix, sys.base_prefix, Path.home()):
        text = re.sub(rf"(/\.\.)*{re.escape(str(folder))}\b", "/../../elsewhere", text)
    return text


if __name__ == "__main__":
    with sandbox.start() as started:
        RECORDINGS.write_bytes(lzma.compress(json.dumps(_record(started)).encode()))
