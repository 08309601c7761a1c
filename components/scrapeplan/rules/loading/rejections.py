"""Why a PrometheusRule is not loaded: the CRD's schema, and the operator's `ValidateRule`.

One fault keeps all the object's rules from being loaded.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any, Literal, NamedTuple

from scrapeplan.inventory.resources import FieldPath, Json, Resource, as_text
from scrapeplan.parsing import durations
from scrapeplan.rules.loading import templates
from scrapeplan.rules.promql import expressions, lexing, selectors
from scrapeplan.targets.prometheus import versions

# The operator's `MaxConfigMapDataSize`.
_MAX_BYTES = 512 * 1024

_GROUP_FIELDS: dict[str, type] = {
    **dict.fromkeys(("name", "interval", "query_offset", "partial_response_strategy"), str),
    "labels": dict,
    "rules": list,
    "limit": int,
}
_RULE_FIELDS: dict[str, type] = {
    **dict.fromkeys(("alert", "record", "for", "keep_firing_for"), str),
    "labels": dict,
    "annotations": dict,
}
_TYPE_NAMES = {str: "text", int: "a whole number", dict: "a mapping", list: "a list"}


class Dialect(NamedTuple):
    """What a server's version and flags allow in a rule."""

    has_utf8_names: bool = True
    has_group_labels: bool = True
    # The server's feature flags, or None if they are not known.
    features: frozenset[str] | None = None


class RuleRejection(NamedTuple):
    path: FieldPath
    reason: str
    fix: str
    by: Literal["the API server", "the operator", "Prometheus"] = "the operator"


def first_fault(resource: Resource, dialect: Dialect) -> RuleRejection | None:
    """Returns the first fault that keeps the PrometheusRule from being loaded, or None."""
    # The order matters: the later checks rely on the types that the schema's have checked.
    spec = resource.spec
    return next(
        chain(_schema_faults(spec), _operator_faults(spec, dialect), _prometheus_faults(spec)), None
    )


def _schema_faults(spec: Json) -> Iterator[RuleRejection]:
    yield from _type_faults(spec, {"groups": list}, ("spec",))
    names = set()
    for i, group in enumerate(spec.get("groups") or ()):
        path: FieldPath = ("spec", "groups", i)
        yield from _type_faults(group, _GROUP_FIELDS, path)
        if not (name := group.get("name")):
            yield RuleRejection(path, "a group has no name", "Give it one.", "the API server")
        if name in names:
            reason = f'two groups are named "{name}"'
            yield RuleRejection(
                (*path, "name"), reason, "Rename one, or merge them.", "the API server"
            )
        names.add(name)
        if (group.get("partial_response_strategy") or "").lower() not in ("", "abort", "warn"):
            field_path = (*path, "partial_response_strategy")
            yield RuleRejection(
                field_path,
                "partial_response_strategy is unknown",
                "Use abort or warn.",
                "the API server",
            )
        yield from _duration_faults(group, ("interval", "query_offset"), path)
        for j, rule in enumerate(group.get("rules") or ()):
            field_path = (*path, "rules", j)
            yield from _type_faults(rule, _RULE_FIELDS, field_path)
            if type(rule.get("expr")) not in (str, int):
                reason = f"{_title(rule)} has no expr that is text"
                yield RuleRejection(
                    (*field_path, "expr"), reason, "Give it one, in quotes.", "the API server"
                )
            yield from _duration_faults(rule, ("for", "keep_firing_for"), field_path)


def _type_faults(fields: Any, types: dict[str, type], path: FieldPath) -> Iterator[RuleRejection]:
    if not isinstance(fields, dict):
        yield RuleRejection(
            path, f"an item of {path[-2]} is not a mapping", "Correct it.", "the API server"
        )
    for name, value in fields.items():
        wanted = types.get(name)
        if wanted and value is not None and type(value) is not wanted:
            fix = "Put it in quotes." if wanted is str else "Correct it."
            yield RuleRejection(
                (*path, name), f"{name} is not {_TYPE_NAMES[wanted]}", fix, "the API server"
            )
        if wanted is not dict or not value:
            continue
        for key, text in value.items():
            if text is not None and type(text) is not str:
                reason = f"the value of {key} in {name} is not text"
                yield RuleRejection(
                    (*path, name, key), reason, "Put it in quotes.", "the API server"
                )


def _duration_faults(
    fields: Json, names: tuple[str, ...], path: FieldPath
) -> Iterator[RuleRejection]:
    for name in names:
        text = fields.get(name)
        is_unset = text is None or (text == "" and name != "keep_firing_for")
        if not is_unset and durations.milliseconds(text or "") is None:
            fix = "Use whole numbers with y, w, d, h, m, s or ms, as in 1m30s."
            yield RuleRejection(
                (*path, name), f'{name}: "{text}" is not a duration', fix, "the API server"
            )


def _operator_faults(spec: Json, dialect: Dialect) -> Iterator[RuleRejection]:
    size = 0
    for i, group in enumerate(spec.get("groups") or ()):
        path: FieldPath = ("spec", "groups", i)
        if group.get("query_offset") == "":
            yield RuleRejection((*path, "query_offset"), "query_offset is empty", "Remove it.")
        if dialect.has_group_labels:
            yield from _label_name_faults(group, "labels", path, dialect)
        for j, rule in enumerate(group.get("rules") or ()):
            yield from _rule_faults(rule, (*path, "rules", j), dialect)
            texts = (rule["expr"], *(rule.get("annotations") or {}).values())
            size += sum(len(as_text(text)) for text in texts)
    if size > _MAX_BYTES:
        yield RuleRejection(("spec",), "its rules take more than 512 KiB", "Split it into several.")


def _prometheus_faults(spec: Json) -> Iterator[RuleRejection]:
    """Yields the empty durations, which the operator lets through and Prometheus refuses."""
    reason = "{} is empty, which also keeps every other rule file from being loaded"
    for i, group in enumerate(spec.get("groups") or ()):
        if group.get("interval") == "":
            field_path: FieldPath = ("spec", "groups", i, "interval")
            yield RuleRejection(field_path, reason.format("interval"), "Remove it.", "Prometheus")
        for j, rule in enumerate(group.get("rules") or ()):
            if rule.get("for") == "":
                field_path = ("spec", "groups", i, "rules", j, "for")
                yield RuleRejection(field_path, reason.format("for"), "Remove it.", "Prometheus")


def _rule_faults(rule: Json, path: FieldPath, dialect: Dialect) -> Iterator[RuleRejection]:
    if bool(rule.get("alert")) == bool(rule.get("record")):
        has = "both alert and record" if rule.get("alert") else "neither alert nor record"
        yield RuleRejection(path, f"a rule has {has}", "Give it one of the two.")
    yield from _expression_faults(rule, (*path, "expr"), dialect)
    yield from _label_name_faults(rule, "labels", path, dialect)
    yield from _label_name_faults(rule, "annotations", path, dialect)
    if name := rule.get("record"):
        for field in ("annotations", "for", "keep_firing_for"):
            value = rule.get(field)
            if durations.milliseconds(value) if isinstance(value, str) else value:
                reason = f"{_title(rule)} has {field}, which only an alert may have"
                yield RuleRejection((*path, field), reason, "Remove it.")
        has_braces = "{" in name or "}" in name
        if has_braces or not (selectors.is_metric_name(name) or dialect.has_utf8_names):
            fix = "Use letters, digits, colons and underscores."
            yield RuleRejection((*path, "record"), f'"{name}" is not the name of a metric', fix)
        return
    for field in ("labels", "annotations"):
        for key, text in (rule.get(field) or {}).items():
            if text and "{{" in text and (fault := templates.fault(text)):
                reason = f"the template in {field}.{key} of {_title(rule)} is invalid: {fault}"
                yield RuleRejection((*path, field, key), reason, "Correct the template.")


def _expression_faults(rule: Json, path: FieldPath, dialect: Dialect) -> Iterator[RuleRejection]:
    expression = expressions.parse(as_text(rule["expr"]))
    if expression.fault:
        reason = f"the expr of {_title(rule)} is not PromQL: {expression.fault}"
        yield RuleRejection(path, reason, "Correct the expression.")
    if dialect.features is None:
        return
    for syntax, flag in expression.features:
        if flag == lexing.REMOVED:
            reason = f"{_title(rule)} uses {syntax}, which Prometheus 3 has renamed"
            yield RuleRejection(path, reason, "Use double_exponential_smoothing.")
        elif flag not in dialect.features:
            reason = f"{_title(rule)} uses {syntax}, which is experimental"
            yield RuleRejection(path, reason, f"Add {flag} to enableFeatures of the Prometheus.")


def _label_name_faults(
    fields: Json, field: str, path: FieldPath, dialect: Dialect
) -> Iterator[RuleRejection]:
    version = versions.THREE if dialect.has_utf8_names else (2, 0)
    for name in fields.get(field) or ():
        is_reserved = field == "labels" and name == selectors.NAME
        if is_reserved or not versions.is_label_name(str(name), version):
            fix = "Rename it, with letters, digits and underscores."
            yield RuleRejection(
                (*path, field, name), f'"{name}" is not a valid name in {field}', fix
            )


def _title(rule: Json) -> str:
    """Returns the rule's name, for a message."""
    return str(rule.get("alert") or rule.get("record") or "a rule")
