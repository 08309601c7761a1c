"""The deletion guard in a stack whose source is the cluster, where teams make their own edits."""

import copy
import itertools
from dataclasses import replace

import pytest

from scrapeplan.pipeline import planning
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings
from tests.builders import deployment, live_cluster, manifest, namespace, prometheus, rows, service
from tests.pipeline.stacks import ASKS, inputs_of, leftovers, linked, up

_uids = itertools.count()
NAMESPACES = [namespace("a"), namespace("b")]
PROMETHEUS_IO = {"prometheus.io/scrape": "true", "prometheus.io/port": "9102"}


def team(name, count, asking=None, annotations=ASKS):
    """A team's Deployments, of which the first `asking` ask to be scraped. By default all do."""
    asking = count if asking is None else asking
    return [
        deployment(f"{name}{i}", annotations if i < asking else None, namespace=name)
        for i in range(count)
    ]


def jobs(count, owner=None):
    template = deployment("job", ASKS)["spec"]["template"] | {
        "metadata": {"labels": {"app": "job"}, "annotations": ASKS}
    }
    for i in range(count):
        job = manifest("batch/v1", "Job", f"job{i}", "a", spec={"template": template})
        if owner:
            job["metadata"]["ownerReferences"] = [
                {"apiVersion": "x.io/v1", "kind": owner, "name": f"run{i}", "controller": True}
            ]
        yield job


def deployed(workloads, **settings):
    """Our objects after a first run, each with a new UID, and the state."""
    cluster, state = up([*NAMESPACES, *workloads], **settings)
    ours = [body for body in cluster if "scrapeplan/owner" in body["metadata"].get("labels", {})]
    for body in ours:
        body["metadata"]["uid"] = str(next(_uids))
    return ours, state


def plan_of(cluster, state, watched_at=None, forbidden=(), **settings):
    parsed = Settings.model_validate({"sources": [{"cluster": True}], "owner": "us"} | settings)
    live = live_cluster(*NAMESPACES, *cluster)
    live = replace(live, listed=live.listed - {*forbidden})
    return planning.make_plan(Inputs(parsed, live, live, watched_at=watched_at), state)


def verdict(plan):
    """Whether it stops, the namespaces that are held, and how many Services each one loses."""
    held = [finding.object.name for finding in plan.findings if finding.check == "plan/guarded"]
    deleted = sorted(ref.namespace for ref in plan.refs("delete") if ref.kind == "Service")
    return bool(plan.stop), held, "".join(deleted)


TEN = [*team("a", 8), *team("b", 2)]


@rows(
    "before, after, options, expected",
    finished_jobs=([*TEN, *jobs(6)], TEN, {}, (False, [], "aaaaaa")),
    finished_runs_of_an_operator=([*TEN, *jobs(6, "Run")], TEN, {}, (False, [], "aaaaaa")),
    finished_runs_of_an_autoscaler=(
        [*TEN, *jobs(6, "ScaledJob")],
        [*TEN, *(manifest("keda.sh/v1alpha1", "ScaledJob", f"run{i}", "a") for i in range(6))],
        {"forbidden": ["ScaledJob"]},
        (False, [], "aaaaaa"),
    ),
    jobs_that_cannot_be_listed=([*TEN, *jobs(6)], TEN, {"forbidden": ["Job"]}, (False, ["a"], "")),
    deleted_deployments=(TEN, team("b", 2), {}, (False, [], "aaaaaaaa")),
    a_few_requests_removed=(TEN, [*team("a", 8, 3), *team("b", 2)], {}, (False, [], "aaaaa")),
    one_team_removes_many=(TEN, [*team("a", 8, 2), *team("b", 2, 1)], {}, (False, ["a"], "b")),
    its_jobs_still_go=(
        [*TEN, *jobs(1)],
        [*team("a", 8, 0), *team("b", 2)],
        {},
        (False, ["a"], "a"),
    ),
    gone_jobs_do_not_dilute=(
        [*TEN, *jobs(30)],
        team("a", 8, 2),
        {},
        (False, ["a"], "a" * 30 + "bb"),
    ),
    two_teams_together=(TEN, [*team("a", 8, 4), *team("b", 2, 0)], {}, (False, ["a", "b"], "")),
    the_stack_leaves_a_namespace=(TEN, TEN, {"namespaces": ["b"]}, (True, [], "a" * 8)),
    the_stack_drops_a_convention=(TEN, TEN, {"conventions": []}, (False, ["a"], "bb")),
    a_team_moves_to_a_convention_that_is_off=(
        TEN,
        [*team("a", 8, annotations=PROMETHEUS_IO), *team("b", 2)],
        {"conventions": ["scrapeplan"]},
        (False, ["a"], ""),
    ),
)
@pytest.mark.parametrize("layout", ["per-subject", "shared"])
def test_whose_loss_it_is(before, after, options, expected, layout):
    ours, state = deployed(before, layout=layout)
    plan = plan_of([*ours, *after], state, layout=layout, **options)
    assert verdict(plan) == expected
    assert [change.ref for change in plan.writes if change.action == "hold"] == []


def test_a_loss_that_is_spread_over_namespaces_is_held_and_accepted_as_a_whole():
    """If a few went in each run, a scheduled `up` would soon have deleted them all."""
    ours, state = deployed([*team("a", 5), *team("b", 5)])
    cluster = [*ours, *team("a", 5, 0), *team("b", 5, 0)]
    plan = plan_of(cluster, state)
    assert verdict(plan) == (False, ["a", "b"], "")
    (digest,) = {finding.fix.split()[-1] for finding in plan.findings}
    accepted = plan_of(cluster, state, deletionGuard={"accept": digest})
    assert verdict(accepted) == (False, [], "aaaaabbbbb")


def test_a_team_that_unlinks_its_monitors_is_held():
    def links(asks):
        return [body for i in range(6) for body in linked(f"db{i}", asks)]

    cluster, state = up(links(True))
    services = [body for body in cluster if body["kind"] == "Service"]
    monitors = [body for body in links(False) if body["kind"] != "Service"]
    plan = plan_of([*services, *monitors], state)
    assert (verdict(plan), len(plan.refs("hold")), plan.writes) == ((False, ["shop"], ""), 6, [])


@rows(
    "settings, expected",
    nothing_is_written=({}, (False, [], "")),
    an_update_would_remove_it=({"endpointDefaults": {"interval": "15s"}}, (False, ["a"], "")),
)
def test_a_label_that_a_team_adds_for_its_own_prometheus_stops_nobody(settings, expected):
    ours, state = deployed(team("a", 6), monitorLabels={})
    for body in ours:
        marks = {
            f"f:{field}": {f"f:{name}": {} for name in body["metadata"][field]}
            for field in ("labels", "annotations")
        }
        fields = {"f:metadata": marks, "f:spec": {f"f:{name}": {} for name in body["spec"]}}
        body["metadata"]["managedFields"] = [{"manager": "scrapeplan", "fieldsV1": fields}]
        body["metadata"]["labels"]["mine"] = "yes"
    own = prometheus(namespace="a", serviceMonitorSelector={"matchLabels": {"mine": "yes"}})
    plan = plan_of([*ours, *team("a", 6), own], state, monitorLabels={}, **settings)
    assert (verdict(plan), plan.writes) == (expected, [])


def test_a_watchers_earlier_losses_hold_a_namespace_and_stop_nothing():
    ours, state = deployed(TEN)
    first = plan_of([*ours, *team("a", 8, 3), *team("b", 2)], state, watched_at=0)
    ours, state = deployed([*team("a", 3), *team("b", 2)])
    cluster = [*ours, *team("a", 8, 2), *team("b", 2)]
    second = plan_of(cluster, replace(state, losses=first.losses), watched_at=60)
    assert (verdict(second), second.losses) == ((False, ["a"], ""), first.losses)


def test_a_namespaces_digest_accepts_its_loss_once():
    withdrawn = [*team("a", 8, 0), *team("b", 2)]
    ours, state = deployed(TEN)
    (finding,) = plan_of([*ours, *withdrawn], state).findings
    accept = {"deletionGuard": {"accept": finding.fix.split()[-1]}}
    # Another team's edit in the meantime does not outdate the digest.
    meanwhile = [*team("a", 8, 0), *team("b", 2, 1)]
    assert verdict(plan_of([*ours, *meanwhile], state, **accept)) == (False, [], "aaaaaaaab")
    made_again, state = deployed(TEN)
    assert verdict(plan_of([*made_again, *withdrawn], state, **accept)) == (False, ["a"], "")


@rows(
    "name, managers, is_ours",
    another_name=("mine", ["scrapeplan"], False),
    a_prefix=("my-web-metrics-752b78", ["scrapeplan"], False),
    a_suffix=("web-metrics-752b78-2", ["scrapeplan"], False),
    applied_by_someone_else=("web-metrics-752b78", ["kubectl"], False),
    the_original=("web-metrics-752b78", ["scrapeplan", "kubectl"], True),
)
def test_prune_leaves_a_copy_of_a_generated_monitor(name, managers, is_ours):
    monitor = copy.deepcopy(deployed([deployment("web", ASKS)])[0][-1])
    monitor["metadata"] |= {"name": name, "managedFields": [{"manager": m} for m in managers]}
    left = leftovers(inputs_of([service("other")], [monitor]))
    assert [live.ref.name for live in left.objects] == [name] * is_ours
