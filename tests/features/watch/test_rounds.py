"""What a watcher asks of Pulumi, with stand-ins for Pulumi and the cluster."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from scrapeplan.errors import RemoteError, UnsafeRunError
from scrapeplan.features.watch import changes, pacing, reconciling
from scrapeplan.features.watch.records import LockedError
from scrapeplan.plan.records import StackState
from scrapeplan.sources.pulumi import history, state, urns
from tests.builders import deployment, prometheus, rows
from tests.pipeline.stacks import apps, inputs_of, up

ACCEPTING = SimpleNamespace(may=lambda *_: True, dry_run=lambda *_: (200, ""), quotas=lambda _: [])


class World:
    """Three workloads that have been applied. It is the sources, Pulumi and its history."""

    def __init__(self, monkeypatch, **settings):
        self.files, self.settings = apps(3), settings
        self.cluster, stored = up(self.files, **settings)
        self.stored = state.Checkpoint(stored, "urn")
        self.updates, self.calls, self.readings = [], [], 0
        self.while_starting = lambda: None
        self.stack, self.ancestry = SimpleNamespace(root=Path()), ["a" * 40]
        self.is_outdated = self.has_new_commit = self.close = self.forget_dead = lambda: False
        monkeypatch.setattr(reconciling, "LiveStack", self._read)
        monkeypatch.setattr(history, "read", lambda *_: self._asked(self.updates))
        monkeypatch.setattr(state, "checkpoint", lambda *_: self._asked(self.stored))
        self.reconciler = reconciling.Reconciler("dev", self, self, print, print)

    def round(self):
        """The runs: "whole", or the subjects that are registered and those that are deleted."""
        self.calls, self.runs = [], []
        if (planned := self.reconciler.plan()).due:
            self.reconciler.apply(planned)
        return self.runs

    def inputs(self):
        return replace(inputs_of(self.files, self.cluster, **self.settings), watched_at=0.0)

    def connect(self):
        return ACCEPTING

    def up(self, run):
        self.runs.append("whole")

    def up_only(self, run, checkpoint, targets, plan):
        self.while_starting()
        registered = changes.registered(plan())
        parts = (targets & registered, targets - registered)
        self.runs.append(tuple(sorted({e.ref.name.split("-")[0] for e in part}) for part in parts))

    def _read(self, *_):
        self.readings += 1
        return self

    def _asked(self, answer):
        self.calls.append(answer)
        return answer


@pytest.fixture
def world(monkeypatch):
    return World(monkeypatch)


def test_with_nothing_to_do_it_starts_no_pulumi(world):
    assert (world.round(), world.calls, world.reconciler.status.pending) == ([], [], 0)


def test_a_run_targets_what_changed_and_is_not_repeated_before_the_cluster_shows_it(world):
    world.files = apps(4)[1:]
    assert world.round() == [(["app3"], ["app0"])]
    assert (world.round(), world.readings) == ([], 1)


def test_what_is_wanted_again_while_pulumi_starts_is_not_deleted(world):
    world.files = apps(1)
    world.while_starting = lambda: world.files.append(apps(2)[1])
    assert world.round() == [(["app1"], ["app2"])]


FAST = deployment("app0", {"scrapeplan/endpoints": "[{port: 9102, interval: 15s}]"})
BROKEN = deployment("app0", {"scrapeplan/endpoints": "[{"})
NO_REQUESTS = [deployment("other")]


@rows(
    "files, meanwhile, written, deleted",
    one_joins=(apps(4), [], ["app3"], []),
    one_leaves=(apps(2), [], [], ["app2"]),
    one_moves=([FAST, *apps(3)[1:]], [], ["app0", "shared"], []),
    only_a_held_one_stays=([BROKEN], [], [], ["app1", "app2"]),
    all_leave=(NO_REQUESTS, [], [], ["app0", "app1", "app2", "shared"]),
    one_comes_back=(NO_REQUESTS, apps(1), ["app0", "shared"], ["app1", "app2"]),
    one_comes_back_for_another_group=(NO_REQUESTS, [FAST], ["app0", "shared"], ["app1", "app2"]),
)
def test_a_shared_monitor_goes_only_with_its_last_member(
    files, meanwhile, written, deleted, monkeypatch
):
    world = World(monkeypatch, layout="shared", deletionGuard={"maxCount": 3})
    world.files = list(files)
    world.while_starting = lambda: world.files.extend(meanwhile)
    assert world.round() == [(written, deleted)]


def test_the_guard_judges_the_plan_that_is_made_after_a_lock_is_cleared(monkeypatch):
    world = World(monkeypatch, deletionGuard={"maxCount": 0, "maxPercent": 0})

    def locked():
        raise LockedError("locked")

    def cancel():
        world.settings["monitorLabels"], world.while_starting = {"r": "2"}, lambda: None

    world.cluster, _ = up(world.files, monitorLabels={"r": "1"})
    world.cluster.append(prometheus(serviceMonitorSelector={"matchLabels": {"r": "1"}}))
    world.files, world.while_starting = apps(4), locked
    world.owns_every_lock, world.cancel = lambda _: True, cancel
    with pytest.raises(UnsafeRunError, match="deletion guard"):
        world.round()
    assert world.runs == []


def test_a_run_that_ci_has_overtaken_writes_nothing(world):
    world.files = apps(4)
    newer = history.Update("update", True, "a" * 40, False, "digest")
    world.while_starting = lambda: world.updates.append(newer)
    with pytest.raises(UnsafeRunError, match="Another run ended"):
        world.round()
    world.while_starting = lambda: None
    assert (world.round(), world.readings) == ([(["app3"], [])], 2)


def test_a_leftover_of_a_killed_run_is_taken_into_the_state_and_then_deleted(world):
    whole, world.files = world.stored, apps(2)
    world.stored = replace(whole, state=up(apps(2))[1])
    world.while_starting = lambda: setattr(world, "stored", whole)
    assert world.round() + world.round() == [(["app2"], []), ([], ["app2"])]


def test_after_a_failure_the_next_run_deletes_nothing(world):
    def fail():
        raise RemoteError("refused")

    world.files, world.while_starting = apps(4)[1:], fail
    with pytest.raises(RemoteError):
        world.round()
    world.while_starting = lambda: None
    assert world.round() == [(["app3"], [])]


def test_a_broken_annotation_is_held_and_counted(world):
    world.files[0] = deployment("app0", {"scrapeplan/endpoints": "[{"})
    assert (world.round(), world.reconciler.status.held) == ([], 1)


@rows(
    "count, stored",
    no_state_yet=(4, lambda _: state.Checkpoint(StackState())),
    a_new_owner=(4, lambda now: replace(now, state=replace(now.state, owner="old"))),
    too_many_targets=(4 + changes.MOST_TARGETS // 2, lambda now: now),
)
def test_what_needs_a_whole_run(count, stored, world):
    world.files, world.stored = apps(count), stored(world.stored)
    assert world.round() == ["whole"]


def test_leaving_a_namespace_needs_a_whole_run(world):
    inputs = world.inputs()
    elsewhere = inputs.settings.model_copy(update={"namespaces": ("other",)})
    cluster = replace(inputs.cluster, scope=frozenset({"other"}))
    world.inputs = lambda: replace(inputs, settings=elsewhere, cluster=cluster)
    assert world.round() == ["whole"]


def test_what_depends_on_a_target_is_registered_with_it(world):
    first, *_, last = (urns.planned(ref, False) for ref in sorted(world.stored.state.objects))
    world.files, world.stored = apps(2), replace(world.stored, dependents={last: [first]})
    assert world.round() == [(["app0"], ["app2"])]


def test_failures_back_off_but_a_new_change_waits_less():
    backoff, pauses = pacing.Backoff(), []
    for _ in range(9):
        backoff.failed(0, "same")
        pauses.append(backoff.wait(0, "same"))
    assert (pauses, backoff.wait(0, "new")) == ([2, 4, 8, 16, 32, 64, 128, 256, 300], 10)
