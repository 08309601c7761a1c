"""Reviews of Pulumi programs in Python and YAML, with the real Pulumi and API server."""

import base64
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

import sandbox
from tests.sources.pulumi import shop

PROGRAMS = ("shop", "monitoring", "release")
BOTH = ("--pulumi", "shop", "--pulumi", "monitoring", "--pulumi-stack", "prod")


@dataclass
class Deployed:
    box: sandbox.Sandbox
    top: Path
    env: dict[str, str]

    def pulumi(self, program, *arguments):
        command = ["pulumi", *arguments, "--non-interactive"]
        done = subprocess.run(
            command, cwd=self.top / program, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, *arguments):
        command = [sys.executable, "-m", "scrapeplan", *arguments]
        return subprocess.Popen(
            command,
            cwd=self.top,
            env=self.env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # A shell starts background jobs with this signal ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )

    def scrapeplan(self, *arguments):
        """Returns the exit code and the JSON of a run, which must leave no secret anywhere."""
        process = self.start(*arguments, "-o", "json")
        out, err = process.communicate()
        # The chart puts a secret into a target's label, which `targets` finds in the cluster.
        assert self.leaks(out + err if arguments[0] == "diff" else err) == []
        assert process.returncode in (0, 1), err
        return process.returncode, json.loads(out)

    def leaks(self, printed):
        """Returns the places that have a secret, among the output and the files of a run."""
        contents = {"output": printed.encode()}
        for name in ("TMPDIR", "SCRAPEPLAN_CACHE", "PULUMI_HOME"):
            for file in filter(Path.is_file, Path(self.env[name]).rglob("*")):
                contents[str(file)] = file.read_bytes()
                # Pulumi compresses its own logs, and one that is cut short has no proper end.
                with suppress(zlib.error):
                    contents[str(file)] += zlib.decompressobj(31).decompress(file.read_bytes())
        secrets = [secret.encode() for secret in shop.SECRETS]
        secrets += list(map(base64.b64encode, secrets))
        return [name for name, data in contents.items() if any(map(data.__contains__, secrets))]


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    with sandbox.start() as box:
        top = tmp_path_factory.mktemp("repository")
        env = box.env_with(pulumi="current", yaml=True)
        deployed = Deployed(box, top, env)
        shop.deploy(top, box, deployed.pulumi, PROGRAMS)
        box.settle()
        # From here on, every file in these folders comes from a review.
        for name in ("TMPDIR", "SCRAPEPLAN_CACHE"):
            env[name] = str(tmp_path_factory.mktemp(name.lower()))
        shutil.rmtree(Path(env["PULUMI_HOME"], "logs"))
        yield deployed


def test_renamed_ports_are_blamed_on_their_lines(deployed):
    top = deployed.top
    shop.write(top, "renamed_port", "yaml_port", "release_value")
    code, report = deployed.scrapeplan("diff", *BOTH, "--pulumi", "release", "--cluster")
    causes = {
        lost["object"]["name"]: [f"{cause['file']}:{cause['line']}" for cause in lost["causes"]]
        for lost in report["targets"]["removed"]
    }
    assert (code, report["unknown"]) == (1, [])
    assert causes == {
        "web": [shop.line(top, "shop", "telemetry")],
        "gateway": [shop.line(top, "monitoring", "pushed")],
        "index": [shop.line(top, "release", "manage")],
    }


def test_a_harmless_edit_is_green_and_nothing_is_written(deployed):
    def written():
        state = Path(deployed.env["PULUMI_BACKEND_URL"].removeprefix("file://"))
        files = [*state.rglob("*"), *deployed.top.glob("*/Pulumi.*")]
        kinds = "deploy,svc,cm,secret,pmon,smon"
        return (
            {file: file.read_bytes() for file in files if file.is_file()},
            deployed.box.kubectl("get", kinds, "-n", "shop", "-o", "json"),
            deployed.pulumi("monitoring", "stack", "--show-name"),
        )

    shop.write(deployed.top, "harmless", "yaml_harmless")
    deployed.pulumi("monitoring", "stack", "init", "other")
    before = written()
    code, report = deployed.scrapeplan("diff", *BOTH, "--fail-on=lost,unknown")
    assert (code, report["verdict"]) == (0, "no changes")
    assert written() == before


def test_a_secret_that_only_the_state_still_has_is_not_shown(deployed):
    shop.write(deployed.top)
    stack_file = deployed.top / "shop/Pulumi.prod.yaml"
    before = stack_file.read_bytes()
    deployed.pulumi("shop", "config", "set", "--secret", "token", "pw-rotated-3308")
    try:
        _, report = deployed.scrapeplan("diff", "--pulumi", "shop")
    finally:
        stack_file.write_bytes(before)
    (changed,) = report["targets"]["changed"]
    notes = [changed[side]["labels"]["note"][:9] for side in ("before", "after")]
    assert notes == ["redacted-", "redacted-"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl_c", "sigterm"])
def test_an_interrupted_review_leaves_no_secret_and_no_process(deployed, number):
    shop.write(deployed.top)
    marker = deployed.top / "pid"
    marker.unlink(missing_ok=True)
    with (deployed.top / "release/__main__.py").open("a") as program:
        program.write("import os, pathlib, time\n")
        program.write("pathlib.Path('../pid').write_text(str(os.getpid()))\ntime.sleep(600)\n")
    process = deployed.start("diff", "--pulumi", "release")
    while not (marker.exists() and marker.read_text()):
        assert process.poll() is None, process.communicate()
        time.sleep(0.1)
    session = os.getsid(int(marker.read_text()))
    process.send_signal(number)
    out, err = process.communicate(timeout=60)
    assert (process.returncode, deployed.leaks(out + err)) == (128 + number, [])
    states = subprocess.run(["ps", "-o", "stat=,args=", "-s", str(session)], capture_output=True)
    assert [line for line in states.stdout.splitlines() if not line.startswith(b"Z")] == []


def test_the_previewed_targets_are_those_after_a_real_up(deployed):
    def targets(*sources):
        _, listing = deployed.scrapeplan("targets", *sources)
        # A preview cannot know the pods' names and addresses.
        return sorted(
            (
                target["object"]["name"],
                target["port"],
                target["path"],
                sorted(set(target["labels"]) - {"pod", "instance"}),
                [target["labels"].get(name) for name in ("job", "container", "endpoint")],
            )
            for target in listing["targets"]
        )

    shop.write(deployed.top, "renamed_service_port", "new_urn", "retained", "yaml_port")
    previewed = targets(*BOTH, "--cluster")
    for program in ("shop", "monitoring"):
        deployed.pulumi(program, "up", "--yes", "--skip-preview", "--stack=prod")
    deployed.box.settle()
    assert targets("--cluster") == previewed
    assert [name.split("-")[0] for name, *_ in previewed] == ["index", "queue", "search"]
