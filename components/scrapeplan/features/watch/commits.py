"""A watcher must not undo what CI has applied from a newer commit."""

from collections.abc import Sequence

from scrapeplan.features.watch.records import OutdatedError
from scrapeplan.sources.pulumi.history import ANCESTRY_FILE, Update


def require_newest(ours: Sequence[str], updates: Sequence[Update]) -> None:
    """Raises OutdatedError unless these updates all applied our commit or its ancestors."""
    if not ours:
        raise OutdatedError(
            "Nothing is written: these files have no commit, so CI may have applied newer ones. "
            f"Run in a git checkout, or put the output of `git rev-list HEAD` in {ANCESTRY_FILE}."
        )
    for update in updates:
        if update.kind == "destroy":
            raise OutdatedError(
                "Nothing is written: the stack was destroyed. To bring it back, run `pulumi up`."
            )
        if update.kind == "update" and update.commit is None:
            raise OutdatedError(
                "Nothing is written: Pulumi's history has an update with no commit, so it may be "
                "newer than these files. Run `pulumi up` from a git checkout, as CI does."
            )
        if update.kind == "update" and update.commit not in ours:
            raise OutdatedError(
                f"Nothing is written: Pulumi's history has the commit {update.commit!s:.12}, which "
                f"is not {ours[0]:.12} or a known ancestor of it. Give the watcher the newer "
                "files, with their whole git history."
            )
