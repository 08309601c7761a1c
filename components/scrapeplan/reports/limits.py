"""What a run skipped, did not check or could not predict, as text and JSON."""

from collections import defaultdict
from collections.abc import Iterable

from scrapeplan.checks.skipped import NotChecked
from scrapeplan.checks.summary import Omission, Summary
from scrapeplan.findings.wording import counted, some
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.reports.text import printable, ref_json


def not_checked_lines(omissions: Iterable[NotChecked]) -> list[str]:
    return [printable(f"Not checked: {name}: {reason}.") for name, reason, *_ in omissions]


def not_checked_json(omissions: Iterable[NotChecked]) -> list[Json]:
    return [{"name": name, "reason": reason} for name, reason, *_ in omissions]


def not_predicted_lines(gaps: Iterable[tuple[Ref, str]]) -> list[str]:
    return [printable(f"Not predicted: {about}: {reason}.") for about, reason in gaps]


def not_predicted_json(gaps: Iterable[tuple[Ref, str]]) -> list[Json]:
    return [{"object": ref_json(about), "reason": reason} for about, reason in gaps]


def summary_lines(summary: Summary) -> list[str]:
    """Returns a line for each reason why input was skipped, and then a count of what was read."""
    by_reason = defaultdict[str, list[str]](list)
    for omission in summary.passed_over:
        by_reason[omission.reason].append(_omission_name(omission))
    read = f"{counted(summary.workloads, 'workload')} and {counted(summary.monitors, 'monitor')}"
    return [
        *(printable(f"Passed over: {some(names)}: {why}.") for why, names in by_reason.items()),
        f"Read {read}.",
    ]


def summary_json(summary: Summary) -> Json:
    return {
        "read": {"workloads": summary.workloads, "monitors": summary.monitors},
        "passedOver": [
            {
                "what": omission.what,
                "object": omission.object and ref_json(omission.object),
                "reason": omission.reason,
                **omission.location._asdict(),
            }
            for omission in summary.passed_over
        ],
    }


def _omission_name(omission: Omission) -> str:
    return str(omission.object or omission.location.file or omission.what)
