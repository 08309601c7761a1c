"""A migration, as plain data."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from scrapeplan.findings.records import Finding
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.rules.impact.alerts import AffectedReader
from scrapeplan.targets.differences import TargetDifference
from scrapeplan.targets.prometheus.scraping import Target

Status = Literal["lost", "changed", "gained", "identical"]
HARMFUL: tuple[Status, ...] = ("lost", "changed")
# In place of a label's value that only a running pod has.
PER_POD = "<per pod>"


class MigratedTarget(NamedTuple):
    """An old target and the new one that takes its place. Either may be absent."""

    old: Target | None
    new: Target | None
    differences: tuple[TargetDifference, ...] = ()
    # A clause: why the target is lost, or why it changes if a hand-written monitor is the cause.
    reason: str = ""

    @property
    def status(self) -> Status:
        if self.old and self.new:
            return "changed" if self.differences else "identical"
        return "lost" if self.old else "gained"

    @property
    def target(self) -> Target:
        target = self.old or self.new
        assert target is not None
        return target


class Leftover(NamedTuple):
    """An object that Rancher's controller wrote."""

    ref: Ref
    # Why the object has to stay, or None if it can go once our monitors run.
    needed: str | None


class CutOver(NamedTuple):
    """The old jobs' namespaces, and the relabel rule that drops the moving ones from those jobs."""

    ready: tuple[str, ...]
    blocked: tuple[str, ...]
    rule: Json | None


@dataclass(frozen=True, slots=True)
class Migration:
    jobs: tuple[str, ...]
    # The worst first.
    pairs: tuple[MigratedTarget, ...]
    alerts: tuple[AffectedReader, ...]
    # Errors that would keep our monitors from scraping, and warnings about the move itself.
    findings: tuple[Finding, ...]
    # Where the old side may have targets that were not compared.
    gaps: tuple[tuple[Ref, str], ...]
    # The value for the setting `annotationJobs`, if the stack does not have it yet.
    settings: Json | None
    # The same for the setting `prober`.
    prober: Json | None
    # What becomes of the targets under those settings.
    with_settings: tuple[MigratedTarget, ...]
    # Sentences on what no setting can match.
    unmatched: tuple[str, ...]
    cut_over: CutOver
    leftovers: tuple[Leftover, ...]
    notes: tuple[str, ...]

    @property
    def is_safe(self) -> bool:
        """Whether there are targets, all were compared, and none is harmed or has an error."""
        harmed = any(pair.status in HARMFUL for pair in self.pairs)
        has_errors = any(finding.severity == "error" for finding in self.findings)
        return bool(self.pairs) and not (harmed or has_errors or self.gaps)


def counts(pairs: Iterable[MigratedTarget]) -> dict[Status, int]:
    """Returns how many pairs have each status."""
    by_status = Counter(pair.status for pair in pairs)
    return {status: by_status[status] for status in get_args(Status)}
