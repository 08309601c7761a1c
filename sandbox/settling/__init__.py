"""Waits until the controllers have nothing left to do."""

import time
from collections.abc import Callable

from sandbox.api import Api, Object
from sandbox.errors import SandboxError
from sandbox.settling import endpoints, workloads

LISTS = {
    "Deployment": "/apis/apps/v1/deployments",
    "ReplicaSet": "/apis/apps/v1/replicasets",
    "StatefulSet": "/apis/apps/v1/statefulsets",
    "DaemonSet": "/apis/apps/v1/daemonsets",
    "ReplicationController": "/api/v1/replicationcontrollers",
    "Job": "/apis/batch/v1/jobs",
    "Pod": "/api/v1/pods",
    "Service": "/api/v1/services",
    "Endpoints": "/api/v1/endpoints",
    "EndpointSlice": "/apis/discovery.k8s.io/v1/endpointslices",
}
PAUSE_SECONDS = 0.25
REASONS_SHOWN = 10


def wait(api: Api, timeout: float, require_running: Callable[[], None]) -> None:
    """Return once nothing is known to be outstanding and two readings in a row are the same."""
    deadline = time.monotonic() + timeout
    previous = None
    while True:
        require_running()
        cluster = _read(api)
        reasons = [*workloads.outstanding(cluster), *endpoints.outstanding(cluster)]
        if not reasons and cluster == previous:
            return
        if previous is not None and time.monotonic() > deadline:
            shown = reasons[:REASONS_SHOWN] or ["objects keep changing"]
            if hidden := reasons[REASONS_SHOWN:]:
                shown.append(f"and {len(hidden)} more")
            raise SandboxError("\n  ".join([f"the cluster did not settle in {timeout} s:", *shown]))
        previous = cluster
        time.sleep(PAUSE_SECONDS)


def _read(api: Api) -> dict[str, list[Object]]:
    # Controllers can create nothing in a terminating namespace, so waiting for them is futile.
    active = {
        namespace["metadata"]["name"]
        for namespace in api.items("/api/v1/namespaces")
        if namespace["status"]["phase"] == "Active"
    }
    return {
        kind: [item for item in api.items(path) if item["metadata"]["namespace"] in active]
        for kind, path in LISTS.items()
    }
