"""`diff` on a Flux repository, beside rendering each of its releases on both sides."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Row, in_turns
from sandbox import processes, tools
from sandbox.processes import Command

RELEASES = 70

_MONITOR = """\
{{- if .Values.monitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "app.fullname" . }}
spec:
  selector:
    matchLabels: {{- include "app.selectorLabels" . | nindent 6 }}
  podMetricsEndpoints: [{port: http}]
{{- end }}
"""
_RELEASE = """\
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {{name: {name}, namespace: {name}}}
spec:
  chart:
    spec:
      chart: ./charts/app
      sourceRef: {{kind: GitRepository, name: flux-system, namespace: flux-system}}
  values:
    monitor: true
"""
_KUSTOMIZATION = """\
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: apps, namespace: flux-system}
spec: {path: ./apps, sourceRef: {kind: GitRepository, name: flux-system}}
"""


def rows(folder: Path) -> Iterator[Row]:
    env = environment(folder)
    names = [f"app-{i}" for i in range(RELEASES)]
    repository = fleet(folder / "fleet", RELEASES, env)
    changed = _RELEASE.format(name=names[0]).replace("monitor: true", "monitor: false")
    (repository / f"apps/{names[0]}.yaml").write_text(changed)

    diff = shlex.join([sys.executable, "-m", "scrapeplan", "diff", "--base", "main", "-o", "json"])
    report = json.loads(processes.run(["sh", "-c", f"cd {repository} && {diff}"], env))
    if len(report["targets"]["removed"]) != 1 or report["unknown"]:
        raise SystemExit(f"The change should lose one target, and the report says: {report}")
    templates = (f"helm template {e} charts/app -n {e} --set monitor=true" for e in names * 2)
    commands: list[Command] = [
        ["sh", "-c", f"{line} >/dev/null"]
        for line in (
            f'rm -r "$SCRAPEPLAN_CACHE" && {diff}',
            # The changed release is new to the cache, as that of a pull request is.
            f'sed -i "/run:/d" apps/app-0.yaml && echo "    run: $$" >> apps/app-0.yaml && {diff}',
            f"({' && '.join(templates)})",
        )
    ]
    cold, warm, helm = in_turns(*commands, cwd=repository, env=env)
    peer = "`helm template` for all, on both sides"
    for state, ours, goal in (("warm", warm, 0.25), ("cold", cold, 0.8)):
        work = f"`diff`, {RELEASES} releases of which one changes, {state} cache"
        yield Row(work, peer, ours.seconds, helm.seconds, goal)
        yield Row(f"{work}, processor time", peer, ours.processor_seconds, helm.processor_seconds)


def environment(folder: Path) -> dict[str, str]:
    """Returns the variables that put Helm and Kustomize on PATH, and the cache into a folder."""
    programs = [str(tool().parent) for tool in (tools.helm, tools.kustomize)]
    path = os.pathsep.join([*programs, os.environ["PATH"]])
    return os.environ | {"PATH": path, "SCRAPEPLAN_CACHE": str(folder / "cache")}


def fleet(repository: Path, releases: int, env: dict[str, str]) -> Path:
    """Commits a Flux repository. Each release has the chart of `helm create`, and a PodMonitor."""
    for each in ("charts", "apps", "clusters/prod"):
        (repository / each).mkdir(parents=True)
    processes.run([tools.helm(), "create", repository / "charts/app"], env)
    (repository / "charts/app/templates/monitor.yaml").write_text(_MONITOR)
    (repository / "clusters/prod/apps.yaml").write_text(_KUSTOMIZATION)
    (repository / "README.md").write_text("The fleet.\n")
    for name in (f"app-{i}" for i in range(releases)):
        (repository / f"apps/{name}.yaml").write_text(_RELEASE.format(name=name))
    git: Command = ["git", "-C", repository, "-c", "user.name=b", "-c", "user.email=b@example.com"]
    for arguments in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Base"]):
        processes.run([*git, *arguments], env)
    return repository
