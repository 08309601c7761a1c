"""A report on several environments, the gravest first."""

import json
from collections.abc import Callable

from scrapeplan.features.diff.records import Report
from scrapeplan.reports import changes, markdown, text
from scrapeplan.reports.annotations import Annotation


def one_after_another(render: Callable[[Report], str]) -> Callable[[Report], str]:
    return lambda report: "\n".join(map(render, report.environments or [report]))


def annotations(report: Report) -> list[Annotation]:
    return [one for each in report.environments or [report] for one in changes.annotations(each)]


def as_markdown(report: Report) -> str:
    """Returns as many reports as a comment can hold, and the first line of each of the others."""
    first, *others = (markdown.as_markdown(each) for each in report.environments or [report])
    for each in others:
        fits = len((first + each).encode()) <= markdown.MAX_BYTES
        first += "\n" + (each if fits else each.partition("\n")[0] + "\n")
    return first


def as_json(report: Report) -> str:
    """Returns the totals, as for one environment, and each environment's own under its name."""
    if not report.environments:
        return changes.as_json(report)
    whole, *parts = (json.loads(changes.as_json(each)) for each in (report, *report.environments))
    for each in parts:
        del each["schemaVersion"]
    named = [{"name": each.pop("stack")} | each for each in parts]
    return text.as_json(whole | {"environments": named})
