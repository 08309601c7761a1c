"""Relabelings that cannot work. Each finding gives the corrected line."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

from scrapeplan.checks import faults
from scrapeplan.checks.faults import Route
from scrapeplan.checks.relabeling import source_labels
from scrapeplan.checks.relabeling.source_labels import Absence
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory import monitors, scrapers
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.rules import patterns, relabeling, scrapes
from scrapeplan.rules.relabeling import PartialLabels, Unknown
from scrapeplan.rules.scrapes import Scrape
from scrapeplan.targets.engine import Prediction
from scrapeplan.targets.prometheus.meta_labels import PREFIX
from scrapeplan.targets.prometheus.relabel import Rule

COLLISION = Check("relabeling/series-collide", "warning")
EXCLUSIVE_KEEPS = Check("relabeling/exclusive-keeps", "warning")
NO_SOURCE = Check("relabeling/no-source-label", "warning")

_TARGETS, _METRICS = "relabelings", "metricRelabelings"


def findings(prediction: Prediction, only: Callable[[Ref], bool] = bool) -> Iterator[Finding]:
    """Yields the findings on the monitors that `only` picks."""
    inventory = prediction.cluster.inventory
    for outcome in (each for each in prediction.distinct if only(each.monitor.ref)):
        for route in faults.routes(outcome):
            has_rules = route.endpoint.relabelings or route.endpoint.metric_relabelings
            if has_rules and route.monitor.kind.has_operator_schema:
                yield from _of_route(route, inventory)


def locate(scrape: Scrape, rule: Rule, inventory: Inventory) -> Location:
    """Returns where an item of a scrape's `metricRelabelings` is written."""
    monitor = inventory.get(scrape.monitor)
    if rule.step == "scrape-class" and scrape.server:
        return inventory.objects[scrape.server].locate("spec", "scrapeClasses")
    endpoints = scrapers.monitor_of(monitor).endpoints if monitor else ()
    path = next((each.path for each in endpoints if each.pool == scrape.job.name), ())
    return monitor.locate(*path, _METRICS, rule.position or 0) if monitor else Location()


def spelled(rule: Rule) -> str:
    """Returns a rule on one line, without the fields that its action does not use."""
    sources = f" [{', '.join(rule.source_labels)}]" if rule.source_labels else ""
    regex = "" if rule.regex == "(.*)" else f" /{rule.regex}/"
    return f"{rule.action}{sources}{regex}" + (f" -> {rule.target_label}" * bool(rule.target_label))


def _of_route(route: Route, inventory: Inventory) -> Iterator[Finding]:
    job = route.pool.job
    for field, rules in ((_TARGETS, job.rules), (_METRICS, job.metric_rules)):
        yield from _absent_sources(route, field, rules)
        yield from _exclusive_keeps(route, field, rules)
    yield from _collisions(route, inventory)


def _absent_sources(route: Route, field: str, rules: Sequence[Rule]) -> Iterator[Finding]:
    for place, rule in enumerate(rules):
        # A scrape class serves monitors of every kind, so some of its labels are always absent.
        if rule.step != "relabeling":
            continue
        is_map = rule.action == "labelmap"
        read = [patterns.prefix(rule.regex)] if is_map else rule.source_labels
        for label in read if not is_map or read[0].startswith("__meta_") else ():
            absence = _absence(route, field, label)
            if not absence or any(_may_write(each, label) for each in rules[:place]):
                continue
            if is_map and (label != label.rstrip("_") + "_" or "discovery" in absence.reason):
                continue
            # A monitor for either role reads both of the two labels.
            if field == _TARGETS and any(
                absence.meant in each.source_labels for each in rules if each.step == "relabeling"
            ):
                continue
            message = (
                f'{field}[{rule.position}] reads "{label}", which {absence.reason}, {_effect(rule)}'
            )
            yield _finding(NO_SOURCE, route, field, rule, message, _fix(rule, label, absence))


def _absence(route: Route, field: str, label: str) -> Absence | None:
    if field == _METRICS:
        written = {each.target_label for each in route.pool.job.rules}
        written.update(*(each.labels for each in route.pool.targets[:1]))
        return source_labels.in_metric_relabelings(label, written)
    is_role_known = bool(route.server or monitors.of(route.monitor).discovery_role)
    return source_labels.in_relabelings(label, route.pool.job, is_role_known)


def _may_write(rule: Rule, label: str) -> bool:
    if rule.action == "labelmap":
        is_hidden = label.startswith("__") or not label.isidentifier()
        is_open = patterns.has_own_text(rule.replacement) or not is_hidden
        return is_open and patterns.may_expand_to(rule.replacement, label)
    is_filter = rule.action.endswith("equal")
    return not is_filter and patterns.may_expand_to(rule.target_label, label)


def _effect(rule: Rule) -> str:
    if rule.action == "labelmap":
        return "so it copies nothing"
    if len(rule.source_labels) > 1:
        return "so that part is always empty"
    if rule.action in ("keep", "drop"):
        is_dropped = PartialLabels({}, lambda _: "").run([rule])
        return f"so it drops {'everything' if is_dropped else 'nothing'}"
    return f"so it never gives {rule.target_label} a value of its own"


def _fix(rule: Rule, label: str, absence: Absence) -> str:
    if absence.meant and rule.action == "labelmap":
        return f"Write `regex: {_scalar(rule.regex.replace(label, absence.meant))}`."
    if absence.meant:
        names = (absence.meant if each == label else each for each in rule.source_labels)
        return f"Write `sourceLabels: [{', '.join(names)}]`."
    if absence.fix:
        return absence.fix
    if all(each.startswith("__") and each != "__name__" for each in rule.source_labels):
        return f"Move it to relabelings: `relabelings: [{_line(rule)}]`."
    name = label.removeprefix(PREFIX).strip("_")
    copy = _line(Rule(source_labels=(label,), target_label=name))
    return f"Add `{copy}` to relabelings, and read {name} here."


def _exclusive_keeps(route: Route, field: str, rules: Sequence[Rule]) -> Iterator[Finding]:
    keeps = [
        (i, each)
        for i, each in enumerate(rules)
        if each.action == "keep" and each.position is not None
    ]
    for (start, first), (end, second) in combinations(keeps, 2):
        labels = first.source_labels
        if (labels, first.separator) != (second.source_labels, second.separator):
            continue
        is_rewritten = any(
            _may_write(each, label) or relabeling.removes(each, label)
            for each in rules[start:end]
            for label in labels
        )
        if (
            second.step == "relabeling"
            and not is_rewritten
            and patterns.are_disjoint(first.regex, second.regex)
        ):
            what = "target" if field == _TARGETS else "series"
            message = (
                f"{field} keep only /{first.regex}/ and then only /{second.regex}/ of "
                f"{', '.join(labels)}; nothing matches both, so every {what} is dropped"
            )
            alike = (e.regex for _, e in keeps if e.source_labels == labels)
            fix = f"Merge them into one item: `{_line(first._replace(regex='|'.join(alike)))}`."
            yield _finding(EXCLUSIVE_KEEPS, route, field, second, message, fix)
            return


def _collisions(route: Route, inventory: Inventory) -> Iterator[Finding]:
    """With honorLabels, the series' own labels may keep them apart."""
    job = route.pool.job
    written = [(_TARGETS, each) for each in job.rules] + [(_METRICS, e) for e in job.metric_rules]
    culprits = [
        (field, rule)
        for field, rule in written
        if rule.step == "relabeling"
        and (
            relabeling.removes(rule, "pod")
            or (field == _METRICS and relabeling.removes(rule, "instance"))
        )
    ]
    if not culprits or job.honor_labels:
        return
    alike = defaultdict[frozenset[tuple[str, object]], int](int)
    for scrape in scrapes.of_targets(route.pool.targets):
        labels = PartialLabels(scrape.labels, lambda _: Unknown.EXPORTER)
        labels.run(job.metric_rules)
        per_pod = {name for name, value in scrape.labels.items() if value is Unknown.TARGET}
        kept = {k: v for k, v in labels.values.items() if v not in ("", Unknown.EXPORTER)}
        is_copied = any(
            per_pod & {*each.source_labels}
            for each in job.metric_rules
            if each.target_label in kept
        )
        if not is_copied and Unknown.TARGET not in kept.values():
            alike[frozenset(kept.items())] += _pods(scrape, inventory)
    if max(alike.values(), default=0) > 1:
        field, rule = culprits[-1]
        message = (
            f"{field}[{rule.position}] removes the last label that tells the targets apart, "
            "so their series collide and Prometheus refuses or mixes their samples"
        )
        fix = _keeping(
            rule,
            "instance" if field == _METRICS and relabeling.removes(rule, "instance") else "pod",
        )
        yield _finding(COLLISION, route, field, rule, message, fix)


def _pods(scrape: Scrape, inventory: Inventory) -> int:
    """Returns how many targets it stands for. A DaemonSet has several."""
    workload = inventory.get(scrape.object)
    if not workload or (scrape.target and scrape.target.url):
        return 1
    replicas = workload.spec.get("replicas", 1)
    return 2 if workload.ref.kind == "DaemonSet" else replicas if isinstance(replicas, int) else 1


def _keeping(rule: Rule, label: str) -> str:
    if rule.action == "labelkeep":
        return f"Keep {label}: write `regex: {_scalar(f'{rule.regex}|{label}')}`."
    rest = [
        e
        for e in patterns.alternatives(rule.regex)
        if not relabeling.removes(rule._replace(regex=e), label)
    ]
    return (
        f"Keep {label}: write `regex: {_scalar('|'.join(rest))}`." if rest else "Remove the item."
    )


def _line(rule: Rule) -> str:
    """Returns the rule in YAML's flow style, without the fields that have their defaults."""
    usual = Rule()
    fields = {
        "action": rule.action != usual.action and rule.action,
        "sourceLabels": rule.source_labels and f"[{', '.join(rule.source_labels)}]",
        "separator": rule.separator != usual.separator and _scalar(rule.separator),
        "regex": rule.regex != usual.regex and _scalar(rule.regex),
        "modulus": rule.modulus,
        "targetLabel": rule.target_label and _scalar(rule.target_label),
        "replacement": rule.replacement != usual.replacement and _scalar(rule.replacement),
    }
    return "{" + ", ".join(f"{name}: {value}" for name, value in fields.items() if value) + "}"


def _scalar(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_]\w*", text) and text.lower() not in (
        "true",
        "false",
        "yes",
        "no",
        "on",
        "off",
        "null",
        "y",
        "n",
    )
    return text if is_plain else json.dumps(text, ensure_ascii=False)


def _finding(check: Check, route: Route, field: str, rule: Rule, message: str, fix: str) -> Finding:
    if faults.subject_of(route.monitor):
        fix += f" The monitor comes from {faults.editable(route.monitor)}."
    return check.finding(route.monitor.ref, message, fix, route.locate(field, rule.position or 0))
