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
        """The file to annotate, or None if there is none or the input came from stdin."""
        return None if self.at.file == "<stdin>" else self.at.file


def of_finding(finding: Finding) -> Annotation:
    """Returns a finding as a message for the line that it concerns."""
    lines = [f"{finding.object}: {finding.message}", f"Fix: {finding.fix}"]
    return Annotation(finding.severity, finding.check, lines, finding.location)
