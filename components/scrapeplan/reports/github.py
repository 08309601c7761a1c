"""GitHub Actions workflow commands, which put a message on a line of a pull request."""

from collections.abc import Iterable

from scrapeplan.reports.annotations import Annotation
from scrapeplan.reports.text import printable, without_commands

_COMMANDS = {"error": "error", "warning": "warning", "info": "notice"}
_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def as_commands(annotations: Iterable[Annotation]) -> str:
    """Returns a command for each annotation. Files must be named from the repository's root."""
    return "".join(map(_command, annotations))


def _command(annotation: Annotation) -> str:
    """Returns the annotation as a line such as `::error file=…,line=…::message`."""
    severity, title, lines, at = annotation
    place = {"file": at.file, "line": at.line} if annotation.file else {}
    properties = ",".join(
        f"{name}={printable(str(value)).translate(_IN_PROPERTY)}"
        for name, value in (place | {"title": title}).items()
        if value
    )
    message = "\n".join(map(printable, lines)).translate(_IN_MESSAGE)
    return "::" + without_commands(f"{_COMMANDS[severity]} {properties}::{message}\n")
