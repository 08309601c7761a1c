"""A message on a line of a pull request, before it is written for GitHub or GitLab."""

from collections.abc import Sequence
from typing import NamedTuple

from scrapeplan.findings.records import Finding, Severity
from scrapeplan.inventory.resources import Location


class Annotation(NamedTuple):
    severity: Severity
    title: str
    lines: Sequence[str]
    at: Location = Location()

    @property
    def file(self) -> str | None:
        return None if self.at.file == "<stdin>" else self.at.file


def of_finding(finding: Finding) -> Annotation:
    lines = [f"{finding.object}: {finding.message}", f"Fix: {finding.fix}"]
    return Annotation(finding.severity, finding.check, lines, finding.location)
