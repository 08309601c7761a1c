import json

import pytest

from tests.builders import as_yaml, manifest, rows, scrapeplan, service_monitor
from tests.checks.broken import APP, CASES

MESSAGE = 'no port is named "metric": the Service shop/web has metrics (80)'
NOTHING = "Nothing was checked: no workload or monitor was read."
RELEASE = manifest("example.com/v1", "App", "db", spec={"template": {"containers": []}})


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
    error_in_another_namespace=(CASES["port misspelt"], ["-n", "ops"], 0, NOTHING),
    only_what_is_not_understood=([RELEASE], [], 0, NOTHING),
    some_of_it=((*APP, service_monitor(), RELEASE), [], 0, "No findings in what was read."),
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


def test_it_says_what_it_read_and_what_it_passed_over(check):
    objects = (RELEASE, manifest("v1", "ServiceAccount", "web"), *APP, service_monitor())
    reason = "the pods of its kind are not predicted"
    assert check(objects)[2].splitlines()[-3:-1] == [
        f"Passed over: app/shop/db: {reason}.",
        "Read 1 workload and 1 monitor.",
    ]
    report = json.loads(check(objects, "-o", "json")[1])
    about = {"kind": "App", "namespace": "shop", "name": "db"}
    assert (report["read"], report["passedOver"]) == (
        {"workloads": 1, "monitors": 1},
        [{"what": "App", "object": about, "reason": reason, "file": "app.yaml", "line": 1}],
    )
