"""The words that every form of a change report shares. They are plain text, not yet escaped."""

from collections import Counter
from collections.abc import Iterator, Sequence

from scrapeplan.features.diff.edits import shown
from scrapeplan.features.diff.records import Action, Cause, Impact, ObjectChange, Report
from scrapeplan.findings.wording import counted
from scrapeplan.inventory.resources import dotted
from scrapeplan.rules.alerts import Alert
from scrapeplan.targets.changes import Difference, Effect

SIGNS: dict[Action, str] = {"create": "+", "update": "~", "delete": "-"}
_SUMMED: tuple[Effect, ...] = ("lost", "gained", "changed")
_MOST_LISTED = 4


def title(report: Report) -> str:
    if report.is_blocked:
        state = "blocked"
    elif report.targets("lost"):
        state = "targets lost"
    else:
        state = "changes" if report.has_changes else "no changes"
    return f"scrapeplan{f' {report.stack}' if report.stack else ''}: {state}"


def summary(report: Report) -> str:
    if not report.is_compared:
        return "Nothing was compared"
    lost, gained, changed = (len(report.targets(each)) for each in _SUMMED)
    severities = Counter(each.severity for each in report.new_findings)
    parts = [f"Targets -{lost} +{gained} ~{changed}"]
    parts += [counted(severities[s], f"new {s}") for s in ("error", "warning") if severities[s]]
    if rules := {
        (each.rule, each.name) for i in report.impacts for each in i.alerts if each.kind == "alert"
    }:
        parts.append(f"{counted(len(rules), 'alert')} affected")
    if report.violations:
        parts.append(counted(len(report.violations), "policy violation"))
    return "; ".join(parts)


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


def not_checked(report: Report) -> list[str]:
    names = dict.fromkeys(each.name for each in report.not_checked)
    return [f"Not checked: {', '.join(names)}"] if names else []


def extent(impact: Impact) -> str:
    """Returns a count such as " (3 pods)", or "" for a workload known only from manifests."""
    targets = [each.target for each in impact.changes]
    if pods := {each.pod for each in targets if each.pod}:
        return f" ({counted(len(pods), 'pod')})"
    hosts = {each.url.split("/")[2] for each in targets if each.url}
    return f" ({counted(len(hosts), 'host')})" if hosts else ""


def what(impact: Impact) -> str:
    if impact.effect == "changed":
        differences = [each for change in impact.changes for each in change.differences]
        # A new value, such as that of `job`, says more than a label that comes or goes.
        differences.sort(key=lambda each: (each.before is None, each.after is None))
        text = ", ".join(_few([_difference(each) for each in differences]))
        return f"{text}, so new series" if any(each.is_label for each in differences) else text
    targets = [each.target for each in impact.changes]
    if impact.effect == "lost":
        return ", ".join(_few([f":{each.port}{each.path}" for each in targets]))
    return ", ".join(_few([f":{each.port}{each.path} every {each.interval}" for each in targets]))


def causes(impact: Impact) -> list[str]:
    return _few([_cause(each) for each in impact.causes])


def advice(impact: Impact) -> Iterator[str]:
    if impact.fix:
        yield f"Fix: {impact.fix}"
    for kind, noun in (("alert", "Alert"), ("record", "Recording rule")):
        if names := list(
            dict.fromkeys(_alert(each) for each in impact.alerts if each.kind == kind)
        ):
            yield f"{noun}{'s' * (len(names) > 1)} affected: {', '.join(_few(names, 10))}"


def role(change: ObjectChange) -> str:
    return {"generated": "", "patch": " (label patch)", "hand-written": " (hand-written)"}[
        change.role
    ]


def field_lines(change: ObjectChange) -> list[str]:
    return [
        f"{dotted(path)}: {' -> '.join('(none)' if e is None else shown(e) for e in values)}"
        for path, *values in change.fields
    ]


def _difference(each: Difference) -> str:
    if each.is_label and not (each.before and each.after):
        return f"{'gains' if each.after else 'loses'} the label {each.name}"
    return f"{each.name} {each.before or '(none)'} -> {each.after or '(none)'}"


def _cause(cause: Cause) -> str:
    if not cause.location.file:
        return cause.text
    return f"{cause.text} {'from' if cause.is_in_base else 'in'} {cause.location}"


def _alert(alert: Alert) -> str:
    return f"{alert.name} (will fire)" if alert.fires else alert.name


def _few(texts: Sequence[str], most: int = _MOST_LISTED) -> list[str]:
    distinct = list(dict.fromkeys(texts))
    if len(distinct) <= most + 1:
        return distinct
    return [*distinct[:most], f"and {len(distinct) - most} more"]
