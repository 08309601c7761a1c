"""When a hand-written monitor keeps a generated one from being made, and when it replaces one."""

from dataclasses import replace

import pytest

from scrapeplan.pipeline import planning
from tests.builders import deployment, prometheus, rows, service, service_monitor
from tests.pipeline.stacks import ASKS, inputs_of, up

WEB, GENERATED = deployment("web", ASKS), "web-metrics-752b78"
MAIN = prometheus(serviceMonitorSelector={"matchLabels": {"release": "main"}})
TEAMS = prometheus("teams", "shop", serviceMonitorSelector={"matchLabels": {"release": "teams"}})
SETTINGS = {"monitorLabels": {"release": "main"}}
# The labels that the generated monitor gives, as another monitor's relabelings.
SAME_LABELS = [
    {"targetLabel": "job", "replacement": "web"},
    {"targetLabel": "service", "replacement": GENERATED},
    {"targetLabel": "endpoint", "replacement": "metrics9102"},
]
TOKEN = {"authorization": {"credentials": {"name": "token", "key": "token"}}}
layouts = pytest.mark.parametrize("layout", ["per-subject", "shared"])


def twin(namespace="shop", release="main", rules=(), more=(), spec=None, **endpoint):
    """A monitor that gives the very series of the generated one, until an argument changes it."""
    endpoints = [{"port": "metrics", "relabelings": [*SAME_LABELS, *rules]} | endpoint, *more]
    spec = {"namespaceSelector": {"matchNames": ["shop"]}, "endpoints": endpoints} | (spec or {})
    return service_monitor("web", namespace, {"release": release}, **spec)


def outcome(plan):
    """Whether a monitor is generated, and the reason that a warning gives for that."""
    reasons = [
        finding.message.partition(", but it ")[2].partition(", so the generated")[0]
        for finding in plan.findings
        if finding.check == "intent/not-covered"
    ]
    return bool(plan.objects), *reasons


def beside(other, layout, has_ours, forbidden=(), workload=WEB):
    objects = [WEB, service(), MAIN, TEAMS]
    cluster, state = up(objects, layout=layout, **SETTINGS) if has_ours else (objects, None)
    files = [workload, service(), other]
    inputs = inputs_of(files, [*cluster, other], forbidden, layout=layout, **SETTINGS)
    return planning.make_plan(inputs, state)


@rows(
    "other, reason",
    keeps_its_own_metrics=(
        twin(metricRelabelings=[{"action": "keep", "sourceLabels": ["__name__"], "regex": "a"}]),
        "drops or renames series",
    ),
    renames_metrics=(
        twin(metricRelabelings=[{"targetLabel": "__name__", "replacement": "a"}]),
        "drops or renames series",
    ),
    for_another_prometheus=(twin(release="teams"), "is not selected by prometheus/monitoring/main"),
    parameters=(twin(params={"collect[]": ["cpu"]}), "sends parameters"),
    parameters_by_relabeling=(
        twin(rules=[{"targetLabel": "__param_module", "replacement": "a"}]),
        "sends parameters",
    ),
    another_teams_secret=(
        twin("bank", **TOKEN),
        "needs a Secret or ConfigMap in another namespace, which may be missing",
    ),
)
@pytest.mark.parametrize("has_ours", [False, True])
@layouts
def test_a_monitor_that_may_lack_series_never_covers(other, reason, has_ours, layout):
    assert outcome(beside(other, layout, has_ours)) == (True, reason)


NEEDS_SECRET = "needs a Secret or ConfigMap, without which the operator rejects it"


@rows(
    "other, reason",
    another_job=(
        twin(rules=[{"targetLabel": "job", "replacement": "theirs"}]),
        "gives other values for the labels job",
    ),
    its_own_service_and_port=(
        twin(relabelings=[]),
        "gives other values for the labels endpoint, service",
    ),
    secret=(twin(**TOKEN), NEEDS_SECRET),
    secret_of_another_endpoint=(twin(more=[{"port": "other"} | TOKEN]), NEEDS_SECRET),
    scheme=(twin(scheme="https"), "asks another URL"),
    slower=(twin(interval="10m"), "differs in interval"),
    limit=(twin(spec={"sampleLimit": 1}), "differs in sampleLimit"),
    proxy=(twin(proxyUrl="http://proxy:3128"), "differs in proxyUrl"),
    drops_a_label=(
        twin(metricRelabelings=[{"action": "labeldrop", "regex": "code"}]),
        "differs in metricRelabelings",
    ),
    drops_some_pods=(
        twin(rules=[{"action": "drop", "sourceLabels": ["pod"], "regex": ".*-1"}]),
        "has a relabeling that may drop some of the pods",
    ),
)
@layouts
def test_other_series_keep_ours_from_being_made_but_never_replace_it(other, reason, layout):
    assert outcome(beside(other, layout, has_ours=False)) == (False,)
    assert outcome(beside(other, layout, has_ours=True)) == (True, reason)


@layouts
def test_the_same_series_replace_ours_unless_the_servers_are_unknown(layout):
    assert outcome(beside(twin(), layout, has_ours=True)) == (False,)
    assert outcome(beside(twin(), layout, has_ours=True, forbidden=["Prometheus"])) == (
        True,
        "is not known to serve the same servers",
    )


@rows(
    "namespace, is_in_a_file, stays",
    beside_the_workload=("shop", False, False),
    beside_the_server=("monitoring", False, False),
    in_the_stacks_files=("search", True, False),
    another_teams=("search", False, True),
)
def test_another_teams_monitor_never_replaces_ours(namespace, is_in_a_file, stays):
    cluster, state = up([WEB, service(), MAIN], **SETTINGS)
    inputs = inputs_of([twin(namespace)] * is_in_a_file, [*cluster, twin(namespace)], **SETTINGS)
    plan = planning.make_plan(
        replace(inputs, sources=inputs.cluster.overlay(inputs.sources)), state
    )
    assert bool(plan.objects) == stays


@layouts
def test_a_request_that_moves_to_a_covered_path_keeps_its_monitor(layout):
    moved = deployment("web", {"scrapeplan/endpoints": "[{port: 9102, path: /new}]"})
    plan = beside(twin(path="/new", relabelings=[]), layout, has_ours=True, workload=moved)
    assert outcome(plan) == (True, "is not known to give the same series")


@layouts
def test_the_warning_names_both_monitors(layout):
    plan = beside(twin(scheme="https"), layout, has_ours=True)
    (ours,) = (resource.ref for resource in plan.objects if resource.ref.kind == "ServiceMonitor")
    assert [finding.message for finding in plan.findings if finding.severity == "warning"] == [
        "servicemonitor/shop/web also scrapes port 9102, path /metrics, but it asks another URL, "
        f"so the generated {ours} stays"
    ]


def test_a_workload_that_comes_with_its_monitor_gets_no_second_one():
    inputs = inputs_of([WEB, service(), twin(relabelings=[])], [MAIN], **SETTINGS)
    assert outcome(planning.make_plan(inputs)) == (False,)
