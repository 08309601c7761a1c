"""Synthetic pods, called stand-ins, for workloads that are known only from manifests.

A stand-in has all that a real pod would have, with synthetic names, hashes and addresses. It comes
with a second pod, in which each of those values is different. A target label on which the two
disagree derives from a synthetic value, and is left out.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operated.making import Operated
from scrapeplan.inventory.operator import stateful_sets
from scrapeplan.inventory.resources import Json, Labels, Ref, Resource, dig

# Set in the body of a manifest whose workload the cluster already has, with no pods.
IDLE = "scrapeplan/idle"

# The labels that controllers add. A Service that selects on one selects only some of the pods.
PER_POD_LABELS = frozenset(
    {
        "apps.kruise.io/cloneset-instance-id",
        "apps.kubernetes.io/pod-index",
        "batch.kubernetes.io/controller-uid",
        "batch.kubernetes.io/job-completion-index",
        "controller-revision-hash",
        "controller-uid",
        "pod-template-generation",
        "pod-template-hash",
        "rollouts-pod-template-hash",
        "statefulset.kubernetes.io/pod-name",
    }
)
_POD_NAME = "statefulset.kubernetes.io/pod-name"
# A typo in `replicas` should not hang us.
_MOST_STATEFUL_PODS = 1000
# Kubernetes spells generated names without vowels.
_SPELLINGS = (
    str.maketrans("0123456789abcdef", "bcdfghjkbcdfghjk"),
    str.maketrans("0123456789abcdef", "lmnpqrstlmnpqrst"),
)


class StandIn(NamedTuple):
    pod: Resource
    twin: Resource
    owner: Ref
    operated: Operated | None = None


class _SyntheticValues(NamedTuple):
    ordinal: int
    revision: str
    suffix: str
    ip: str


def needed(
    inventory: Inventory, with_pods: set[Ref], operated: Sequence[Operated]
) -> Iterator[StandIn]:
    """Yields a stand-in for each top owner without pods, and for each Pod without a status."""
    done = set(with_pods)
    for workload in sorted(
        inventory.of_kind(*kinds.WORKLOADS), key=lambda resource: resource.ref.kind != "Pod"
    ):
        is_pod = workload.ref.kind == "Pod"
        if has_status(workload) if is_pod else has_only_known_pods(workload, inventory):
            continue
        if workloads.is_scaled_to_zero(workload) or not workloads.has_template(workload):
            continue
        owner = workloads.top_owner(workload, inventory)
        if is_pod or (owner not in done and _represents_owner(workload, owner, inventory)):
            done.add(owner)
            yield _stand_in(workload, owner)
    for owner, workload in _operator_stateful_sets(inventory):
        if done.isdisjoint((owner, workload.ref)) and workload.spec["replicas"] != 0:
            yield _stand_in(workload, owner)
    for resource in operated:
        for owner, workload in resource.workloads:
            if owner not in done:
                yield _stand_in(workload, owner, resource)


def _stand_in(workload: Resource, owner: Ref, operated: Operated | None = None) -> StandIn:
    pod, twin = (
        _synthetic_pod(workload, _synthetic_values(workload.ref, ordinal)) for ordinal in (0, 1)
    )
    return StandIn(pod, twin, owner, operated)


def _operator_stateful_sets(inventory: Inventory) -> Iterator[tuple[Ref, Resource]]:
    """Yields each server and Alertmanager with its StatefulSet, unless real pods were listed."""
    if "Pod" in inventory.listed:
        return
    for resource in (*inventory.of_kind(*kinds.SERVERS), *inventory.custom):
        workload = (
            stateful_sets.stateful_set(resource)
            if stateful_sets.is_operated(resource.body)
            else None
        )
        if workload and not inventory.get(workload.ref):
            yield resource.ref, workload


def has_status(pod: Resource) -> bool:
    """Returns whether a Pod has a phase or an IP, as one from a cluster does."""
    status = dig(pod.body, "status")
    return "phase" in status or "podIP" in status


def stateful_pods(stateful_set: Resource) -> dict[str, Labels]:
    """Returns the labels of a StatefulSet's pods by their names, which are known beforehand."""
    replicas = min(stateful_set.spec.get("replicas", 1), _MOST_STATEFUL_PODS)
    own = (_stateful_labels(stateful_set.ref.name, i) for i in _ordinals(stateful_set, replicas))
    return {labels[_POD_NAME]: {**workloads.pod_labels(stateful_set), **labels} for labels in own}


def _ordinals(stateful_set: Resource, count: int) -> Iterator[int]:
    """Yields the first pods' ordinals. OpenKruise skips `reserveOrdinals`, such as 1 or "3-5"."""
    spec = stateful_set.spec if workloads.is_custom(stateful_set) else {}
    reserved = (re.findall("[0-9]{1,9}", str(span)) for span in spec.get("reserveOrdinals", ()))
    spans = sorted((int(ends[0]), int(ends[-1])) for ends in reserved if ends)
    ordinal = dig(stateful_set.spec, "ordinals").get("start", 0)
    for _ in range(count):
        for first, last in spans:
            ordinal = last + 1 if first <= ordinal <= last else ordinal
        yield ordinal
        ordinal += 1


def _stateful_labels(name: str, index: int) -> dict[str, str]:
    return {_POD_NAME: f"{name}-{index}", "apps.kubernetes.io/pod-index": str(index)}


def has_only_known_pods(workload: Resource, inventory: Inventory) -> bool:
    """Returns whether the cluster has shown all of a workload's pods, so it needs no stand-in."""
    is_live = workload.origin is None and workload.ref.kind in inventory.listed
    return (is_live or IDLE in workload.body) and "Pod" not in inventory.forbidden


def _represents_owner(workload: Resource, owner: Ref, inventory: Inventory) -> bool:
    """Returns whether the workload's template serves for its top owner's stand-in."""
    resource = inventory.get(owner)
    return owner == workload.ref or resource is None or not workloads.has_template(resource)


def _synthetic_values(workload: Ref, ordinal: int) -> _SyntheticValues:
    """Returns a repeatable hash, name suffix and IP for a workload's pod. `ordinal` is 0 or 1."""
    digest = hashlib.sha256(str(workload).encode(errors="replace")).digest()
    letters = digest.hex().translate(_SPELLINGS[ordinal])
    # 240.0.0.0/4 is reserved, so no real pod has such an address.
    octets = (240 + digest[0] % 8 * 2, *digest[1:4])
    ip = ".".join(str(octet ^ ordinal) for octet in octets)
    return _SyntheticValues(ordinal, letters[:10], letters[10:15], ip)


def _synthetic_pod(workload: Resource, values: _SyntheticValues) -> Resource:
    """Returns a running, ready pod of the workload, as its controller would create it."""
    template = workloads.template(workload)
    metadata = {**dig(template, "metadata"), "namespace": workload.ref.namespace}
    metadata["uid"] = f"{values.revision}-{values.suffix}"
    spec = {"nodeName": f"node-{values.suffix}", **dig(template, "spec")}
    if workload.ref.kind != "Pod":
        kind, name, labels = _controller(workload, values)
        metadata["name"] = f"{name}-{values.suffix}"
        metadata["labels"] = {**workloads.pod_labels(workload), **labels}
        metadata["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    if workloads.as_written(workload.ref).kind == "StatefulSet":
        metadata["name"] = spec["hostname"] = labels[_POD_NAME]
        spec["subdomain"] = workload.spec.get("serviceName", "")
    status: Json = {
        "phase": "Running",
        "podIP": values.ip,
        "hostIP": values.ip,
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    return Resource.of({"kind": "Pod", "metadata": metadata, "spec": spec, "status": status})


def _controller(workload: Resource, values: _SyntheticValues) -> tuple[str, str, Labels]:
    """Returns the kind and name of a pod's direct controller, and the labels that it adds."""
    kind, _, name = workloads.as_written(workload.ref)
    ordinal, revision = values.ordinal, values.revision
    match kind:
        case "Deployment":
            return "ReplicaSet", f"{name}-{revision}", {"pod-template-hash": revision}
        case "DaemonSet":
            generation = {"pod-template-generation": str(ordinal + 1)}
            return kind, name, {"controller-revision-hash": revision, **generation}
        case "StatefulSet":
            *_, index = _ordinals(workload, ordinal + 1)
            hashed = {"controller-revision-hash": f"{name}-{revision}"}
            return kind, name, hashed | _stateful_labels(name, index)
        case "CronJob":
            job = f"{name}-{('29000000', '31111111')[ordinal]}"
            return "Job", job, _job_labels(job, dig(workload.spec, "jobTemplate", "spec"), values)
        case "Job":
            return kind, name, _job_labels(name, workload.spec, values)
        case _ if custom := kinds.CUSTOM_WORKLOADS.get(kind):
            own = f"{name}-{revision}" if custom.revisions else name
            return custom.revisions or kind, own, {custom.revision_label: revision}
        case _:
            return kind, name, {}


def _job_labels(name: str, spec: Json, values: _SyntheticValues) -> Labels:
    """Returns the labels that the Job controller adds to its pods."""
    own = (
        {} if spec.get("manualSelector") else {"job-name": name, "controller-uid": values.revision}
    )
    labels = own | {f"batch.kubernetes.io/{key}": value for key, value in own.items()}
    if spec.get("completionMode") == "Indexed":
        labels["batch.kubernetes.io/job-completion-index"] = str(values.ordinal)
    return labels
