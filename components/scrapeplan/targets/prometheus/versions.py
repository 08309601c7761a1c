"""The version of Prometheus that a server runs, and what changed between versions."""

import re

from scrapeplan.inventory.operator.servers import Server

Version = tuple[int, int]

# What the operator deploys when it is given no version is always a recent one.
CURRENT: Version = (3, 99)

ROLE_SELECTORS: Version = (2, 17)
SLICE_ROLE: Version = (2, 21)
CASE_ACTIONS: Version = (2, 36)
EQUAL_ACTIONS: Version = (2, 41)
SCRAPE_PROTOCOLS: Version = (2, 49)
# Any label name is valid, init containers count behind Services, and no port is added to addresses.
THREE: Version = (3, 0)
# Relabelings are validated by `nameValidationScheme`.
LEGACY_NAMES_IN_RELABELINGS: Version = (3, 7)
PRIMARY_FAMILY_ONLY: Version = (3, 11)

_VERSION = re.compile(r"\s*v?([0-9]{1,9})(?:\.([0-9]{1,9}))?")
_CLASSIC_LABEL_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")


def of(server: Server | None) -> Version:
    return parsed(server.version if server else "")


def parsed(text: str) -> Version:
    """Returns the major and minor number in a `spec.version`, or CURRENT if it has none."""
    match = _VERSION.match(text)
    return (int(match[1]), int(match[2] or 0)) if match else CURRENT


def is_label_name(name: str, version: Version) -> bool:
    return bool(name) if version >= THREE else is_legacy_name(name)


def is_legacy_name(name: str) -> bool:
    """Returns whether Prometheus 2 takes this label name."""
    return bool(_CLASSIC_LABEL_NAME.fullmatch(name))
