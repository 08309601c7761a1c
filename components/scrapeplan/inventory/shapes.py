"""The types of the fields that scrapeplan reads, checked once so that no later step has to.

Code that starts to read a new field adds it here.
"""

from functools import cache

from scrapeplan.inventory.conforming import Conformer, Text, conformer
from scrapeplan.inventory.resources import Json

LABELS = {"*": Text}
PORT = (int, str)
SELECTOR = {
    "matchLabels": LABELS,
    "matchExpressions": [{"key!": str, "operator!": str, "values": [Text]}],
}
# Annotations keep their types, so that their readers can point out missing quotes.
_POD_METADATA = {"labels": LABELS, "annotations": dict}
METADATA = _POD_METADATA | {
    "name": Text,
    "namespace": Text,
    "uid": Text,
    "creationTimestamp": str,
    "ownerReferences": [{"apiVersion": str, "kind!": str, "name!": Text}],
    "managedFields": [{"manager": str, "fieldsV1": dict}],
}
_CONTAINER = {
    "name": Text,
    "image": Text,
    "ports": [{"containerPort!": int, "name": Text, "protocol": str}],
}
_POD_SPEC = {
    "containers": [_CONTAINER],
    "initContainers": [_CONTAINER],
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
_TEMPLATE = {"metadata": _POD_METADATA, "spec": _POD_SPEC}
_WORKLOAD_SPEC = {"selector": SELECTOR, "template": _TEMPLATE, "replicas": int}

_ENDPOINT_PORT = {"name": Text, "port": int, "protocol": str, "appProtocol": str}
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

_KEY = {"name": Text, "key": Text}
_KEY_SOURCE = {"secret": _KEY, "configMap": _KEY}
_TLS = {
    "ca": _KEY_SOURCE,
    "cert": _KEY_SOURCE,
    "keySecret": _KEY,
    "minVersion": str,
    "maxVersion": str,
}
_TRANSPORT = {"tlsConfig": _TLS, "proxyConnectHeader": {"*": [_KEY]}}
_RELABELING = {
    "action": str,
    "sourceLabels": [Text],
    "separator": Text,
    "regex": Text,
    "modulus": int,
    "targetLabel": Text,
    "replacement": Text,
}
_SCRAPE_DEFAULTS = _TRANSPORT | {
    "authorization": {"type": str, "credentials": _KEY},
    "relabelings": [_RELABELING],
    "metricRelabelings": [_RELABELING],
}
_SCRAPE = _SCRAPE_DEFAULTS | {
    "scheme": str,
    "params": {"*": [Text]},
    "scrapeTimeout": Text,
    "honorLabels": bool,
    "basicAuth": {"username": _KEY, "password": _KEY},
    "bearerTokenSecret": _KEY,
    "oauth2": _TRANSPORT | {"clientId": _KEY_SOURCE, "clientSecret": _KEY},
}
_ENDPOINT = _SCRAPE | {
    "port": PORT,
    "portNumber": int,
    "targetPort": PORT,
    "path": Text,
    "interval": Text,
    "filterRunning": bool,
}
LIMITS = (
    "sampleLimit",
    "targetLimit",
    "labelLimit",
    "labelNameLengthLimit",
    "labelValueLengthLimit",
)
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
_SCRAPE_CONFIG = {
    **_ANY_MONITOR,
    **_SCRAPE,
    "jobName": Text,
    "metricsPath": Text,
    "scrapeInterval": Text,
    "staticConfigs": [{"targets": [Text], "labels": LABELS}],
}
_SERVER_SPEC = {
    **{
        f"{kind}{field}": SELECTOR
        for kind in ("serviceMonitor", "podMonitor", "probe", "scrapeConfig")
        for field in ("Selector", "NamespaceSelector")
    },
    **dict.fromkeys(LIMITS, int),
    **{f"enforced{limit[0].upper()}{limit[1:]}": int for limit in LIMITS},
    "version": Text,
    "shards": int,
    "additionalScrapeConfigs": _KEY,
    "shardingStrategy": {"mode": str},
    "scrapeInterval": Text,
    "scrapeTimeout": Text,
    "serviceDiscoveryRole": str,
    "scrapeClasses": [
        _SCRAPE_DEFAULTS | {"name!": Text, "default": bool, "attachMetadata": {"node": bool}}
    ],
    "podTargetLabels": [Text],
    "podMetadata": {"labels": LABELS},
    "ignoreNamespaceSelectors": bool,
    "overrideHonorLabels": bool,
    "enforcedNamespaceLabel": Text,
    "excludedFromEnforcement": [{"resource": str, "namespace": Text, "name": Text}],
    "arbitraryFSAccessThroughSMs": {"deny": bool},
}
_WORKLOAD_ENTRY = {"address": Text, "ports": {"*": int}, "labels": LABELS, "serviceAccount": Text}
_SERVICE_ENTRY = {
    "hosts": [Text],
    "ports": [{"name": Text, "number!": int, "protocol": str, "targetPort": int}],
    "resolution": str,
    "endpoints": [_WORKLOAD_ENTRY],
    "workloadSelector": {"labels": LABELS},
}

_SHAPES: dict[str, Json] = {
    "Deployment": {"spec": _WORKLOAD_SPEC},
    "StatefulSet": {"spec": _WORKLOAD_SPEC | {"serviceName": Text, "ordinals": {"start": int}}},
    "DaemonSet": {"spec": _WORKLOAD_SPEC},
    "ReplicaSet": {"spec": _WORKLOAD_SPEC},
    "Job": {"spec": _WORKLOAD_SPEC},
    "CronJob": {"spec": {"jobTemplate": {"spec": _WORKLOAD_SPEC}}},
    "ReplicationController": {"spec": _WORKLOAD_SPEC | {"selector": LABELS}},
    "Pod": {"spec": _POD_SPEC, "status": _POD_STATUS},
    "Service": {
        "spec": {
            "selector": LABELS,
            "ports": [
                {
                    "name": Text,
                    "port!": int,
                    "targetPort": PORT,
                    "protocol": str,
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
    "Prometheus": {"spec": _SERVER_SPEC},
    "PrometheusAgent": {"spec": _SERVER_SPEC},
    "ServiceMonitor": {"spec": _SELECTING_MONITOR | {"endpoints": [_ENDPOINT]}},
    "PodMonitor": {"spec": _SELECTING_MONITOR | {"podMetricsEndpoints": [_ENDPOINT]}},
    "ScrapeConfig": {"spec": _SCRAPE_CONFIG},
    "ServiceEntry": {"spec": _SERVICE_ENTRY},
    "WorkloadEntry": {"spec": _WORKLOAD_ENTRY, "status": {"conditions": [{"status": Text}]}},
    "PeerAuthentication": {
        "spec": {"selector": SELECTOR, "mtls": {"mode": str}, "portLevelMtls": {"*": {"mode": str}}}
    },
    "Secret": {"data": dict, "stringData": dict},
    "ConfigMap": {"data": dict, "binaryData": dict},
}


def conform(body: Json, kind: str) -> Json:
    """A copy of the body with nulls dropped, as the API server drops them, and labels as text."""
    conformed: Json = _for_kind(kind)(body)
    return conformed


@cache
def _for_kind(kind: str) -> Conformer:
    return conformer({"metadata": METADATA, "spec": dict, "status": dict} | _SHAPES.get(kind, {}))
