"""The plan against a cluster: owners, holds and monitor labels."""

import copy
from dataclasses import replace

import pytest

from scrapeplan.inventory.resources import Ref
from scrapeplan.pipeline import planning
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.records import StackState
from scrapeplan.settings import Settings
from tests.builders import (
    deployment,
    inventory,
    live_cluster,
    namespace,
    plan,
    prometheus,
    rows,
    service,
    service_monitor,
)
from tests.pipeline import stacks

ASKS = {"scrapeplan/endpoints": "[{port: 9102}]"}
WEB = deployment("web", ASKS)


def applied(*objects, owner="us", **settings):
    return [copy.deepcopy(each.body) for each in plan(*objects, owner=owner, **settings).objects]


def state_of(bodies, owner="us"):
    return StackState(frozenset(inventory(*bodies).objects), owner=owner)


def summary(planned):
    owners = [each.labels["scrapeplan/owner"] for each in planned.objects]
    marks = [action for action in ("hold", "release") if planned.refs(action)]
    marks += ["foreign"] * bool(stacks.foreign(planned))
    return owners, marks, [each.check for each in planned.findings]


OURS, THEIRS = applied(WEB), applied(WEB, owner="them")
BROKEN = deployment("web", {"scrapeplan/endpoints": "["})
GOING = namespace()
GOING["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
ELSEWHERE = ["plan/owned-elsewhere"]


@rows(
    ("sources", "cluster", "state", "settings", "expected"),
    ours=([WEB], OURS, None, {}, (["us"] * 2, [], [])),
    another_stacks=([WEB], THEIRS, None, {}, ([], [], ELSEWHERE)),
    unclaimed=([WEB], applied(WEB, owner=None), None, {}, (["us"] * 2, [], [])),
    taken_from_our_state=(
        [WEB],
        THEIRS,
        state_of(OURS),
        {},
        (["them"] * 2, ["release", "foreign"], ELSEWHERE),
    ),
    our_last_owner=([WEB], THEIRS, state_of(OURS, "them"), {}, (["us"] * 2, [], [])),
    an_owner_that_a_failed_run_was_replacing=(
        [WEB],
        THEIRS,
        replace(state_of(OURS), former_owners={"them"}),
        {},
        (["us"] * 2, [], []),
    ),
    broken=([BROKEN], OURS, None, {}, (["us"] * 2, ["hold"], ["annotation/invalid", "plan/held"])),
    broken_from_the_start=([BROKEN], [], None, {}, ([], [], ["annotation/invalid"])),
    released=(
        [WEB],
        OURS,
        state_of(OURS),
        {"release": ["shop"]},
        (["unclaimed"] * 2, ["release"], []),
    ),
    released_and_taken=([WEB], THEIRS, None, {"release": ["shop"]}, ([], [], [])),
    out_of_scope=([BROKEN], [], None, {"namespaces": ["other"]}, ([], [], [])),
    missing_namespace=(
        [deployment("web", ASKS, namespace="new"), namespace("new")],
        [],
        None,
        {},
        ([], [], ["plan/deferred"]),
    ),
    terminating_namespace=([WEB], [*OURS, GOING], None, {}, ([], [], ["plan/deferred"])),
)
def test_ownership(sources, cluster, state, settings, expected):
    assert summary(plan(*sources, cluster=cluster, state=state, owner="us", **settings)) == expected


@rows(
    ("annotation", "owner", "in_state", "patched", "retained"),
    held=("[", "us", True, True, False),
    held_but_anothers=("[", "them", False, False, False),
    skipped=("[{port: 1}]", "them", False, False, False),
    taken_from_our_state=("[{port: 1}]", "them", True, True, True),
)
def test_a_label_patch_goes_with_its_monitor(annotation, owner, in_state, patched, retained):
    (monitor,) = applied(service("db", ASKS), owner=owner, attach="label")
    manager = {"pulumi.com/patchFieldManager": "scrapeplan-labels"}
    live = service("db", manager, labels=monitor["spec"]["selector"]["matchLabels"])
    db = Ref("Service", "shop", "db")
    state = replace(state_of([monitor]), patches={db}) if in_state else None
    source = service("db", {"scrapeplan/endpoints": annotation})
    planned = plan(source, cluster=[live, monitor], state=state, owner="us", attach="label")
    assert (bool(planned.patches), db in planned.refs("release")) == (patched, retained)


def test_a_held_subject_is_planned_without_what_the_server_added():
    live = copy.deepcopy(OURS)
    live[0]["spec"] |= {"type": "ClusterIP", "clusterIPs": ["None"]}
    live[0]["metadata"] |= {"uid": "1"}
    live[0]["metadata"]["annotations"]["pulumi.com/patchForce"] = "true"
    assert [each.body for each in plan(BROKEN, cluster=live, owner="us").objects] == OURS


@pytest.mark.parametrize("squatted", OURS, ids=lambda body: body["kind"])
def test_a_name_with_no_owner_holds_only_its_subject(squatted):
    squatter = copy.deepcopy(squatted) | {"metadata": {"name": squatted["metadata"]["name"]}}
    squatter["metadata"]["namespace"] = "shop"
    planned = plan(WEB, deployment("other", ASKS), cluster=[squatter], owner="us")
    assert [(e.check, e.object.name) for e in planned.findings] == [("plan/name-taken", "web")]
    assert [(e.action, e.ref.name[:5]) for e in planned.changes] == [("create", "other")] * 2


def test_a_missing_pod_monitor_crd_skips_only_who_needs_it():
    any_app = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}
    sources = inventory(WEB, deployment("odd", ASKS, selector=any_app))
    cluster = replace(live_cluster(), unserved=frozenset({"PodMonitor"}))
    planned = planning.make_plan(
        Inputs(Settings(sources=[{"cluster": True}], owner="us"), sources, cluster)
    )
    assert summary(planned) == (["us"] * 2, [], ["plan/no-crd"])


def selecting(name="main", **labels):
    return prometheus(name, serviceMonitorSelector={"matchLabels": labels})


EXPRESSIONS = [
    {"key": "team", "operator": "In", "values": ["b", "a"]},
    {"key": "on", "operator": "Exists"},
    {"key": "off", "operator": "DoesNotExist"},
]
RIVALS = ["plan/rival-servers"]


@rows(
    ("cluster", "settings", "labels", "checks"),
    no_server=([], {}, {}, []),
    helm_release=([selecting(release="kps")], {}, {"release": "kps"}, []),
    expressions=(
        [prometheus(serviceMonitorSelector={"matchExpressions": EXPRESSIONS})],
        {},
        {"on": "true", "team": "a"},
        [],
    ),
    settings_win=([selecting(release="kps")], {"monitorLabels": {"a": "b"}}, {"a": "b"}, []),
    a_server_that_looks_elsewhere=(
        [
            prometheus(
                serviceMonitorSelector={"matchLabels": {"a": "b"}},
                serviceMonitorNamespaceSelector=None,
            )
        ],
        {},
        {},
        [],
    ),
    a_teams_own_server=(
        [selecting("a", team="a"), selecting("b", r="1"), service_monitor(labels={"r": "1"})],
        {},
        {"r": "1"},
        RIVALS,
    ),
    a_server_with_an_invalid_selector=([selecting(team="Team B")], {}, {}, []),
    rivals=([selecting("a", r="1"), selecting("b", r="2")], {}, {"r": "1"}, RIVALS),
    a_new_rival_takes_nothing_away=(
        [selecting("a", r="1"), selecting("b", r="2"), *applied(WEB, monitorLabels={"r": "2"})],
        {},
        {"r": "2"},
        RIVALS,
    ),
    a_server_that_is_being_reinstalled=(applied(WEB, monitorLabels={"r": "2"}), {}, {"r": "2"}, []),
)
def test_monitor_labels(cluster, settings, labels, checks):
    planned = plan(WEB, cluster=cluster, owner="us", **settings)
    assert planned.objects[1].labels == labels | {"scrapeplan/owner": "us"}
    assert [each.check for each in planned.findings] == checks


@rows("settings, is_told", no_stack=({}, False), a_stack=({"owner": "a"}, True))
def test_only_a_stack_is_told_to_run_pulumi_for_a_new_namespace(settings, is_told):
    asking = deployment(annotations={"scrapeplan/endpoints": "[{port: 9102}]"}, namespace="new")
    (finding,) = plan(asking, cluster=[], **settings).findings
    assert ("pulumi up" in finding.fix) is is_told
