"""The deletion guard for `sd`: many monitors losing all their targets at once is an accident."""

from collections.abc import Mapping
from dataclasses import replace

from scrapeplan.errors import listing
from scrapeplan.features.sd import folders
from scrapeplan.features.sd.records import Discovery
from scrapeplan.pipeline.guard import acceptance_digest, is_within_limits
from scrapeplan.settings import DeletionGuard

# For each monitor, by the name of its file: the addresses of its targets.
Addresses = Mapping[str, frozenset[str]]


def addresses(discovery: Discovery) -> Addresses:
    """Returns the addresses of each monitor's targets, by the name of the monitor's file."""
    return {
        folders.file_name(ref): frozenset(
            address for group in groups for address in group["targets"]
        )
        for ref, groups in discovery.groups.items()
    }


def lost(before: Addresses, discovery: Discovery) -> list[str]:
    """Returns the monitors that had targets and have none, unless another monitor has them now."""
    after, held = addresses(discovery), set(map(folders.file_name, discovery.held))
    scraped = frozenset[str]().union(*after.values())
    return sorted(
        name
        for name, had in before.items()
        if had and name not in held and not after.get(name) and not had <= scraped
    )


def objection(before: Addresses, discovery: Discovery, guard: DeletionGuard) -> str | None:
    """Returns the deletion guard's message if too many monitors lose every target, else None."""
    # The digest covers the addresses, so it does not accept the loss of later pods.
    targets = {folders.monitor_of(file): before[file] for file in lost(before, discovery)}
    names = list(targets)
    total = sum(map(bool, before.values()))
    if is_within_limits(len(names), total, guard) or guard.accept == acceptance_digest(targets):
        return None
    return (
        f"Stopped by the deletion guard: {len(names)} of {total} monitors would lose every "
        f"target.\n{listing(names)}\n"
        "If the sources are right and this is what you want, run again with: "
        f"--accept {acceptance_digest(targets)}"
    )


def with_lost_kept(last: Discovery, discovery: Discovery) -> Discovery:
    """Returns the new discovery, in which monitors that lost every target keep their last ones."""
    names = set(lost(addresses(last), discovery))
    kept = {ref: targets for ref, targets in last.groups.items() if folders.file_name(ref) in names}
    groups = dict(sorted({**discovery.groups, **kept}.items()))
    return replace(discovery, groups=groups, jobs={**last.jobs, **discovery.jobs})
