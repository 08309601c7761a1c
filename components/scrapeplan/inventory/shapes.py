"""The types of the fields that scrapeplan reads, checked once so that no later step has to.

Code that starts to read a new field adds it here.
"""

from functools import cache
from typing import NamedTuple

from scrapeplan.inventory import kinds, readers
from scrapeplan.inventory.resources import Json
from scrapeplan.inventory.shape_checking import Conformer, Protocol, ShapeError, Text, conformer

LABELS = {"*": Text}
SELECTOR = {
    "matchLabels": LABELS,
    "matchExpressions": [{"key!": str, "operator!": str, "values": [Text]}],
}
# Annotations keep their types, so that their readers can point out missing quotes.
POD_METADATA = {"labels": LABELS, "annotations": dict}
CONTAINER = {
    "name": Text,
    "image": Text,
    "ports": [{"containerPort!": int, "name": Text, "protocol": Protocol}],
}
_POD_SPEC = {
    "containers": [CONTAINER],
    "initContainers": [CONTAINER],
    "nodeName": Text,
    "hostname": Text,
    "subdomain": Text,
    "serviceAccountName": Text,
}
_POD_STATUS = {
    "phase": str,
    "podIP": str,
    "podIPs": [{"ip!": str}],
    "hostIP": str,
    "conditions": [{"type!": str, "status!": Text}],
    "containerStatuses": [{"name!": Text, "containerID": str}],
    "initContainerStatuses": [{"name!": Text, "containerID": str}],
}
_TEMPLATE = {"metadata": POD_METADATA, "spec": _POD_SPEC}
_WORKLOAD_SPEC = {"selector": SELECTOR, "template": _TEMPLATE, "replicas": int}

_ROLLOUT_SPEC = _WORKLOAD_SPEC | {
    "workloadRef": {"kind": str, "name": Text, "scaleDown": str},
    "strategy": {
        "canary": {"stableMetadata": POD_METADATA, "canaryMetadata": POD_METADATA},
        "blueGreen": {"activeMetadata": POD_METADATA, "previewMetadata": POD_METADATA},
    },
}
_STATEFUL_SPEC = _WORKLOAD_SPEC | {"serviceName": Text, "ordinals": {"start": int}}

_WORKLOAD_SHAPES: dict[str, Json] = {
    "Deployment": {"spec": _WORKLOAD_SPEC},
    "StatefulSet": {"spec": _STATEFUL_SPEC},
    "DaemonSet": {"spec": _WORKLOAD_SPEC},
    "ReplicaSet": {"spec": _WORKLOAD_SPEC},
    "Job": {"spec": _WORKLOAD_SPEC},
    "CronJob": {"spec": {"jobTemplate": {"spec": _WORKLOAD_SPEC}}},
    "ReplicationController": {"spec": _WORKLOAD_SPEC | {"selector": LABELS}},
    **{name: {"spec": _WORKLOAD_SPEC} for name in kinds.CUSTOM_WORKLOADS},
    "Rollout": {"spec": _ROLLOUT_SPEC},
    "DeploymentConfig": {"spec": _WORKLOAD_SPEC | {"selector": LABELS}},
    "AdvancedStatefulSet": {"spec": _STATEFUL_SPEC | {"reserveOrdinals": [(int, str)]}},
    "Pod": {"spec": _POD_SPEC, "status": _POD_STATUS},
}

PORT = (int, str)
METADATA = POD_METADATA | {
    "name": Text,
    "namespace": Text,
    "uid": Text,
    "creationTimestamp": str,
    "ownerReferences": [{"apiVersion": str, "kind!": str, "name!": Text}],
    "managedFields": [{"manager": str, "fieldsV1": dict}],
}

_ENDPOINT_PORT = {"name": Text, "port": int, "protocol": Protocol, "appProtocol": str}
_BACKEND = {
    "hostname": Text,
    "nodeName": Text,
    "targetRef": {"kind": str, "namespace": Text, "name": Text},
}
_ADDRESSES = [_BACKEND | {"ip!": str}]
_SLICE_ENDPOINT = _BACKEND | {
    "addresses!": [str],
    "zone": Text,
    "conditions": {"ready": bool, "serving": bool, "terminating": bool},
}

KEY = {"name": Text, "key": Text}
_KEY_SOURCE = {"secret": KEY, "configMap": KEY}
_TLS = {
    "ca": _KEY_SOURCE,
    "cert": _KEY_SOURCE,
    "keySecret": KEY,
    "minVersion": str,
    "maxVersion": str,
}
_TRANSPORT = {"tlsConfig": _TLS, "proxyConnectHeader": {"*": [KEY]}}
RELABELING = {
    "action": str,
    "sourceLabels": [Text],
    "separator": Text,
    "regex": Text,
    "modulus": int,
    "targetLabel": Text,
    "replacement": Text,
}
_SCRAPE_DEFAULTS = _TRANSPORT | {
    "authorization": {"type": str, "credentials": KEY},
    "relabelings": [RELABELING],
    "metricRelabelings": [RELABELING],
}
SCRAPE_CLASS = _SCRAPE_DEFAULTS | {"name!": Text, "default": bool, "attachMetadata": {"node": bool}}
_SCRAPE = _SCRAPE_DEFAULTS | {
    "scheme": str,
    "params": {"*": [Text]},
    "scrapeTimeout": Text,
    "honorLabels": bool,
    "basicAuth": {"username": KEY, "password": KEY},
    "bearerTokenSecret": KEY,
    "oauth2": _TRANSPORT | {"clientId": _KEY_SOURCE, "clientSecret": KEY},
}
_DISCOVERED = {"port": PORT, "portNumber": int, "targetPort": PORT, "filterRunning": bool}
LIMITS = (
    "sampleLimit",
    "targetLimit",
    "labelLimit",
    "labelNameLengthLimit",
    "labelValueLengthLimit",
)
ENFORCED_LIMITS = {limit: f"enforced{limit[0].upper()}{limit[1:]}" for limit in LIMITS}
_ANY_MONITOR: Json = {"scrapeClass": Text, **dict.fromkeys(LIMITS, int)}
_SELECTING_MONITOR = _ANY_MONITOR | {
    "selector": SELECTOR,
    "namespaceSelector": {"any": bool, "matchNames": [Text]},
    "jobLabel": Text,
    "targetLabels": [Text],
    "podTargetLabels": [Text],
    "attachMetadata": {"node": bool},
    "selectorMechanism": str,
    "serviceDiscoveryRole": str,
}
_STATIC_MONITOR = _ANY_MONITOR | {
    "jobName": Text,
    "staticConfigs": [{"targets": [Text], "labels": LABELS}],
}
_PROBED = {"relabelingConfigs": [RELABELING]}
_PROBE = {
    **_ANY_MONITOR,
    **{
        name: shape
        for name, shape in _SCRAPE.items()
        if name not in ("honorLabels", "proxyConnectHeader", "relabelings", "scheme")
    },
    **dict.fromkeys(("interval", "jobName", "module"), Text),
    "params": [{"name!": Text, "values": [Text]}],
    "prober": {"url": Text, "scheme": str, "path": Text, "proxyConnectHeader": {"*": [KEY]}},
    "targets": {
        "staticConfig": _PROBED | {"static": [Text], "labels": LABELS},
        "ingress": _PROBED
        | {name: _SELECTING_MONITOR[name] for name in ("selector", "namespaceSelector")},
    },
}


class ServerField(NamedTuple):
    # None lets any value pass.
    shape: object = None
    # Whether `export` copies it.
    is_exported: bool = True


# Every field of a Prometheus or PrometheusAgent that bears on scraping. `servers.of` and `export`
# see no other.
SERVER_FIELDS = {
    **{
        field: ServerField(SELECTOR)
        for kind in kinds.MONITOR_KINDS.values()
        for field in (kind.selector_field, kind.namespace_selector_field)
    },
    **dict.fromkeys((*LIMITS, *ENFORCED_LIMITS.values()), ServerField(int)),
    "version": ServerField(Text),
    "shards": ServerField(int),
    "nameValidationScheme": ServerField(str),
    "additionalScrapeConfigs": ServerField(KEY, is_exported=False),
    "shardingStrategy": ServerField({"mode": str}),
    "scrapeInterval": ServerField(Text),
    "scrapeTimeout": ServerField(Text),
    "serviceDiscoveryRole": ServerField(str),
    "scrapeClasses": ServerField([SCRAPE_CLASS]),
    "podTargetLabels": ServerField([Text]),
    "ignoreNamespaceSelectors": ServerField(bool),
    "overrideHonorLabels": ServerField(bool),
    "enforcedNamespaceLabel": ServerField(Text),
    "excludedFromEnforcement": ServerField([{"resource": str, "namespace": Text, "name": Text}]),
    "arbitraryFSAccessThroughSMs": ServerField({"deny": bool}),
    "serviceAccountName": ServerField(),
    # These decide which NetworkPolicies apply to the server's pods, and change no target.
    "podMetadata": ServerField({"labels": LABELS}),
    "hostNetwork": ServerField(is_exported=False),
    # These change how targets are scraped, in ways that no prediction depends on.
    **dict.fromkeys(
        (
            "bodySizeLimit",
            "enforcedBodySizeLimit",
            "enforcedKeepDroppedTargets",
            "overrideHonorTimestamps",
            "scrapeClassicHistograms",
            "scrapeFailureLogFile",
            "scrapeNativeHistograms",
            "scrapeProtocols",
        ),
        ServerField(is_exported=False),
    ),
}
_ALERTMANAGER_ENDPOINT = {
    **dict.fromkeys(("name", "namespace", "pathPrefix", "apiVersion"), Text),
    "port": PORT,
    "relabelings": [RELABELING],
    "alertRelabelings": [RELABELING],
}
# What `rulers` reads of a Prometheus or a ThanosRuler.
RULER_FIELDS = {
    "ruleSelector": SELECTOR,
    "ruleNamespaceSelector": SELECTOR,
    "version": Text,
    "replicas": int,
    "enableFeatures": [Text],
    "evaluationInterval": Text,
    "query": {"lookbackDelta": Text},
    "enforcedNamespaceLabel": Text,
    "excludedFromEnforcement": SERVER_FIELDS["excludedFromEnforcement"].shape,
    "prometheusRulesExcludedFromEnforce": [{"ruleNamespace": Text, "ruleName": Text}],
    "podMetadata": {"labels": LABELS},
    # `rules/alerting/senders.py` reads the rest.
    "alerting": {"alertmanagers": [_ALERTMANAGER_ENDPOINT]},
    **dict.fromkeys(("externalLabels", "labels"), LABELS),
    **dict.fromkeys(("prometheusExternalLabelName", "replicaExternalLabelName"), Text),
    "alertmanagersUrl": [Text],
    "alertDropLabels": [Text],
}
# What `server_flags` and `remote_write` read. Arguments and URLs may hold credentials, so these
# are not exported.
_FLAG_FIELDS = {"enableFeatures": [Text], "additionalArgs": [{"name": Text, "value": Text}]}
_WRITE_FIELDS = {
    "remoteWrite": [{"url": Text, "writeRelabelConfigs": [RELABELING]}],
    "externalLabels": {"*": Text},
    "prometheusExternalLabelName": Text,
    "replicaExternalLabelName": Text,
}
_SERVER_SPEC = {name: field.shape for name, field in SERVER_FIELDS.items() if field.shape}
_SERVER_SPEC |= _FLAG_FIELDS | _WRITE_FIELDS
_WORKLOAD_ENTRY = {"address": Text, "ports": {"*": int}, "labels": LABELS, "serviceAccount": Text}
_SERVICE_ENTRY = {
    "hosts": [Text],
    "ports": [{"name": Text, "number!": int, "protocol": str, "targetPort": int}],
    "resolution": str,
    "endpoints": [_WORKLOAD_ENTRY],
    "workloadSelector": {"labels": LABELS},
}

_SHAPES: dict[str, Json] = {
    **_WORKLOAD_SHAPES,
    "Service": {
        "spec": {
            "selector": LABELS,
            "ports": [
                {
                    "name": Text,
                    "port!": int,
                    "targetPort": PORT,
                    "protocol": Protocol,
                    "appProtocol": str,
                }
            ],
            "type": str,
            "clusterIP": str,
            "externalName": str,
            "loadBalancerIP": str,
            "ipFamilies": [str],
            "ipFamilyPolicy": str,
            "publishNotReadyAddresses": bool,
        },
        "status": {"loadBalancer": {"ingress": [{"ip": str}]}},
    },
    "Endpoints": {
        "subsets": [
            {"addresses": _ADDRESSES, "notReadyAddresses": _ADDRESSES, "ports": [_ENDPOINT_PORT]}
        ]
    },
    "EndpointSlice": {
        "addressType": str,
        "endpoints": [_SLICE_ENDPOINT],
        "ports": [_ENDPOINT_PORT],
    },
    "PrometheusAgent": {"spec": _SERVER_SPEC},
    "Prometheus": {"spec": RULER_FIELDS | _SERVER_SPEC},
    "ThanosRuler": {"spec": RULER_FIELDS | _FLAG_FIELDS},
    "ServiceEntry": {"spec": _SERVICE_ENTRY},
    "WorkloadEntry": {"spec": _WORKLOAD_ENTRY, "status": {"conditions": [{"status": Text}]}},
    "PeerAuthentication": {
        "spec": {"selector": SELECTOR, "mtls": {"mode": str}, "portLevelMtls": {"*": {"mode": str}}}
    },
    "Secret": {"data": dict, "stringData": dict},
    "ConfigMap": {"data": dict, "binaryData": dict},
}


def conform(body: Json, kind: str) -> Json:
    """Returns a checked copy, with labels as text. Nulls are dropped, as the API server does."""
    conformed: Json = _conformer_for(kind)(body)
    return readers.trimmed(conformed, readers.TYPES[kind]) if kind in readers.TYPES else conformed


def as_selector(value: object) -> Json | None:
    """Returns a label selector from an unchecked field: {} if it is absent, None if malformed."""
    try:
        return {} if value is None else _selector(value)
    except ShapeError:
        return None


_selector = conformer(SELECTOR)


@cache
def _conformer_for(kind: str) -> Conformer:
    monitor = kinds.MONITOR_KINDS.get(kind)
    own = {"spec": _monitor_spec(monitor)} if monitor else {}
    common = {"metadata": METADATA, "spec": dict, "status": dict}
    return conformer(common | _SHAPES.get(kind, own))


def _monitor_spec(kind: kinds.MonitorKind) -> Json:
    """Returns the shape of the spec of this kind of monitor."""
    if kind.has_prober:
        return _PROBE
    spec = _SELECTING_MONITOR if kind.selects else _STATIC_MONITOR
    endpoint = _SCRAPE | {kind.path_field: Text, kind.interval_field: Text}
    if kind.selects:
        endpoint |= _DISCOVERED
    return spec | ({kind.endpoints_field: [endpoint]} if kind.endpoints_field else endpoint)
