"""Faults in relabelings and metric relabelings."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from pydantic.alias_generators import to_snake

from scrapeplan.inventory.operator.monitors import MonitorEndpoint, RelabelConfig
from scrapeplan.inventory.operator.servers import ScrapeClass
from scrapeplan.inventory.resources import FieldPath
from scrapeplan.parsing import regexes
from scrapeplan.targets.operator.rejections.record import Rejection
from scrapeplan.targets.prometheus import versions
from scrapeplan.targets.prometheus.versions import Version

_BY_NAME = ("sourceLabels", "targetLabel", "modulus", "separator", "replacement")
_BY_EQUALITY = ("regex", "modulus", "separator", "replacement")
# Every action, with the fields that it forbids.
_FORBIDDEN = {
    "replace": (),
    "keep": (),
    "drop": (),
    "hashmod": (),
    "labelmap": (),
    "labeldrop": _BY_NAME,
    "labelkeep": _BY_NAME,
    "lowercase": ("replacement",),
    "uppercase": ("replacement",),
    "keepequal": _BY_EQUALITY,
    "dropequal": _BY_EQUALITY,
}
_SINCE = {
    "lowercase": versions.CASE_ACTIONS,
    "uppercase": versions.CASE_ACTIONS,
    "keepequal": versions.EQUAL_ACTIONS,
    "dropequal": versions.EQUAL_ACTIONS,
}
_WITH_TARGET = ("replace", "hashmod", *_SINCE)
_GROUP_REFERENCE = re.compile(r"\$(?:\{\w+\}|\w)", re.ASCII)
NAME_FIX = "Use letters, digits and `_`; other names need Prometheus 3."


def faults(
    holder: MonitorEndpoint | ScrapeClass, path: FieldPath, version: Version
) -> Iterator[Rejection]:
    """Yields the faults of both lists of rules. `path` is the holder's."""
    at = holder.relabelings_path if isinstance(holder, MonitorEndpoint) else ("relabelings",)
    yield from faults_of_rules(holder.relabelings, (*path, *at), version)
    yield from faults_of_rules(holder.metric_relabelings, (*path, "metricRelabelings"), version)


def legacy_name_faults(endpoint: MonitorEndpoint) -> Iterator[Rejection]:
    """Yields the label names that Prometheus refuses under `nameValidationScheme: Legacy`."""
    for path, rules in (
        (endpoint.relabelings_path, endpoint.relabelings),
        (("metricRelabelings",), endpoint.metric_relabelings),
    ):
        for i, rule in enumerate(rules):
            action = rule.action.lower()
            field = "replacement" if action == "labelmap" else "targetLabel"
            name = rule.replacement if action == "labelmap" else rule.target_label
            is_template = action in ("labelmap", "replace")
            expanded = _GROUP_REFERENCE.sub("_", name) if is_template else name
            if action in (*_WITH_TARGET, "labelmap") and not versions.is_legacy_name(expanded):
                reason = f'"{name}" is not a label name under nameValidationScheme: Legacy'
                fix = "Use letters, digits and `_`."
                yield Rejection(reason, fix, (*endpoint.path, *path, i, field))


def protected_label_faults(
    endpoint: MonitorEndpoint, protected: Sequence[str]
) -> Iterator[Rejection]:
    """Yields each metric relabeling that would drop a label that Google's operator protects."""
    for i, rule in enumerate(endpoint.metric_relabelings):
        action = rule.action.lower()
        if action not in ("labeldrop", "labelkeep") or regexes.syntax_error(rule.regex):
            continue
        matches, drops_matches = regexes.matcher(rule.regex), action == "labeldrop"
        if dropped := [name for name in protected if bool(matches(name)) == drops_matches]:
            reason = f"the {action} rule would drop the protected label {dropped[0]}"
            fix = f"Change the regex, so that these stay: {', '.join(dropped)}."
            yield Rejection(reason, fix, (*endpoint.path, "metricRelabeling", i, "regex"))


def faults_of_rules(
    rules: Iterable[RelabelConfig], path: FieldPath, version: Version
) -> Iterator[Rejection]:
    """Yields the faults of one list of rules. `path` is the list's."""
    for i, rule in enumerate(rules):
        for fault in _cached_faults(rule, version):
            yield replace(fault, path=(*path, i, *fault.path))


# Most monitors of a cluster share most of their rules.
@lru_cache(maxsize=1024)
def _cached_faults(rule: RelabelConfig, version: Version) -> tuple[Rejection, ...]:
    return tuple(_rule_faults(rule, version))


def _rule_faults(rule: RelabelConfig, version: Version) -> Iterator[Rejection]:
    """Yields the faults that `ValidateRelabelConfig` finds, with paths from the rule down."""
    action = rule.action.lower()
    if action not in _FORBIDDEN:
        fix = f"Use one of {', '.join(_FORBIDDEN)}."
        yield Rejection(f'"{rule.action}" is not a relabel action', fix, ("action",))
        return
    if version < (since := _SINCE.get(action, version)):
        reason = f"the action {action} needs Prometheus {since[0]}.{since[1]} or later"
        yield Rejection(reason, "Upgrade Prometheus, or remove the rule.", ("action",))
    if problem := regexes.syntax_error(rule.regex):
        fix = "Write it in RE2 syntax, which has no lookaround or backreferences."
        yield Rejection(f'the regex "{rule.regex}" is invalid ({problem})', fix, ("regex",))
    if action == "hashmod" and rule.modulus <= 0:
        yield Rejection("the action hashmod needs a modulus", "Set one above 0.", ())
    if action in _WITH_TARGET:
        yield from _target_label_faults(rule.target_label, action, version)
    if action == "labelmap":
        replacement = rule.replacement
        if not versions.is_label_name(_GROUP_REFERENCE.sub("_", replacement), version):
            reason = f'the replacement "{replacement}" does not give a label name'
            yield Rejection(reason, NAME_FIX, ("replacement",))
    for field in _FORBIDDEN[action]:
        if getattr(rule, to_snake(field)) != getattr(RelabelConfig(), to_snake(field)):
            yield Rejection(f"the action {action} takes no {field}", "Remove it.", (field,))


def _target_label_faults(target: str, action: str, version: Version) -> Iterator[Rejection]:
    if not target:
        fix = "Add targetLabel, or set the action that was meant."
        yield Rejection(f"the action {action} needs a targetLabel", fix, ())
    elif not versions.is_label_name(target, version):
        yield Rejection(f'"{target}" is not a label name', NAME_FIX, ("targetLabel",))
