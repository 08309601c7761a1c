"""Faults in relabelings and metric relabelings."""

import re
from collections.abc import Iterator

from scrapeplan.inventory.resources import FieldPath, Json
from scrapeplan.targets.operator.rejections.record import Rejection
from scrapeplan.targets.prometheus import regexes, versions
from scrapeplan.targets.prometheus.versions import Version

_DEFAULTS: dict[str, list[object]] = {
    "sourceLabels": [[]],
    "separator": [";"],
    "targetLabel": [""],
    "regex": ["", "(.*)"],
    "modulus": [0],
    "replacement": ["$1"],
}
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
_NAME_FIX = "Use letters, digits and `_`; other names need Prometheus 3."


def faults(holder: Json, path: FieldPath, version: Version) -> Iterator[Rejection]:
    """`holder` is an endpoint or a scrape class."""
    for field in ("relabelings", "metricRelabelings"):
        for i, rule in enumerate(holder.get(field, ())):
            yield from _rule_faults(rule, (*path, field, i), version)


def _rule_faults(rule: Json, path: FieldPath, version: Version) -> Iterator[Rejection]:
    action = rule.get("action", "").lower() or "replace"
    if action not in _FORBIDDEN:
        fix = f"Use one of {', '.join(_FORBIDDEN)}."
        yield Rejection(f'"{rule["action"]}" is not a relabel action', fix, (*path, "action"))
        return
    if version < (since := _SINCE.get(action, version)):
        reason = f"the action {action} needs Prometheus {since[0]}.{since[1]} or later"
        yield Rejection(reason, "Upgrade Prometheus, or remove the rule.", (*path, "action"))
    if "regex" in rule and (problem := regexes.fault(rule["regex"])):
        fix = "Write it in RE2 syntax, which has no lookaround or backreferences."
        yield Rejection(
            f'the regex "{rule["regex"]}" is invalid ({problem})', fix, (*path, "regex")
        )
    if action == "hashmod" and rule.get("modulus", 0) <= 0:
        yield Rejection("the action hashmod needs a modulus", "Set one above 0.", path)
    if action in _WITH_TARGET:
        yield from _target_faults(rule.get("targetLabel", ""), action, path, version)
    if action == "labelmap":
        replacement = rule.get("replacement", "$1")
        if not versions.is_label_name(_GROUP_REFERENCE.sub("_", replacement), version):
            reason = f'the replacement "{replacement}" does not give a label name'
            yield Rejection(reason, _NAME_FIX, (*path, "replacement"))
    for field in _FORBIDDEN[action]:
        if field in rule and rule[field] not in _DEFAULTS[field]:
            yield Rejection(f"the action {action} takes no {field}", "Remove it.", (*path, field))


def _target_faults(
    target: str, action: str, path: FieldPath, version: Version
) -> Iterator[Rejection]:
    if not target:
        fix = "Add targetLabel, or set the action that was meant."
        yield Rejection(f"the action {action} needs a targetLabel", fix, path)
    elif not versions.is_label_name(target, version):
        yield Rejection(f'"{target}" is not a label name', _NAME_FIX, (*path, "targetLabel"))
