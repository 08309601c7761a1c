"""What is kept of an Alertmanager, an AlertmanagerConfig and Alertmanager's configuration file.

All three may hold URLs and keys, so only the fields that are listed here are kept. The last two
are both kept in the file's format: `route`, `inhibit_rules`, `receivers` with `name` and
`notifies`, and the names of `time_intervals`. In place of those there may be one of:

- `invalid`, with the `path` and `reason` for which it does not load;
- `unknown`, with the `path` and `reason` for which it cannot be read.

An object that the API server would refuse is `unknown`, since the cluster keeps its last version,
and also has `refused`, with the `path` from the object's top and the `reason`.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator
from difflib import get_close_matches
from typing import Any

from scrapeplan.inventory import shapes
from scrapeplan.inventory.kubernetes import names
from scrapeplan.inventory.operator import stateful_sets
from scrapeplan.inventory.outlines import digest
from scrapeplan.inventory.resources import FieldPath, Json, as_mapping, as_mappings, as_text, dotted
from scrapeplan.inventory.shape_checking import ShapeError, Text, conformer

# The key of the configuration file in its Secret, and the field that keeps what was read of it.
FILE_KEY = "alertmanager.yaml"
FIELD = "alertmanager"

# A SOPS cipher, a variable, a reference to Vault, or a renderer's stand-in for a value.
PLACEHOLDER = re.compile(rf"ENC\[|\$\{{|<path:|{names.UNKNOWN}|redacted-[0-9a-f]{{8}}")
_HAS_PLACEHOLDER = "it is encrypted, or has a value that is filled in later"

_ROUTING_FIELDS = {
    "alertmanagerConfigMatcherStrategy": {"type": str},
    "alertmanagerConfigNamespaceSelector": shapes.SELECTOR,
    "alertmanagerConfigSelector": shapes.SELECTOR,
    "alertmanagerConfiguration": {"name": Text},
    "configSecret": Text,
    "paused": bool,
}
_WEB_FIELDS = ("routePrefix", "serviceName", "image")
# A receiver lists each of these under `NAME_configs` in the file, or `NAMEConfigs` in an object.
_INTEGRATIONS = (
    *("discord", "email", "incidentio", "jira", "mattermost", "msteams", "msteamsv2", "opsgenie"),
    *("pagerduty", "pushover", "rocketchat", "slack", "sns", "telegram", "victorops", "webex"),
    *("webhook", "wechat"),
)

# The fields of the file. Those that tell routes apart come first, to find a route's line by.
_FILE = {
    "route": dict,
    "inhibit_rules": [dict],
    "receivers": [{"name!": Text}],
    "mute_time_intervals": [{"name!": Text}],
    "time_intervals": [{"name!": Text}],
}
_OTHER_FILE_FIELDS = ("event_recorder", "global", "sops", "templates", "tracing")
_MATCHING = {"matchers": [Text], "match": shapes.LABELS, "match_re": shapes.LABELS}
_ROUTE = _MATCHING | {
    "receiver": Text,
    "continue": (bool, str),
    "group_by": [Text],
    "mute_time_intervals": [Text],
    "active_time_intervals": [Text],
    **dict.fromkeys(("group_wait", "group_interval", "repeat_interval"), Text),
    "routes": [dict],
}
_INHIBIT_RULE = {
    **{
        f"{side}_{field}": shape
        for side in ("source", "target")
        for field, shape in _MATCHING.items()
    },
    "equal": [Text],
}

# The fields of an AlertmanagerConfig, which Go decodes without converting any type.
_MATCHER = {"name": str, "value": str, "matchType": str, "regex": bool}
_CONFIG = {
    "route": dict,
    "inhibitRules": [{"sourceMatch": [dict], "targetMatch": [dict], "equal": [str]}],
    "receivers": [{"name!": str}],
    "muteTimeIntervals": [{"name!": str}],
    "timeIntervals": [{"name!": str}],
}
_CONFIG_ROUTE = {
    "matchers": [dict],
    "receiver": str,
    "continue": bool,
    "groupBy": [str],
    "muteTimeIntervals": [str],
    "activeTimeIntervals": [str],
    **dict.fromkeys(("groupWait", "groupInterval", "repeatInterval"), str),
    "routes": [dict],
}


class _UnknownFieldError(ShapeError):
    """A field that is no misspelling, and so may be one that a later release has added."""


def conform(body: Json) -> Json:
    """Returns what is kept of an Alertmanager or an AlertmanagerConfig.

    Raises ShapeError only for its name or namespace.
    """
    written = as_mapping(body.get("metadata"))
    fault = next(_shape_faults(body), None)
    if fault:
        written = {field: written[field] for field in ("name", "namespace") if field in written}
    metadata = shapes.conform({"metadata": written}, body["kind"]).get("metadata", {})
    # kubectl copies the whole object into an annotation.
    annotations = metadata.get("annotations", {})
    own = {key: value for key, value in annotations.items() if key.startswith("scrapeplan/")}
    spec = as_mapping(body.get("spec"))
    if body["kind"] == "Alertmanager":
        kept = _kept(spec, [*map(spec.get, _ROUTING_FIELDS)], _of_alertmanager)
        kept |= stateful_sets.pod_fields(spec) or {}
        kept |= {field: as_text(spec[field]) for field in _WEB_FIELDS if spec.get(field)}
    else:
        kept = _kept(spec, _routing_parts(spec), _of_config)
    if fault:
        reason = f"{dotted(fault.path)} {fault}"
        kept |= unreadable("unknown", reason)
        if not PLACEHOLDER.search(json.dumps([body["metadata"], body.get("spec")])):
            kept |= unreadable("refused", reason, fault.path)
    return {
        "apiVersion": body["apiVersion"],
        "kind": body["kind"],
        "metadata": metadata | {"annotations": own},
        "spec": kept,
    }


def _shape_faults(body: Json) -> Iterator[ShapeError]:
    """Yields what the API server would refuse in the types of an object's metadata and spec."""
    metadata = as_mapping(body.get("metadata"))
    for field in ("labels", "annotations"):
        if not isinstance(metadata.get(field) or {}, dict):
            yield ShapeError(("metadata", field), "must be a mapping")
        for key, value in as_mapping(metadata.get(field)).items():
            if not isinstance(value, str | None):
                yield ShapeError(("metadata", field, key), "must be text, in quotes")
    if not isinstance(body.get("spec") or {}, dict):
        yield ShapeError(("spec",), "must be a mapping")


def of_file(data: Json) -> Json:
    """Returns what is kept of a parsed configuration file, with digests of what is dropped."""
    return _kept(data, _routing_parts(data), _of_file)


def unreadable(state: str, reason: str, path: FieldPath = ()) -> Json:
    """Returns what is kept of a configuration that is `invalid`, `unknown` or `refused`."""
    return {state: {"path": list(path), "reason": reason}}


def _kept(data: Json, decisive: object, keep: Callable[[Json], Json]) -> Json:
    """Returns `keep(data)`, unless that is malformed or its `decisive` parts have a placeholder."""
    if PLACEHOLDER.search(json.dumps(decisive)):
        return unreadable("unknown", _HAS_PLACEHOLDER)
    try:
        return keep(data)
    except _UnknownFieldError as error:
        return unreadable("unknown", str(error), error.path)
    except ShapeError as error:
        field = next((step for step in reversed(error.path) if isinstance(step, str)), "it")
        subject = f"an item of {field}" if error.path and error.path[-1] != field else field
        return unreadable("invalid", f"{subject} {error}", error.path)


def _routing_parts(data: Json) -> list[object]:
    receivers = [receiver.get("name") for receiver in as_mappings(data.get("receivers"))]
    return [receivers, *map(data.get, ("route", "inhibit_rules", "inhibitRules"))]


def _fields(data: Json, shape: Json, path: FieldPath) -> Json:
    """Returns the fields that a shape names, checked, and in its order."""
    try:
        checked = conformer({field: shape[field] for field in data if field in shape})(data)
    except ShapeError as error:
        raise ShapeError(path + error.path, str(error)) from None
    return {field: checked[field] for field in shape if field in checked}


def _require_known(fields: Collection[str], known: Collection[str], path: FieldPath) -> None:
    """Raises for a field that is not known. Its name is not kept, as it may be a stray value."""
    for field in fields:
        if field in known:
            continue
        if close := get_close_matches(field, known, n=1, cutoff=0.7):
            raise ShapeError(path, f"has a field that is not known; `{close[0]}` is the nearest")
        raise _UnknownFieldError(path, "it has a field that scrapeplan does not know")


def _of_alertmanager(spec: Json) -> Json:
    kept = _fields(spec, _ROUTING_FIELDS, ())
    if "alertmanagerConfiguration" in kept:
        kept["alertmanagerConfiguration"] = {"name": kept["alertmanagerConfiguration"].get("name")}
    return kept


def _of_file(data: Json) -> Json:
    _require_known(data, [*_FILE, *_OTHER_FILE_FIELDS], ())
    file = _fields(data, _FILE, ())
    intervals = [*file.get("mute_time_intervals", ()), *file.get("time_intervals", ())]
    settings = [_without_resolving(data.get(field)) or None for field in _OTHER_FILE_FIELDS]
    rules, receivers = [], []
    for i, rule in enumerate(file.get("inhibit_rules", ())):
        _require_known(rule, [*_INHIBIT_RULE, "name"], ("inhibit_rules", i))
        rules.append(_fields(rule, _INHIBIT_RULE, ("inhibit_rules", i)))
    for i, receiver in enumerate(file.get("receivers", ())):
        others = [field for field in receiver if not field.endswith("_configs")]
        _require_known(
            others, ["name", "labels", "slack_configs", "webhook_configs"], ("receivers", i)
        )
        integrations = [field.removesuffix("_configs") for field in receiver if field not in others]
        _require_known(integrations, _INTEGRATIONS, ("receivers", i))
        delivery = _digest_of(_without_resolving(receiver))
        receivers.append(_receiver(receiver, "_configs") | {"digest": delivery})
    return {
        "route": _file_route(file.get("route", {}), ("route",)),
        "inhibit_rules": rules,
        "receivers": receivers,
        "time_intervals": [interval["name"] for interval in intervals],
        "digest": _digest_of([intervals, *settings]),
    }


def _without_resolving(value: Any) -> Any:
    """Returns a copy without the settings that concern only alerts which have ended.

    A malformed one stays, since Alertmanager refuses the whole file for it.
    """
    if isinstance(value, list):
        return list(map(_without_resolving, value))
    if not isinstance(value, dict):
        return value
    return {
        field: _without_resolving(inner)
        for field, inner in value.items()
        if not (field == "send_resolved" and isinstance(inner, bool))
        if not (field == "resolve_timeout" and re.fullmatch(r"\d{1,4}[smh]", as_text(inner)))
    }


def _digest_of(value: object) -> str:
    return digest(json.dumps(value, sort_keys=True))


def _receiver(receiver: Json, suffix: str) -> Json:
    """Returns a receiver's name, and whether it has an integration: a field with this suffix."""
    notifies = any(value for field, value in receiver.items() if field.endswith(suffix))
    return {"name": receiver["name"], "notifies": notifies}


def _file_route(written: Json, path: FieldPath) -> Json:
    _require_known(written, [*_ROUTE, "labels"], path)
    route = _fields(written, _ROUTE, path)
    # The file is parsed with its scalars as written, so only a quoted "true" is still that text.
    if isinstance(word := route.get("continue"), str):
        if not re.fullmatch(r"(?!true|false)(?i:y|yes|on|true|n|no|off|false)", word):
            raise ShapeError((*path, "continue"), "must be true or false")
        route["continue"] = word.lower() in ("y", "yes", "on", "true")
    children = enumerate(route.get("routes", ()))
    return route | {"routes": [_file_route(child, (*path, "routes", i)) for i, child in children]}


def _of_config(written: Json) -> Json:
    spec = _fields(written, _CONFIG, ())
    # v1beta1 has renamed the list of intervals.
    intervals = [*spec.get("muteTimeIntervals", ()), *spec.get("timeIntervals", ())]
    receivers = spec.get("receivers", [])
    for i, receiver in enumerate(receivers):
        named = {field.removesuffix("Configs") for field in receiver if field.endswith("Configs")}
        if not named.issubset(_INTEGRATIONS):
            # The API server drops it or refuses it, unless a later release has added it.
            raise _UnknownFieldError(("receivers", i), "a receiver has an unknown integration")
    return {
        "route": _config_route(spec["route"], ("route",)) if "route" in spec else None,
        "inhibit_rules": [
            {
                "source_matchers": _matchers(rule, "sourceMatch", ("inhibitRules", i)),
                "target_matchers": _matchers(rule, "targetMatch", ("inhibitRules", i)),
                "equal": rule.get("equal", []),
            }
            for i, rule in enumerate(spec.get("inhibitRules", ()))
        ],
        "receivers": [_receiver(receiver, "Configs") for receiver in receivers],
        "time_intervals": [interval["name"] for interval in intervals],
        "references": list(_key_references(receivers, ("receivers",))),
    }


def _config_route(written: Json, path: FieldPath) -> Json:
    """Returns an AlertmanagerConfig's route in the file's format. Models `convertRoute`."""
    fields = _config_fields(written, _CONFIG_ROUTE, path)
    route = {re.sub("([A-Z])", r"_\1", field).lower(): value for field, value in fields.items()}
    children = enumerate(fields.get("routes", ()))
    return route | {
        "matchers": _matchers(fields, "matchers", path),
        "routes": [_config_route(child, (*path, "routes", i)) for i, child in children],
    }


def _config_fields(written: Json, shape: Json, path: FieldPath) -> Json:
    """Returns the fields of an AlertmanagerConfig's route or matcher.

    The API server drops unknown fields, but passes child routes on as they are. The operator
    decodes those itself: it ignores the case of a field, and refuses an unknown one.
    """
    if "routes" in path:
        spellings = {field.lower(): field for field in shape}
        written = {spellings.get(field.lower(), field): value for field, value in written.items()}
        _require_known(written, shape, path)
    return _fields(written, shape, path)


def _matchers(parent: Json, field: str, path: FieldPath) -> list[str]:
    """Returns a list of matchers as the operator writes them. Models `convertMatchersV2`."""
    texts = []
    for i, written in enumerate(parent.get(field, ())):
        matcher = _config_fields(written, _MATCHER, (*path, field, i))
        operator = matcher.get("matchType") or ("=~" if matcher.get("regex") else "=")
        if operator not in ("=", "!=", "=~", "!~"):
            raise ShapeError((*path, field, i, "matchType"), "must be one of = != =~ !~")
        value = re.sub(r'["\\]', r"\\\g<0>", matcher.get("value", ""))
        texts.append(f'{matcher.get("name", "")}{operator}"{value}"')
    return texts


def _key_references(value: Any, path: FieldPath) -> Iterator[Json]:
    """Yields each reference to a key of a Secret or a ConfigMap, with its path."""
    if isinstance(value, dict) and value.keys() - {"optional"} == {"name", "key"}:
        if path[-1] != "endpointParams" and not PLACEHOLDER.search(json.dumps(value)):
            yield {"path": list(path), "name": as_text(value["name"]), "key": as_text(value["key"])}
    elif isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _key_references(inner, (*path, step))
