"""Findings, silencing, `explain` and `sd` go by subject when a monitor has many."""

import json

import pytest

from scrapeplan.features.explain import explaining
from scrapeplan.features.sd.discovering import TargetGroupBuilder
from scrapeplan.inventory import ownership
from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline import analysis, planning
from tests.builders import (
    as_yaml,
    deployment,
    manifest,
    monitor_spec,
    namespace,
    prometheus,
    rows,
    scrapeplan,
    service,
    service_monitor,
)
from tests.pipeline.stacks import ASKS, inputs_of, up

LAYOUTS = ("per-subject", "shared")
A, B = deployment("a", ASKS), deployment("b", ASKS)
BY_NAME = {"scrapeplan/endpoints": "[{port: metrics}, {port: 8080}]"}
MESHED = {"sidecar.istio.io/status": "{}"}
SILENCED = {"scrapeplan/silence": "scrape/duplicate"}
TWICE = [service("b"), service_monitor("b")]
STRICT = manifest(
    "security.istio.io/v1", "PeerAuthentication", "all", spec={"mtls": {"mode": "STRICT"}}
)
CLOSED = manifest(
    "networking.k8s.io/v1",
    "NetworkPolicy",
    "closed",
    spec={"podSelector": {"matchLabels": {"app": "b"}}, "policyTypes": ["Ingress"]},
)
FUSSY = prometheus(serviceMonitorSelector={"matchLabels": {"r": "1"}})


def analysed(before, after, layout, has_plan=True, **settings):
    """The files `after`, over a cluster in which the stack has been applied for `before`."""
    settings |= {"layout": layout, "skipCovered": False, "hideFromIstio": True}
    inputs = inputs_of(after, up(before, [], **settings)[0], **settings)
    return analysis.analyse(inputs, planning.make_plan(inputs) if has_plan else None)


def by_subject(found):
    def subject(ref):
        about = found.inventory.get(ref)
        return ((about and ownership.marked_subject(about)) or ref.name).rpartition("/")[2]

    return sorted((subject(e.object), e.check, e.location.line) for e in found.findings)


@rows(
    "before, after, options, wanted",
    healthy=([], [A, B], {}, []),
    scraped_twice=([], [A, B, *TWICE], {}, ["b scrape/duplicate"]),
    silenced=([], [A, deployment("b", ASKS | SILENCED), *TWICE], {}, []),
    silenced_by_another=(
        [],
        [deployment("a", ASKS | SILENCED), B, *TWICE],
        {},
        ["b scrape/duplicate"],
    ),
    strict_mtls=([], [A, deployment("b", ASKS | MESHED), STRICT], {}, ["b istio/strict-mtls"]),
    network_policy=(
        [],
        [A, B, CLOSED, namespace(), prometheus()],
        {},
        ["a scrape/rbac", "b scrape/network-policy", "b scrape/rbac"],
    ),
    not_selected=(
        [],
        [A, B, FUSSY],
        {"monitorLabels": {}},
        ["a monitor/not-selected", "b monitor/not-selected"],
    ),
    one_port_of_two_is_gone=(
        [A, deployment("b", BY_NAME)],
        [A, deployment("b", BY_NAME, {"other": 9102})],
        {"has_plan": False},
        ["b monitor/no-port"],
    ),
    held=(
        [A, deployment("b", BY_NAME)],
        [A, deployment("b", BY_NAME, {"other": 9102})],
        {},
        ["b intent/unknown-port", "b plan/held"],
    ),
    not_applied_yet=([A], [A, B], {"has_plan": False}, ["b annotation/not-scraped"]),
)
def test_both_layouts_give_the_same_findings(before, after, options, wanted):
    own, shared = (by_subject(analysed(before, after, each, **options)) for each in LAYOUTS)
    assert shared == own
    assert [f"{subject} {check}" for subject, check, _ in shared] == wanted


@rows(
    "asked, verdict, scraped, findings",
    a_healthy_member=("a", "predicted", ["a"], []),
    a_member_with_a_finding=("b", "predicted", ["b", "b"], ["scrape/duplicate"]),
    a_canary=("a-canary", "not-scraped", [], []),
)
def test_explain_shows_one_member(asked, verdict, scraped, findings):
    canary = deployment("a-canary", labels={"app": "a"})
    found = analysed([], [A, B, canary, *TWICE], "shared")
    said = explaining.explain(Ref("Deployment", "shop", asked), found.prediction, found.findings)
    reached = [target.object.name for route in said.routes for target in route.targets]
    assert (said.verdict, reached, [e.check for e in said.findings]) == (verdict, scraped, findings)


def test_explain_shows_the_members_that_a_spec_asks_for():
    found = analysed([], [A, deployment("b"), monitor_spec("b")], "shared")
    said = explaining.explain(Ref("Monitor", "shop", "b"), found.prediction, found.findings)
    assert [target.object.name for route in said.routes for target in route.targets] == ["b"]


def test_explain_shows_every_member_of_a_monitor():
    found = analysed([], [A, B], "shared")
    [monitor] = found.inventory.of_kind("ServiceMonitor")
    said = explaining.explain(monitor.ref, found.prediction, found.findings)
    subjects = [route.steps[0].detail.partition("for ")[2].split(",")[0] for route in said.routes]
    assert (said.summary, subjects) == ("2 targets", ["deployment/a", "deployment/b"])


def test_a_command_with_no_stack_keeps_the_cluster_s_groups():
    cluster, _ = up([A, B], [], layout="shared", endpointDefaults={"sampleLimit": 9})
    moved = deployment("b", {"scrapeplan/endpoints": "[{port: 9102, interval: 15s}]"})
    inputs = inputs_of([A, moved], cluster, owner=None)
    found = analysis.analyse(inputs, planning.make_plan(inputs))
    pools = [(e.monitor.name.split("-")[0], e.interval) for e in found.prediction.targets]
    assert (sorted(pools), found.findings) == ([("b", "15s"), ("shared", "30s")], ())


@pytest.mark.parametrize("applied", LAYOUTS)
def test_sd_keeps_a_file_for_each_subject(applied):
    inputs = inputs_of([A, B], up([A, B], layout=applied)[0], layout="shared")
    found = TargetGroupBuilder().discover(inputs)
    assert [ref.name.split("-")[0] for ref in found.groups] == ["a", "b"]


@rows("flags, monitors", default=([], 2), shared=(["--layout", "shared"], 1))
def test_the_flag(flags, monitors, tmp_path, capsys):
    (file := tmp_path / "app.yaml").write_text(as_yaml(A, B))
    code, out, _ = scrapeplan(capsys, "render", "-f", file, "-o", "json", *flags)
    kinds = [each["kind"] for each in json.loads(out)["items"]]
    assert (code, kinds) == (0, ["Service"] * 2 + ["ServiceMonitor"] * monitors)
