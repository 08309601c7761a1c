"""Repositories with a change in them, from a git commit to the report.

In a file's text, `<<OLD|NEW>>` is the edit that the report should point at, and `((OLD|NEW))`
is another edit. A file whose text is empty on one side does not exist there.
"""

import json
import re
import subprocess
import textwrap
from pathlib import Path

from tests.builders import as_yaml, deployment, scrapeplan, service, service_monitor

URL = "https://git.example/team/fleet"
_EDIT = re.compile(r"(?s)(?:<<|\(\()(.*?)\|(.*?)(?:>>|\)\))")

TEMPLATES = {
    "templates/app.yaml": """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      containers: [{name: app, image: app, ports: [{name: metrics, containerPort: 9102}]}]
""",
    "templates/monitor.yaml": """\
{{- if and .Values.monitor.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  podMetricsEndpoints:
    - port: {{ .Values.monitor.port }}
      path: {{ .Values.monitor.path }}
{{- end }}
""",
}
CHART = {
    "Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\n",
    "values.yaml": "replicas: 1\nmonitor:\n  enabled: true\n  port: metrics\n  path: /metrics\n",
    **TEMPLATES,
}
APP = as_yaml(deployment(), service(), service_monitor()).replace("  namespace: shop\n", "")
BASE = {"kustomization.yaml": "resources: [app.yaml]\n", "app.yaml": APP}
# Takes the port's name from the Service, so that the monitor finds nothing.
UNNAME = '[{"op": "replace", "path": "/spec/ports/0/name", "value": "<<metrics|other>>"}]'


def under(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


def git(*arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True).stdout


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text) if text else Path(name).unlink(missing_ok=True)


class Repository:
    def __init__(self, capsys):
        self._capsys, self.edit = capsys, None
        git("init", "--initial-branch", "main")
        git("remote", "add", "origin", "git@git.example:team/fleet.git")

    def change(self, files, **words):
        """Commits the old text, and leaves the new. Each of `words` replaces its own name."""
        files = {name: textwrap.dedent(text).lstrip("\n") for name, text in files.items()}
        for word, meaning in words.items():
            files = {name: text.replace(word, meaning) for name, text in files.items()}
        write({name: _EDIT.sub(r"\1", text) for name, text in files.items()})
        git("add", "--all")
        git("commit", "--allow-empty", "--message", "Base")
        write({name: _EDIT.sub(r"\2", text) for name, text in files.items()})
        for name, text in files.items():
            if "<<" in text:
                before = _EDIT.sub(r"\2", text.partition("<<")[0])
                self.edit = f"{name}:{before.count(chr(10)) + 1}"

    def run(self, *arguments):
        code, out, err = scrapeplan(self._capsys, *arguments)
        assert "scrapeplan-render-" not in out + err
        assert "scrapeplan-base-" not in out + err
        return code, out, err

    def diff(self, *flags):
        before = git("status", "--porcelain", "--ignored")
        code, out, err = self.run("diff", "--base", "main", "-o", "json", *flags)
        assert code in (0, 1), err
        assert git("status", "--porcelain", "--ignored") == before
        return json.loads(out)

    def assert_loses(self, *flags, lost="shop/web"):
        """The report has this loss alone, and the marked edit as its cause."""
        report = self.diff(*flags)
        removed = report["targets"]["removed"]
        assert (names(removed), report["unknown"]) == ([lost], []), report
        assert {place(e) for each in removed for e in each["causes"] if e["file"]} == {self.edit}
        return report

    def assert_unknown(self, words, *flags, verdict="incomplete"):
        """Nothing counts as lost, and the report names one unknown part, at the marked edit."""
        report = self.diff(*flags)
        assert (report["verdict"], report["targets"]["removed"]) == (verdict, []), report
        (unknown,) = report["unknown"]
        assert words in unknown["reason"]
        assert self.edit in (None, place(unknown))
        return report

    def targets(self, *flags):
        code, out, err = self.run("targets", "-o", "json", *flags)
        assert code == 0, err
        return names(json.loads(out)["targets"])


def names(targets):
    return sorted({"{namespace}/{name}".format(**each["object"]) for each in targets})


def place(entry):
    return f"{entry['file']}:{entry['line']}"
