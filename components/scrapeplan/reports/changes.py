"""A change report for the terminal, as JSON, and as GitHub annotations."""

from collections.abc import Iterator

from scrapeplan.features.diff.records import Impact, ObjectChange, Report
from scrapeplan.findings.records import Severity
from scrapeplan.inventory.resources import Json, Location
from scrapeplan.reports import change_phrases as phrases
from scrapeplan.reports import findings, github, limits, text
from scrapeplan.reports.targets import target_json
from scrapeplan.reports.text import printable, ref_json
from scrapeplan.targets.changes import TargetChange

_INDENT = " " * 9
_MOST_OLDER_ERRORS = 5


def as_text(report: Report) -> str:
    return "".join(f"{printable(line)}\n" for line in _lines(report))


def as_json(report: Report) -> str:
    def targets(effect: str) -> list[Json]:
        return [
            _target_json(change) | _reasons_json(impact)
            for impact in report.impacts
            if impact.effect == effect
            for change in impact.changes
        ]

    return text.as_json(
        {
            "stack": report.stack,
            "blocked": report.is_blocked,
            "stop": report.stop,
            "objects": [_object_json(each) for each in report.objects],
            "targets": {
                "added": targets("gained"),
                "removed": targets("lost"),
                "changed": targets("changed"),
            },
            "findings": [findings.finding_json(each) for each in report.new_findings],
            "olderFindings": [findings.finding_json(each) for each in report.older_findings],
            "policyViolations": [findings.finding_json(each) for each in report.violations],
            "notes": list(report.notes),
            "notChecked": limits.not_checked_json(report.not_checked),
        }
    )


def as_annotations(report: Report) -> str:
    """Returns the report as GitHub annotations.

    GitHub shows only ten of each level for a step, so the summary and the losses come first.
    """
    head = [phrases.summary(report), *(report.stop or "").splitlines(), *report.notes]
    level: Severity = "error" if report.is_blocked else "info"
    return "".join(
        [
            github.annotation(level, phrases.title(report), head),
            *(_annotation(each) for each in report.impacts if each.effect != "gained"),
            github.as_annotations((*report.new_findings, *report.violations)),
        ]
    )


def _lines(report: Report) -> Iterator[str]:
    yield f"{phrases.title(report)}. {phrases.summary(report)}"
    for i, line in enumerate((report.stop or "").splitlines()):
        yield f"{'' if i else 'STOPPED':9}{line}"
    for impact in report.impacts:
        yield f"{impact.effect.upper():9}{_heading(impact)}"
        yield from (_INDENT + line for line in (*phrases.causes(impact), *phrases.advice(impact)))
    # A target that went dark with a deployment from elsewhere shows only here in a drift check.
    errors = [each for each in report.older_findings if each.severity == "error"]
    for label, found in (
        ("NEW", report.new_findings),
        ("POLICY", report.violations),
        ("OLDER", errors[:_MOST_OLDER_ERRORS]),
    ):
        for finding in found:
            first, fix = findings.as_paragraph(finding).split("\n")
            yield from (f"{label:9}{first}", _INDENT + fix.lstrip())
    if rest := errors[_MOST_OLDER_ERRORS:]:
        yield f"{'OLDER':9}and {len(rest)} more. `scrapeplan check` lists them all."
    if not report.is_compared:
        return
    older = f"; {phrases.older_counts(report)}"
    counts = phrases.object_counts(report) + (older if report.older_findings else "")
    yield "> " + ". ".join([counts, *phrases.not_checked(report)])
    for change in report.objects:
        yield f"  {phrases.SIGNS[change.action]} {change.ref}{phrases.role(change)}"
        yield from (f"      {line}" for line in phrases.field_lines(change))
    yield from (f"> {note}" for note in report.notes)


def _heading(impact: Impact) -> str:
    return f"{impact.object.qualified}{phrases.extent(impact)}: {phrases.what(impact)}"


def _annotation(impact: Impact) -> str:
    places = (each.location for each in impact.causes if each.location.file and not each.is_in_base)
    return github.annotation(
        "warning" if impact.effect == "lost" or impact.alerts else "info",
        f"Targets {impact.effect}",
        [_heading(impact), *phrases.causes(impact), *phrases.advice(impact)],
        next(places, Location()),
    )


def _target_json(change: TargetChange) -> Json:
    if change.before is None or change.after is None:
        return target_json(change.target)
    return {
        "object": ref_json(change.after.object),
        "port": change.after.port,
        "path": change.after.path,
        "before": target_json(change.before),
        "after": target_json(change.after),
        "differences": [
            {
                "label" if each.is_label else "field": each.name,
                "before": each.before,
                "after": each.after,
            }
            for each in change.differences
        ],
    }


def _reasons_json(impact: Impact) -> Json:
    return {
        "causes": [{"message": each.text, **each.location._asdict()} for each in impact.causes],
        "fix": impact.fix,
        "alerts": [
            {
                "name": each.name,
                "type": each.kind,
                "object": ref_json(each.rule),
                "selector": each.selector,
                "fires": each.fires,
                **each.location._asdict(),
            }
            for each in impact.alerts
        ],
    }


def _object_json(change: ObjectChange) -> Json:
    return {
        "action": change.action,
        "object": ref_json(change.ref),
        "role": change.role,
        "fields": [each._asdict() for each in change.fields],
    }
