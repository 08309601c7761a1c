"""A user's Pulumi project in a temporary folder, driven through the real command lines."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass

import yaml

from tests.builders import ROOT, as_yaml

GENERATED = "services,servicemonitors,podmonitors"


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
        """The diagnostics of a Pulumi run."""
        messages = (e["diagnosticEvent"]["message"] for e in self.events if "diagnosticEvent" in e)
        return "".join(messages) + self.stderr


class Project:
    def __init__(self, box, folder, ns):
        self.box, self.folder, self.ns, self.env = box, folder, ns, box.env
        # Projects share a backend, so each needs a name of its own.
        self.name = f"in-{ns}"
        self._created = set()
        project = yaml.safe_load((ROOT / "Pulumi.yaml").read_text()) | {"name": self.name}
        project["runtime"]["options"]["virtualenv"] = sys.prefix
        (folder / "stacks").mkdir()
        (folder / "sources").mkdir()
        (folder / "Pulumi.yaml").write_text(yaml.safe_dump(project))
        shutil.copy(ROOT / "__main__.py", folder)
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
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        return Run(done.returncode, done.stdout, done.stderr)

    def pulumi(self, *args, stack="dev", env=None):
        self.create(stack)
        return self.run("pulumi", *args, "--stack", stack, "--non-interactive", env=env)

    def create(self, stack="dev"):
        if stack not in self._created:
            created = self.run("pulumi", "stack", "init", stack, "--non-interactive")
            assert created.code == 0, created.output
            self._created.add(stack)

    def try_up(self, *args, stack="dev", env=None):
        return self.pulumi("up", "--yes", "--skip-preview", "--json", *args, stack=stack, env=env)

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
