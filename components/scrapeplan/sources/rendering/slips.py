"""Slips in the type of a Flux or Argo CD object.

A controller refuses such an object and keeps what it has deployed, so that is not removed.
"""

import re
import unicodedata
from difflib import SequenceMatcher
from functools import cache

_ALIKE = 0.85
# The groups in which these projects' kinds can only be meant as theirs. Flux 1 is left out.
_FAMILIES = (r"(?!helm\.fluxcd\.io/v1$)([^/]*\.)?flux(cd)?\.io(/.*)?", r"argo\w*(\.io)?(/.*)?")


@cache
def meant(
    api_version: str, kind: str, known: tuple[tuple[str, str], ...]
) -> tuple[str, str] | None:
    """Returns the known group and kind that these are, or are a slip for."""
    group, closest = max(known, key=lambda each: _likeness(kind, each[1]))
    is_related = _likeness(api_version.partition("/")[0], group) >= _ALIKE or any(
        re.fullmatch(each, api_version) and re.fullmatch(each, group) for each in _FAMILIES
    )
    return (group, closest) if is_related and _likeness(kind, closest) >= _ALIKE else None


def _likeness(typed: str, known: str) -> float:
    return SequenceMatcher(
        None, unicodedata.normalize("NFKC", typed).lower(), known.lower()
    ).ratio()
