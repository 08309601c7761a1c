"""Recognises typos in the apiVersion or kind of a Flux or Argo CD object.

A controller refuses such an object and keeps what it has deployed, so nothing counts as removed.
"""

import re
import unicodedata
from difflib import SequenceMatcher
from functools import cache

_MIN_SIMILARITY = 0.85
# API groups that can only be meant as Flux's or Argo CD's. Flux 1 is left out.
_FAMILIES = (r"(?!helm\.fluxcd\.io/v1$)([^/]*\.)?flux(cd)?\.io(/.*)?", r"argo\w*(\.io)?(/.*)?")


@cache
def meant(
    api_version: str, kind: str, known: tuple[tuple[str, str], ...]
) -> tuple[str, str] | None:
    """Returns the known group and kind that a type equals or misspells, or None."""
    group, closest = max(known, key=lambda group_and_kind: _similarity(kind, group_and_kind[1]))
    is_related = _similarity(api_version.partition("/")[0], group) >= _MIN_SIMILARITY or any(
        re.fullmatch(family, api_version) and re.fullmatch(family, group) for family in _FAMILIES
    )
    return (
        (group, closest) if is_related and _similarity(kind, closest) >= _MIN_SIMILARITY else None
    )


def _similarity(typed: str, known: str) -> float:
    return SequenceMatcher(
        None, unicodedata.normalize("NFKC", typed).lower(), known.lower()
    ).ratio()
