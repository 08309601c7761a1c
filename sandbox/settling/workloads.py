"""What the workload controllers and the kubelet still have to do."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from sandbox.api import Object
from sandbox.pods import states

KINDS = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job")


def outstanding(cluster: Mapping[str, list[Object]]) -> Iterator[str]:
    pods_of: dict[str | None, list[Object]] = defaultdict(list)
    for pod in cluster["Pod"]:
        pods_of[states.controller_of(pod).get("uid")].append(pod)
    for replica_set in cluster["ReplicaSet"]:
        owner_uid = states.controller_of(replica_set).get("uid")
        pods_of[owner_uid] += pods_of[replica_set["metadata"]["uid"]]
    existing = {item["metadata"]["uid"] for kind in KINDS for item in cluster[kind]}

    for kind in (*KINDS, "Pod"):
        for item in cluster[kind]:
            metadata, owner = item["metadata"], states.controller_of(item)
            if "deletionTimestamp" in metadata:
                # A finalizer may hold an object for good; only the kubelet's part is awaited.
                reason = "is terminating" if metadata.get("deletionGracePeriodSeconds") else None
            elif _is_built_in(owner) and owner["uid"] not in existing:
                reason = "has outlived its owner"
            elif kind == "Pod":
                reason = _pod_reason(item)
            else:
                reason = _workload_reason(kind, item, pods_of[metadata["uid"]])
            if reason:
                yield f"{kind} {metadata['namespace']}/{metadata['name']} {reason}"


def _is_built_in(owner: Object) -> bool:
    """OpenKruise has a StatefulSet and a DaemonSet of its own."""
    return owner.get("kind") in KINDS and "." not in owner["apiVersion"]


def _pod_reason(pod: Object) -> str | None:
    state = states.wanted(pod)
    if state not in states.PHASES:
        return f"asks for the state {state!r}, which is not one of {', '.join(states.PHASES)}"
    return None if states.is_reached(pod) else f"is not {state} yet"


def _workload_reason(kind: str, workload: Object, pods: list[Object]) -> str | None:
    spec, status = workload["spec"], workload.get("status", {})
    if kind == "Job":
        idle = spec.get("suspend") or spec.get("parallelism") == 0 or status.get("conditions")
        return None if pods or idle else "has no pod yet"
    if status.get("observedGeneration", 0) < workload["metadata"]["generation"]:
        return "has not been seen by its controller"
    for condition in status.get("conditions", []):
        if condition["type"] == "ReplicaFailure":
            return f"cannot create pods: {condition['message']}"

    live = [pod for pod in pods if not states.is_finished(pod)]
    # A rollout, or a StatefulSet's ordered start, rightly stops at a pod that never gets ready.
    blocked = any(states.wanted(pod) != "ready" for pod in live)
    if spec.get("paused") or (blocked and kind in ("Deployment", "StatefulSet", "DaemonSet")):
        return None
    wanted = status["desiredNumberScheduled"] if kind == "DaemonSet" else spec["replicas"]
    if len(live) != wanted:
        return f"has {len(live)} of {wanted} pods"
    return "is rolling out" if _updated_pods(kind, spec, status, wanted) < wanted else None


def _updated_pods(kind: str, spec: Object, status: Object, wanted: int) -> int:
    """How many pods need no replacing, because they are new or the strategy leaves them alone."""
    strategy = spec.get("updateStrategy", {})
    if kind in ("ReplicaSet", "ReplicationController") or strategy.get("type") == "OnDelete":
        return wanted
    field = "updatedNumberScheduled" if kind == "DaemonSet" else "updatedReplicas"
    return int(status.get(field, 0) + strategy.get("rollingUpdate", {}).get("partition", 0))
