"""A report's impacts, gathered under the edits that cause them."""

from collections import defaultdict
from typing import NamedTuple

from scrapeplan.features.diff.records import Cause, Cost, Impact, Report
from scrapeplan.findings.records import Finding
from scrapeplan.targets.changes import Effect


class Group(NamedTuple):
    """The edits that some impacts share, and all that they cost."""

    causes: tuple[Cause, ...]
    # What follows from the edits, such as that a server no longer selects a monitor.
    consequences: tuple[Cause, ...]
    impacts: tuple[Impact, ...]
    # The new findings that these impacts account for.
    findings: tuple[Finding, ...]
    costs: tuple[Cost, ...]

    @property
    def effect(self) -> Effect:
        """Returns what becomes of its targets. Edits that only blind something count as a loss."""
        if self.impacts:
            return self.impacts[0].effect
        return "lost" if any(each.is_harm for each in self.costs) else "changed"

    @property
    def fix(self) -> str | None:
        return next((each.fix for each in self.impacts if each.fix), None)


def by_cause(report: Report) -> tuple[list[Group], list[Finding]]:
    """Returns the groups, in the order of the impacts, and the new findings that are in none."""
    shared = defaultdict[tuple[Cause, ...], list[Impact]](list)
    for impact in report.impacts:
        shared[_edits(impact.causes)].append(impact)
    costs = defaultdict[tuple[Cause, ...], list[Cost]](list)
    for cost in (each for each in report.costs if each.is_certain):
        costs[_edits(cost.causes)].append(cost)
        shared.setdefault(_edits(cost.causes), [])
    rest, groups = dict.fromkeys(report.new_findings), []
    for causes, impacts in shared.items():
        told = (cause for impact in impacts for cause in impact.causes if cause not in causes)
        claimed = [each.findings for each in impacts] + [each.findings for each in costs[causes]]
        found = tuple(e for some in claimed for e in some if e in rest and not rest.pop(e))
        groups.append(
            Group(causes, tuple(dict.fromkeys(told)), tuple(impacts), found, tuple(costs[causes]))
        )
    return sorted(groups, key=lambda each: each.effect != "lost"), list(rest)


def _edits(causes: tuple[Cause, ...]) -> tuple[Cause, ...]:
    return tuple(each for each in causes if not each.is_consequence) or causes
