"""The state that a pod should be in, and the status that a kubelet would report for it."""

import hashlib

from sandbox.api import Object

ANNOTATION = "sandbox.scrapeplan/state"
PHASES = {
    "ready": "Running",
    "unready": "Running",
    "pending": "Pending",
    "succeeded": "Succeeded",
    "failed": "Failed",
}
FINISHED = ("succeeded", "failed")
REPLACING_KINDS = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet")


def wanted(pod: Object) -> str:
    state: str = pod["metadata"].get("annotations", {}).get(ANNOTATION, "ready")
    # These controllers would replace a finished pod without end. A real one crash-loops instead.
    if state in FINISHED and controller_of(pod).get("kind") in REPLACING_KINDS:
        return "unready"
    return state


def is_reached(pod: Object) -> bool:
    if is_finished(pod):
        return True
    state = wanted(pod)
    reported = "containerStatuses" in pod["status"] and pod["status"]["phase"] == PHASES.get(state)
    return reported and is_ready(pod) == (state == "ready")


def is_finished(pod: Object) -> bool:
    return pod["status"]["phase"].lower() in FINISHED


def is_ready(pod: Object) -> bool:
    conditions = pod["status"].get("conditions", [])
    return any(entry["type"] == "Ready" and entry["status"] == "True" for entry in conditions)


def controller_of(item: Object) -> Object:
    owners = item["metadata"].get("ownerReferences", [])
    return next((owner for owner in owners if owner.get("controller")), {})


def status(pod: Object, pod_ip: str, host_ip: str, now: str) -> Object:
    """The status as a merge patch, in which None removes a field."""
    state = wanted(pod)
    started = state != "pending"
    conditions = {
        "PodScheduled": True,
        "Initialized": started,
        "ContainersReady": state == "ready",
        "Ready": state == "ready",
    }

    def init_state(container: Object) -> str:
        is_sidecar = container.get("restartPolicy") == "Always"
        return state if is_sidecar or not started else "succeeded"

    return {
        "phase": PHASES[state],
        "startTime": pod["status"].get("startTime", now),
        "hostIP": host_ip,
        "hostIPs": [{"ip": host_ip}],
        "podIP": pod_ip if started else None,
        "podIPs": [{"ip": pod_ip}] if started else None,
        "conditions": [
            {"type": name, "status": str(holds), "lastTransitionTime": now}
            for name, holds in conditions.items()
        ],
        "containerStatuses": [
            _container_status(pod, container, state, now) for container in pod["spec"]["containers"]
        ],
        "initContainerStatuses": [
            _container_status(pod, container, init_state(container), now)
            for container in pod["spec"].get("initContainers", [])
        ],
    }


def _container_status(pod: Object, container: Object, state: str, now: str) -> Object:
    common = {
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "restartCount": 0,
        "ready": state == "ready",
        "started": PHASES[state] == "Running",
    }
    if state == "pending":
        return common | {"state": {"waiting": {"reason": "ContainerCreating"}}}
    digest = hashlib.sha256(f"{pod['metadata']['uid']}/{container['name']}".encode()).hexdigest()
    common["containerID"] = f"containerd://{digest}"
    if state in FINISHED:
        ended = {"exitCode": int(state == "failed"), "startedAt": now, "finishedAt": now}
        return common | {"state": {"terminated": ended}}
    return common | {"state": {"running": {"startedAt": now}}}
