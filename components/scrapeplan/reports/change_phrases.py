"""The words that every form of a change report shares. They are plain text, not yet escaped."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import get_args

from scrapeplan.features.diff.edits import shown
from scrapeplan.features.diff.grouping import CauseGroup
from scrapeplan.features.diff.records import Action, Cause, Impact, ObjectChange, Report, Unknown
from scrapeplan.findings.records import Finding
from scrapeplan.findings.wording import counted
from scrapeplan.inventory.readers import ReaderKind
from scrapeplan.inventory.resources import dotted
from scrapeplan.plan.reconcile import reconciling
from scrapeplan.repository_settings import FILE_NAME
from scrapeplan.rules.impact.alerts import AffectedReader
from scrapeplan.targets.changes import Effect
from scrapeplan.targets.differences import TargetDifference
from scrapeplan.targets.prometheus.scraping import Target

SIGNS: dict[Action, str] = {"create": "+", "update": "~", "delete": "-"}
_SUMMED: tuple[Effect, ...] = ("lost", "gained", "changed")
_STATES = {"partial": " (in part)", "unloaded": " (not loaded)"}
_CONTROLLERS: dict[ReaderKind, str] = {
    "autoscaler": "autoscaler",
    "analysis": "rollout check",
    "objective": "SLO",
}
_MOST_LISTED = 4
# Up to this many workloads get a line each.
_MOST_ALONE = 3
_MOST_LINES = 8
_PLACES = ("namespace", "name", "port")


def title(report: Report) -> str:
    """Returns a heading such as "scrapeplan prod: blocked"."""
    return f"scrapeplan{f' {report.stack}' if report.stack else ''}: {report.verdict}"


def summary(report: Report) -> str:
    """Returns the report's totals on one line, such as "Targets -2 +0 ~1; 1 alert goes blind"."""
    if not report.is_compared:
        return "Nothing was compared"
    lost, gained, changed = (len(report.targets(effect)) for effect in _SUMMED)
    severities = Counter(finding.severity for finding in report.new_findings)
    parts = [f"Targets -{lost} +{gained} ~{changed}"]
    if report.lost_series:
        parts.append(f"-{report.lost_series:,} series")
    blind = {
        "alert": len(report.blind_alerts),
        **{
            noun: len({reader.object for reader in report.blind(kind)})
            for kind, noun in _CONTROLLERS.items()
        },
        "dashboard": len(report.blind_dashboards),
    }
    if total := sum(blind.values()):
        *others, last = (counted(count, noun) for noun, count in blind.items() if count)
        names = f"{', '.join(others)} and {last}" if others else last
        parts.append(f"{names} {'goes' if total == 1 else 'go'} blind")
    if unknown := report.unknown_without_finding:
        parts.append(f"{len(unknown)} unknown")
    parts += [
        counted(severities[level], f"new {level}")
        for level in ("error", "warning")
        if severities[level]
    ]
    if report.violations:
        parts.append(counted(len(report.violations), "policy violation"))
    return "; ".join(parts)


def causes(group: CauseGroup) -> list[Cause]:
    """Returns a group's first few edits, and then one line for their consequences."""
    shown, rest = list(group.causes), len(group.causes) - _MOST_LISTED
    if rest > 1:
        shown[_MOST_LISTED:] = [Cause(f"and {rest} more edits")]
    if group.consequences:
        first, *others = group.consequences
        likewise = f", and likewise {len(others)} more" if others else ""
        shown.append(Cause(f"so {first.text}{likewise}"))
    return shown


def costs(group: CauseGroup) -> Iterator[tuple[str, str]]:
    """Yields a label and a line for each kind of thing that the group's edits cost."""
    for effect in get_args(Effect):
        lines = list(_impact_lines([impact for impact in group.impacts if impact.effect == effect]))
        yield from ((effect.upper(), line) for line in _truncated_lines(lines))
    yield from _series_and_rule_lines(group)
    for findings in _grouped_by(group.findings, lambda finding: finding.check):
        first = findings[0]
        if first.check == reconciling.HELD.id:
            continue
        detail = first.message.rpartition(": ")[2]
        repeats_a_cause = any(
            cause.text.endswith(detail) for cause in (*group.causes, *group.consequences)
        )
        if len(findings) > 1 or repeats_a_cause:
            objects = _short_list([str(finding.object) for finding in findings], 1)
            line = f"{objects} [{first.check}]"
        else:
            line = f"{first.message} [{first.check}]"
        yield "ERROR" if first.severity == "error" else "NEW", line
    if fix := group.fix or next((finding.fix for finding in group.findings), None):
        yield "Fix:", fix


def _series_and_rule_lines(group: CauseGroup) -> Iterator[tuple[str, str]]:
    """Yields a label and a line for the series and readers that the group's edits break."""
    if count := sum(count for cost in group.costs for count in cost.series.values()):
        yield "SERIES", f"-{count:,}"
    readers = [reader for cost in group.costs for reader in cost.readers]
    remaining = [reader for reader in readers if reader.is_harmed and reader.state != "unrouted"]
    yield from _receiver_lines(readers)
    if names := [_name_with_state(rule) for rule in remaining if rule.kind == "alert"]:
        yield "BLIND", _short_list(names)
    controllers = (reader for reader in remaining if reader.kind in _CONTROLLERS)
    # Such a reader's name starts with that of its object.
    lines = list(
        dict.fromkeys(
            str(reader.object._replace(name=_name_with_state(reader))) for reader in controllers
        )
    )
    yield from (("BLIND", line) for line in _truncated_lines(lines))
    if names := [_name_with_state(rule) for rule in remaining if rule.kind == "record"]:
        yield "EMPTY", f"recorded as {_short_list(names)}"
    titles = defaultdict[str, list[str]](list)
    for panel in (reader for reader in remaining if reader.kind == "panel"):
        titles[panel.object.name].append(_name_with_state(panel))
    lines = [f"{dashboard}: {_short_list(panels, 3)}" for dashboard, panels in titles.items()]
    yield from (("PANELS", line) for line in _truncated_lines(lines))
    if names := [rule.name for rule in readers if rule.state == "deleted"]:
        yield "DELETED", _short_list(names)


def _receiver_lines(readers: Sequence[AffectedReader]) -> Iterator[tuple[str, str]]:
    """Yields a label and a line for the alerts that reach nobody, and for those that move."""
    shown = _receiver_names({name for alert in readers for name in alert.went_to + alert.goes_to})
    if lost := [alert for alert in readers if alert.state == "unrouted"]:
        names = [alert.name + (" (in part)" if alert.goes_to else "") for alert in lost]
        verb, pronoun = ("reaches", "it") if len(set(names)) == 1 else ("reach", "they")
        former = _short_list([shown[receiver] for alert in lost for receiver in alert.went_to])
        went = f"; {pronoun} went to {former}" if former else ""
        yield "BLIND", f"{_short_list(names)} no longer {verb} anyone{went}"
    moves = defaultdict[tuple[str, str], list[str]](list)
    for alert in readers:
        if alert.state == "rerouted":
            old, new = ([shown[name] for name in side] for side in (alert.went_to, alert.goes_to))
            moves[_short_list(old), _short_list(new)].append(alert.name)
    lines = [
        f"{_short_list(names)}: {old or 'nobody'} -> {new}" for (old, new), names in moves.items()
    ]
    yield from (("ROUTED", line) for line in _truncated_lines(lines))


def _receiver_names(receivers: set[str]) -> dict[str, str]:
    """Returns `namespace/receiver` for each `namespace/config/receiver`, unless two share it."""
    short = {name: re.sub("/[^/]+/", "/", name, count=1) for name in receivers}
    counts = Counter(short.values())
    return {name: text if counts[text] == 1 else name for name, text in short.items()}


def _grouped_by(
    findings: Sequence[Finding], key: Callable[[Finding], object]
) -> list[list[Finding]]:
    """Returns the findings grouped by key, in their original order."""
    groups = defaultdict[object, list[Finding]](list)
    for finding in findings:
        groups[key(finding)].append(finding)
    return list(groups.values())


def folded(findings: Sequence[Finding]) -> Iterator[Finding]:
    """Yields the findings, merging those that say the same thing about several objects."""
    for first, *others in _grouped_by(
        findings, lambda finding: (finding.check, finding.severity, finding.message, finding.fix)
    ):
        also = (
            f" (likewise {_short_list([str(other.object) for other in others], 2)})"
            if others
            else ""
        )
        yield replace(first, message=first.message + also)


def unknown(entry: Unknown) -> str:
    """Returns the line for a change that could not be judged: its location, and why."""
    reason = unknown_reason(entry)
    return f"{entry.location}: {reason}" if entry.location.file else reason


def unknown_reason(entry: Unknown) -> str:
    """Returns why something was not judged, with the setting that would settle it."""
    if entry.setting is None:
        return entry.reason
    return f"{entry.reason}. To settle it in {FILE_NAME}: {entry.setting}"


def object_counts(report: Report) -> str:
    """Returns the created, updated and deleted counts, as in "Objects +1 ~0 -2"."""
    actions = Counter(change.action for change in report.objects)
    return "Objects " + " ".join(f"{sign}{actions[action]}" for action, sign in SIGNS.items())


def older_counts(report: Report) -> str:
    """Returns a phrase such as "3 older findings (1 error)".

    Older findings do not block, but each error is still a target that is not scraped.
    """
    errors = sum(finding.severity == "error" for finding in report.older_findings)
    total = counted(len(report.older_findings), "older finding")
    return f"{total} ({counted(errors, 'error')})" if errors else total


def unjudged_programs(report: Report) -> list[str]:
    """Returns a sentence on the scraped programs whose own settings changed, if there are any."""
    names = _short_list([ref.qualified for ref in report.unjudged_programs], 3)
    sentence = f"The changed settings of {names} do not speak of metrics, and were not judged."
    return [sentence] if names else []


def not_checked(report: Report) -> list[str]:
    """Returns a line that names the skipped checks, or no line if none was skipped."""
    names = dict.fromkeys(skipped.name for skipped in report.not_checked)
    return [f"Not checked: {', '.join(names)}"] if names else []


def heading(impact: Impact) -> str:
    """Returns a line that names a workload and says what happens to its targets."""
    return f"{impact.object.qualified}{_extent(impact)}: {_describe_impact(impact)}"


def _impact_lines(impacts: Sequence[Impact]) -> Iterator[str]:
    """Yields a line for each workload or, where there are many, for each namespace."""
    if len(impacts) <= _MOST_ALONE:
        yield from map(heading, impacts)
        return
    shared, jobs = defaultdict[tuple[str, str], list[Impact]](list), list[Impact]()
    for impact in impacts:
        if impact.changes[0].target.is_unlisted:
            jobs.append(impact)
        else:
            what = _describe_impact(impact) if impact.effect == "changed" else ""
            shared[impact.object.namespace, what].append(impact)
    for (namespace, what), similar in shared.items():
        if len(similar) == 1:
            yield heading(similar[0])
            continue
        count = counted(sum(len(impact.changes) for impact in similar), "target")
        line = f"{namespace}: {_short_list([impact.object.name for impact in similar])} ({count})"
        yield f"{line}: {what}" if what else line
    if jobs:
        yield _whole_jobs_phrase([change.target for impact in jobs for change in impact.changes])


def _whole_jobs_phrase(targets: Sequence[Target]) -> str:
    """Returns a phrase such as "all targets of jobs a, b"."""
    names = list(dict.fromkeys(target.labels["job"] for target in targets))
    return f"all targets of {'jobs' if len(names) > 1 else 'job'} {_short_list(names)}"


def _extent(impact: Impact) -> str:
    """Returns words such as " (3 pods)". A workload known only from manifests has no number."""
    targets = [change.target for change in impact.changes]
    if pods := {target.pod for target in targets if target.pod}:
        return f" ({counted(len(pods), 'pod')})"
    if any(target.probed for target in targets):
        return f" ({counted(len(targets), 'target')})"  # The host in their URLs is the prober.
    hosts = {target.url.split("/")[2] for target in targets if target.url}
    return f" ({counted(len(hosts), 'host')})" if hosts else ""


def _describe_impact(impact: Impact) -> str:
    """Returns which of a workload's targets are lost or gained, or how they change."""
    if impact.effect == "changed":
        differences = [diff for change in impact.changes for diff in change.differences]
        if impact.changes[0].has_moved:
            differences = [
                diff for diff in differences if (diff.name, diff.is_label) != ("namespace", True)
            ]
        # A new value, such as that of `job`, says more than a label that comes or goes.
        differences.sort(
            key=lambda diff: (diff.name not in _PLACES, diff.before is None, diff.after is None)
        )
        text = _short_list([_describe_difference(diff) for diff in differences])
        is_relabelled = any(
            diff.is_label for change in impact.changes for diff in change.differences
        )
        return f"{text}, so new series" if is_relabelled else text
    targets = [change.target for change in impact.changes]
    if targets[0].is_unlisted:
        return _whole_jobs_phrase(targets)
    if impact.effect == "lost":
        return _short_list([_port_and_path(target) for target in targets])
    return _short_list([f"{_port_and_path(target)} every {target.interval}" for target in targets])


def _port_and_path(target: Target) -> str:
    """Returns `:port/path` or, for a probe, the probed address."""
    return target.probed or f":{target.port}{target.path}"


def _describe_difference(difference: TargetDifference) -> str:
    """Returns one changed field or label of a target, as in "interval 30s -> 1m"."""
    if (difference.name, difference.is_label) == ("namespace", False):
        return f"moved to {difference.after}"
    if (difference.name, difference.is_label) == ("name", False):
        return f"renamed {difference.after}"
    if difference.is_label and not (difference.before and difference.after):
        return f"{'gains' if difference.after else 'loses'} the label {difference.name}"
    return f"{difference.name} {difference.before or '(none)'} -> {difference.after or '(none)'}"


def role(change: ObjectChange) -> str:
    """Returns the suffix that tells an object from a generated one, such as " (label patch)"."""
    return {"generated": "", "patch": " (label patch)"}.get(change.role, f" ({change.role})")


def field_lines(change: ObjectChange) -> list[str]:
    """Returns a line `path: old -> new` for each changed field of an object."""
    lines = []
    for path, *values in change.fields:
        texts = ("(none)" if value is None else shown(value) for value in values)
        lines.append(f"{dotted(path)}: {' -> '.join(texts)}")
    return lines


def _name_with_state(reader: AffectedReader) -> str:
    return reader.name + (" (will fire)" if reader.fires else _STATES.get(reader.state, ""))


def _short_list(texts: Sequence[str], most: int = _MOST_LISTED) -> str:
    """Joins the distinct texts with commas, and ends a long list with "and N more"."""
    distinct = list(dict.fromkeys(texts))
    if len(distinct) <= most + 1:
        return ", ".join(distinct)
    return f"{', '.join(distinct[:most])} and {len(distinct) - most} more"


def _truncated_lines(lines: Sequence[str]) -> Sequence[str]:
    rest = len(lines) - _MOST_LINES
    return (
        [*lines[:_MOST_LINES], f"and {rest} more lines; `-o json` has all"] if rest > 1 else lines
    )
