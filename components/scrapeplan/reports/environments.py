"""A change report on several environments, with the worst verdict first."""

import json
from collections.abc import Callable

from scrapeplan.features.diff.records import Report
from scrapeplan.findings.wording import counted
from scrapeplan.reports import changes, markdown, text
from scrapeplan.reports.annotations import Annotation


def for_each_environment(render: Callable[[Report], str]) -> Callable[[Report], str]:
    """Returns a function that renders each environment of a report, and joins the texts."""
    return lambda report: "\n".join(map(render, report.environments or [report]))


def annotations(report: Report) -> list[Annotation]:
    """Returns the pull-request line messages of all environments."""
    return [
        annotation
        for part in report.environments or [report]
        for annotation in changes.annotations(part)
    ]


def as_markdown(report: Report) -> str:
    """Returns as many reports as a comment can hold, and the first line of each of the others."""
    reports = report.environments or [report]
    # An environment with nothing to say is left out. If all are, the whole report is one line.
    shown = [part for part in reports if not markdown.has_nothing_to_say(part)]
    shown = shown or [reports[0] if len(reports) == 1 else report]
    comment, *others = map(markdown.as_markdown, shown)
    for position, section in enumerate(others):
        headline = section.partition("\n")[0] + "\n"
        room = markdown.MAX_BYTES - len(comment.encode())
        if len(headline.encode()) > room:
            rest = counted(len(others) - position, "more environment")
            return f"{comment}\nLeft out to fit a comment: {rest}. `-o json` has everything.\n"
        comment += "\n" + (section if len(section.encode()) <= room else headline)
    return comment


def as_json(report: Report) -> str:
    """Returns the totals, as for one environment, and each environment's own under its name."""
    if not report.environments:
        return changes.as_json(report)
    whole, *parts = (json.loads(changes.as_json(part)) for part in (report, *report.environments))
    for part in parts:
        del part["schemaVersion"]
    named = [{"name": part.pop("stack")} | part for part in parts]
    return text.as_json(whole | {"environments": named})
