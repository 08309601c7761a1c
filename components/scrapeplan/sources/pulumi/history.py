"""A stack's past runs, the newest first. Reading them takes no lock."""

import hashlib
import json
import re
from collections.abc import Iterator
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple

from scrapeplan.errors import UnsafeRunError
from scrapeplan.inventory.resources import Json
from scrapeplan.sources import git
from scrapeplan.sources.pulumi import state

# In this variable `watch` passes a full run the `fingerprint` that it planned from.
# See `require_latest`.
WATCHED_AFTER = "SCRAPEPLAN_WATCHED_AFTER"
# Beside Pulumi.yaml, in place of a repository: the output of `git rev-list HEAD`.
ANCESTRY_FILE = ".scrapeplan-commits"
# The message of the empty update by which `prune` holds the lock. It applies no commit.
PRUNE_MESSAGE = "scrapeplan prune"

_PAGE_SIZE = 10
# Pulumi Cloud also lists the run that is under way.
_UNFINISHED = ("in-progress", "not-started")
# An image has no repository for Pulumi to ask, so a watcher names its commit in the message.
_MESSAGE = re.compile(r"scrapeplan watch at ([0-9a-f]{40,64})")


class Update(NamedTuple):
    """One past run in a stack's history."""

    # Such as "update", "refresh" or "destroy".
    kind: str
    has_succeeded: bool
    commit: str | None
    is_from_watch: bool
    # Differs from one run to the next.
    digest: str
    # The working tree differed from `commit`.
    is_dirty: bool = False
    started: datetime | None = None


def message(commit: str) -> str:
    """Returns the update message by which `watch` records the commit that it applies."""
    return f"scrapeplan watch at {commit}"


def commits_of(root: Path, most: int = -1) -> list[str]:
    """Returns the commit of a project's files and then its ancestors, or nothing."""
    if commits := git.ancestry(root, most):
        return commits
    try:
        return (root / ANCESTRY_FILE).read_text("utf-8-sig", "replace").split()
    except OSError:
        return []


def read(stack: str, root: Path) -> list[Update]:
    """Returns the runs back to the last update or destroy that succeeded."""
    updates = []
    for update in _updates(stack, root):
        updates.append(update)
        if update.has_succeeded and update.kind in ("update", "destroy"):
            break
    return updates


def update_at(stack: str, root: Path, moment: datetime) -> Update | None:
    """Returns the last `pulumi up` that had started by a moment, if the history has it."""
    updates = (update for update in _updates(stack, root) if update.kind == "update")
    return next((update for update in updates if update.started and update.started <= moment), None)


def fingerprint(updates: list[Update]) -> str:
    """Returns a fingerprint of a stack's history, which changes with every further run."""
    return f"{len(updates)}-{updates[0].digest}" if updates else "none"


def require_latest(seen: str, stack: str, root: Path) -> None:
    """Raises UnsafeRunError if another run has ended since. Call it while holding the lock."""
    if fingerprint(read(stack, root)) != seen:
        raise UnsafeRunError("Another run ended after this one was planned, so it is planned anew.")


def _updates(stack: str, root: Path) -> Iterator[Update]:
    """Yields the finished runs, newest first, page by page. Those of `prune` are left out."""
    why = "scrapeplan must know which commit was applied last"
    for page in count(1):
        paging = [f"--page-size={_PAGE_SIZE}", f"--page={page}"]
        entries = state.run_pulumi(["stack", "history", "--json", *paging], stack, root, why) or ()
        for entry in entries:
            if entry.get("result") not in _UNFINISHED and entry.get("message") != PRUNE_MESSAGE:
                yield _update(entry)
        if len(entries) < _PAGE_SIZE:
            return


def _update(entry: Json) -> Update:
    named = _MESSAGE.fullmatch(entry.get("message") or "")
    environment, started = entry.get("environment") or {}, entry.get("startTime")
    return Update(
        entry.get("kind", ""),
        entry.get("result") == "succeeded",
        named[1] if named else environment.get("git.head"),
        named is not None,
        hashlib.sha256(json.dumps(entry, sort_keys=True).encode()).hexdigest()[:16],
        environment.get("git.dirty") == "true",
        datetime.fromisoformat(started) if started else None,
    )
