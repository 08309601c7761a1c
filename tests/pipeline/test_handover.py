"""Every move between monitors: no gap on the way, one scrape at the end, and nothing left to do."""

import random
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from scrapeplan.inventory import sharing
from scrapeplan.pipeline import planning
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.desired import drafts
from scrapeplan.plan.records import StackState
from scrapeplan.settings import Settings
from scrapeplan.targets.engine import predict
from tests.builders import deployment, inventory, live_cluster, prometheus, rows
from tests.pipeline import stacks

REQUESTS = {
    "plain": "[{port: 9102}]",
    "fast": "[{port: 9102, interval: 15s}]",
    "slow": "[{port: 9102, interval: 1m}]",
    "own": "[{port: 9102, authorization: {credentials: {name: a, key: b}}}]",
    "broken": "[{port: gone}]",
    "none": "[]",
}
NAMES = "abc"
WORKLOADS = {
    (name, request): inventory(deployment(name, {"scrapeplan/endpoints": text}))
    for name in NAMES
    for request, text in REQUESTS.items()
}


class Cluster:
    """The workloads a, b and c, and what the stacks have written for them."""

    def __init__(self, *servers):
        self.live, self.states = live_cluster(*map(deployment, NAMES), *servers), {}

    def inputs(self, requests, **settings):
        sources = inventory()
        for each in zip(NAMES, requests.split(), strict=False):
            sources = sources.overlay(WORKLOADS[each])
        given = {"sources": [{"path": "app.yaml"}], "owner": "us", "layout": "shared"} | settings
        return Inputs(Settings.model_validate(given), sources, self.live)

    def plan(self, requests, **settings):
        inputs = self.inputs(requests, **settings)
        return planning.make_plan(inputs, self.states.get(inputs.settings.owner, StackState()))

    def steps(self, plan, order=sorted):
        """What Pulumi would do: the writes in any order that it allows, and then the deletes."""
        writes = {
            each.ref: replace(each, origin=None)
            for each in plan.objects
            if each != self.live.get(each.ref) and each.ref not in stacks.foreign(plan)
        }
        needs = {change.ref: change.prerequisites for change in plan.changes}
        refs = [e for ref in order(list(writes)) for e in (*sorted(needs.get(ref, ())), ref)]
        gone = sorted(plan.state.objects - {each.ref for each in plan.objects})
        return [(ref, writes[ref]) for ref in dict.fromkeys(refs)] + [
            (e, None) for e in order(gone)
        ]

    def take(self, owner, ref, written):
        held = self.states.get(owner, StackState()).objects
        self.states[owner] = StackState(held | {ref} if written else held - {ref}, owner=owner)
        self.live = self.live.changed([written] if written else [], [ref])

    def up(self, requests, **settings):
        """Returns the writes, such as `+Service`, `~ServiceMonitor` and `-Service`."""
        plan, done = self.plan(requests, **settings), []
        assert plan.stop is None
        for ref, written in self.steps(plan):
            done.append(("-" if not written else "~" if self.live.get(ref) else "+") + ref.kind)
            self.take(plan.owner, ref, written)
        held = frozenset(each.ref for each in plan.objects) - plan.refs("release")
        self.states[plan.owner] = StackState(held, owner=plan.owner)
        return " ".join(sorted(done))

    def prune(self, requests, **settings):
        found = stacks.leftovers(self.inputs(requests, **settings)).objects
        self.live = self.live.changed(remove=(each.ref for each in found))
        return len(found)

    def scraped(self, loaded=None):
        """Each scrape as `a@30s`. `loaded` is the cluster as it was at Prometheus's last reload."""
        monitors = [each.ref for each in self.live.of_kind("ServiceMonitor")]
        seen = self.live.changed((loaded or self.live).of_kind("ServiceMonitor"), monitors)
        # Workloads from files stand in for their pods.
        seen = seen.overlay(PODS)
        return sorted(f"{each.object.name}@{each.interval}" for each in predict(seen).targets)


PODS = inventory(*map(deployment, NAMES))
EACH = {"layout": "per-subject"}
INTERVALS = {"plain": "30s", "own": "30s", "fast": "15s", "slow": "1m"}
MONITOR, SERVICE = "ServiceMonitor", "Service"


def short(writes):
    return writes.replace(MONITOR, "M").replace(SERVICE, "S")


def names(scrapes):
    return {each.partition("@")[0] for each in scrapes}


@rows(
    "before, after, writes, scraped",
    joining=("plain", "plain plain", "+S", "a@30s b@30s"),
    leaving=("plain plain", "plain", "-S", "a@30s"),
    the_last_leaves=("plain fast", "plain", "-S -M", "a@30s"),
    to_a_new_group=("plain plain", "plain fast", "+M ~S ~M", "a@30s b@15s"),
    to_another_group=("plain plain fast", "plain fast fast", "~S ~M", "a@30s b@15s c@15s"),
    the_last_moves=("plain", "fast", "+M -M ~S", "a@15s"),
    a_swap=("plain fast", "fast plain", "~S ~S ~M ~M", "a@15s b@30s"),
    to_its_own=("plain plain", "plain own", "+M ~S ~M", "a@30s b@30s"),
    from_its_own=("plain own", "plain plain", "-M ~S", "a@30s b@30s"),
    held=("plain plain", "plain broken", "", "a@30s b@30s"),
    held_alone=("plain fast", "plain broken", "", "a@30s b@15s"),
    held_and_left=("plain plain", "none broken", "-S", "b@30s"),
    held_and_left_behind=("plain plain", "fast broken", "+M ~S ~M", "a@15s b@30s"),
)
def test_one_run_moves_a_subject(before, after, writes, scraped):
    cluster = Cluster()
    cluster.up(before)
    loaded = cluster.live
    assert short(cluster.up(after)) == writes
    assert cluster.scraped() == scraped.split()
    assert names(cluster.scraped(loaded)) >= names(scraped.split()) & set(
        NAMES[: len(before.split())]
    )
    assert cluster.up(after) == ""


def test_switching_either_way_is_one_run_that_passes_the_guard():
    cluster, strict = Cluster(prometheus()), {"deletionGuard": {"maxCount": 0, "maxPercent": 0}}
    cluster.up("plain plain plain", **EACH)
    for layout, writes in (({}, "+M -M -M -M ~S ~S ~S"), (EACH, "+M +M +M -M ~S ~S ~S")):
        loaded = cluster.live
        assert short(cluster.up("plain plain plain", **strict | layout)) == writes
        assert cluster.scraped(loaded) == cluster.scraped() == ["a@30s", "b@30s", "c@30s"]
        assert cluster.up("plain plain plain", **layout) == ""


@rows("first, then", to_shared=(EACH, {}), from_shared=({}, EACH))
def test_prune_waits_for_the_run_that_switches(first, then):
    cluster = Cluster()
    cluster.up("plain plain", **first)
    assert cluster.prune("plain plain", **then) == 0
    cluster.states.clear()
    cluster.up("plain plain", **then)
    assert cluster.prune("plain plain", **then) == (2 if first else 1)
    assert cluster.scraped() == ["a@30s", "b@30s"]


def test_losing_a_shared_monitor_counts_every_member():
    cluster = Cluster(prometheus(serviceMonitorSelector={"matchLabels": {"r": "1"}}))
    cluster.up("plain plain plain")

    def lost(requests, **settings):
        found = stacks.lost_monitors(cluster.plan(requests, **settings), cluster.live)
        return [each.partition(" for deployment/")[2].partition(" from")[0] for each in found]

    assert lost("none none none") == [f"{each} (deleted)" for each in NAMES]
    assert lost("plain none none") == ["b (deleted)", "c (deleted)"]
    hidden = [f"{each} (hidden" for each in NAMES]
    assert lost("plain plain broken", monitorLabels={"r": "2"}) == hidden
    assert lost("fast fast fast", monitorLabels={"r": "2"}) == hidden


def test_no_subject_passes_to_another_server_by_joining():
    servers = [prometheus(e, serviceMonitorSelector={"matchLabels": {"r": e}}) for e in "pq"]
    cluster = Cluster(*servers)
    cluster.up("plain plain plain", monitorLabels={"r": "q"}, **EACH)
    last = cluster.live.of_kind(MONITOR)[-1]
    cluster.live = cluster.live.changed([drafts.with_labels(last, {"r": "p"})])
    cluster.up("plain plain plain")
    found = [(sharing.is_shared(e), e.labels["r"]) for e in cluster.live.of_kind(MONITOR)]
    assert (found, cluster.up("plain plain plain")) == ([(False, "p"), (True, "q")], "")


@rows("first, then", shared=({}, {}), to_shared=(EACH, {}), from_shared=({}, EACH))
def test_a_released_namespace_is_taken_over(first, then):
    cluster, both = Cluster(), ["a@30s", "b@30s"]
    cluster.up("plain plain", **first)
    for requests, settings in (
        ("plain plain", first | {"release": ["shop"]}),
        ("none none", first),
        ("plain plain", then | {"owner": "them"}),
        ("plain plain", then | {"owner": "them"}),
    ):
        loaded = cluster.live
        cluster.up(requests, **settings)
        assert names(cluster.scraped(loaded)) == {"a", "b"}
    assert (cluster.scraped(), cluster.up("plain plain", owner="them", **then)) == (both, "")


def test_two_stacks_in_one_namespace_leave_each_other_alone():
    cluster = Cluster()
    cluster.up("plain")
    assert short(cluster.up("none plain", owner="them")) == "+S +M"
    assert (cluster.up("plain"), cluster.scraped()) == ("", ["a@30s", "b@30s"])
    assert (short(cluster.up("none")), cluster.scraped()) == ("-S -M", ["b@30s"])


def test_a_monitor_stays_while_it_scrapes_a_service_that_is_not_ours():
    cluster = Cluster()
    cluster.up("plain plain")
    cluster.up("plain plain", release=["shop"])
    cluster.up("plain", owner="them")
    assert (short(cluster.up("none", owner="them")), cluster.scraped()) == ("-S", ["b@30s"])


@rows(
    "key, writes",
    read_by_the_monitor=("shared-c71966eab7.scrapeplan/0.path", ["update"]),
    from_a_mesh_policy=("networking.istio.io/exportTo", []),
)
def test_an_annotation_that_someone_else_adds(key, writes):
    cluster = Cluster()
    cluster.up("plain")
    added = drafts.with_annotations(cluster.live.of_kind(SERVICE)[0], {key: "/x"})
    entry = {"manager": "kubectl", "fieldsV1": {"f:metadata": {"f:annotations": {f"f:{key}": {}}}}}
    added.metadata.update(managedFields=[entry], resourceVersion="7")
    cluster.live = cluster.live.changed([added])
    plan = cluster.plan("plain")
    assert [change.verb for change in plan.writes] == writes
    assert stacks.repairs(plan) == ["7"] * len(writes)


@given(
    runs=st.lists(
        st.tuples(
            st.lists(st.sampled_from(list(REQUESTS)), min_size=3, max_size=3).map(" ".join),
            st.sampled_from([{}, {}, EACH]),
            st.sampled_from(["whole", "whole", "killed", "state lost", "pruned first"]),
        ),
        min_size=2,
        max_size=4,
    ),
    seed=st.integers(0, 999),
)
def test_no_history_leaves_a_gap_or_a_second_scrape(runs, seed):
    chance, cluster = random.Random(seed), Cluster()
    for requests, layout, fate in runs:
        asked = dict(zip(NAMES, requests.split(), strict=True))
        before = cluster.scraped()
        staying = {name for name in names(before) if asked[name] != "none"}
        if fate == "state lost":
            cluster.states.clear()
        if fate == "pruned first":
            cluster.prune(requests, **layout)
        plan, reloads = cluster.plan(requests, **layout), [cluster.live]
        steps = cluster.steps(plan, lambda refs: chance.sample(refs, len(refs)))
        for step in steps[: chance.randint(0, len(steps))] if fate == "killed" else steps:
            cluster.take("us", *step)
            reloads.append(cluster.live)
            for loaded in (reloads[0], chance.choice(reloads)):
                assert names(cluster.scraped(loaded)) >= staying
        if fate == "killed":
            continue
        assert cluster.up(requests, **layout) == ""
        cluster.prune(requests, **layout)
        held = {name for name in NAMES if asked[name] == "broken"}
        wanted = [f"{name}@{INTERVALS[how]}" for name, how in asked.items() if how in INTERVALS]
        after = cluster.scraped()
        assert [each for each in after if each[0] not in held] == wanted
        assert names(after) & held >= names(before) & held
