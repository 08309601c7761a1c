"""Prometheus durations, such as `1m30s`."""

import re
from functools import cache, lru_cache

_UNITS_MS = {
    "y": 365 * 86_400_000,
    "w": 7 * 86_400_000,
    "d": 86_400_000,
    "h": 3_600_000,
    "m": 60_000,
    "s": 1_000,
    "ms": 1,
}
_DURATION = re.compile("".join(f"(?:([0-9]{{1,18}}){unit})?" for unit in _UNITS_MS))
# Go holds a duration as 64 bits of nanoseconds.
_LONGEST_MS = 2**63 // 1_000_000


@lru_cache(maxsize=1024)
def milliseconds(text: str) -> int | None:
    """The length of a duration, or None if Prometheus would refuse it."""
    if text == "0":
        return 0
    match = _DURATION.fullmatch(text)
    if not text or not match:
        return None
    terms = zip(match.groups(), _UNITS_MS.values(), strict=True)
    total = sum(int(count or 0) * unit_ms for count, unit_ms in terms)
    return total if total <= _LONGEST_MS else None


def milliseconds_or_zero(text: str) -> int:
    """The length of a duration, or 0 if it is empty or Prometheus would refuse it."""
    return milliseconds(text) or 0


@cache
def spelled(length_ms: int) -> str:
    """Returns the duration as Prometheus prints it, such as `1m` for 60 seconds.

    Years and weeks are used only if they divide it exactly.
    """
    parts = []
    for unit, ms in _UNITS_MS.items():
        if length_ms >= ms and not (unit in "yw" and length_ms % ms):
            count, length_ms = divmod(length_ms, ms)
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"
