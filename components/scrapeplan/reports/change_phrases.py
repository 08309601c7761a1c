"""The words that every form of a change report shares. They are plain text, not yet escaped."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import get_args

from scrapeplan.features.diff.edits import shown
from scrapeplan.features.diff.grouping import Group
from scrapeplan.features.diff.records import Action, Cause, Impact, ObjectChange, Report, Unknown
from scrapeplan.findings.records import Finding
from scrapeplan.findings.wording import counted
from scrapeplan.inventory.resources import dotted
from scrapeplan.plan import reconciling
from scrapeplan.repository_settings import FILE_NAME
from scrapeplan.rules.alerts import Alert
from scrapeplan.targets.changes import Effect
from scrapeplan.targets.differences import Difference
from scrapeplan.targets.prometheus.scraping import Target

SIGNS: dict[Action, str] = {"create": "+", "update": "~", "delete": "-"}
_SUMMED: tuple[Effect, ...] = ("lost", "gained", "changed")
_STATES = {"partial": " (in part)", "unloaded": " (not loaded)"}
_MOST_LISTED = 4
# Up to this many workloads get a line each.
_MOST_ALONE = 3
_MOST_LINES = 8
_PLACES = ("namespace", "name", "port")


def title(report: Report) -> str:
    return f"scrapeplan{f' {report.stack}' if report.stack else ''}: {report.verdict}"


def summary(report: Report) -> str:
    if not report.is_compared:
        return "Nothing was compared"
    lost, gained, changed = (len(report.targets(each)) for each in _SUMMED)
    severities = Counter(each.severity for each in report.new_findings)
    parts = [f"Targets -{lost} +{gained} ~{changed}"]
    if report.lost_series:
        parts.append(f"-{report.lost_series:,} series")
    blind = {"alert": len(report.blind_alerts), "dashboard": len(report.blind_dashboards)}
    if total := sum(blind.values()):
        names = " and ".join(counted(count, noun) for noun, count in blind.items() if count)
        parts.append(f"{names} {'goes' if total == 1 else 'go'} blind")
    if unknown := report.unknown_without_finding:
        parts.append(f"{len(unknown)} unknown")
    parts += [counted(severities[s], f"new {s}") for s in ("error", "warning") if severities[s]]
    if report.violations:
        parts.append(counted(len(report.violations), "policy violation"))
    return "; ".join(parts)


def causes(group: Group) -> list[Cause]:
    """Returns the first few edits, and then a line for all that follows from them."""
    shown, rest = list(group.causes), len(group.causes) - _MOST_LISTED
    if rest > 1:
        shown[_MOST_LISTED:] = [Cause(f"and {rest} more edits")]
    for first in group.consequences[:1]:
        others = len(group.consequences) - 1
        shown.append(Cause(f"so {first.text}" + f", and likewise {others} more" * bool(others)))
    return shown


def costs(group: Group) -> Iterator[tuple[str, str]]:
    """Yields a label and a line for each kind of thing that the group's edits cost."""
    for effect in get_args(Effect):
        lines = list(_targets([each for each in group.impacts if each.effect == effect]))
        yield from ((effect.upper(), line) for line in _few_lines(lines))
    yield from _readers(group)
    for found in alike(group.findings, lambda each: each.check):
        first = found[0]
        if first.check == reconciling.HELD.id:
            continue
        is_told = len(found) > 1 or any(
            each.text.endswith(first.message.rpartition(": ")[2])
            for each in (*group.causes, *group.consequences)
        )
        about = _few([str(each.object) for each in found], 1)
        line = f"{about} [{first.check}]" if is_told else f"{first.message} [{first.check}]"
        yield "ERROR" if first.severity == "error" else "NEW", line
    if fix := group.fix or next((each.fix for each in group.findings), None):
        yield "Fix:", fix


def _readers(group: Group) -> Iterator[tuple[str, str]]:
    """Yields the lines for the series, rules and panels that the group's edits take."""
    if count := sum(count for cost in group.costs for count in cost.series.values()):
        yield "SERIES", f"-{count:,}"
    rules = [each for cost in group.costs for each in cost.alerts]
    left = [each for each in rules if each.state != "deleted"]
    if names := [_alert(each) for each in left if each.kind == "alert"]:
        yield "BLIND", _few(names)
    if names := [_alert(each) for each in left if each.kind == "record"]:
        yield "EMPTY", f"recorded as {_few(names)}"
    titles = defaultdict[str, list[str]](list)
    for panel in (each for cost in group.costs for each in cost.panels):
        titles[panel.dashboard].append(panel.title + _STATES.get(panel.state, ""))
    lines = [f"{dashboard}: {_few(panels, 3)}" for dashboard, panels in titles.items()]
    yield from (("PANELS", line) for line in _few_lines(lines))
    if names := [each.name for each in rules if each.state == "deleted"]:
        yield "DELETED", _few(names)


def alike(findings: Sequence[Finding], key: Callable[[Finding], object]) -> list[list[Finding]]:
    """Returns the findings in lists that share a key, in their order."""
    found = defaultdict[object, list[Finding]](list)
    for each in findings:
        found[key(each)].append(each)
    return list(found.values())


def folded(findings: Sequence[Finding]) -> Iterator[Finding]:
    """Yields the findings, with one in place of all that say the same of several objects."""
    for first, *others in alike(findings, lambda e: (e.check, e.severity, e.message, e.fix)):
        also = f" (likewise {_few([str(each.object) for each in others], 2)})" if others else ""
        yield replace(first, message=first.message + also)


def unknown(entry: Unknown) -> str:
    reason = unknown_reason(entry)
    return f"{entry.location}: {reason}" if entry.location.file else reason


def unknown_reason(entry: Unknown) -> str:
    """Returns why something was not judged, with the setting that would settle it."""
    if entry.setting is None:
        return entry.reason
    return f"{entry.reason}. To settle it in {FILE_NAME}: {entry.setting}"


def object_counts(report: Report) -> str:
    actions = Counter(each.action for each in report.objects)
    return "Objects " + " ".join(f"{sign}{actions[action]}" for action, sign in SIGNS.items())


def older_counts(report: Report) -> str:
    """Returns a phrase such as "3 older findings (1 error)".

    Older findings do not block, but each error is still a target that is not scraped.
    """
    errors = sum(each.severity == "error" for each in report.older_findings)
    total = counted(len(report.older_findings), "older finding")
    return f"{total} ({counted(errors, 'error')})" if errors else total


def unjudged_programs(report: Report) -> list[str]:
    """Returns a sentence on the scraped programs whose own settings changed, if there are any."""
    names = _few([ref.qualified for ref in report.unjudged_programs], 3)
    sentence = f"The changed settings of {names} do not speak of metrics, and were not judged."
    return [sentence] if names else []


def not_checked(report: Report) -> list[str]:
    names = dict.fromkeys(each.name for each in report.not_checked)
    return [f"Not checked: {', '.join(names)}"] if names else []


def heading(impact: Impact) -> str:
    """Returns the workload, and what becomes of its targets."""
    return f"{impact.object.qualified}{_extent(impact)}: {_what(impact)}"


def _targets(impacts: Sequence[Impact]) -> Iterator[str]:
    """Yields a line for each workload or, where there are many, for each namespace."""
    if len(impacts) <= _MOST_ALONE:
        yield from map(heading, impacts)
        return
    shared, jobs = defaultdict[tuple[str, str], list[Impact]](list), list[Impact]()
    for each in impacts:
        what = _what(each) if each.effect == "changed" else ""
        (
            jobs if each.changes[0].target.is_unlisted else shared[each.object.namespace, what]
        ).append(each)
    for (namespace, what), found in shared.items():
        count = counted(sum(len(each.changes) for each in found), "target")
        line = f"{namespace}: {_few([each.object.name for each in found])} ({count})"
        yield heading(found[0]) if len(found) == 1 else f"{line}: {what}" if what else line
    if jobs:
        yield _jobs([change.target for each in jobs for change in each.changes])


def _jobs(targets: Sequence[Target]) -> str:
    names = list(dict.fromkeys(each.labels["job"] for each in targets))
    return f"all targets of job{'s' * (len(names) > 1)} {_few(names)}"


def _extent(impact: Impact) -> str:
    """Returns words such as " (3 pods)". A workload known only from manifests has no number."""
    targets = [each.target for each in impact.changes]
    if pods := {each.pod for each in targets if each.pod}:
        return f" ({counted(len(pods), 'pod')})"
    if any(each.probed for each in targets):
        return f" ({counted(len(targets), 'target')})"  # The host in their URLs is the prober.
    hosts = {each.url.split("/")[2] for each in targets if each.url}
    return f" ({counted(len(hosts), 'host')})" if hosts else ""


def _what(impact: Impact) -> str:
    if impact.effect == "changed":
        differences = [each for change in impact.changes for each in change.differences]
        if impact.changes[0].has_moved:
            differences = [e for e in differences if (e.name, e.is_label) != ("namespace", True)]
        # A new value, such as that of `job`, says more than a label that comes or goes.
        differences.sort(key=lambda e: (e.name not in _PLACES, e.before is None, e.after is None))
        text = _few([_difference(each) for each in differences])
        is_relabelled = any(e.is_label for change in impact.changes for e in change.differences)
        return f"{text}, so new series" if is_relabelled else text
    targets = [each.target for each in impact.changes]
    if targets[0].is_unlisted:
        return _jobs(targets)
    if impact.effect == "lost":
        return _few([_where(each) for each in targets])
    return _few([f"{_where(each)} every {each.interval}" for each in targets])


def _where(target: Target) -> str:
    return target.probed or f":{target.port}{target.path}"


def _difference(each: Difference) -> str:
    if (each.name, each.is_label) == ("namespace", False):
        return f"moved to {each.after}"
    if (each.name, each.is_label) == ("name", False):
        return f"renamed {each.after}"
    if each.is_label and not (each.before and each.after):
        return f"{'gains' if each.after else 'loses'} the label {each.name}"
    return f"{each.name} {each.before or '(none)'} -> {each.after or '(none)'}"


def role(change: ObjectChange) -> str:
    return {"generated": "", "patch": " (label patch)"}.get(change.role, f" ({change.role})")


def field_lines(change: ObjectChange) -> list[str]:
    return [
        f"{dotted(path)}: {' -> '.join('(none)' if e is None else shown(e) for e in values)}"
        for path, *values in change.fields
    ]


def _alert(alert: Alert) -> str:
    return alert.name + (" (will fire)" if alert.fires else _STATES.get(alert.state, ""))


def _few(texts: Sequence[str], most: int = _MOST_LISTED) -> str:
    distinct = list(dict.fromkeys(texts))
    if len(distinct) <= most + 1:
        return ", ".join(distinct)
    return f"{', '.join(distinct[:most])} and {len(distinct) - most} more"


def _few_lines(lines: Sequence[str]) -> Sequence[str]:
    rest = len(lines) - _MOST_LINES
    return (
        [*lines[:_MOST_LINES], f"and {rest} more lines; `-o json` has all"] if rest > 1 else lines
    )
