"""`plan_stack()` in an inline program of the Automation API."""

import subprocess
import sys

SCRIPT = """
from pulumi import automation

import scrapeplan

def program():
    scrapeplan.StackMonitors("monitors", scrapeplan.plan_stack())

automation.create_stack("dev", "inline", program).preview()
"""


def test_it_is_refused_with_what_to_do(box, tmp_path):
    command = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, cwd=tmp_path, env=box.env, capture_output=True, text=True)
    assert (done.returncode, "automation.select_stack(NAME, work_dir=" in done.stderr) == (
        1,
        True,
    ), done.stderr
