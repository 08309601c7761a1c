"""From an empty repository to a reviewed, applied change, with an installed copy of scrapeplan."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import sandbox
from sandbox import network, tools
from tests.builders import ROOT, deployment, service
from tests.e2e.workflows import Runner

UV = Path(sys.executable).with_name("uv")
NOT_ACCEPTED = (
    "!contains(github.event.pull_request.labels.*.name, 'scrapeplan/accept') "
    "&& 'blind,unscraped,unknown' || ''"
)
NS = "scrapeplan-example"
LEFTOVER = "old-metrics-24a4f3"
GIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{f"GIT_{role}_NAME": "test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.com" for role in ("AUTHOR", "COMMITTER")},
}


def sh(*command, cwd, env=os.environ):
    done = subprocess.run(command, cwd=cwd, env={**env, **GIT}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def commit(folder):
    sh("git", "add", "--all", cwd=folder)
    sh("git", "commit", "--quiet", "--message", "Change", cwd=folder)


@pytest.fixture(autouse=True)
def _package_index():
    """These tests install scrapeplan and its dependencies, as a user and a workflow do."""
    with network.opened():
        yield


@pytest.fixture
def source(tmp_path):
    """The package's files as they are now, in a repository of their own."""
    folder = tmp_path / "source"
    shutil.copytree(ROOT / "components", folder / "components")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    sh("git", "init", "--quiet", cwd=folder)
    commit(folder)
    return folder


def installed(requirement, folder):
    sh(UV, "venv", "--python", sys.executable, "tool", cwd=folder)
    pins = ("--constraint", ROOT / "requirements.txt")
    sh(UV, "pip", "install", "--python", "tool/bin/python", *pins, requirement, cwd=folder)
    return folder / "tool/bin/scrapeplan"


def requirements(file):
    return [line for line in file.read_text().splitlines() if not line.startswith("#")]


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_a_copy_from_git_writes_a_project_that_pins_its_commit(source, tmp_path):
    sh(installed(f"git+{source.as_uri()}", tmp_path), "init", "monitors", cwd=tmp_path)
    own, *pins = requirements(tmp_path / "monitors/requirements.txt")
    assert own == f"scrapeplan @ git+{source.as_uri()}@{sh('git', 'rev-parse', 'HEAD', cwd=source)}"
    frozen = sh(UV, "pip", "freeze", "--python", "tool/bin/python", cwd=tmp_path).splitlines()
    assert sorted(pins) == sorted(line for line in frozen if not line.startswith("scrapeplan"))

    sh("git", "init", "--quiet", cwd=tmp_path / "monitors")
    assert sh(tools.actionlint(), cwd=tmp_path / "monitors") == ""


def test_from_a_wheel_to_verified_targets(source, tmp_path):
    sh(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, cwd=source)
    (wheel,) = tmp_path.glob("*.whl")
    tool, repo = installed(wheel, tmp_path), tmp_path / "monitors"
    with sandbox.start(prometheus=True) as box:
        user = User(box, repo)
        user.sets_up(tool)
        assert requirements(repo / "requirements.txt")[0].startswith(
            f"scrapeplan @ {wheel.as_uri()}"
        )

        # A merge applies.
        user.deploys()
        box.apply([deployment("retired", {"prometheus.io/scrape": "true"}, namespace=NS)])
        user.applies()
        assert user.monitored() == ["example", "retired"]

        # A pull request that breaks a port's name is blocked, and says what would go dark.
        sh("git", "switch", "--quiet", "--create", "rename", cwd=repo)
        edit(repo / "stacks/workloads/example.yaml", "name: metrics", "name: telemetry")
        commit(repo)
        sh("git", "switch", "--quiet", "--detach", "main", cwd=repo)
        sh("git", "merge", "--quiet", "--no-ff", "--no-edit", "rename", cwd=repo)
        own = user.job("scrapeplan-preview", "preview", "preview")
        fork = user.job("scrapeplan-preview", "offline", None)
        assert (own.failure, fork.failure) == (("Preview", 1), ("Diff", 1)), own.log + fork.log
        for report, log in ((own.comment, own.log), (fork.summary, fork.log)):
            assert "scrapeplan dev: blocked\n\n**Targets -1 +0" in report
            assert f"{NS}/example" in report.partition("Lost")[2]
            assert "::error file=stacks/monitors/example.yaml,line=13" in log

        # It is mended. Meanwhile an application goes away, and a killed run leaves an object.
        edit(repo / "stacks/monitors/example.yaml", "port: metrics", "port: telemetry")
        commit(repo)
        box.kubectl("delete", "deployment", "retired", "-n", NS)
        config = yaml.safe_load((repo / "stacks/Pulumi.dev.yaml").read_text())["config"]
        owner = {"scrapeplan/owner": config["scrapeplan:owner"]}
        leftover = json.dumps(service(LEFTOVER, namespace=NS, labels=owner, clusterIP="None"))
        (tmp_path / "leftover.json").write_text(leftover)
        as_pulumi = ("--server-side", "--field-manager=scrapeplan")
        box.kubectl("apply", *as_pulumi, "-f", tmp_path / "leftover.json")
        user.deploys()
        assert user.drift() == {"changed": "true"}
        assert f"deleted service/{NS}/{LEFTOVER}" in user.applies()
        assert (user.monitored(), user.drift()) == (["example"], {})

        box.settle()
        box.prometheus.wait_until(lambda now: [e["labels"]["job"] for e in now] == ["example"])
        box.prometheus.wait_until(lambda now: all(each["health"] == "up" for each in now))
        user.sh(tool, "verify", "-s", "dev", "--prometheus", box.prometheus.url)
        assert user.runner.ran == user.runner.shell_steps()

        rights = [("preview", verb, "servicemonitors") for verb in ("create", "patch", "delete")]
        rights += [("apply", "patch", "deployments"), ("apply", "create", "namespaces")]
        rights += [("apply", verb, "secrets") for verb in ("get", "list", "watch")]
        assert [each for each in rights if user.may(*each)] == []


class User:
    """Someone with a cluster, a passphrase of their own, and nothing of this checkout on PATH."""

    def __init__(self, box, repo):
        self.box, self.repo = box, repo
        folders = [e for e in box.env["PATH"].split(os.pathsep) if not e.startswith(sys.prefix)]
        python = repo.parent / "python"
        python.mkdir()
        (python / "python").symlink_to(Path(sys.executable).resolve())
        self.env = box.env | {
            "PATH": os.pathsep.join([str(python), *folders]),
            "PULUMI_CONFIG_PASSPHRASE": "my own",
        }
        secret = ("KUBECONFIG", "PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE")
        bare = {name: value for name, value in self.env.items() if name not in secret}
        self.runner = Runner(repo, bare | {"KUBECONFIG": os.devnull})

    def sh(self, *command):
        return sh(*command, cwd=self.repo, env=self.env)

    def sets_up(self, tool):
        selector = {"matchLabels": {"release": "kps"}}
        patch = {"spec": {"serviceMonitorSelector": selector, "podMonitorSelector": selector}}
        server = ("prometheus", "sandbox", "-n", "monitoring")
        self.box.kubectl("patch", *server, "--type=merge", "-p", json.dumps(patch))
        self.repo.mkdir()
        self.sh("git", "init", "--quiet", "--initial-branch", "main")
        self.sh(tool, "init", ".", "--cluster")
        config = yaml.safe_load((self.repo / "stacks/Pulumi.dev.yaml").read_text())["config"]
        assert (config["scrapeplan:clusterUid"], config["scrapeplan:monitorLabels"]) == (
            self.box.kubectl("get", "ns", "kube-system", "-o=jsonpath={.metadata.uid}"),
            {"release": "kps"},
        )
        # uv is far quicker. The workflow's pip still has to accept the same requirements.
        self.sh(UV, "venv", "--python", sys.executable)
        self.sh(UV, "pip", "install", "--python", ".venv/bin/python", "-r", "requirements.txt")
        self.sh("pulumi", "stack", "init", "dev")
        self.sh("kubectl", "apply", "-f", "rbac.yaml")
        commit(self.repo)

    def deploys(self):
        self.sh("kubectl", "apply", "-f", "stacks/workloads")
        self.box.settle()

    def job(self, workflow, name, account):
        context = {"matrix.stack": "dev", "inputs.stack": "dev", "secrets.SCRAPEPLAN_GIT_TOKEN": ""}
        context[NOT_ACCEPTED] = "blind,unscraped,unknown"
        if account:
            context |= {
                "secrets.KUBECONFIG": self._kubeconfig(account).read_text(),
                "secrets.DRIFT_KUBECONFIG_DEV": self._kubeconfig(account).read_text(),
                "secrets.DRIFT_KUBECONFIG_STAGING": "",
                "secrets.DRIFT_KUBECONFIG_PROD": "",
                "secrets.PULUMI_ACCESS_TOKEN": "",
                "secrets.PULUMI_CONFIG_PASSPHRASE": self.env["PULUMI_CONFIG_PASSPHRASE"],
                "vars.PULUMI_BACKEND_URL": self.env["PULUMI_BACKEND_URL"],
            }
        return self.runner.run(workflow, name, context)

    def applies(self):
        job = self.job("scrapeplan-stack", "apply", "apply")
        assert (job.failure, "forbidden" in job.log.lower()) == (None, False), job.log
        return job.log

    def drift(self):
        """The outputs of the stage's own check, which the scheduled job must agree with."""
        scheduled = self.job("scrapeplan-apply", "_drift", "preview")
        job = self.job("scrapeplan-stack", "drift", "preview")
        assert (scheduled.failure, job.failure) == (None, None), scheduled.log + job.log
        assert scheduled.outputs.get("dev") == job.outputs.get("changed")
        return job.outputs

    def monitored(self):
        ours = ("services", "-n", NS, "--selector=scrapeplan/monitor")
        names = self.box.kubectl("get", *ours, "-o=jsonpath={.items[*].metadata.name}")
        return [name.partition("-metrics-")[0] for name in names.split()]

    def may(self, account, verb, resource):
        command = [tools.kubectl(), "auth", "can-i", verb, resource, "-n", NS]
        env = self.env | {"KUBECONFIG": str(self._kubeconfig(account))}
        answer = subprocess.run(command, env=env, capture_output=True, text=True).stdout
        return {"yes": True, "no": False}[answer.strip()]

    def _kubeconfig(self, account):
        return self.box.kubeconfig_for(f"system:serviceaccount:scrapeplan:{account}")
