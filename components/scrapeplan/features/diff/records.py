"""The outcome of a comparison, as plain data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings.records import Finding
from scrapeplan.inventory.index import Unread
from scrapeplan.inventory.readers import ReaderKind
from scrapeplan.inventory.resources import FieldPath, Location, Ref
from scrapeplan.rules.impact.alerts import AffectedReader
from scrapeplan.targets.changes import Effect, TargetChange

Action = Literal["create", "update", "delete"]
# A patch puts labels on someone else's Service. `up` applies a hand-written object only if it is
# managed.
Role = Literal["generated", "managed", "patch", "hand-written"]
# The gravest first.
Verdict = Literal["blocked", "targets lost", "incomplete", "blind", "changes", "no changes"]
# What `--fail-on` can name.
Harm = Literal["lost", "unscraped", "blind", "unknown"]

NO_SERVER_NOTE = "There is no Prometheus object in the input, so every monitor counts as selected."


class FieldChange(NamedTuple):
    """A field's value before and after a change. None stands for an absent field."""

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
    """Why targets or alerts are affected. `text` is a clause, with no capital or full stop."""

    text: str
    location: Location = Location()
    # True if the object was deleted, so that the location is in the base.
    is_in_base: bool = False
    # True if the text is not an edit, but what follows from the edits listed with it.
    is_consequence: bool = False


class Unknown(NamedTuple):
    """A changed file, object or field whose effect on targets and alerts was not judged."""

    # A clause that names what changed, with no capital or full stop, and never a field's value.
    reason: str
    location: Location = Location()
    object: Ref | None = None
    # True if the file or object was deleted, so that the location is in the base.
    is_in_base: bool = False
    # The field of the object that changed. Empty for a file, or for an object as a whole.
    path: FieldPath = ()
    # The namespaces whose targets or alerts may be affected. None stands for any namespace.
    namespaces: frozenset[str] | None = None
    # The lines of `.scrapeplan.yaml` that would let the change be judged.
    setting: str | None = None

    @classmethod
    def of_unread(cls, part: Unread) -> "Unknown":
        """Returns the record of a part of a source that could not be read."""
        return cls(part.reason, part.location, part.object, setting=part.setting)

    def bears_on(self, namespace: str) -> bool:
        """Returns whether the namespace's targets or alerts may be affected."""
        return self.namespaces is None or namespace in self.namespaces


@dataclass(frozen=True, slots=True)
class Impact:
    """All the targets that one workload loses, or gains, or that change."""

    effect: Effect
    object: Ref
    changes: tuple[TargetChange, ...]
    causes: tuple[Cause, ...] = ()
    fix: str | None = None
    alerts: tuple[AffectedReader, ...] = ()
    # The new findings that say the same as this loss.
    findings: tuple[Finding, ...] = ()
    # The targets are lost while their workload stays.
    is_unscraped: bool = False


@dataclass(frozen=True, slots=True)
class Cost:
    """The readers and series that are lost through the same edits."""

    causes: tuple[Cause, ...]
    # False if the input does not tell whether other targets give the same series.
    is_certain: bool
    readers: tuple[AffectedReader, ...] = ()
    # How many of today's series are lost, by the namespace of their targets.
    series: Mapping[str, int] = field(default_factory=dict)
    # The new findings that report the same loss.
    findings: tuple[Finding, ...] = ()

    @property
    def is_harm(self) -> bool:
        """Returns whether more is lost than rules that their author deleted on purpose."""
        return bool(self.series) or any(reader.is_harmed for reader in self.readers)


@dataclass(frozen=True, slots=True)
class Report:
    """All that a comparison found: changed targets, objects, alerts and findings."""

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
        return bool(self.stop) or any(finding.severity == "error" for finding in self.new_findings)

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
        if "blind" in self.harms:
            return "blind"
        return "changes" if self.has_changes or self.new_findings else "no changes"

    def blind(self, *kinds: ReaderKind) -> list[AffectedReader]:
        """Returns the readers of these kinds that are certain to lose their data."""
        readers = (reader for cost in self.costs if cost.is_certain for reader in cost.readers)
        return [reader for reader in readers if reader.kind in kinds and reader.is_harmed]

    @property
    def blind_alerts(self) -> set[tuple[Ref, str]]:
        """Returns the affected alerts, each by its PrometheusRule and name."""
        return {(alert.object, alert.name) for alert in self.blind("alert")}

    @property
    def blind_controllers(self) -> set[tuple[Ref, str]]:
        """Returns the autoscalers, analyses and SLOs that lose their data, by object and name."""
        readers = self.blind("autoscaler", "analysis", "objective")
        return {(reader.object, reader.name) for reader in readers}

    @property
    def blind_dashboards(self) -> set[tuple[str, Location]]:
        """Returns the title and location of each dashboard with a panel that loses its data."""
        return {(panel.object.name, panel.location) for panel in self.blind("panel")}

    @property
    def lost_series(self) -> int:
        return sum(count for cost in self.costs for count in cost.series.values())

    @property
    def harms(self) -> list[Harm]:
        """Returns the `--fail-on` conditions that the report meets."""
        evidence: dict[Harm, object] = {
            "lost": self.targets("lost"),
            "unscraped": any(impact.is_unscraped for impact in self.impacts),
            "blind": self.blind_alerts or self.blind_controllers,
            "unknown": self.unknown,
        }
        return [harm for harm, cases in evidence.items() if cases]

    def targets(self, effect: Effect) -> list[TargetChange]:
        return [
            change
            for impact in self.impacts
            if impact.effect == effect
            for change in impact.changes
        ]

    def only(self, namespace: str) -> "Report":
        """Returns the part of the report that concerns one namespace."""
        return replace(
            self,
            impacts=tuple(impact for impact in self.impacts if _is_in_namespace(impact, namespace)),
            costs=tuple(filter(None, (_cost_in(cost, namespace) for cost in self.costs))),
            unknown=tuple(unknown for unknown in self.unknown if unknown.bears_on(namespace)),
            unjudged_programs=tuple(
                ref for ref in self.unjudged_programs if ref.namespace == namespace
            ),
            objects=tuple(change for change in self.objects if change.ref.namespace == namespace),
            new_findings=_findings_in(self.new_findings, namespace),
            older_findings=_findings_in(self.older_findings, namespace),
            environments=tuple(report.only(namespace) for report in self.environments),
        )


def in_object_order(changes: Iterable[ObjectChange]) -> tuple[ObjectChange, ...]:
    """Sorts deletions before updates before creations, and then by namespace and name."""

    def order(change: ObjectChange) -> tuple[int, str, str, str, str]:
        kind, namespace, name = change.ref
        rank = ("delete", "update", "create").index(change.action)
        return rank, namespace, name, kind, change.role

    return tuple(sorted(changes, key=order))


def _is_in_namespace(impact: Impact, namespace: str) -> bool:
    """Returns whether the targets are in the namespace, or the job of those that are not listed."""
    target = impact.changes[0].target
    is_its_job = target.is_unlisted and target.labels.get("namespace") == namespace
    return impact.object.namespace == namespace or is_its_job


def _cost_in(cost: Cost, namespace: str) -> Cost | None:
    """Returns the part of a cost that involves the namespace's readers or targets, if any."""

    def reads_namespace(reader: AffectedReader) -> bool:
        scrapes = (loss.scrape for loss in reader.losses if loss.scrape)
        return any(
            namespace in (scrape.object.namespace, scrape.labels.get("namespace"))
            for scrape in scrapes
        )

    part = replace(
        cost,
        readers=tuple(
            reader
            for reader in cost.readers
            if reader.object.namespace == namespace or reads_namespace(reader)
        ),
        series={name: count for name, count in cost.series.items() if name == namespace},
    )
    return part if part.readers or part.series else None


def _findings_in(findings: Iterable[Finding], namespace: str) -> tuple[Finding, ...]:
    return tuple(finding for finding in findings if finding.object.namespace == namespace)
