"""When a watcher runs Pulumi, on a clock that only its pauses and runs move."""

from itertools import pairwise
from types import SimpleNamespace

import pytest

from scrapeplan.errors import RemoteError
from scrapeplan.features.watch import looping
from scrapeplan.features.watch.records import LockedError, Status

RUN = 5.0


class Script:
    """A reconciler. `due` gives what differs at a time, and each run raises the next error."""

    needs_another_round = False

    def __init__(self, monkeypatch, due, until, errors=(), is_busy=False):
        self.status, self.now, self.runs, self.said = Status(), 0.0, [], []
        self._due, self._until, self._errors = due, until, list(errors)
        events = SimpleNamespace(
            set=None, clear=lambda: None, is_set=lambda: is_busy, wait=self.sleep
        )
        monkeypatch.setattr(looping, "threading", SimpleNamespace(Event=lambda: events))
        monkeypatch.setattr(looping, "time", self)
        self.watcher = looping.Watcher(self, self.said.append)

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        if self.now > self._until:
            self.watcher.stop()

    def plan(self):
        return SimpleNamespace(due=self._due(self), plan=SimpleNamespace(stop=None))

    def apply(self, planned, is_whole=False):
        self.runs.append((self.now, is_whole))
        self.sleep(RUN)
        if self._errors:
            raise self._errors.pop(0)

    def pauses(self):
        return [round(b - a - RUN) for (a, _), (b, _) in pairwise(self.runs)]


def test_an_idle_watcher_runs_only_on_the_whole_stack_about_hourly(monkeypatch):
    script = Script(monkeypatch, lambda _: {}, until=7300)
    script.watcher.forever(3600)
    assert [(t // 3240, is_whole) for t, is_whole in script.runs] == [(1, True), (2, True)]


def test_events_that_never_stop_do_not_put_a_run_off(monkeypatch):
    script = Script(monkeypatch, lambda at: {"flapping": at.now}, until=19, is_busy=True)
    script.watcher.forever(3600)
    assert script.runs == [(0, False), (5, False), (10, False), (15, False)]


def test_failures_back_off_and_are_said_once(monkeypatch):
    errors = [RemoteError("no")] * 5
    script = Script(monkeypatch, lambda at: {} if len(at.runs) > 5 else {"a": 1}, 200, errors)
    script.watcher.forever(3600)
    assert script.pauses() == [2, 4, 8, 16, 32]
    assert script.said == ["no", "That is over, and the watcher goes on."]


def test_once_waits_for_a_lock_but_not_for_ever(monkeypatch):
    errors = [LockedError("locked")] * 4
    script = Script(monkeypatch, lambda at: {} if len(at.runs) > 4 else {"a": 1}, 9999, errors)
    script.watcher.once()
    assert script.pauses() == [2, 4, 8, 10]
    with pytest.raises(LockedError):
        Script(monkeypatch, lambda _: {"a": 1}, 9999, errors * 100).watcher.once()
