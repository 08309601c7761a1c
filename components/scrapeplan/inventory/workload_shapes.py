"""The part of `shapes` for workloads: labels, selectors, pod templates and each kind's spec."""

from scrapeplan.inventory import kinds
from scrapeplan.inventory.conforming import Protocol, Text
from scrapeplan.inventory.resources import Json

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

BY_KIND: dict[str, Json] = {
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
