"""The checks that were not made and the targets that were not predicted, as text and JSON."""

from collections.abc import Iterable

from scrapeplan.checks.skipped import NotChecked
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.reports.text import printable, ref_json


def not_checked_lines(omissions: Iterable[NotChecked]) -> list[str]:
    return [printable(f"Not checked: {name}: {reason}.") for name, reason in omissions]


def not_checked_json(omissions: Iterable[NotChecked]) -> list[Json]:
    return [{"name": name, "reason": reason} for name, reason in omissions]


def not_predicted_lines(gaps: Iterable[tuple[Ref, str]]) -> list[str]:
    return [printable(f"Not predicted: {about}: {reason}.") for about, reason in gaps]


def not_predicted_json(gaps: Iterable[tuple[Ref, str]]) -> list[Json]:
    return [{"object": ref_json(about), "reason": reason} for about, reason in gaps]
