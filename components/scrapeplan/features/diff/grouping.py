"""A report's impacts, gathered under the edits that cause them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scrapeplan.features.diff.records import Cause, Cost, Impact, Report
from scrapeplan.findings.records import Finding
from scrapeplan.targets.changes import Effect

_ROUTED = ("unrouted", "rerouted")


class CauseGroup(NamedTuple):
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
        """Returns what becomes of the targets. Harm to alerts or panels alone is a loss too."""
        if self.impacts:
            return self.impacts[0].effect
        return "lost" if any(cost.is_harm for cost in self.costs) else "changed"

    @property
    def fix(self) -> str | None:
        return next((impact.fix for impact in self.impacts if impact.fix), None)


def by_cause(report: Report) -> tuple[list[CauseGroup], list[Finding]]:
    """Returns the groups, in the order of the impacts, and the new findings that are in none."""
    impacts_by_edits = defaultdict[tuple[Cause, ...], list[Impact]](list)
    for impact in report.impacts:
        impacts_by_edits[_without_consequences(impact.causes)].append(impact)
    costs_by_edits = defaultdict[tuple[Cause, ...], list[Cost]](list)
    for cost in _with_like_edits_joined(report.costs):
        if cost.is_certain:
            edits = _without_consequences(cost.causes)
            costs_by_edits[edits].append(cost)
            impacts_by_edits.setdefault(edits, [])
    ungrouped, groups = dict.fromkeys(report.new_findings), []
    for edits, impacts in impacts_by_edits.items():
        costs = costs_by_edits[edits]
        causes = [cause for impact in impacts for cause in impact.causes]
        causes += (cause for cost in costs for cause in cost.causes if cause.is_consequence)
        consequences = dict.fromkeys(cause for cause in causes if cause not in edits)
        related = [finding for impact in impacts for finding in impact.findings]
        related += [finding for cost in costs for finding in cost.findings]
        # A finding is shown once, in the first group that accounts for it.
        findings = tuple(finding for finding in dict.fromkeys(related) if finding in ungrouped)
        for finding in findings:
            del ungrouped[finding]
        groups.append(
            CauseGroup(edits, tuple(consequences), tuple(impacts), findings, tuple(costs))
        )
    return sorted(groups, key=lambda group: group.effect != "lost"), list(ungrouped)


def _with_like_edits_joined(costs: Sequence[Cost]) -> Iterator[Cost]:
    """Joins the costs of an edit that is repeated in many alerting rules, as to their severity."""
    by_wording = defaultdict[object, list[Cost]](list)
    for cost in costs:
        if cost.readers and all(reader.state in _ROUTED for reader in cost.readers):
            by_wording[cost.is_certain, *(cause.text for cause in cost.causes)].append(cost)
        else:
            yield cost
    for alike in by_wording.values():
        causes = dict.fromkeys(cause for cost in alike for cause in cost.causes)
        readers = tuple(reader for cost in alike for reader in cost.readers)
        yield Cost(tuple(causes), alike[0].is_certain, readers)


def _without_consequences(causes: tuple[Cause, ...]) -> tuple[Cause, ...]:
    """Returns the causes that are edits or, if none is, all of them."""
    return tuple(cause for cause in causes if not cause.is_consequence) or causes
