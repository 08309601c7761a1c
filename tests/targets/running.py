"""Objects as a cluster would give them, for the tests of this folder."""

import copy
from dataclasses import replace

from scrapeplan.inventory import kinds
from scrapeplan.targets.engine import predict
from tests import builders


def pod_of(deployment, n=1, **status):
    name, template = deployment["metadata"]["name"], copy.deepcopy(deployment["spec"]["template"])
    labels = template["metadata"]["labels"] | {"pod-template-hash": "abc"}
    status = {"phase": "Running", "podIP": f"10.0.0.{n}", "hostIP": f"10.1.0.{n}"} | status
    annotations = template["metadata"].get("annotations")
    pod = builders.manifest("v1", "Pod", f"{name}-abc-{n}", "shop", labels, annotations)
    owner = {"kind": "ReplicaSet", "name": f"{name}-abc", "controller": True}
    pod["metadata"]["ownerReferences"] = [owner]
    return pod | {"spec": template["spec"], "status": status}


def endpoints_of(name, *pods, port=9102):
    addresses = [
        {
            "ip": each["status"]["podIP"],
            "targetRef": {"kind": "Pod", "namespace": "shop", "name": each["metadata"]["name"]},
        }
        for each in pods
    ]
    subset = {"addresses": addresses, "ports": [{"name": "metrics", "port": port}]}
    return builders.manifest("v1", "Endpoints", name, subsets=[subset])


def cluster(*objects, **facts):
    inventory = builders.inventory(*objects)
    live = {ref: replace(each, origin=None) for ref, each in inventory.objects.items()}
    listed = frozenset(kinds.KINDS) - {"Secret", "ConfigMap"} - facts.get("forbidden", set())
    return replace(inventory, objects=live, listed=listed, **facts)


def monitor(*relabelings, name="web", **spec):
    endpoint = {"port": "metrics", "relabelings": list(relabelings)}
    return builders.service_monitor(name, endpoints=[endpoint], **spec)


def outcome(*objects):
    (only,) = predict(builders.inventory(*objects)).outcomes
    return only


def urls(inventory):
    return [each.url for each in predict(inventory).targets]
