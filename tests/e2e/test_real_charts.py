"""A review of Flux's monitoring example, on charts that Helm packed and real servers serve."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from sandbox import processes, tools
from tests.builders import CORPUS, rows
from tests.sources.rendering.changes import git

REPOS = CORPUS.parent / "repos"
STACK = "monitoring/controllers/kube-prometheus-stack"
pytestmark = pytest.mark.skipif(not REPOS.is_dir(), reason="../shared/repos is absent")

EXPORTER = """\
apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata: {name: charts, namespace: monitoring}
spec: {url: "URL"}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: second, namespace: monitoring}
spec:
  chart:
    spec: {chart: kube-state-metrics, sourceRef: {kind: HelmRepository, name: charts}}
  values:
    prometheus:
      monitor:
        enabled: true
        additionalLabels:
          release: kube-prometheus-stack
"""


class Fleet(NamedTuple):
    folder: Path
    env: dict[str, str]

    def diff(self, file, old, new, *flags):
        """Returns the report for one edit, and the edited line."""
        path = self.folder / file
        text = path.read_text()
        path.write_text(text.replace(old, new, 1))
        command = [sys.executable, "-m", "scrapeplan", "diff", "--base", "main", "-o", "json"]
        done = subprocess.run(
            [*command, *flags], cwd=self.folder, env=self.env, capture_output=True
        )
        path.write_text(text)
        assert done.stdout, done.stderr
        return json.loads(done.stdout), f"{file}:{text[: text.index(old)].count(chr(10)) + 1}"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """The example, with its stack in an OCI registry and one more chart in a chart repository."""
    home = tmp_path_factory.mktemp("fleet")
    path = os.pathsep.join(
        [str(tools.helm().parent), str(tools.kustomize().parent), os.environ["PATH"]]
    )
    folders = ("SCRAPEPLAN_CACHE", "HELM_CONFIG_HOME", "HELM_CACHE_HOME", "DOCKER_CONFIG")
    env = os.environ | {"PATH": path} | {name: str(home / name.lower()) for name in folders}
    chart, served = REPOS / "kube-prometheus-stack", home / "served"
    processes.run(
        [tools.helm(), "package", "-d", served, chart, chart / "charts/kube-state-metrics"], env
    )
    processes.run([tools.helm(), "repo", "index", served], env)
    with processes.supervised() as supervisor:
        registry, port = f"127.0.0.1:{supervisor.free_port()}", supervisor.free_port()
        server = [sys.executable, "-m", "http.server", "--bind=127.0.0.1", str(port)]
        supervisor.start("repository", server, env, served).wait_until(
            lambda: processes.answers(f"http://127.0.0.1:{port}/index.yaml")
        )
        command = [tools.crane(), "registry", "serve", f"--address={registry}"]
        supervisor.start("registry", command, env).wait_until(
            lambda: processes.answers(f"http://{registry}/v2/")
        )
        (archive,) = served.glob("kube-prometheus-stack-*.tgz")
        processes.run(
            [tools.helm(), "push", "--plain-http", archive, f"oci://{registry}/charts"], env
        )

        folder = shutil.copytree(REPOS / "flux2-monitoring-example", home / "fleet")
        shutil.rmtree(folder / "monitoring/controllers/loki-stack")
        source = folder / STACK / "repository.yaml"
        major = yaml.safe_load((chart / "Chart.yaml").read_text())["version"].partition(".")[0]
        text = source.read_text().replace("ghcr.io/prometheus-community", registry)
        source.write_text(text.replace("69.x", f"{major}.x"))
        exporter = EXPORTER.replace("URL", f"http://127.0.0.1:{port}")
        (folder / "monitoring/controllers/second.yaml").write_text(exporter)
        for arguments in ("init --initial-branch main", "add --all", "commit --message Base"):
            git("-C", folder, *arguments.split())
        yield Fleet(folder, env)


@rows(
    ("file", "old", "new", "lost"),
    from_the_registry=(
        f"{STACK}/release.yaml",
        "        retention: 24h\n",
        "        serviceMonitorSelector: {matchLabels: {team: core}}\n        retention: 24h\n",
        "kube-prometheus-stack-prometheus-node-exporter",
    ),
    from_the_repository=(
        "monitoring/controllers/second.yaml",
        "release: kube-prometheus-stack",
        "release: other",
        "second-kube-state-metrics",
    ),
)
def test_a_values_edit_that_loses_targets_is_traced_to_its_line(fleet, file, old, new, lost):
    report, line = fleet.diff(file, old, new)
    (target,) = (t for t in report["targets"]["removed"] if t["object"]["name"] == lost)
    causes = {f"{cause['file']}:{cause['line']}" for cause in target["causes"] if cause["file"]}
    assert causes == {line}
    assert fleet.diff(file, old, new, "--no-fetch")[0] == report


def test_a_harmless_values_edit_is_green(fleet):
    report, _ = fleet.diff(f"{STACK}/release.yaml", "memory: 200Mi", "memory: 400Mi")
    assert (report["verdict"], report["unknown"], report["findings"]) == ("no changes", [], [])
