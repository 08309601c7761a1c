"""A team's own program with Helm releases, deployed once and reviewed after each of many edits."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from sandbox import network
from tests.builders import rows
from tests.e2e.test_changes import reader
from tests.e2e.workflows import Runner
from tests.sources.rendering import hosts
from tests.sources.rendering.changes import CHART, git, place, under

NAMESPACE = "releases"
PASSWORD = "correct-horse-battery"
MAIN = f"""\
import os

import pulumi
import pulumi_kubernetes as k8s
from pulumi_kubernetes.helm.v3 import Release

from acme import web

metadata = {{"namespace": "{NAMESPACE}"}}
settings = k8s.core.v1.ConfigMap("settings", metadata=metadata, data={{"a": "1"}})
Release(
    "cart",
    chart="../chart",
    namespace="{NAMESPACE}",
    skip_await=True,
    value_yaml_files=[pulumi.FileAsset("cart.yaml")],
    values={{
        "password": pulumi.Output.secret(os.environ["SHOP_PASSWORD"]),
        "revision": settings.id,
        "monitor": {{
            "enabled": True,
            "port": "metrics",
        }},
    }},
)
Release(
    "queue",
    name="queue",
    chart="web",
    version="1.0.0",
    repository_opts={{"repo": "REPOSITORY"}},
    namespace="{NAMESPACE}",
    skip_await=True,
)
web.deploy("{NAMESPACE}")
"""
LIBRARY = """\
import pulumi_kubernetes as k8s


def deploy(namespace):
    labels = {"app": "web", "acme.example/pod-group": "web-7f3a", "acme.example/pod_group": "web"}
    metadata = {"name": "web", "namespace": namespace}
    container = {"name": "web", "image": "web", "ports": [{"name": "http", "container_port": 80}]}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"selector": {"match_labels": labels}, "template": template}
    k8s.apps.v1.Deployment("web", metadata=metadata, spec=spec)
    k8s.apiextensions.CustomResource(
        "web",
        api_version="monitoring.coreos.com/v1",
        kind="PodMonitor",
        metadata=metadata,
        spec={
            "selector": {"matchLabels": {"app": "web"}},
            "podMetricsEndpoints": [{"port": "http"}],
        },
    )
"""
# The chart prints the password in the open, and the revision where scraping does not read it.
SETTINGS = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data: {password: {{ .Values.password }}, revision: {{ .Values.revision | quote }}}
"""
FILES = {
    ".gitignore": "__pycache__\n",
    "shop/Pulumi.yaml": "name: releases\nruntime: python\n",
    "shop/requirements.txt": "".join(
        f"{name}=={version(name)}\n" for name in ("pulumi", "pulumi-kubernetes")
    ),
    "shop/cart.yaml": "monitor:\n  path: /cart\n",
    "acme/web.py": LIBRARY,
    **under("chart", CHART | {"templates/settings.yaml": SETTINGS}),
}


class Shop:
    def __init__(self, folder, env):
        self.folder, self.env = folder, env

    def run(self, *command):
        return subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=600
        )

    def json(self, *arguments):
        done = self.run(sys.executable, "-m", "scrapeplan", *arguments, "-o", "json")
        assert done.returncode in (0, 1), done.stderr
        assert PASSWORD not in done.stdout + done.stderr
        return json.loads(done.stdout)

    def edit(self, file, old, new):
        """Returns the place of the edit."""
        before, found, after = (self.folder / file).read_text().partition(old)
        assert found
        (self.folder / file).write_text(before + new + after)
        return f"{file}:{before.count(chr(10)) + 1}"

    def commit(self):
        git("-C", self.folder, "add", "--all")
        git("-C", self.folder, "commit", "--message", "Change")


@pytest.fixture(scope="module")
def deployed(box, tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases") / "repository"
    box.kubectl("create", "namespace", NAMESPACE)
    env = box.env | {"SHOP_PASSWORD": PASSWORD, "PYTHONPATH": str(folder)}
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])
    for name in ("SCRAPEPLAN_CACHE", "HELM_CACHE_HOME", "HELM_CONFIG_HOME"):
        env[name] = str(folder.parent / name)
    with hosts.serving() as host, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", env["PATH"])
        host.publish(CHART)
        host.publish(CHART | {"templates/monitor.yaml": ""}, "2.0.0")
        main = MAIN.replace("REPOSITORY", f"http://{host.address}")
        for name, text in (FILES | {"shop/__main__.py": main}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        shop = Shop(folder, env)
        git("-C", folder, "init", "--initial-branch", "main")
        assert shop.run("pulumi", "stack", "init", "prod", "--cwd=shop").returncode == 0
        assert shop.run(sys.executable, "-m", "scrapeplan", "init", "--review-only").returncode == 0
        shop.commit()
        git("-C", folder, "tag", "deployed")
        done = shop.run("pulumi", "up", "--yes", "--skip-preview", "--cwd=shop")
        assert done.returncode == 0, done.stdout + done.stderr
        shop.env |= reader(box)
        yield shop


@pytest.fixture
def shop(deployed):
    yield deployed
    git("-C", deployed.folder, "reset", "--hard", "deployed")


def test_the_targets_are_those_of_the_cluster(box, shop):
    box.settle()
    previewed, live = (
        sorted(
            (target["object"]["name"], target["port"], target["path"])
            for target in shop.json("targets", *source, "-n", NAMESPACE)["targets"]
        )
        for source in (["--pulumi", "shop"], ["--cluster"])
    )
    assert previewed == live
    assert [path for _, _, path in live] == ["/cart", "/metrics", "/metrics"]
    cached = Path(shop.env["SCRAPEPLAN_CACHE"]).rglob("*.json")
    assert {PASSWORD in file.read_text() for file in cached} == {False}


@rows(
    "file, old, new",
    a_port_in_the_values=("shop/__main__.py", '"port": "metrics"', '"port": "stats"'),
    a_template=("chart/templates/app.yaml", "name: metrics", "name: stats"),
)
def test_a_loss_is_blamed_on_its_line(shop, file, old, new):
    edit = shop.edit(file, old, new)
    report = shop.json("diff", "--pulumi", "shop")
    (target,) = report["targets"]["removed"]
    assert (target["object"]["name"].partition("-")[0], report["unknown"]) == ("cart", [])
    assert {place(cause) for cause in target["causes"]} == {edit}


def test_values_that_are_secret_as_a_whole_lose_only_what_another_edit_does(shop):
    shop.edit("shop/__main__.py", "values={", "values=pulumi.Output.secret({")
    shop.edit("shop/__main__.py", "    },\n)", "    }),\n)")
    edit = shop.edit("shop/__main__.py", 'version="1.0.0"', 'version="2.0.0"')
    report = shop.json("diff", "--pulumi", "shop")
    (target,) = report["targets"]["removed"]
    assert (target["object"]["name"], report["unknown"]) == ("queue", [])
    assert {place(cause) for cause in target["causes"]} == {edit}


def test_a_release_takes_its_objects_along_when_a_chart_replaces_it(shop):
    main = (shop.folder / "shop/__main__.py").read_text()
    queue = main[main.index('Release(\n    "queue"') : main.index("web.deploy")]
    shop.edit("shop/__main__.py", queue, queue.replace("Release(", "k8s.helm.v4.Chart("))
    report = shop.json("diff", "--pulumi", "shop")
    lost = [target["object"]["name"] for target in report["targets"]["removed"]]
    assert (report["verdict"], lost) == ("blocked", ["queue"])


def test_an_unknown_value_is_no_deletion_and_a_new_one_is_seen(shop):
    shop.edit("shop/__main__.py", '{"a": "1"}', '{"a": "2"}')
    shop.edit("shop/__main__.py", '"enabled": True', '"enabled": settings.id.apply(bool)')
    shop.edit("shop/__main__.py", 'name="queue",', 'name="queue", values={"monitor": later},')
    shop.edit("shop/__main__.py", "Release(", 'later = {"port": settings.id}\nRelease(')
    report = shop.json("diff", "--pulumi", "shop")
    cart, queue = sorted(unknown["reason"] for unknown in report["unknown"])
    assert (report["verdict"], report["targets"]["removed"]) == ("incomplete", [])
    assert "does not know the value of monitor.enabled" in cart
    assert "does not know the value of monitor.port" in queue


def test_the_workflow_catches_selector_keys_that_flatten_to_one_meta_label(shop):
    edit = shop.edit("acme/web.py", '"matchLabels": {"app": "web"}', '"matchLabels": labels')
    # This makes a Release's value unknown, on which no target depends.
    shop.edit("shop/__main__.py", '{"a": "1"}', '{"a": "2"}')
    shop.commit()
    # This scrapeplan is on PATH already.
    workflow_file = shop.folder / ".github/workflows/scrapeplan-review.yml"
    workflow = yaml.safe_load(workflow_file.read_text())
    job = workflow["jobs"]["review"]
    job["steps"] = [step for step in job["steps"] if step.get("name") != "Install scrapeplan"]
    job["env"] = {"FAIL_ON": "blind,unscraped,unknown", "UNTRUSTED": ""}
    workflow_file.write_text(yaml.safe_dump(workflow))
    env = dict(shop.env)
    context = {
        "secrets.KUBECONFIG": Path(env.pop("KUBECONFIG")).read_text(),
        "vars.PULUMI_BACKEND_URL": env.pop("PULUMI_BACKEND_URL"),
        "env.UNTRUSTED == '' && secrets.PULUMI_ACCESS_TOKEN || ''": "",
        "env.UNTRUSTED == '' && secrets.PULUMI_CONFIG_PASSPHRASE || ''": env.pop(
            "PULUMI_CONFIG_PASSPHRASE"
        ),
    }
    # The workflow installs the program's requirements. Compiling them would take most of its time.
    with network.opened():
        proxies = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
        env |= {name: os.environ.get(name, "") for name in proxies}
        runner = Runner(shop.folder, env | {"PIP_COMPILE": "false"})
        done = runner.run("scrapeplan-review", "review", context)
    assert done.failure == ("Review", 1), done.log
    assert "Targets -1 +0" in done.comment
    assert "reads both as acme_example_pod_group" in done.log
    assert (f"`{edit}`" in done.comment, "UNKNOWN" in done.log) == (True, False)
