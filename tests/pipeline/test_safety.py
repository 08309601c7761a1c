"""The deletion guard, and that every command gets the same answer from it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scrapeplan.errors import UnsafeRunError
from scrapeplan.features.diff import comparison
from scrapeplan.pipeline import planning, safety
from scrapeplan.plan.records import StackState
from scrapeplan.sources.revisions import Revision, Revisions
from tests.builders import deployment, namespace, prometheus, rows, service
from tests.pipeline import stacks
from tests.pipeline.stacks import ASKS, apps, inputs_of, linked, up

GOING = namespace()
GOING["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
SELECTING = prometheus(serviceMonitorSelector={"matchLabels": {"r": "1"}})
LAYOUTS = st.sampled_from(["per-subject", "shared"])
RELABELLED = {"monitorLabels": {"r": "2"}}


def links(count, asks=True):
    return [each for i in range(count) for each in linked(f"db{i}", asks)]


def stop(before, after, meanwhile=(), state=None, layout="per-subject", **settings):
    first = {"monitorLabels": {"r": "1"}, "layout": layout}
    cluster, written = up(before, **first)
    inputs = inputs_of(after, [*cluster, *meanwhile], **first | settings)
    return planning.make_plan(inputs, state or written).stop


def _loss(said):
    return said and said.partition("would lose ")[2].partition(" monitors")[0]


@rows(
    "before, after, options, lost",
    five_of_five=(apps(5), [], {}, None),
    six_of_thirty=(apps(30), apps(24), {}, None),
    six_of_twenty_nine=(apps(29), apps(23), {}, "6 of 29"),
    not_in_the_state=(apps(6), [], {"state": StackState()}, None),
    released=(apps(6), [], {"release": ["shop"]}, None),
    namespace_left=(apps(6), apps(6), {"namespaces": ["other"]}, "6 of 6"),
    namespace_is_going=(apps(6), apps(6), {"meanwhile": [GOING]}, None),
    hidden=([*apps(6), SELECTING], apps(6), RELABELLED, "6 of 6"),
    relabelled_but_still_selected=([*apps(6), prometheus()], apps(6), RELABELLED, None),
    relabelled_with_servers_out_of_sight=(
        apps(6),
        apps(6),
        RELABELLED | {"forbidden": ["Prometheus"]},
        "6 of 6",
    ),
    still_linked=(links(8), links(8), {}, None),
    unlinked=(links(8), links(8, asks=False), {}, "8 of 8"),
    links_no_longer_read=(links(8), links(8), {"conventions": []}, "8 of 8"),
)
@pytest.mark.parametrize("layout", ["per-subject", "shared"])
def test_the_guard(before, after, options, lost, layout):
    assert _loss(stop(before, after, layout=layout, **options)) == lost


def test_a_digest_accepts_its_own_set_alone():
    accept = {"deletionGuard": {"accept": stop(apps(7), apps(1)).split()[-1]}}
    assert stop(apps(7), apps(1), **accept) is None
    assert "would lose 6 of 7" in stop(apps(7), apps(7)[6:], **accept)


def test_prune_keeps_to_its_owner_and_its_namespaces():
    web, far = deployment("web", ASKS), deployment("far", ASKS, namespace="other")
    cluster = [
        *up([web, deployment("old", ASKS), far, namespace("other")])[0],
        *up([deployment("theirs", ASKS)], owner="them")[0],
        *up([deployment("free", ASKS)], owner=None)[0],
    ]
    inputs = inputs_of([web], cluster, namespaces=["shop"], deletionGuard={"maxCount": 1})
    marks = [each.annotations["scrapeplan/subject"] for each in stacks.leftovers(inputs).objects]
    assert marks == ["deployment/old"] * 2


def test_prune_detaches_no_monitor():
    inputs = inputs_of(links(1, asks=False), up(links(1))[0])
    assert stacks.leftovers(inputs) == safety.Leftovers((), ())


def _subject(i, kind, asks):
    match kind:
        case "workload":
            return [deployment(f"s{i}", ASKS if asks else None)]
        case "service":
            return [service(f"s{i}", ASKS if asks else None)]
    return linked(f"s{i}", asks)


def _stop_of_prune(inputs):
    try:
        stacks.leftovers(inputs)
    except UnsafeRunError as error:
        return str(error)
    return None


@given(
    subjects=st.lists(
        st.tuples(st.sampled_from(["workload", "service", "link"]), st.booleans()), max_size=8
    ),
    attach=st.sampled_from(["name", "label"]),
    layouts=st.tuples(LAYOUTS, LAYOUTS),
    edit=st.sampled_from(
        [
            *({}, {}, RELABELLED, {"conventions": []}, {"release": ["shop"]}, {"attach": "name"}),
            {"endpointDefaults": {"interval": "15s"}},
        ]
    ),
    limits=st.tuples(st.integers(0, 3), st.sampled_from([0, 20, 60])),
)
def test_up_diff_preview_and_prune_agree(subjects, attach, layouts, edit, limits):
    guard = dict(zip(("maxCount", "maxPercent"), limits, strict=True))
    settings = {"attach": attach, "layout": layouts[0], "deletionGuard": guard}
    before = [each for i, (kind, _) in enumerate(subjects) for each in _subject(i, kind, True)]
    after = [each for i, chosen in enumerate(subjects) for each in _subject(i, *chosen)]
    cluster, state = up(before, [*before, SELECTING], **settings)
    base = Revision(inputs_of(before, cluster, **settings))
    head = Revision(inputs_of(after, cluster, **settings | edit | {"layout": layouts[1]}))

    of_up = planning.make_plan(head.inputs, state).stop

    assert {
        "diff --cluster": comparison.compare(Revisions(head)).stop,
        "diff --base": comparison.compare(Revisions(head, base)).stop,
        "preview": comparison.compare(Revisions(head, base), state).stop,
        "prune": _stop_of_prune(head.inputs),
    } == dict.fromkeys(["diff --cluster", "diff --base", "preview", "prune"], of_up)
    # The layout changes the monitors' names, and never how many are lost.
    cluster, state = up(before, [*before, SELECTING], **settings | {"layout": "per-subject"})
    unshared = inputs_of(after, cluster, **settings | edit | {"layout": "per-subject"})
    assert _loss(of_up) == _loss(planning.make_plan(unshared, state).stop)


def test_whatever_writes_is_stopped():
    cluster, state = up(apps(6))
    with pytest.raises(UnsafeRunError, match="Stopped by the deletion guard"):
        safety.require_safe(planning.make_plan(inputs_of([], cluster), state))
