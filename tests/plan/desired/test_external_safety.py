"""Endpoints and ScrapeConfigs against a cluster: owners, holds, the guard, prune and rights."""

import copy
from dataclasses import replace

import pytest

from scrapeplan.errors import RemoteError
from scrapeplan.pipeline import planning, safety
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.records import StackState
from scrapeplan.settings import Settings
from tests.builders import deployment, inventory, live_cluster, manifest, plan, prometheus, rows
from tests.external import ASKS, SELECTING, at, entry, machine, spec
from tests.pipeline import stacks

VMS = spec(addresses=["192.0.2.1", "vm.example.com"])
BROKEN = spec(addresses=["127.0.0.1"])
WEB = deployment("web", ASKS)
DB = entry(annotations=ASKS, **at("192.0.2.1"))
FOUR = ["Endpoints", "ScrapeConfig", "Service", "ServiceMonitor"]
FROM_CLUSTER = Settings.model_validate({"sources": [{"cluster": True}], "owner": "us"})


def applied(*objects, owner="us", **settings):
    return [copy.deepcopy(each.body) for each in plan(*objects, owner=owner, **settings).objects]


def state_of(bodies):
    return StackState(frozenset(inventory(*bodies).objects), owner="us")


def kinds_of(objects):
    return [each.ref.kind for each in objects]


OURS, THEIRS = applied(VMS), applied(VMS, owner="them")


@rows(
    "source, cluster, settings, expected, marked",
    held=(BROKEN, OURS, {}, OURS, "hold"),
    released=(VMS, OURS, {"release": ["shop"]}, applied(VMS, owner=None), "release"),
    taken_by_another_stack=(VMS, THEIRS, {}, THEIRS, "release"),
)
def test_objects_stay_as_the_cluster_has_them(source, cluster, settings, expected, marked):
    planned = plan(source, cluster=cluster, state=state_of(OURS), owner="us", **settings)
    assert [each.body for each in planned.objects] == expected
    assert sorted(ref.kind for ref in planned.refs(marked)) == FOUR


@pytest.mark.parametrize("index", [0, 1], ids=FOUR[:2])
def test_a_name_that_is_taken(index):
    skipped = plan(VMS, cluster=[THEIRS[index]], owner="us")
    assert (skipped.objects, [e.check for e in skipped.findings]) == ((), ["plan/owned-elsewhere"])
    unowned = copy.deepcopy(OURS[index])
    del unowned["metadata"]["labels"]
    skipped = plan(VMS, cluster=[unowned], owner="us")
    assert (skipped.objects, [e.check for e in skipped.findings]) == ((), ["plan/name-taken"])


def test_prune_takes_our_endpoints_and_leaves_those_of_kubernetes():
    following = applied(WEB, entry(annotations=ASKS, **SELECTING), deployment("db"))
    inherited = [
        manifest("v1", "Endpoints", each["metadata"]["name"], labels=each["metadata"]["labels"])
        for each in following
        if each["kind"] == "Service"
    ]
    cluster = [*OURS, *following, *inherited]
    planned = plan(deployment("idle"), cluster=cluster, owner="us")
    going = safety.leftovers(
        planned, Inputs(FROM_CLUSTER, inventory(), live_cluster(*cluster)), StackState()
    ).objects
    assert len(inherited) == 2
    assert {each.ref for each in going} == set(inventory(*OURS, *following).objects)


def test_endpoints_that_lost_their_annotation_are_still_ours():
    cluster = copy.deepcopy(OURS)
    del cluster[0]["metadata"]["annotations"]
    planned = plan(VMS, cluster=cluster, owner="us")
    assert (kinds_of(planned.objects), planned.findings) == (FOUR, ())


def test_the_guard_counts_a_subject_once():
    planned = plan(WEB, cluster=OURS, owner="us")
    lost = stacks.lost_monitors(planned, live_cluster(*OURS))
    assert lost == [f"{inventory(OURS[1]).of_kind('ScrapeConfig')[0].ref} (deleted)"]


@pytest.mark.parametrize("kind", ["scrapeConfig", "serviceMonitor"])
def test_the_guard_sees_either_monitor_hidden(kind):
    fields = {"scrapeConfigSelector": {}, "scrapeConfigNamespaceSelector": {}}
    server = prometheus(**fields | {f"{kind}Selector": {"matchLabels": {"release": "a"}}})
    cluster = [server, *applied(VMS, server)]
    planned = plan(VMS, cluster=cluster, owner="us", monitorLabels={})
    assert [e.split("/")[0] for e in stacks.lost_monitors(planned, live_cluster(*cluster))] == [
        kind.lower()
    ]


def test_a_policy_holds_a_scrape_config():
    fast = spec(
        addresses=["vm.example.com"], endpoints=[{"port": 1, "interval": "1s"}], sampleLimit=1
    )
    planned = plan(fast, policies={"enforcement": "mandatory"})
    assert (planned.objects, [e.check for e in planned.findings]) == ((), ["policy/min-interval"])


def test_a_missing_crd_skips_only_what_needs_it():
    cluster = replace(live_cluster(), unserved=frozenset({"ScrapeConfig"}))
    sources = inventory(VMS, spec("ips", addresses=["192.0.2.2"]))
    planned = planning.make_plan(Inputs(FROM_CLUSTER, sources, cluster))
    assert {each.ref.name.split("-")[0] for each in planned.objects} == {"ips"}
    assert [(e.check, e.object.name) for e in planned.findings] == [("plan/no-crd", "vms")]


def blind(kinds, live, files=(), state=None):
    cluster = live_cluster(*(each for each in live if each["kind"] not in kinds))
    cluster = replace(cluster, forbidden=frozenset(kinds))
    sources = cluster.overlay(inventory(*files))
    return planning.make_plan(Inputs(FROM_CLUSTER, sources, cluster), state)


@rows(
    "kind, live, files, state",
    entry_that_we_serve=("ServiceEntry", [DB, *applied(DB)], [], None),
    entry_that_a_spec_names=("ServiceEntry", [], [spec(serviceEntries=["db"])], None),
    entries_by_selector=("WorkloadEntry", [], [spec(workloadEntries=[{"selector": {}}])], None),
    machines_behind_an_entry=(
        "WorkloadEntry",
        [entry(annotations=ASKS, **SELECTING), machine("vm", "192.0.2.1")],
        [],
        None,
    ),
    endpoints_to_write=("Endpoints", [], [VMS], None),
    endpoints_to_hold=("Endpoints", OURS, [BROKEN], None),
    scrape_config_in_the_state=("ScrapeConfig", OURS, [BROKEN], state_of(OURS)),
)
def test_a_forbidden_kind_that_matters_stops_the_run(kind, live, files, state):
    with pytest.raises(RemoteError, match=f"does not let us list {kind.lower()[:-1]}"):
        blind([kind], live, files, state)


def test_other_stacks_need_none_of_those_rights():
    everything = ["Endpoints", "ScrapeConfig", "ServiceEntry", "WorkloadEntry"]
    planned = blind(everything, [WEB, DB, *applied(WEB)], state=state_of(applied(WEB)))
    assert ([each.body for each in planned.objects], planned.findings) == (applied(WEB), ())
