"""The values of a monitor's fields that give the same scrape job as leaving the field out."""

from typing import Any

from scrapeplan.inventory import kinds, shapes
from scrapeplan.inventory.resources import Json

_LISTS = (
    *("matchExpressions", "matchNames", "podTargetLabels", "sourceLabels", "targetLabels"),
    *("metricRelabelings", "relabelingConfigs", "relabelings", "scrapeProtocols"),
)
_TEXTS = (
    *("bearerTokenFile", "caFile", "certFile", "interval", "jobLabel", "keyFile", "port"),
    *("scrapeTimeout", "serverName", "targetLabel"),
)
# Some empty values are not here, since they mean something: `selector: {}` selects everything,
# `replacement: ""` removes a label, and `attachMetadata: {node: false}` overrides a scrape class.
_DEFAULTS: dict[str, tuple[object, ...]] = {
    **dict.fromkeys((*shapes.LIMITS, "keepDroppedTargets", "modulus"), (0,)),
    **dict.fromkeys(_LISTS, ([],)),
    **dict.fromkeys(_TEXTS, ("",)),
    **dict.fromkeys(("matchLabels", "namespaceSelector", "params", "tlsConfig"), ({},)),
    **dict.fromkeys(("any", "honorLabels", "insecureSkipVerify"), (False,)),
    **dict.fromkeys(("proxyFromEnvironment", "trackTimestampsStaleness"), (False,)),
    **dict.fromkeys(("enableHTTP2", "enableHttp2", "filterRunning", "followRedirects"), (True,)),
    "action": ("replace",),
    "honorTimestamps": (True,),
    "path": ("", "/metrics"),
    "regex": ("", "(.*)"),
    "replacement": ("$1",),
    "scheme": ("http", "HTTP"),
    "selectorMechanism": ("RelabelConfig",),
    "separator": (";",),
}
# The fields that hold more of the operator's fields. Any other mapping may have the user's keys.
_NESTED = frozenset(
    {
        *kinds.ENDPOINTS_FIELDS,
        *("ingress", "namespaceSelector", "selector", "staticConfig", "targets", "tlsConfig"),
        *("metricRelabelings", "relabelingConfigs", "relabelings"),
    }
)


def without_defaults(spec: Json) -> Json:
    """Returns a monitor's spec without the fields that only spell out their default."""
    kept = {}
    for field, written in spec.items():
        value = _nested_without_defaults(written) if field in _NESTED else written
        if value not in _DEFAULTS.get(field, ()) or _is_refused_default(field, spec):
            kept[field] = value
    return kept


def _nested_without_defaults(value: Any) -> Any:
    if isinstance(value, list):
        return [_nested_without_defaults(item) for item in value]
    return without_defaults(value) if isinstance(value, dict) else value


def _is_refused_default(field: str, rule: Json) -> bool:
    """Returns whether Prometheus refuses this field of a relabeling even at its default."""
    is_equality = str(rule.get("action")).lower() in ("dropequal", "keepequal")
    return field == "regex" and is_equality and bool(rule[field])
