"""Names of generated things. They are stored in clusters and in state, so they never change."""

import hashlib
import re

from scrapeplan.inventory import ownership, sharing
from scrapeplan.inventory.names import LABEL_VALUE
from scrapeplan.inventory.resources import Ref

_MAX_LENGTH = 63


def object_name(subject: Ref, scope: str | None = None) -> str:
    """Depends on nothing but its arguments. `scope` keeps apart two askers for one subject."""
    key = ownership.subject_mark(subject) + ("" if scope is None else f"/{scope}")
    suffix = f"-metrics-{_digest(key)}"
    stem = re.sub("[^a-z0-9]", "-", subject.name.lower()).strip("-")
    # Before Kubernetes 1.36 a Service's name must start with a letter.
    stem = stem if stem[:1].isalpha() else f"m{stem}"
    return stem[: _MAX_LENGTH - len(suffix)].rstrip("-") + suffix


def is_generated_for(mark: str, name: str) -> bool:
    """Returns whether we may give this name to an object whose subject annotation is `mark`."""
    if not ownership.GENERATED_NAME.fullmatch(name):
        return False
    kind, _, subject = mark.partition("/")
    if kind == sharing.GROUP.lower():
        return name == subject
    # A linked Service is named after its workload, and marked with the monitor that asked for it.
    if not mark or kind == "servicemonitor":
        return True
    # A scope changes the digest alone.
    stem = object_name(Ref(kind, "", subject)).rpartition("-")[0]
    return name.rpartition("-")[0] == stem


def scrape_config_name(subject: Ref, endpoint: int) -> str:
    return object_name(subject, f"hosts/{endpoint}" if endpoint else None)


def shared_monitor_name(settings: str) -> str:
    return sharing.NAME_PREFIX + _digest(settings, sharing.NAME_DIGITS)


def port_name(number: int) -> str:
    return f"metrics{number}"


def owner(*parts: str) -> str:
    """A label value made of a project, a stack and perhaps a component."""
    wanted = ".".join(parts)
    if LABEL_VALUE.fullmatch(wanted):
        return wanted
    stem = re.sub(r"[^-A-Za-z0-9_.]", "-", wanted).lstrip("-_.")[: _MAX_LENGTH - 7]
    return f"{stem}-{_digest(wanted)}".lstrip("-")


def _digest(text: str, digits: int = 6) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:digits]
