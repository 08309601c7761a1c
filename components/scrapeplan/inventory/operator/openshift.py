"""OpenShift's Prometheus for user workloads, which a ConfigMap turns on and no manifest shows.

Follows `assets/prometheus-user-workload/prometheus.yaml` of the cluster-monitoring-operator.
"""

import re

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator import servers
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import Json, Ref, Resource, as_mapping, as_text

_CONFIG = Ref("ConfigMap", "openshift-monitoring", "cluster-monitoring-config")
_SWITCH = "enableUserWorkload"
_SWITCHED_ON = re.compile(rf'(^|[{{,]\s*)"?{_SWITCH}"?:\s*true\b', re.MULTILINE)
_OPT_OUT = ("openshift.io/user-monitoring", "false")
_OF_THE_PLATFORM = ("openshift.io/cluster-monitoring", "true")
_SERVER = servers.of(
    Resource(
        Ref("Prometheus", "openshift-user-workload-monitoring", "user-workload"),
        {"metadata": {}, "spec": {"arbitraryFSAccessThroughSMs": {"deny": True}}},
    )
)


def user_workload_switch(body: Json) -> Json:
    """Returns whether a ConfigMap turns on OpenShift's user workload monitoring, as fields to keep.

    The result is empty for any other ConfigMap or Secret, whose values are all dropped.
    """
    metadata = body["metadata"]
    if Ref(body["kind"], metadata["namespace"], metadata["name"]) != _CONFIG:
        return {}
    config = as_text(as_mapping(body.get("data")).get("config.yaml"))
    return {_SWITCH: True} if _SWITCHED_ON.search(config) else {}


def monitors_user_workloads(inventory: Inventory) -> bool:
    """Returns whether OpenShift's user workload monitoring is turned on."""
    config = inventory.get(_CONFIG)
    return config is not None and _SWITCH in config.body


def server_of(monitor: Resource, inventory: Inventory) -> Server | None:
    """Returns the Prometheus for user workloads if it runs and selects this monitor."""
    namespace = monitor.ref.namespace
    # OpenShift's own namespaces have the platform's label, whether or not the input shows it.
    if not monitors_user_workloads(inventory) or namespace.startswith(("openshift-", "kube-")):
        return None
    namespace_labels = inventory.namespace_labels(namespace).items()
    is_opted_out = _OPT_OUT in namespace_labels or _OPT_OUT in monitor.labels.items()
    return None if is_opted_out or _OF_THE_PLATFORM in namespace_labels else _SERVER
