"""A workload's objects under `layout: shared`.

What differs between workloads becomes annotations on the Service. The rest is the group's
settings, and the monitor is named after them, so workloads with like settings ask for one monitor.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from scrapeplan.intents import rules
from scrapeplan.intents.conventions import prometheus_io
from scrapeplan.intents.records import Intent, RequestedScrape
from scrapeplan.intents.rules import META
from scrapeplan.inventory import sharing
from scrapeplan.inventory.resources import Json, Ref, Resource
from scrapeplan.plan import names
from scrapeplan.plan.desired import drafts, endpoints, pod_selectors
from scrapeplan.plan.desired.drafts import Shared
from scrapeplan.plan.desired.endpoints import PortRoute
from scrapeplan.settings import EndpointDefaults

# The labels that an own monitor's fields set, before any relabeling. Here relabelings set them.
SET_LATE = ("endpoint", "__metrics_path__", "__scheme__")

# With any other field, a subject keeps its own monitor: it may name a Secret, or hold one.
_SHAREABLE = frozenset(
    {
        *("path", "scheme", "params", "interval", "scrapeTimeout", "tlsConfig"),
        *("honorLabels", "honorTimestamps", "trackTimestampsStaleness"),
        *("filterRunning", "followRedirects", "enableHttp2"),
    }
)
_SHAREABLE_TLS = frozenset({"insecureSkipVerify", "serverName", "minVersion", "maxVersion"})
# A label whose name is the same in an annotation's key and in that key's meta label.
_FITS_A_KEY = re.compile(r"[a-zA-Z]([a-zA-Z0-9_]{0,48}[a-zA-Z0-9])?")
# One of the two is set, depending on the discovery role.
_PORT_NAME = [f"{META}endpoint_port_name", f"{META}endpointslice_port_name"]
_WANTED_PORT, _CONTROLLER = "__tmp_scrapeplan_port", "__tmp_scrapeplan_controller"
_NAMESPACE = "__tmp_scrapeplan_namespace"


class _GroupSettings(NamedTuple):
    """What the members of a group agree on, for one endpoint."""

    # The convention's rules. A label's name stands for the rule that gives it a member's value.
    labelling: list[Json | str]
    # Whether the members' annotations hold labels, to be set after those rules.
    has_labels: bool
    # The endpoint's fields, with the relabelings that come last.
    fields: Json


def objects(
    intent: Intent,
    scrapes: Sequence[tuple[RequestedScrape, PortRoute]],
    service: Resource,
    keep: list[Json],
    defaults: EndpointDefaults,
) -> Shared | None:
    """Returns the Service as a member, and its group's monitor. None if the subject cannot share.

    `keep` holds the rules for the part of the pod selector that a Service cannot express.
    """
    fields, controller = (
        endpoints.monitor_fields(intent, defaults),
        pod_selectors.pod_key(intent.subject),
    )
    # A targetLimit counts all of a monitor's targets.
    if not controller or fields.get("targetLimit") or _has_own_settings(intent):
        return None
    if any(_sets_namespace(scrape) for scrape, _ in scrapes):
        return None
    split = [_split(scrape, keep, defaults) for scrape, _ in scrapes]
    if len(split) > 1 and all(part == split[0] for part in split):
        split = split[:1]  # With no port named, the endpoint scrapes all of the Service's.
    else:
        ports = (str(route.name) for _, route in scrapes)
        split = [
            (settings, values | {"port": port})
            for (settings, values), port in zip(split, ports, strict=True)
        ]
    group = json.dumps([[settings for settings, _ in split], fields], sort_keys=True)
    name, namespace = names.shared_monitor_name(group), service.ref.namespace
    annotations = {sharing.key(name, "pods"): controller} | {
        sharing.endpoint_key(name, i, field): value
        for i, (_, values) in enumerate(split)
        for field, value in values.items()
    }
    member = drafts.with_labels(service, {sharing.label(name): name})
    monitor = drafts.generated(
        Ref("ServiceMonitor", namespace, name),
        Ref(sharing.GROUP, namespace, name),
        {},
        _spec(group),
        places=(),
    )
    return Shared(drafts.with_annotations(member, annotations), monitor)


def _has_own_settings(intent: Intent) -> bool:
    """Returns whether a scrape has a field that a shared monitor cannot have, such as a Secret."""
    shareable = _SHAREABLE
    if intent.convention == prometheus_io.CONVENTION.name:
        # These annotations cannot ask for rules, so any that are there are the stack's or ours.
        shareable |= {"relabelings", "metricRelabelings"}
    return any(
        {field for field, value in scrape.fields.items() if value not in ([], {})} - shareable
        or scrape.fields.get("tlsConfig", {}).keys() - _SHAREABLE_TLS
        for scrape in intent.scrapes
    )


def _sets_namespace(scrape: RequestedScrape) -> bool:
    """Returns whether a spec fixes the label `namespace`, which no member's annotation may hold."""
    constants = filter(None, map(_constant_label, scrape.labelling.get("relabelings", ())))
    return not scrape.chart_job and any(name == "namespace" for name, _ in constants)


def _split(
    scrape: RequestedScrape, keep: list[Json], defaults: EndpointDefaults
) -> tuple[_GroupSettings, dict[str, str]]:
    """Returns the group's part of a scrape, and the member's own values by their names."""
    unlabelled = replace(scrape, labelling=scrape.labelling | {"relabelings": []})
    fields = endpoints.endpoint(unlabelled, PortRoute(scrape.port, None), [], defaults)
    values: dict[str, str] = {
        field: fields.pop(field) for field in ("path", "scheme") if field in fields
    }
    written: list[Json] = list(scrape.labelling.get("relabelings", ()))
    if scrape.chart_job:
        return _GroupSettings([*keep, *written], False, fields), values
    while written and (constant := _constant_label(written[-1])):
        values.setdefault(f"label.{constant[0]}", constant[1])
        written.pop()
    labelling: list[Json | str] = [*keep]
    for rule in written:
        constant = _constant_label(rule)
        if constant and values.setdefault(f"default.{constant[0]}", constant[1]) == constant[1]:
            labelling.append(constant[0])
        else:
            labelling.append(rule)
    return _GroupSettings(labelling, True, fields), values


def _constant_label(rule: Json) -> tuple[str, str] | None:
    """Returns the label and the value of a rule from `set_label`, if an annotation can hold it."""
    name, value = rule.get("targetLabel", ""), rule.get("replacement", "").replace("$$", "$")
    is_constant = value and rule == rules.set_label(name, value)
    return (name, value) if is_constant and _FITS_A_KEY.fullmatch(name) else None


@lru_cache(maxsize=256)
def _spec(group: str) -> Json:
    """Returns the spec of a shared monitor, given its group's settings as JSON."""
    name, (listed, fields) = names.shared_monitor_name(group), json.loads(group)
    built = [_endpoint(name, i, _GroupSettings(*settings)) for i, settings in enumerate(listed)]
    return {"selector": sharing.selector(name), "endpoints": built, **fields}


def _endpoint(monitor: str, index: int, settings: _GroupSettings) -> Json:
    """Returns a shared monitor's endpoint, whose relabelings read each member's annotations."""

    def annotation(name: str) -> str:
        return _meta_label(sharing.endpoint_key(monitor, index, name))

    # No rule of the stack's may see more labels than it would on an own monitor.
    forget = rules.drop_labels(f"{META}.*{rules.sanitised(monitor)}.*", "__tmp_scrapeplan_.*")
    labelling = [
        rules.copy_label(annotation(f"default.{rule}"), rule) if isinstance(rule, str) else rule
        for rule in settings.labelling
    ]
    # Anyone in the namespace can write a Service with a member's annotations. So they can set no
    # hidden label, no scheme that holds a host, and no other namespace.
    own_labels = [
        rules.copy_label("namespace", _NAMESPACE),
        {"action": "labelmap", "regex": f"{annotation('label.')}([a-zA-Z].*)"},
        rules.copy_label(_NAMESPACE, "namespace"),
    ]
    wanted_pods = _meta_label(sharing.key(monitor, "pods"))
    relabelings = [
        # Prometheus also offers the pods' other declared ports, which have no name here.
        rules.keep(_PORT_NAME, ";?metrics[0-9]+;?"),
        rules.rewrite(_PORT_NAME, ";?([^;]+);?", "endpoint"),
        rules.rewrite([annotation("port"), "endpoint"], ";?([^;]+).*", _WANTED_PORT),
        rules.keep_equal(_WANTED_PORT, "endpoint"),
        *pod_selectors.key_rules(wanted_pods, _CONTROLLER),
        rules.keep_equal(wanted_pods, _CONTROLLER),
        rules.rewrite([annotation("path")], "(.+)", "__metrics_path__"),
        rules.rewrite([annotation("scheme")], "(https?)", "__scheme__"),
        *([*labelling, *own_labels, forget] if settings.has_labels else [forget, *labelling]),
        *settings.fields.get("relabelings", ()),
    ]
    return settings.fields | {"relabelings": relabelings}


def _meta_label(annotation: str) -> str:
    """Returns the label under which Prometheus's discovery offers a Service's annotation."""
    return f"{META}service_annotation_{rules.sanitised(annotation)}"
