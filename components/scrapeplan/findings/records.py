"""A finding, which is what scrapeplan reports about an object, and the check that gives it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from scrapeplan.inventory.resources import Location, Ref

Severity = Literal["error", "warning", "info"]
_RANK = {"error": 0, "warning": 1, "info": 2}


@dataclass(frozen=True, slots=True)
class Finding:
    """One problem with one object, and how to fix it. `check` is the id of its check."""

    check: str
    severity: Severity
    object: Ref
    message: str
    fix: str
    location: Location = Location()


@dataclass(frozen=True, slots=True)
class Check:
    """A kind of finding. Its id is stable, and heads a section in docs/reference/checks/."""

    id: str
    severity: Severity

    def finding(self, about: Ref, message: str, fix: str, at: Location = Location()) -> Finding:
        """Returns a finding of this check on the object `about`, written at the location `at`."""
        return Finding(self.id, self.severity, about, message, fix, at)


def in_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Returns the findings without duplicates, sorted by severity and then by object."""
    return tuple(sorted(set(findings), key=_sort_key))


def _sort_key(finding: Finding) -> tuple[int | str, ...]:
    about, (file, line) = finding.object, finding.location
    subject = (about.namespace, about.name, about.kind)
    text = (finding.check, finding.message, finding.fix)
    return (_RANK[finding.severity], *subject, *text, file or "", line or 0)
