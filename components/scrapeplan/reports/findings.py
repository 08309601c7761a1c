"""Findings as text and as JSON."""

from collections import Counter
from collections.abc import Iterable

from scrapeplan.findings.records import Finding
from scrapeplan.findings.wording import counted
from scrapeplan.inventory.credentials import in_prose
from scrapeplan.inventory.resources import Json
from scrapeplan.reports.text import printable, ref_json


def as_paragraph(finding: Finding) -> str:
    """Returns a finding as two lines: the problem and its fix. Credentials are hidden."""
    message, fix = in_prose(finding.message), in_prose(finding.fix)
    where = f"{finding.location}: " if finding.location.file else ""
    head = f"{where}{finding.severity}: {finding.object}: {message} [{finding.check}]"
    return f"{printable(head)}\n  Fix: {printable(fix)}"


def tally(findings: Iterable[Finding]) -> list[str]:
    """Returns a count for each severity, as in "2 warnings"."""
    counts = Counter(finding.severity for finding in findings)
    return [counted(n, "note" if level == "info" else level) for level, n in counts.items()]


def finding_json(finding: Finding) -> Json:
    return {
        "check": finding.check,
        "severity": finding.severity,
        "object": ref_json(finding.object),
        "message": finding.message,
        "fix": finding.fix,
        "file": finding.location.file,
        "line": finding.location.line,
    }
