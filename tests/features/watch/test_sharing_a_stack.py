"""A watcher beside CI: whose commit is newer, and whose lock it is."""

import socket
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from scrapeplan.features.watch.locks import OwnRuns
from scrapeplan.features.watch.reconciling import require_newest_commit
from scrapeplan.features.watch.records import OutdatedError
from scrapeplan.sources.pulumi import history, state
from tests.builders import rows

OLD, OURS, NEW = "a" * 40, "b" * 40, "c" * 40


def entry(commit, result="succeeded", kind="update", message="Edit"):
    environment = {"git.head": commit} if commit else {}
    return {"kind": kind, "result": result, "message": message, "environment": environment}


@rows(
    "entries, objection",
    no_run_yet=([], None),
    the_same_commit=([entry(OURS)], None),
    an_ancestor=([entry(OLD)], None),
    a_newer_commit=([entry(NEW), entry(OURS)], "has the commit cccccccccccc"),
    a_newer_one_that_failed_half_way=([entry(NEW, "failed"), entry(OURS)], "has the commit"),
    behind_pages_of_failures=([*[entry(OURS, "failed")] * 25, entry(NEW)], "has the commit"),
    behind_a_refresh=([entry(OURS, kind="refresh"), entry(NEW)], "has the commit"),
    a_branch_that_ci_has_overwritten=([entry(OURS), entry(NEW)], None),
    a_newer_watcher_in_an_image=([entry(None, message=history.message(NEW))], "has the commit"),
    our_own_run_under_way=([entry(None, "in-progress"), entry(OURS)], None),
    no_commit=([entry(None)], "an update with no commit"),
    destroyed=([entry(OURS, kind="destroy"), entry(OURS)], "was destroyed"),
)
def test_the_order_of_commits(entries, objection, monkeypatch):
    def page(arguments, *_):
        size, number = (int(each.partition("=")[2]) for each in arguments[-2:])
        return entries[size * (number - 1) : size * number]

    monkeypatch.setattr(state, "run_pulumi", page)
    updates = history.read("dev", Path())
    if objection is None:
        assert require_newest_commit([OURS, OLD], updates) is None
    else:
        with pytest.raises(OutdatedError, match=objection):
            require_newest_commit([OURS, OLD], updates)


def test_files_outside_git_need_a_list_of_commits(tmp_path):
    with pytest.raises(OutdatedError, match="these files have no commit"):
        require_newest_commit(history.commits_of(tmp_path), [])
    (tmp_path / history.ANCESTRY_FILE).write_bytes(f"\ufeff{OURS}\r\n{OLD}\r\n".encode())
    assert history.commits_of(tmp_path) == [OURS, OLD]


def locked(*locks):
    lines = (
        f"\n  file:///s/{i}.json: created by me@{host or socket.gethostname()} (pid {pid}) at "
        + (datetime.now(UTC) + timedelta(seconds=delay)).strftime("%Y-%m-%dT%H:%M:%SZ")
        for i, (host, pid, delay) in enumerate(locks)
    )
    return f"the stack is currently locked by {len(locks)} lock(s). Either wait.{''.join(lines)}"


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return OwnRuns(tmp_path, "dev")


@rows(
    "locks, is_ours",
    our_killed_run=([(None, 41, 1)], True),
    another_process=([(None, 42, 1)], False),
    another_pod=([("watch-2", 41, 1)], False),
    the_same_id_before=([(None, 41, -30)], False),
    the_same_id_long_after=([(None, 41, 600)], False),
    ours_and_another=([(None, 41, 1), ("runner", 7, 1)], False),
    pulumi_cloud_names_none=([], False),
)
def test_whose_lock_it_is(locks, is_ours, own):
    with own.recording() as record:
        record.started(41)
    assert own.owns_every_lock(locked(*locks)) == is_ours


def test_a_run_that_outlives_its_watcher_keeps_its_lock(own):
    with own.recording() as record:
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[record.descriptor])
        record.started(child.pid)
    message = locked((None, child.pid, 0))
    assert not own.owns_every_lock(message)
    child.communicate()
    assert own.owns_every_lock(message)
    own.forget_dead()
    assert not own.owns_every_lock(message)
