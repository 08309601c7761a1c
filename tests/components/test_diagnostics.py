import re
from dataclasses import replace

import pytest

from scrapeplan.components import diagnostics
from scrapeplan.features.init import project
from scrapeplan.pipeline import analysis, planning
from tests.builders import deployment, live_cluster, monitor_spec, plan, rows
from tests.checks import worlds

# Each gets the warning annotation/loose.
LOOSE = {"prometheus.io/scrape": "True", "prometheus.io/port": "9102"}
A, B = deployment("a", LOOSE), deployment("b", LOOSE)
BROKEN = deployment("b", {"scrapeplan/endpoints": "[{port: nope}]"})
NO_MATCH = monitor_spec("gone")


@pytest.fixture
def logged(monkeypatch):
    lines = []
    monkeypatch.setattr("pulumi.log.warn", lines.append)
    monkeypatch.setattr("pulumi.log.info", lines.append)
    return lines


def gist(message):
    found = re.search(r": (\w+/[\w/]+): .*\[(.+)\]\n", message)
    return " ".join(found.groups()) if found else message.partition(" on objects")[0]


@rows(
    "before, after, expected",
    unchanged=([A, B], [A, B, NO_MATCH], ["Not shown: 3 warnings"]),
    one_is_new=([A], [A, B], ["deployment/shop/b annotation/loose", "Not shown: 1 warning"]),
    one_is_edited=(
        [A, B],
        [A, deployment("b", LOOSE | {"prometheus.io/path": "/x"})],
        ["deployment/shop/b annotation/loose", "Not shown: 1 warning"],
    ),
    held=(
        [A, B],
        [A, BROKEN],
        [
            "deployment/shop/b intent/unknown-port",
            "deployment/shop/b plan/held",
            "Not shown: 1 warning",
        ],
    ),
    a_deletion_and_its_likely_cause=(
        [A, deployment("gone"), NO_MATCH],
        [A, NO_MATCH],
        ["monitor/shop/gone spec/no-match", "Not shown: 1 warning"],
    ),
    deferred=(
        [],
        [deployment(namespace="new"), monitor_spec(namespace="new")],
        ["deployment/new/web plan/deferred"],
    ),
)
def test_a_run_prints_what_bears_on_it_and_counts_the_rest(logged, before, after, expected):
    applied = plan(deployment("idle"), *before, cluster=[], owner="p.dev").objects
    diagnostics.log_findings(plan(*after, cluster=[e.body for e in applied], owner="p.dev"))
    assert list(map(gist, logged)) == expected


def test_users_text_is_no_command_or_colour(logged):
    diagnostics.warn("key\n::error::a ##[error]b <{%fg 1%}>\x1b[0m")
    assert logged == ["key\n\\u003a:error::a #\\u0023[error]b <\\u007b%fg 1%}>\\x1b[0m"]


def test_the_sample_of_init_says_nothing_while_its_namespace_is_missing():
    files = project.files("p", ["dev"], ["scrapeplan==1"], None)
    sample = [text for path, text in files.items() if path.endswith("example.yaml")]
    inputs = replace(worlds.inputs(*sample), cluster=live_cluster())
    planned = planning.make_plan(inputs)
    assert [each.check for each in planned.findings] == ["plan/deferred"]
    assert analysis.findings_on_ours(inputs, planned) == ()
