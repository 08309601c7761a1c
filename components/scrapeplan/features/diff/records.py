"""The outcome of a comparison, as plain data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings.records import Finding
from scrapeplan.inventory.index import Unread
from scrapeplan.inventory.resources import FieldPath, Location, Ref
from scrapeplan.rules.alerts import Alert, Panel
from scrapeplan.targets.changes import Effect, TargetChange

Action = Literal["create", "update", "delete"]
# A patch puts labels on someone else's Service. `up` applies a hand-written object only if it is
# managed.
Role = Literal["generated", "managed", "patch", "hand-written"]
# The gravest first.
Verdict = Literal["blocked", "targets lost", "incomplete", "changes", "no changes"]
# What `--fail-on` can name.
Harm = Literal["lost", "unscraped", "blind", "unknown"]


class FieldChange(NamedTuple):
    """None stands for an absent field."""

    path: FieldPath
    before: Any
    after: Any


@dataclass(frozen=True, slots=True)
class ObjectChange:
    ref: Ref
    action: Action
    role: Role
    fields: tuple[FieldChange, ...] = ()


class Cause(NamedTuple):
    """A clause, with no capital or full stop."""

    text: str
    location: Location = Location()
    # What it speaks of is gone, so the location is one in the base.
    is_in_base: bool = False
    # It says what follows from the edits beside it, and is no edit itself.
    is_consequence: bool = False


class Unknown(NamedTuple):
    """A changed file, object or field whose effect on targets and alerts was not judged."""

    # A clause that names it, with no capital or full stop. It never holds a field's value.
    reason: str
    location: Location = Location()
    object: Ref | None = None
    # It is gone, so the location is one in the base.
    is_in_base: bool = False
    # The field of the object that changed. Empty for a file, or for an object as a whole.
    path: FieldPath = ()
    # The namespaces whose targets or alerts it may affect. None stands for any namespace.
    namespaces: frozenset[str] | None = None
    # The lines of `.scrapeplan.yaml` that would settle it.
    setting: str | None = None

    @classmethod
    def of_unread(cls, part: Unread) -> "Unknown":
        """Returns the record of a part of a source that could not be read."""
        return cls(part.reason, part.location, part.object, setting=part.setting)

    def bears_on(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces


@dataclass(frozen=True, slots=True)
class Impact:
    """All the targets that one workload loses, or gains, or that change."""

    effect: Effect
    object: Ref
    changes: tuple[TargetChange, ...]
    causes: tuple[Cause, ...] = ()
    fix: str | None = None
    alerts: tuple[Alert, ...] = ()
    # The new findings that say the same as this loss.
    findings: tuple[Finding, ...] = ()
    # The targets are lost while their workload stays.
    is_unscraped: bool = False


@dataclass(frozen=True, slots=True)
class Cost:
    """The rules, panels and series that some edits take."""

    causes: tuple[Cause, ...]
    # If not, the input does not tell whether other targets give the same series.
    is_certain: bool
    alerts: tuple[Alert, ...]
    panels: tuple[Panel, ...]
    # How many of today's series are lost, by the namespace of their targets.
    series: Mapping[str, int]
    # The new findings that say the same.
    findings: tuple[Finding, ...]

    @property
    def is_harm(self) -> bool:
        """Returns False for rules that their author deleted."""
        return bool(self.panels or self.series or any(e.state != "deleted" for e in self.alerts))


@dataclass(frozen=True, slots=True)
class Report:
    stack: str | None = None
    # Losses first.
    impacts: tuple[Impact, ...] = ()
    unknown: tuple[Unknown, ...] = ()
    objects: tuple[ObjectChange, ...] = ()
    new_findings: tuple[Finding, ...] = ()
    older_findings: tuple[Finding, ...] = ()
    # What a Pulumi policy pack objected to.
    violations: tuple[Finding, ...] = ()
    # Why `pulumi up` would stop, in one line or several.
    stop: str | None = None
    # False if the run stopped before anything could be compared.
    is_compared: bool = True
    costs: tuple[Cost, ...] = ()
    # Whether a running Prometheus was asked for the series, and answered.
    has_series: bool = False
    # Sentences on what the comparison assumed or could not see.
    notes: tuple[str, ...] = ()
    not_checked: tuple[NotChecked, ...] = ()
    # If this sums up environments: the report of each, whose `stack` is its name.
    environments: tuple["Report", ...] = ()
    # Scraped workloads whose arguments, environment or configuration changed in ways that do not
    # mention metrics. Only the program knows what those do, and they count as harmless.
    unjudged_programs: tuple[Ref, ...] = ()

    @property
    def is_blocked(self) -> bool:
        return bool(self.stop) or any(each.severity == "error" for each in self.new_findings)

    @property
    def unknown_without_finding(self) -> list[Unknown]:
        """The unknowns to show to people. A broken part is already shown as a new error."""
        reported = {(finding.location, finding.message) for finding in self.new_findings}
        return [entry for entry in self.unknown if (entry.location, entry.reason) not in reported]

    @property
    def has_changes(self) -> bool:
        return bool(self.objects or self.impacts or self.costs)

    @property
    def verdict(self) -> Verdict:
        if self.is_blocked:
            return "blocked"
        if self.targets("lost"):
            return "targets lost"
        if self.unknown:
            return "incomplete"
        return "changes" if self.has_changes or self.new_findings else "no changes"

    @property
    def blind_alerts(self) -> set[tuple[Ref, str]]:
        """Returns the affected alerts, each by its PrometheusRule and name."""
        alerts = (alert for cost in self.costs if cost.is_certain for alert in cost.alerts)
        return {(e.rule, e.name) for e in alerts if e.kind == "alert" and e.state != "deleted"}

    @property
    def blind_dashboards(self) -> set[tuple[str, Location]]:
        panels = (panel for cost in self.costs if cost.is_certain for panel in cost.panels)
        return {(each.dashboard, each.location) for each in panels}

    @property
    def lost_series(self) -> int:
        return sum(count for cost in self.costs for count in cost.series.values())

    @property
    def harms(self) -> list[Harm]:
        found: dict[Harm, object] = {
            "lost": self.targets("lost"),
            "unscraped": any(impact.is_unscraped for impact in self.impacts),
            "blind": self.blind_alerts,
            "unknown": self.unknown,
        }
        return [harm for harm, cases in found.items() if cases]

    def targets(self, effect: Effect) -> list[TargetChange]:
        return [
            each for impact in self.impacts if impact.effect == effect for each in impact.changes
        ]

    def only(self, namespace: str) -> "Report":
        return replace(
            self,
            impacts=tuple(each for each in self.impacts if _concerns(each, namespace)),
            costs=tuple(filter(None, (_cost_in(each, namespace) for each in self.costs))),
            unknown=tuple(unknown for unknown in self.unknown if unknown.bears_on(namespace)),
            unjudged_programs=tuple(r for r in self.unjudged_programs if r.namespace == namespace),
            objects=tuple(each for each in self.objects if each.ref.namespace == namespace),
            new_findings=_within(self.new_findings, namespace),
            older_findings=_within(self.older_findings, namespace),
            environments=tuple(each.only(namespace) for each in self.environments),
        )


def in_object_order(changes: Iterable[ObjectChange]) -> tuple[ObjectChange, ...]:
    """Deletions first."""
    rank = ("delete", "update", "create").index
    return tuple(sorted(changes, key=lambda e: (rank(e.action), *e.ref[1:], e.ref.kind, e.role)))


def _concerns(impact: Impact, namespace: str) -> bool:
    """Returns whether the targets are in the namespace, or the job of those that are not listed."""
    target = impact.changes[0].target
    is_its_job = target.is_unlisted and target.labels.get("namespace") == namespace
    return impact.object.namespace == namespace or is_its_job


def _cost_in(cost: Cost, namespace: str) -> Cost | None:
    """Returns the part that the namespace's rules bear, or that its targets cause."""

    def is_caused(each: Alert | Panel) -> bool:
        scrapes = (loss.scrape for loss in each.losses if loss.scrape)
        return any(namespace in (e.object.namespace, e.labels.get("namespace")) for e in scrapes)

    part = replace(
        cost,
        alerts=tuple(e for e in cost.alerts if e.rule.namespace == namespace or is_caused(e)),
        panels=tuple(filter(is_caused, cost.panels)),
        series={name: count for name, count in cost.series.items() if name == namespace},
    )
    return part if part.alerts or part.panels or part.series else None


def _within(findings: Iterable[Finding], namespace: str) -> tuple[Finding, ...]:
    return tuple(each for each in findings if each.object.namespace == namespace)
