"""A change report for the terminal, as JSON, and as GitHub annotations."""

from collections.abc import Iterator

from scrapeplan.features.diff import grouping
from scrapeplan.features.diff.grouping import CauseGroup
from scrapeplan.features.diff.records import Cause, Impact, ObjectChange, Report, Unknown
from scrapeplan.findings.records import Severity
from scrapeplan.inventory.resources import Json, Location, dotted
from scrapeplan.reports import change_phrases as phrases
from scrapeplan.reports import costs, findings, limits, text
from scrapeplan.reports.annotations import Annotation, of_finding
from scrapeplan.reports.targets import target_json
from scrapeplan.reports.text import printable, ref_json
from scrapeplan.targets.changes import TargetChange

_INDENT = " " * 9
_MOST_OLDER_ERRORS = 5
_MOST_UNKNOWN = 20


def as_text(report: Report) -> str:
    """Returns the change report for a terminal."""
    return "".join(f"{printable(line)}\n" for line in _report_lines(report))


def as_json(report: Report) -> str:
    """Returns one environment's change report as a JSON document."""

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
            "verdict": report.verdict,
            "blocked": report.is_blocked,
            "stop": report.stop,
            "unknown": [_unknown_json(entry) for entry in report.unknown],
            "objects": [_object_json(change) for change in report.objects],
            "targets": {
                "added": targets("gained"),
                "removed": targets("lost"),
                "changed": targets("changed"),
            },
            **costs.as_json(report),
            "findings": [findings.finding_json(finding) for finding in report.new_findings],
            "olderFindings": [findings.finding_json(finding) for finding in report.older_findings],
            "policyViolations": [findings.finding_json(finding) for finding in report.violations],
            "notes": _notes(report),
            "notChecked": limits.not_checked_json(report.not_checked),
        }
    )


def annotations(report: Report) -> list[Annotation]:
    """Returns the messages for lines. GitHub shows ten of each level, so the losses come early."""
    head = [phrases.summary(report), *(report.stop or "").splitlines(), *_notes(report)]
    level: Severity = "error" if report.is_blocked else "info"
    groups, new_findings = grouping.by_cause(report)
    # A finding that alone accounts for a loss is on the line to correct, which may be another.
    alone = [
        group.findings[0]
        for group in groups
        if len({finding.object for finding in group.findings}) == 1
    ]
    return [
        Annotation(level, phrases.title(report), head),
        *(_annotation(group) for group in groups if group.effect != "gained"),
        *(
            Annotation(
                "warning", "Unknown", [phrases.unknown_reason(entry)], _location_in_head(entry)
            )
            for entry in report.unknown_without_finding
        ),
        *map(of_finding, (*alone, *phrases.folded(new_findings), *report.violations)),
    ]


def _report_lines(report: Report) -> Iterator[str]:
    """Yields the terminal report's lines: the verdict, losses, unknowns, findings and objects."""
    yield f"{phrases.title(report)}. {phrases.summary(report)}"
    for i, line in enumerate((report.stop or "").splitlines()):
        yield f"{'' if i else 'STOPPED':9}{line}"
    groups, new_findings = grouping.by_cause(report)
    losses = [group for group in groups if group.effect == "lost"]
    for group in losses:
        yield from _group_lines(group)
    unknown = report.unknown_without_finding
    yield from (f"UNKNOWN  {phrases.unknown(entry)}" for entry in unknown[:_MOST_UNKNOWN])
    if more := unknown[_MOST_UNKNOWN:]:
        yield f"UNKNOWN  and {len(more)} more. `-o json` lists them all."
    for group in groups[len(losses) :]:
        yield from _group_lines(group)
    # Older errors are listed too. In a drift check, they are the only sign of a target that was
    # lost through a deployment from elsewhere.
    errors = [finding for finding in report.older_findings if finding.severity == "error"]
    for label, listed in (
        ("NEW", phrases.folded(new_findings)),
        ("POLICY", report.violations),
        ("OLDER", errors[:_MOST_OLDER_ERRORS]),
    ):
        for finding in listed:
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
    yield from (f"> {note}" for note in _notes(report))


def _notes(report: Report) -> list[str]:
    return [*phrases.unjudged_programs(report), *report.notes]


def _group_lines(group: CauseGroup) -> Iterator[str]:
    """Yields the terminal lines for one cause: its edits, and then what they cost."""
    lines = list(phrases.costs(group))
    # A target that comes with its workload needs no explaining.
    if not group.costs and all(impact.effect == "gained" for impact in group.impacts):
        yield from (f"{label:9}{line}" for label, line in lines)
        return
    cause_lines = []
    for cause in phrases.causes(group):
        if cause.location.file:
            side = " in the base" if cause.is_in_base else ""
            cause_lines.append(f"{cause.location}{side}")
        if cause.text:
            cause_lines.append(cause.text)
    for i, line in enumerate(cause_lines):
        yield f"{'' if i else 'CAUSE':9}{line}"
    yield from (f"  {label:6} {line}" for label, line in lines)


def _annotation(group: CauseGroup) -> Annotation:
    """Returns the pull-request message for one cause, on the line of its first edit."""
    title = f"Targets {group.effect}" if group.impacts else "Rules and dashboards"
    is_harm = group.effect == "lost" or any(cost.is_harm for cost in group.costs)
    lines = [cause.text for cause in phrases.causes(group)]
    lines += [f"{label.removesuffix(':').title()}: {line}" for label, line in phrases.costs(group)]
    place = next(
        (location for location in map(_location_in_head, group.causes) if location.file), Location()
    )
    return Annotation("warning" if is_harm else "info", title, lines, place)


def _location_in_head(entry: Cause | Unknown) -> Location:
    """Returns the line to annotate, or none for a line of the base, which may since have moved."""
    return Location() if entry.is_in_base else entry.location


def _unknown_json(entry: Unknown) -> Json:
    about = ref_json(entry.object) if entry.object else None
    return {
        "object": about,
        **entry.location._asdict(),
        "field": dotted(entry.path) or None,
        "reason": entry.reason,
        "setting": entry.setting,
    }


def _target_json(change: TargetChange) -> Json:
    if change.before is None or change.after is None:
        return target_json(change.target) | {"unlisted": change.target.is_unlisted}
    return {
        "object": ref_json(change.after.object),
        "port": change.after.port,
        "path": change.after.path,
        "before": target_json(change.before),
        "after": target_json(change.after),
        "differences": [
            {
                "label" if difference.is_label else "field": difference.name,
                "before": difference.before,
                "after": difference.after,
            }
            for difference in change.differences
        ],
    }


def _reasons_json(impact: Impact) -> Json:
    """Returns the causes, the fix and the affected alerts of a target's change, as JSON."""
    return {
        "causes": [{"message": cause.text, **cause.location._asdict()} for cause in impact.causes],
        "fix": impact.fix,
        "alerts": [costs.alert_json(alert) for alert in impact.alerts],
    }


def _object_json(change: ObjectChange) -> Json:
    return {
        "action": change.action,
        "object": ref_json(change.ref),
        "role": change.role,
        "fields": [field._asdict() for field in change.fields],
    }
