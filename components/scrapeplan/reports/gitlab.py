"""GitLab's Code Quality report, which puts a message on a line of a merge request."""

import hashlib
import json
from collections.abc import Iterable

from scrapeplan.inventory.resources import Json
from scrapeplan.reports.annotations import Annotation
from scrapeplan.reports.text import printable

_SEVERITIES = {"error": "critical", "warning": "minor", "info": "info"}
# GitLab drops an issue that has no place. This is the repository's root.
_NOWHERE = "."


def as_code_quality(annotations: Iterable[Annotation]) -> str:
    """Returns the report. Files must be named from the repository's root."""
    issues = {issue["fingerprint"]: issue for issue in map(_code_quality_issue, annotations)}
    return json.dumps(list(issues.values()), indent=2) + "\n"


def _code_quality_issue(annotation: Annotation) -> Json:
    description = " ".join(f"{printable(line).removesuffix('.')}." for line in annotation.lines)
    path = printable(annotation.file or _NOWHERE)
    # GitLab tracks an issue across runs by its fingerprint, so the line number is left out.
    identity = "\n".join([annotation.title, path, description])
    return {
        "description": description,
        "check_name": annotation.title,
        "fingerprint": hashlib.sha256(identity.encode(errors="replace")).hexdigest(),
        "severity": _SEVERITIES[annotation.severity],
        "location": {"path": path, "lines": {"begin": annotation.at.line or 1}},
    }
