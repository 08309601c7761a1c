"""Findings as text and as JSON."""

from scrapeplan.findings.records import Finding
from scrapeplan.inventory.resources import Json
from scrapeplan.reports.text import printable, ref_json


def as_paragraph(finding: Finding) -> str:
    where = f"{finding.location}: " if finding.location.file else ""
    head = f"{where}{finding.severity}: {finding.object}: {finding.message} [{finding.check}]"
    return f"{printable(head)}\n  Fix: {printable(finding.fix)}"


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
