import json

import pytest

from scrapeplan.sources.prometheus import series as counting
from tests.builders import as_yaml, rows, scrapeplan
from tests.rules.answers import answering, series
from tests.rules.worlds import app, by_name, rules, server

WEB = app(metricRelabelings=[by_name("drop", "http_.*")])


@pytest.fixture
def check(capsys, tmp_path):
    def run(expressions, *flags):
        (file := tmp_path / "all.yaml").write_text(as_yaml(server(), *WEB, rules(expressions)))
        code, out, err = scrapeplan(capsys, "check", "-f", file, "-o", "json", *flags)
        return code, json.loads(out), err

    return run


@rows(
    "expression, today, expected",
    no_such_job_there_either=('up{job="postgres"}', [], ["rule/no-target"]),
    job_from_outside=('up{job="postgres"}', [series("up", "postgres", 1)], []),
    no_such_metric_yet=('errors{job="postgres"}', [series("up", "postgres", 1)], []),
    near_miss_that_exists=('up{job="web-metrics"}', [series("up", "web-metrics", 1)], []),
    bare_and_dropped=("http_errors", [series("http_errors", "web", 1)], ["rule/dropped-metric"]),
    bare_and_from_outside=("http_errors", [series("http_errors", "other", 1)], []),
)
def test_todays_series_are_evidence(check, expression, today, expected):
    with answering(today) as url:
        report = check(expression, "--prometheus", url)[1]
    assert [each["check"] for each in report["findings"]] == expected


def test_a_server_that_fails_gives_the_offline_answer(check):
    with answering([], status=503) as url:
        code, report, err = check('up{job="web-metrics"}', "--prometheus", url)
    checks = [each["check"] for each in report["findings"]]
    assert (code, report["verdict"], checks) == (0, "incomplete", ["rule/no-target"])
    assert "did not run a query (503)" in err


def test_queries_are_batched_bounded_and_signed(check, tmp_path):
    (token := tmp_path / "token").write_text("s3cret\n")
    requests = []
    with answering([], requests=requests) as url:
        many = {f"A{i}": f"metric_{i}" for i in range(100)}
        check(many, "--prometheus", url, "--token-file", token)
    assert 100 / counting.MOST_IN_BATCH <= len(requests) <= 10
    bounds = {(fields["limit"], fields["timeout"], header) for fields, header in requests}
    assert bounds == {("100001", "30s", "Bearer s3cret")}


def test_too_many_rows_are_a_failure_and_not_a_part(check, monkeypatch):
    monkeypatch.setattr(counting, "MOST_ROWS", 1)
    with answering([series("x", "a", 1), series("x", "b", 1)]) as url:
        assert check("x", "--prometheus", url)[1]["verdict"] == "incomplete"
