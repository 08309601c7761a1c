"""The inputs of ../shared/cases that `check` has to get right."""

import json

import pytest

from tests.builders import CORPUS, rows, scrapeplan

CASES = CORPUS.parent / "cases"
pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason="../shared/cases is absent")


@pytest.fixture
def outcome(capsys):
    """The checks that fire, and the number of targets."""

    def run(path):
        found = json.loads(scrapeplan(capsys, "check", "-f", path, "-o", "json")[1])["findings"]
        targets = json.loads(scrapeplan(capsys, "targets", "-f", path, "-o", "json")[1])["targets"]
        return [each["check"] for each in found], len(targets)

    return run


@pytest.mark.parametrize(
    ("name", "checks", "targets"),
    [
        ("annotation-names-the-service-port", ["intent/covered"], 1),
        ("boolean-label-value", ["input/refused", "input/refused"], 0),
        ("job-shares-the-labels", ["intent/covered"], 1),
        ("one-workload-in-kube-system", [], 0),
        ("secret-made-by-a-hook", [], 1),
        ("unparsable-proxy-url", ["monitor/rejected"], 0),
    ],
)
def test_charts(outcome, name, checks, targets):
    assert outcome(CASES / "charts" / f"{name}.yaml") == (checks, targets)


@pytest.mark.parametrize(
    ("name", "check", "targets"),
    [
        ("allocator-with-no-selector", "monitor/not-selected", 0),
        ("cilium-policy-closes-the-port", "scrape/network-policy", 1),
        ("host-name-in-endpoints", "input/refused", 0),
        ("http-to-an-https-port", "scrape/scheme", 1),
        ("interval-at-the-wrong-level", "monitor/unknown-field", 1),
        ("listens-on-loopback", "scrape/loopback", 1),
        ("rollout-without-the-port", "monitor/no-port", 0),
        ("slice-without-service-name", "monitor/unused-endpoints", 0),
        ("victoriametrics-scrape-with-a-wrong-port", "monitor/no-port", 0),
    ],
)
def test_faults(outcome, name, check, targets):
    assert outcome(CASES / "faults" / name / "faulty.yaml") == ([check], targets)
    assert outcome(CASES / "faults" / name / "healthy.yaml") == ([], 1)


@rows(
    "name, new",
    port_left_behind=("annotated-port-left-behind", ["scrape/undeclared-port"]),
    first_secret=("unrelated-first-secret", []),
    rule_on_the_node=("keep-rule-on-the-node", []),
)
def test_new_findings_of_a_change(capsys, monkeypatch, name, new):
    monkeypatch.chdir(CASES / "changes" / name / "head")
    code, out, _ = scrapeplan(capsys, "diff", "-f", ".", "--base", "../base", "-o", "json")
    assert (code, [each["check"] for each in json.loads(out)["findings"]]) == (0, new)
