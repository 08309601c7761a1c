"""A report's impacts, gathered under the edits that cause them."""

from collections import defaultdict
from typing import NamedTuple

from scrapeplan.features.diff.records import Cause, Impact, Report
from scrapeplan.findings.records import Finding


class Group(NamedTuple):
    """The edits that some impacts share, and all that they cost."""

    causes: tuple[Cause, ...]
    # What follows from the edits, such as that a server no longer selects a monitor.
    consequences: tuple[Cause, ...]
    impacts: tuple[Impact, ...]
    # The new findings that these impacts account for.
    findings: tuple[Finding, ...]

    @property
    def fix(self) -> str | None:
        return next((each.fix for each in self.impacts if each.fix), None)


def by_cause(report: Report) -> tuple[list[Group], list[Finding]]:
    """Returns the groups, in the order of the impacts, and the new findings that are in none."""
    shared = defaultdict[tuple[Cause, ...], list[Impact]](list)
    for impact in report.impacts:
        edits = tuple(each for each in impact.causes if not each.is_consequence)
        shared[edits or impact.causes].append(impact)
    rest, groups = dict.fromkeys(report.new_findings), []
    for causes, impacts in shared.items():
        told = (cause for impact in impacts for cause in impact.causes if cause not in causes)
        found = [e for impact in impacts for e in impact.findings if e in rest and not rest.pop(e)]
        groups.append(Group(causes, tuple(dict.fromkeys(told)), tuple(impacts), tuple(found)))
    return groups, list(rest)
