import json

import pytest

from tests.builders import as_yaml, rows, scrapeplan, service_monitor
from tests.checks.broken import APP, CASES

MESSAGE = 'no port is named "metric": the Service shop/web has metrics (80)'


@pytest.fixture
def check(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(objects, *flags):
        (tmp_path / "app.yaml").write_text(as_yaml(*objects))
        return scrapeplan(capsys, "check", "-f", "app.yaml", *flags)

    return run


@rows(
    "objects, flags, code, last_line",
    healthy=((*APP, service_monitor()), [], 0, "No findings."),
    warnings_only=(CASES["labels not there"], [], 0, "2 warnings."),
    error=(CASES["port misspelt"], [], 1, "1 error."),
    error_in_another_namespace=(CASES["port misspelt"], ["-n", "ops"], 0, "No findings."),
)
def test_exit_code(check, objects, flags, code, last_line):
    found, _, err = check(objects, *flags)
    assert (found, err.splitlines()[-1]) == (code, last_line)


def test_json(check):
    report = json.loads(check(CASES["port misspelt"], "-o", "json")[1])
    assert report["findings"] == [
        {
            "check": "monitor/no-port",
            "severity": "error",
            "object": {"kind": "ServiceMonitor", "namespace": "shop", "name": "web"},
            "message": MESSAGE,
            "fix": 'Did you mean "metrics"?',
            "file": "app.yaml",
            "line": 47,
        }
    ]
    assert [each["name"] for each in report["notChecked"]] == ["RBAC", "selection"]


def test_github(check):
    assert check(CASES["port misspelt"], "-o", "github")[:2] == (
        1,
        "::error file=app.yaml,line=47,title=monitor/no-port::"
        f'servicemonitor/shop/web: {MESSAGE}%0AFix: Did you mean "metrics"?\n',
    )
