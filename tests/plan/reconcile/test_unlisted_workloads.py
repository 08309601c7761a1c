"""What a run keeps of an earlier run's objects, where it sees less of a custom workload."""

from dataclasses import replace

import pytest

from scrapeplan.inventory import kinds
from scrapeplan.pipeline import planning
from scrapeplan.settings import Settings
from scrapeplan.sources import reading
from tests.builders import deployment, inventory, live_cluster, monitor_spec, rows
from tests.custom_workloads import ASK, children, custom, pod, referring, rollout

SCRAPE = {"prometheus.io/scrape": "true", "prometheus.io/port": "9102"}
UNSEEN = ["plan/held", "plan/unseen"]


def planned(live, files=(), may_list=True, is_source=True, layout="per-subject"):
    sources = [{"cluster": True}] * is_source + [{"path": "app.yaml"}]
    settings = Settings.model_validate({"sources": sources, "owner": "a", "layout": layout})
    cluster = live_cluster(*live)
    if not may_list:
        hidden = frozenset(kinds.CUSTOM_WORKLOADS)
        cluster = cluster.changed(remove=[each.ref for each in cluster.of_kind(*hidden)])
        cluster = replace(cluster, listed=cluster.listed - hidden, forbidden=hidden)
    layers = [None] * is_source + [inventory(*files)]
    return planning.make_plan(reading.overlaid(settings, layers, cluster))


def bodies(plan):
    return [each.body for each in plan.objects]


def outcome(plan):
    return bodies(plan), sorted(each.check for each in plan.findings)


def with_metadata(body, **fields):
    return body | {"metadata": body["metadata"] | fields}


def running(workload, annotations=None):
    return [with_metadata(workload, annotations=annotations or {}), *children(workload)]


OFF = deployment(replicas=0)
REFERRING = [with_metadata(referring(), resourceVersion="7"), *children(referring(), of=OFF)]


@pytest.mark.parametrize("layout", ["per-subject", "shared"])
@rows(
    "live, files",
    on_a_rollout_itself=(running(rollout(), ASK), []),
    on_a_set_itself=(running(custom("stateful_set"), ASK), []),
    ahead_of_its_template=(running(rollout(annotations=SCRAPE), ASK), []),
    a_spec_on_the_reference=([OFF, *REFERRING], [monitor_spec()]),
    the_reference_in_a_file=(REFERRING, [with_metadata(OFF, annotations=ASK)]),
)
def test_a_narrower_role_holds_what_it_cannot_see(live, files, layout):
    made = bodies(planned(live, files, layout=layout))
    again = planned(live + made, files, may_list=False, layout=layout)
    assert outcome(again) == (made, UNSEEN)


@rows(
    "before, after, files, may_list",
    removed_from_the_template=(running(rollout(annotations=ASK)), running(rollout()), [], False),
    deleted=(running(rollout(annotations=ASK)), [], [], False),
    removed_from_itself=(running(rollout(), ASK), running(rollout()), [], True),
    a_manifest_says_so=(running(rollout(), ASK), running(rollout()), [rollout()], False),
    removed_from_a_manifest=(
        running(custom("clone_set", annotations=ASK)),
        running(custom("clone_set", annotations=ASK)),
        [custom("clone_set")],
        True,
    ),
)
def test_what_is_seen_to_be_gone_is_deleted(before, after, files, may_list):
    made = bodies(planned(before))
    assert (len(made), outcome(planned(after + made, files, may_list))) == (2, ([], []))


@pytest.mark.parametrize("may_list", [True, False], ids=["listed", "forbidden"])
def test_a_manifest_does_not_delete_what_a_webhook_asks_for(may_list):
    clones = custom("clone_set")
    live = [clones, with_metadata(pod(clones), annotations=SCRAPE)]
    made = bodies(planned(live))
    assert outcome(planned(live + made, [clones], may_list)) == (made, UNSEEN)
    ignored = custom("clone_set", annotations={"scrapeplan/ignore": "true"})
    assert outcome(planned(live + made, [ignored], may_list)) == ([], [])


def test_a_mistyped_reference_deletes_nothing():
    template = deployment("web", ASK, replicas=0)
    made = bodies(planned([], [template, referring()], is_source=False))
    again = planned(made, [template, referring(to="wbe")], is_source=False)
    assert (len(made), outcome(again)) == (4, (made, UNSEEN))
