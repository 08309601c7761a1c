import os
import signal
import subprocess
import sys

from tests.builders import ROOT


def start(tmp_path):
    return subprocess.Popen(
        [sys.executable, "-m", "sandbox.demo"],
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        # A shell starts background jobs with this signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )


def test_the_demo_creates_updates_and_deletes(tmp_path):
    stack_files = {file: file.read_bytes() for file in (ROOT / "stacks").glob("Pulumi.*")}
    with start(tmp_path) as demo:
        output = demo.stdout.read()
    assert demo.returncode == 0, output
    assert "LOST   payments/ledger" in output
    for words in ("+ 12 created", "~ 2 to update", "- 2 to delete", "~ 2 updated", "- 2 deleted"):
        assert words in output
    assert {file: file.read_bytes() for file in stack_files} == stack_files
    assert list(tmp_path.glob("scrapeplan-*")) == []


def test_ctrl_c_cleans_up(tmp_path):
    with start(tmp_path) as demo:
        next(line for line in demo.stdout if line.startswith("Updating"))
        os.killpg(demo.pid, signal.SIGINT)
        output = demo.stdout.read()
    assert (demo.returncode, "Traceback" in output) == (130, False), output
    assert list(tmp_path.glob("scrapeplan-*")) == []
