"""A user's Pulumi project in a temporary folder, driven through the real command lines."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

from sandbox import environment
from tests.builders import ROOT, as_yaml

GENERATED = "services,servicemonitors,podmonitors"
UP = ("up", "--yes", "--skip-preview", "--json")
# Pulumi and its plugins end within seconds, so collecting their garbage is mostly wasted.
_FEW_COLLECTIONS = {"GOGC": "off", "GOMEMLIMIT": "768MiB"}
_REPLAYING_PIP = """
import sys

assert sys.argv[1:] == {arguments!r}, sys.argv
print({answer!r})
"""


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def events(self):
        return [json.loads(line) for line in self.stdout.splitlines() if line.startswith("{")]

    @property
    def changes(self):
        """What Pulumi did to Kubernetes objects, such as `create Service web-metrics-1a2b3c`."""
        steps = (e["resourcePreEvent"]["metadata"] for e in self.events if "resourcePreEvent" in e)
        return sorted(
            f"{step['op']} {step['type'].rpartition(':')[2]} {name.rpartition('/')[2]}"
            for step in steps
            for name in [step["urn"].rpartition("::")[2]]
            if step["type"].startswith("kubernetes:") and step["op"] not in ("same", "refresh")
        )

    @property
    def said(self):
        """The diagnostics of a Pulumi run that a user is shown."""
        told = (e["diagnosticEvent"] for e in self.events if "diagnosticEvent" in e)
        return "".join(e["message"] for e in told if e["severity"] != "debug") + self.stderr


def essence(body):
    """An object without what the server and the provider add."""
    fields = ("clusterIP", "publishNotReadyAddresses", "selector", "ports")
    is_service = body["kind"] == "Service"
    spec = {key: body["spec"].get(key) for key in fields} if is_service else body["spec"]
    return body["metadata"]["labels"], spec


def kill_session(leader):
    """Pulumi gives each plugin its own process group, so only the session holds the whole run."""
    with suppress(ProcessLookupError):
        os.kill(leader, signal.SIGKILL)
    for member in (int(each.name) for each in Path("/proc").glob("[0-9]*")):
        with suppress(ProcessLookupError):
            if os.getsid(member) == leader:
                os.kill(member, signal.SIGKILL)


@cache
def _replaying_pip():
    """A module that gives pip's answer to the question that Pulumi asks at the start of each run.

    pip takes most of a second for it. The demo, the journey and the sandbox's tests ask pip itself.
    """
    arguments = ["list", "-v", "--format", "json"]
    answer = subprocess.check_output([sys.executable, "-m", "pip", *arguments], text=True)
    return _REPLAYING_PIP.format(arguments=arguments, answer=answer.strip())


class Project:
    def __init__(self, box, folder, ns):
        self.box, self.folder, self.ns, self.env = box, folder, ns, box.env
        # Projects share a backend, so each needs a name of its own.
        self.name = f"in-{ns}"
        self._created, self.process = set(), None
        project = yaml.safe_load((ROOT / "Pulumi.yaml").read_text()) | {"name": self.name}
        project["runtime"]["options"]["virtualenv"] = sys.prefix
        (folder / "stacks").mkdir()
        (folder / "sources").mkdir()
        (folder / "Pulumi.yaml").write_text(yaml.safe_dump(project))
        shutil.copy(ROOT / "__main__.py", folder)
        # `python -m pip` looks in the current folder first.
        (folder / "pip.py").write_text(_replaying_pip())
        self.configure()

    def configure(self, stack="dev", **settings):
        """Replaces the stack's settings. None leaves one out."""
        settings = {"sources": [{"path": "sources"}], "namespaces": [self.ns]} | settings
        config = {f"scrapeplan:{k}": v for k, v in settings.items() if v is not None}
        # A ready salt spares Pulumi from deriving a new one for each stack.
        salt = yaml.safe_load((ROOT / "stacks/Pulumi.dev.yaml").read_text())["encryptionsalt"]
        content = yaml.safe_dump({"config": config, "encryptionsalt": salt})
        (self.folder / f"stacks/Pulumi.{stack}.yaml").write_text(content)

    def write(self, *objects, file="app.yaml"):
        (self.folder / "sources" / file).write_text(as_yaml(*objects))

    def run(self, *command, env=None):
        with subprocess.Popen(
            command,
            cwd=self.folder,
            env=_FEW_COLLECTIONS | self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            self.process = process
            try:
                output = process.communicate(timeout=600)
            except BaseException:
                kill_session(process.pid)
                raise
        return Run(process.returncode, *output)

    def kill(self):
        """Ends the latest command and its children, from another thread."""
        kill_session(self.process.pid)

    def pulumi(self, *args, stack="dev", env=None):
        self.create(stack)
        return self.run("pulumi", *args, "--stack", stack, "--non-interactive", env=env)

    def create(self, stack="dev"):
        """Writes the empty state that `pulumi stack init` would, in a second less."""
        if stack not in self._created:
            empty = {"stack": f"organization/{self.name}/{stack}", "latest": {"manifest": {}}}
            self.state_folder.mkdir(parents=True, exist_ok=True)
            with (self.state_folder / f"{stack}.json").open("x") as file:
                json.dump({"version": 3, "checkpoint": empty}, file)
            self._created.add(stack)

    @property
    def state_folder(self):
        return environment.backend(self.box.folder) / ".pulumi/stacks" / self.name

    def try_up(self, *args, stack="dev", env=None):
        return self.pulumi(*UP, *args, stack=stack, env=env)

    def up(self, *args, stack="dev", env=None):
        run = self.try_up(*args, stack=stack, env=env)
        assert run.code == 0, run.said
        return run

    def stopped(self, *args, stack="dev", env=None):
        """The words of an `up` that must fail cleanly, having changed nothing."""
        run = self.try_up(*args, stack=stack, env=env)
        assert (run.code != 0, run.changes) == (True, []), run.said
        assert "Traceback" not in run.said
        return run.said

    def failed(self):
        """The words of an `up` that must fail cleanly, though it may have made some changes."""
        run = self.try_up()
        assert (run.code > 0, "Traceback" in run.said) == (True, False), run.said
        return run.said

    def lose_state(self, stack="dev"):
        removed = self.pulumi("stack", "rm", "--yes", "--force", "--preserve-config", stack=stack)
        assert removed.code == 0, removed.output
        self._created.remove(stack)

    def scrapeplan(self, *args, env=None):
        return self.run("scrapeplan", *args, env=env)

    def live(self, ns=None, kinds=GENERATED, selector="scrapeplan/owner"):
        """Objects in the cluster, by `Kind name`."""
        found = self.box.kubectl("get", kinds, "-n", ns or self.ns, "-l", selector, "-o", "json")
        items = json.loads(found)["items"]
        return {f"{each['kind']} {each['metadata']['name']}": each for each in items}

    def versions(self, ns=None):
        """Changes with any write to an object of ours."""
        return {key: each["metadata"]["resourceVersion"] for key, each in self.live(ns).items()}

    def uids(self, ns=None):
        """Changes if an object of ours is deleted, even if it is created again."""
        return {key: each["metadata"]["uid"] for key, each in self.live(ns).items()}

    def wanted(self, stack="dev"):
        """What `render` gives: the objects, and the label patches that it says it leaves out."""
        run = self.scrapeplan("render", "-s", stack, "-o", "json")
        assert run.code == 0, run.output
        items = json.loads(run.stdout)["items"]
        patches = re.findall(r"labels service/(\S+) with scrapeplan/monitor=([\w-]+)", run.stderr)
        return {_key(each): essence(each) for each in items} | dict(patches)

    def actual(self, *namespaces):
        """The cluster, in the form that `wanted` has."""
        found = {}
        for ns in namespaces or [self.ns]:
            for each in self.live(ns, selector="").values():
                name, labels = each["metadata"]["name"], each["metadata"].get("labels", {})
                if "scrapeplan/owner" in labels:
                    found[_key(each)] = essence(each)
                elif "scrapeplan/monitor" in labels:
                    found[f"{ns}/{name}"] = labels["scrapeplan/monitor"]
        return found


def _key(body):
    return f"{body['kind']} {body['metadata']['namespace']}/{body['metadata']['name']}"
