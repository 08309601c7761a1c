"""Applications as a cluster holds them, and as `kubectl get --show-managed-fields` writes them.

Each has a Deployment, its ReplicaSet and pods, a Service, Endpoints and an EndpointSlice, with
the defaults, status and `managedFields` that Kubernetes adds.
"""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from sandbox.api import Object

_TIME = "2025-03-04T05:06:07Z"


def exported(objects: Sequence[Object], pods: int = 2) -> list[Object]:
    """Returns `workloads.applications` with all that a cluster adds to them."""
    services = {_key(each): each for each in objects if each["kind"] == "Service"}
    found: list[Object] = []
    for number, each in enumerate(objects):
        if each["kind"] == "Deployment":
            found += _application(each, services[_key(each)], number, pods)
        elif each["kind"] != "Service":
            found.append(_stored(each, "kubectl"))
    return found


def _application(
    deployment: Object, service: Object, number: int, replicas: int
) -> Iterator[Object]:
    metadata, spec = deployment["metadata"], deployment["spec"]
    counts = dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), replicas)
    surge = {"maxSurge": "25%", "maxUnavailable": "25%"}
    spec = spec | {
        "replicas": replicas,
        "progressDeadlineSeconds": 600,
        "revisionHistoryLimit": 10,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": surge},
    }
    status = counts | {"conditions": _conditions("Available", "Progressing")}
    yield (deployment := _stored(deployment | {"spec": spec, "status": status}, "kubectl"))

    hashed = {"pod-template-hash": _digest(metadata["name"])[:10]}
    template = spec["template"]
    template = template | {"metadata": _labelled(template["metadata"], hashed)}
    selector = {"matchLabels": spec["selector"]["matchLabels"] | hashed}
    name = f"{metadata['name']}-{hashed['pod-template-hash']}"
    replica_set = _child(deployment, "apps/v1", "ReplicaSet", name, template["metadata"]["labels"])
    replica_set["spec"] = {"replicas": replicas, "selector": selector, "template": template}
    yield (replica_set := _stored(replica_set | {"status": counts}, "kube-controller-manager"))

    pods = [_pod(replica_set, number * replicas + i) for i in range(replicas)]
    yield from pods
    yield from _served(service, pods, number)


def _pod(replica_set: Object, number: int) -> Object:
    template = replica_set["spec"]["template"]
    name = f"{replica_set['metadata']['name']}-{_digest(str(number))[:5]}"
    pod = _child(replica_set, "v1", "Pod", name, {})
    pod["metadata"] |= template["metadata"]
    pod["spec"] = template["spec"] | {
        "nodeName": f"node-{number % 200}",
        "serviceAccountName": "default",
        "tolerations": [
            {"key": f"node.kubernetes.io/{each}", "operator": "Exists", "effect": "NoExecute"}
            for each in ("not-ready", "unreachable")
        ],
    }
    pod["status"] = {
        "phase": "Running",
        "qosClass": "Burstable",
        "startTime": _TIME,
        "hostIP": f"192.168.0.{number % 200}",
        "podIP": _ip(10, number),
        "podIPs": [{"ip": _ip(10, number)}],
        "conditions": _conditions("Initialized", "Ready", "ContainersReady", "PodScheduled"),
        "containerStatuses": [
            {
                "name": each["name"],
                "image": each["image"],
                "containerID": f"containerd://{_digest(name + each['name'])}",
                "ready": True,
                "restartCount": 0,
                "state": {"running": {"startedAt": _TIME}},
            }
            for each in template["spec"]["containers"]
        ],
    }
    return _stored(pod, "kube-controller-manager")


def _served(service: Object, pods: Sequence[Object], number: int) -> Iterator[Object]:
    defaults = {"type": "ClusterIP", "clusterIP": _ip(11, number), "ipFamilies": ["IPv4"]}
    service = service | {"spec": service["spec"] | defaults, "status": {"loadBalancer": {}}}
    yield (service := _stored(service, "kubectl"))
    name, namespace, labels = (service["metadata"][key] for key in ("name", "namespace", "labels"))
    ports = [{"name": "web", "port": 9102, "protocol": "TCP"}]
    backends = {
        pod["status"]["podIP"]: {
            "nodeName": pod["spec"]["nodeName"],
            "targetRef": {"kind": "Pod"}
            | {key: pod["metadata"][key] for key in ("name", "namespace", "uid")},
        }
        for pod in pods
    }
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    subsets = [{"addresses": [{"ip": ip} | rest for ip, rest in backends.items()], "ports": ports}]
    endpoints = {"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": subsets}
    yield _stored(endpoints, "kube-controller-manager")
    labels = labels | {
        "kubernetes.io/service-name": name,
        "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
    }
    piece = _child(service, "discovery.k8s.io/v1", "EndpointSlice", f"{name}-x7k2p", labels)
    ready = {"conditions": {"ready": True, "serving": True, "terminating": False}}
    listed = [{"addresses": [ip]} | ready | rest for ip, rest in backends.items()]
    piece |= {"addressType": "IPv4", "endpoints": listed, "ports": ports}
    yield _stored(piece, "kube-controller-manager")


def _child(owner: Object, api_version: str, kind: str, name: str, labels: Object) -> Object:
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")} | {"controller": True}
    metadata = {"name": name, "namespace": owner["metadata"]["namespace"], "labels": labels}
    metadata["ownerReferences"] = [reference]
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def _stored(body: Object, manager: str) -> Object:
    uid = _digest(f"{body['kind']}/{_key(body)}")[:32]
    written = {key: value for key, value in body.items() if key not in ("apiVersion", "kind")}
    written["metadata"] = {"labels": body["metadata"].get("labels", {})}
    written.pop("status", None)
    entry = {"manager": manager, "operation": "Update", "time": _TIME, "fieldsType": "FieldsV1"}
    metadata = body["metadata"] | {
        "uid": str(uuid.UUID(uid)),
        "resourceVersion": str(int(uid[:6], 16)),
        "creationTimestamp": _TIME,
        "managedFields": [entry | {"apiVersion": body["apiVersion"], "fieldsV1": _fields(written)}],
    }
    return body | {"metadata": metadata}


def _fields(value: Any) -> Object:
    """Returns the set of a value's fields, as server-side apply writes it."""
    if isinstance(value, dict):
        return {f"f:{key}": _fields(each) for key, each in value.items()}
    named = value if isinstance(value, list) else ()
    return {
        f'k:{{"name":"{each["name"]}"}}': {".": {}} | _fields(each)
        for each in named
        if isinstance(each, dict) and "name" in each
    }


def _conditions(*types: str) -> list[Object]:
    return [{"type": each, "status": "True", "lastTransitionTime": _TIME} for each in types]


def _labelled(metadata: Object, labels: Object) -> Object:
    return metadata | {"labels": metadata["labels"] | labels}


def _key(body: Object) -> tuple[str, str]:
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]


def _ip(network: int, number: int) -> str:
    return f"{network}.{number >> 16}.{number >> 8 & 255}.{number & 255}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
