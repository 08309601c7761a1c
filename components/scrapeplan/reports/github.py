"""GitHub Actions workflow commands, which put a message on a line of a pull request."""

from collections.abc import Iterable

from scrapeplan.findings.records import Finding, Severity
from scrapeplan.inventory.resources import Location
from scrapeplan.reports.text import printable, without_commands

_COMMANDS = {"error": "error", "warning": "warning", "info": "notice"}
_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def as_annotations(findings: Iterable[Finding]) -> str:
    """Returns an annotation for each finding. Files must be named from the repository's root."""
    return "".join(
        annotation(
            each.severity,
            each.check,
            [f"{each.object}: {each.message}", f"Fix: {each.fix}"],
            each.location,
        )
        for each in findings
    )


def annotation(
    severity: Severity, title: str, lines: Iterable[str], at: Location = Location()
) -> str:
    place = {"file": at.file, "line": at.line} if at.file not in (None, "<stdin>") else {}
    properties = ",".join(
        f"{name}={printable(str(value)).translate(_IN_PROPERTY)}"
        for name, value in (place | {"title": title}).items()
        if value
    )
    message = "\n".join(map(printable, lines)).translate(_IN_MESSAGE)
    return "::" + without_commands(f"{_COMMANDS[severity]} {properties}::{message}\n")
