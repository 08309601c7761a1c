"""The export, the pre-commit hook and shell completion."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from tests.builders import (
    ROOT,
    as_yaml,
    deployment,
    manifest,
    namespace,
    prometheus,
    rows,
    scrapeplan,
    service,
    service_monitor,
)
from tests.rules.worlds import rules, server, thanos_ruler

SELECTION = {
    "serviceMonitorSelector": {"matchLabels": {"release": "kps"}},
    "serviceMonitorNamespaceSelector": {"matchLabels": {"monitored": "yes"}},
}
RULE = {"targetLabel": "cluster", "replacement": "eu"}


def platform():
    secret = {"name": "hunter2", "key": "hunter2"}
    scrape_class = {
        "name": "all",
        "default": True,
        "authorization": {"credentials": secret},
        "relabelings": [RULE, {"targetLabel": "__param_token", "replacement": "hunter2"}],
    }
    server = prometheus(
        **SELECTION,
        podMonitorSelector=None,
        podMonitorNamespaceSelector=None,
        scrapeClasses=[scrape_class],
        remoteWrite=[{"url": "https://u:hunter2@example.com"}],
        apiserverConfig={"bearerToken": "hunter2"},
        containers=[{"name": "proxy", "env": [{"name": "KEY", "value": "hunter2"}]}],
        podMetadata={"labels": {"role": "scraper"}, "annotations": {"token": "hunter2"}},
    )
    server["metadata"]["annotations"] = {"last-applied": "hunter2"}
    return as_yaml(
        server,
        namespace("shop", {"monitored": "yes", "cost-centre": "7"}),
        namespace("bank", {"cost-centre": "8"}),
        manifest("v1", "Secret", "token", stringData={"token": "hunter2"}),
    )


def test_the_export_holds_the_settings_and_nothing_else(tmp_path, capsys):
    (tmp_path / "platform.yaml").write_text(platform())
    code, out, _ = scrapeplan(capsys, "export", "-f", tmp_path / "platform.yaml")
    spec = SELECTION | {
        "podMetadata": {"labels": {"role": "scraper"}},
        "scrapeClasses": [{"name": "all", "default": True, "relabelings": [RULE]}],
    }
    assert (code, "hunter2" in out) == (0, False)
    assert list(yaml.safe_load_all(out)) == [
        manifest("monitoring.coreos.com/v1", "Prometheus", "main", "monitoring", spec=spec),
        namespace("shop", {"monitored": "yes"}),
    ]


@rows(
    ("labels", "targets", "is_faulted"),
    selected=({"release": "kps"}, 1, False),
    not_selected=({"release": "other"}, 0, True),
)
def test_a_chart_is_judged_against_the_export(tmp_path, capsys, labels, targets, is_faulted):
    (tmp_path / "platform.yaml").write_text(platform())
    (tmp_path / "export.yaml").write_text(
        scrapeplan(capsys, "export", "-f", tmp_path / "platform.yaml")[1]
    )
    chart = as_yaml(deployment(), service(), service_monitor(labels=labels))

    def piped(command):
        arguments = [command, "-f", "-", "-f", tmp_path / "export.yaml", "-o", "json"]
        done = subprocess.run(
            [sys.executable, "-m", "scrapeplan", *arguments],
            input=chart,
            capture_output=True,
            text=True,
        )
        return json.loads(done.stdout)

    assert [each["labels"]["cluster"] for each in piped("targets")["targets"]] == ["eu"] * targets
    assert bool(piped("check")["findings"]) == is_faulted


def test_an_export_with_no_prometheus_is_refused(capsys):
    code, out, err = scrapeplan(capsys, "export", "-f", ROOT / "stacks/workloads")
    assert (code, out, "no Prometheus" in err) == (2, "", True)


@rows(("port", "code"), sound=("metrics", 0), broken=("nope", 1))
def test_the_hooks_command(tmp_path, monkeypatch, capsys, port, code):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    monkeypatch.chdir(tmp_path)
    Path("app.yaml").write_text(as_yaml(deployment(), service()))
    Path("monitor.yaml").write_text(as_yaml(service_monitor(endpoints=[{"port": port}])))
    assert scrapeplan(capsys, *shlex.split(hook["entry"])[1:], *hook["args"])[0] == code


@rows(
    ("typed", "offered"),
    command=("ini", ["init"]),
    option=("init --cl", ["--cluster"]),
    choice=("render -o j", ["json"]),
)
def test_bash_completes(typed, offered):
    script = f"""
        eval "$(scrapeplan --show-completion)"
        COMP_WORDS=(scrapeplan {typed}); COMP_CWORD={len(typed.split())}
        _scrapeplan_completion scrapeplan; echo "${{COMPREPLY[*]}}"
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert (done.stdout.split(), done.stderr) == (offered, "")


def test_a_charts_rules_are_judged_against_the_export(tmp_path, capsys):
    def by_team(name):
        return {"matchLabels": {"team": name}}

    platform = server(ruleSelector=by_team("a")), thanos_ruler(ruleSelector=by_team("b"))
    (tmp_path / "platform.yaml").write_text(as_yaml(*platform))
    export = scrapeplan(capsys, "export", "-f", tmp_path / "platform.yaml")[1]
    chart = [rules("up", name=team, labels={"team": team}) for team in "abc"]
    (tmp_path / "all.yaml").write_text(as_yaml(export, *chart))
    report = json.loads(scrapeplan(capsys, "check", "-f", tmp_path / "all.yaml", "-o", "json")[1])
    found = [(each["check"], each["object"]["name"]) for each in report["findings"]]
    assert found == [("rule/not-selected", "c")]
