"""VMServiceScrape, VMPodScrape, and the two servers VMAgent and VMSingle.

Their operator writes the same relabelings as prometheus-operator: see `generateServiceScrapeConfig`
and `generatePodScrapeConfig`. It also copies each of the operator's monitors to a namesake of its
own kinds, which is how a VMAgent reads those.
"""

from collections.abc import Iterator
from dataclasses import replace

from scrapeplan.inventory import kinds, ownership, shapes
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Json, Ref, Resource, as_mapping, as_text, as_texts, dig
from scrapeplan.inventory.scrapers import records
from scrapeplan.inventory.scrapers.records import Defect, OtherMonitor, OtherServer
from scrapeplan.inventory.shape_checking import Text, conformer

# Each kind, with the operator's kind that is copied to it.
MONITORS = {"VMPodScrape": "PodMonitor", "VMServiceScrape": "ServiceMonitor"}
SERVERS = ("VMAgent", "VMSingle")
ASSUMED = records.implied_server(Ref("VMAgent", "", "(assumed)"), tuple(MONITORS))

# Starts the names of the fields by which a VMAgent selects each kind.
_PREFIXES = {
    **dict.fromkeys(("VMPodScrape", "PodMonitor"), "podScrape"),
    **dict.fromkeys(("VMServiceScrape", "ServiceMonitor"), "serviceScrape"),
    "Probe": "probe",
    "ScrapeConfig": "scrapeConfig",
}
# The same prefixes, for the kinds whose targets are not predicted.
UNPREDICTED = {
    "VMNodeScrape": "nodeScrape",
    "VMProbe": "probe",
    "VMScrapeConfig": "scrapeConfig",
    "VMStaticScrape": "staticScrape",
}
_AS_IN_PROMETHEUS = {
    **dict.fromkeys(("scrapeInterval", "scrapeTimeout", "enforcedNamespaceLabel"), Text),
    **dict.fromkeys(("hostNetwork", "ignoreNamespaceSelectors", "overrideHonorLabels"), bool),
    "sampleLimit": int,
    "serviceAccountName": Text,
    "podMetadata": {"labels": shapes.LABELS},
}
_AGENT = {
    **_AS_IN_PROMETHEUS,
    **{
        f"{prefix}{scope}Selector": shapes.SELECTOR
        for prefix in (_PREFIXES | UNPREDICTED).values()
        for scope in ("", "Namespace")
    },
    **dict.fromkeys(("daemonSetMode", "ingestOnlyMode", "selectAllByDefault"), bool),
}
_JOBS = ("additionalScrapeConfigs", "inlineScrapeConfig")
_NOT_MODELLED = (
    *("globalScrapeMetricRelabelConfigs", "globalScrapeRelabelConfigs", "scrapeClasses"),
    *("podScrapeRelabelTemplate", "serviceScrapeRelabelTemplate"),
    *("maxScrapeInterval", "minScrapeInterval"),
)
_RULE = {name: shape for name, shape in shapes.RELABELING.items() if name != "regex"} | {
    "source_labels": [Text],
    "target_label": Text,
}
_ENDPOINT = {
    **dict.fromkeys(("port", "targetPort"), shapes.PORT),
    **dict.fromkeys(("path", "scheme", "interval", "scrape_interval", "scrapeTimeout"), Text),
    **dict.fromkeys(("filterRunning", "honorLabels"), bool),
    **dict.fromkeys(("relabelConfigs", "metricRelabelConfigs"), [_RULE]),  # noqa: RUF024
    **dict.fromkeys(("authorization", "basicAuth", "oauth2", "tlsConfig"), dict),
    "bearerTokenSecret": shapes.KEY,
    "portNumber": int,
    "params": {"*": [Text]},
    "attach_metadata": {"node": bool},
    "vm_scrape_params": dict,
}
_SAME_IN_SPEC = {
    "selector": shapes.SELECTOR,
    "namespaceSelector": {"any": bool, "matchNames": [Text]},
    "jobLabel": Text,
    **dict.fromkeys(("targetLabels", "podTargetLabels"), [Text]),  # noqa: RUF024
    "sampleLimit": int,
}
_SCRAPE = {
    **_SAME_IN_SPEC,
    **dict.fromkeys(kinds.ENDPOINTS_FIELDS, [_ENDPOINT]),  # noqa: RUF024
    "attach_metadata": {"node": bool},
    "discoveryRole": str,
}
_ROLES = {"endpointslice": "EndpointSlice", "endpointslices": "EndpointSlice", "service": "Service"}
_OWN_ACTIONS = (
    *("drop_if_contains", "drop_if_equal", "drop_metrics", "graphite", "keep_if_contains"),
    *("keep_if_equal", "keep_metrics", "labelmap_all", "replace_all"),
)
# Takes the place of a rule that is not modelled, so that the others keep their positions.
_NO_EFFECT = {"action": "labeldrop", "regex": "__tmp_not_modelled"}
_ONLY_PODS = Defect(
    "is in daemonSetMode, and reads only VMPodScrapes", "Select the pods instead.", ()
)
_KEEPS_ITS_OWN = ("operator.victoriametrics.com/ignore-prometheus-updates", "enabled")


def conformed(body: Json) -> Json:
    """Returns the checked spec. Of a server, only what is read stays. Raises ShapeError."""
    is_agent = body["kind"] in SERVERS
    spec: Json = conformer({"spec": _AGENT if is_agent else _SCRAPE})(body).get("spec", {})
    if is_agent:
        is_off = spec.get("replicaCount") == 0 and not spec.get("daemonSetMode")
        return {
            **records.only_named_fields(spec, _AGENT),
            **({"replicaCount": 0} if is_off else {}),
        }
    return spec


def unread(body: Json) -> Iterator[tuple[str, object]]:
    """Yields a VMAgent's fields that are not modelled. Their values may hold credentials."""
    spec = as_mapping(body.get("spec"))
    return ((field, spec[field]) for field in (*_JOBS, *_NOT_MODELLED) if spec.get(field))


def monitor(resource: Resource) -> OtherMonitor:
    """Returns a VMServiceScrape or VMPodScrape, read as a ServiceMonitor or PodMonitor."""
    spec, kind = resource.spec, MONITORS[resource.ref.kind]
    field = kinds.MONITOR_KINDS[kind].endpoints_field or ""
    written, gaps = spec.get(field, ()), set[str]()
    role = _ROLES.get(spec.get("discoveryRole", ""), "Endpoints")
    as_operators = {
        "selector": {},
        **{name: spec[name] for name in _SAME_IN_SPEC if name in spec},
        field: [_endpoint(endpoint, role, gaps) for endpoint in written],
        "serviceDiscoveryRole": role,
        "attachMetadata": {
            "node": any(dig(fields, "attach_metadata").get("node") for fields in (spec, *written))
        },
    }
    view = records.monitor_like(kind, as_operators, resource, gaps=tuple(sorted(gaps)))
    endpoints = (
        endpoint._replace(relabelings_path=("relabelConfigs",)) for endpoint in view.endpoints
    )
    return replace(view, endpoints=tuple(endpoints))


def server(resource: Resource) -> OtherServer | None:
    """Returns the view of a server, or None if it only takes in what others push."""
    spec, name, program = resource.spec, resource.ref.name, resource.ref.kind.lower()
    if is_ingest_only(resource):
        return None
    by_label, by_namespace = dict[str, Json](), dict[str, Json]()
    for kind in _PREFIXES:
        labels, namespaces = selectors_for(kind, spec)
        if labels is not None:
            by_label[kind] = labels
        if namespaces is not None:
            by_namespace[kind] = namespaces
    unmodelled = (field for field in resource.body.get("unread", ()) if field in _NOT_MODELLED)
    return records.server_like(
        {field: spec[field] for field in _AS_IN_PROMETHEUS if field in spec},
        resource,
        reads=tuple(_PREFIXES),
        selectors=by_label,
        namespace_selectors=by_namespace,
        selector_fields={kind: f"{prefix}Selector" for kind, prefix in _PREFIXES.items()},
        gaps=tuple(f"the {field} of {resource.ref} is not applied" for field in unmodelled),
        jobs_field=next((field for field in resource.body.get("unread", ()) if field in _JOBS), ""),
        defect=_ONLY_PODS if spec.get("daemonSetMode") and by_label else None,
        replicas_field="replicaCount",
        pod_selector={
            "app.kubernetes.io/name": program,
            "app.kubernetes.io/instance": name,
            "app.kubernetes.io/component": "monitoring",
            "managed-by": "vm-operator",
        },
        pod_account=spec.get("serviceAccountName") or f"{program}-{name}",
        has_own_rights=not spec.get("serviceAccountName"),
    )


def is_ingest_only(resource: Resource) -> bool:
    """Returns whether a server scrapes nothing. That is the default for a VMSingle alone."""
    return bool(resource.spec.get("ingestOnlyMode", resource.ref.kind == "VMSingle"))


def selectors_for(kind: str, spec: Json) -> tuple[Json | None, Json | None]:
    """Returns a VMAgent's label and namespace selectors for a kind, in a Prometheus's terms.

    Models `VisitSelected`: either selector of a kind is enough, unlike in a Prometheus.
    """
    prefix = (_PREFIXES | UNPREDICTED)[kind]
    if spec.get("daemonSetMode") and prefix != "podScrape":
        return None, None
    labels, namespaces = (spec.get(f"{prefix}{scope}Selector") for scope in ("", "Namespace"))
    if labels is not None:
        return labels, namespaces
    selects = namespaces is not None or spec.get("selectAllByDefault")
    return {} if selects else None, namespaces or {}


def original_of(scrape: Resource) -> Ref:
    """Returns the ref of the ServiceMonitor or PodMonitor that `scrape` would be converted from."""
    return scrape.ref._replace(kind=MONITORS[scrape.ref.kind])


def is_copy(scrape: Resource, inventory: Inventory) -> bool:
    """Returns whether `scrape` is the converter's copy of a ServiceMonitor or PodMonitor.

    By default a copy has no mark but its name, and the labels of its original.
    """
    original, owners = original_of(scrape), scrape.metadata.get("ownerReferences", ())
    if _KEEPS_ITS_OWN in scrape.annotations.items():
        return False
    if ownership.owner_of(scrape) or owners:
        return not owners or any(owner["kind"] == original.kind for owner in owners)
    is_live = scrape.origin is None or "uid" in scrape.metadata
    return is_live and original in inventory.objects


def converts(inventory: Inventory) -> bool:
    """Returns whether the VictoriaMetrics operator converts prometheus-operator's monitors.

    It is taken to, unless a cluster has such monitors and no copy of any.
    """
    if not inventory.listed >= MONITORS.keys():
        return True
    if any(is_copy(scrape, inventory) for scrape in inventory.of_kind(*MONITORS)):
        return True
    return not any("uid" in original.metadata for original in inventory.of_kind(*MONITORS.values()))


def _endpoint(fields: Json, role: str, gaps: set[str]) -> Json:
    """Returns the endpoint as the operator's monitors spell it, and adds to `gaps`."""
    return fields | {
        **({"targetPort": ""} if role == "Service" else {}),
        "interval": fields.get("scrape_interval") or fields.get("interval", ""),
        "proxyUrl": fields.get("proxyURL"),
        "relabelings": [_rule(rule, gaps) for rule in fields.get("relabelConfigs", ())],
        "metricRelabelings": [_rule(rule, gaps) for rule in fields.get("metricRelabelConfigs", ())],
    }


def _rule(fields: Json, gaps: set[str]) -> Json:
    """Returns a relabeling as the operator spells it.

    A rule that only VictoriaMetrics can run is replaced by a no-op, and noted in `gaps`.
    """
    action, regex = fields.get("action", "").lower(), fields.get("regex")
    extensions = {
        f"the action {action}": action in _OWN_ACTIONS,
        "`if`": fields.get("if"),
        "a `{{label}}` in a replacement": "{{" in fields.get("replacement", ""),
    }
    if used := next((what for what, is_used in extensions.items() if is_used), None):
        gaps.add(f"its relabelings use {used}, which only VictoriaMetrics has")
        return _NO_EFFECT
    return fields | {
        "sourceLabels": fields.get("sourceLabels") or fields.get("source_labels", ()),
        "targetLabel": fields.get("targetLabel") or fields.get("target_label", ""),
        "regex": "|".join(as_texts(regex)) if isinstance(regex, list) else as_text(regex),
    }
