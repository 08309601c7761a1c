"""Names of generated things. They are stored in clusters and in state, so they never change."""

import hashlib
import re

from scrapeplan.inventory import ownership, sharing
from scrapeplan.inventory.kubernetes.names import LABEL_VALUE
from scrapeplan.inventory.resources import Ref

_MAX_LENGTH = 63


def object_name(subject: Ref, scope: str | None = None) -> str:
    """Returns the name of a subject's generated objects, such as `web-metrics-752b78`.

    A `scope` changes the digest, for a subject that needs several objects of one kind.
    """
    key = ownership.subject_mark(subject) + ("" if scope is None else f"/{scope}")
    return f"{ownership.name_prefix(subject.name)}-{_digest(key)}"


def scrape_config_name(subject: Ref, endpoint: int) -> str:
    """Returns the name of the ScrapeConfig for the subject's endpoint with this index."""
    return object_name(subject, f"hosts/{endpoint}" if endpoint else None)


def shared_monitor_name(settings: str) -> str:
    """Returns the name of the monitor that is shared by the subjects with these settings."""
    return sharing.NAME_PREFIX + _digest(settings, sharing.NAME_DIGITS)


def port_name(number: int) -> str:
    return f"metrics{number}"


def owner(*parts: str) -> str:
    """Returns the owner label's value for a project, a stack and perhaps a component."""
    wanted = ".".join(parts)
    if LABEL_VALUE.fullmatch(wanted):
        return wanted
    stem = re.sub(r"[^-A-Za-z0-9_.]", "-", wanted).lstrip("-_.")[: _MAX_LENGTH - 7]
    return f"{stem}-{_digest(wanted)}".lstrip("-")


def _digest(text: str, digits: int = 6) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:digits]
