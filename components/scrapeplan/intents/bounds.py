"""How large one request or monitor may be, so that no team can stall the run for the others."""

from collections.abc import Sequence
from typing import Any

from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory.resources import Location, Ref

TOO_LARGE = Check("intent/too-large", "error")

MOST_ENDPOINTS = 2_000
MOST_PORTS = 128
MOST_RELABELINGS = 20_000
FIX = "Split it, or ask for less."


def excess(endpoints: Sequence[Any]) -> str | None:
    """Returns a phrase on the size limit that these unvalidated endpoints exceed, or None."""
    mappings = [endpoint for endpoint in endpoints if isinstance(endpoint, dict)]
    lists = (
        endpoint.get(field)
        for endpoint in mappings
        for field in ("relabelings", "metricRelabelings")
    )
    ports = {port for endpoint in mappings if isinstance(port := endpoint.get("port"), int | str)}
    for what, count, most in (
        ("endpoints", len(endpoints), MOST_ENDPOINTS),
        ("ports", len(ports), MOST_PORTS),
        (
            "relabelings",
            sum(len(relabelings) for relabelings in lists if isinstance(relabelings, list)),
            MOST_RELABELINGS,
        ),
    ):
        if count > most:
            return f"it has {count:,} {what}, and scrapeplan takes at most {most:,}"
    return None


def too_large(subject: Ref, reason: str, location: Location, fix: str = FIX) -> Finding:
    """Returns the finding that a request exceeds a size limit."""
    message = f"the request is too large: {reason}"
    return TOO_LARGE.finding(subject, message, fix, location)
