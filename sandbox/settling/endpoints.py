"""What the Endpoints and EndpointSlice controllers still have to do."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sandbox.api import Object
from sandbox.pods import states


class Backend(NamedTuple):
    address: str
    ready: bool
    port_name: str
    port: int


def outstanding(cluster: Mapping[str, list[Object]]) -> Iterator[str]:
    pods_in = defaultdict(list)
    for pod in cluster["Pod"]:
        serves = not states.is_finished(pod) and "deletionTimestamp" not in pod["metadata"]
        if serves and pod["status"].get("podIP"):
            pods_in[pod["metadata"]["namespace"]].append(pod)
    slices_of = defaultdict(list)
    for item in cluster["EndpointSlice"]:
        service_name = item["metadata"].get("labels", {}).get("kubernetes.io/service-name")
        slices_of[item["metadata"]["namespace"], service_name].append(item)
    endpoints_of = {_key(item): item for item in cluster["Endpoints"]}

    for service in cluster["Service"]:
        namespace, name = key = _key(service)
        spec, endpoints = service["spec"], endpoints_of.get(key)
        if spec["type"] == "ExternalName" or "deletionTimestamp" in service["metadata"]:
            continue
        if spec.get("selector"):
            wanted = _selected(spec, pods_in[namespace])
            if endpoints is None or not (_is_cut(endpoints) or _in_endpoints(endpoints) == wanted):
                yield f"the Endpoints of Service {namespace}/{name} are behind"
            if not slices_of[key] or _in_slices(slices_of[key]) != wanted:
                yield f"the EndpointSlices of Service {namespace}/{name} are behind"
        elif endpoints and _is_mirrored(endpoints):
            unmirrored = _in_endpoints(endpoints) - _in_slices(slices_of[key])
            if unmirrored:
                yield f"the Endpoints of Service {namespace}/{name} are not mirrored yet"


def _key(item: Object) -> tuple[str, str]:
    return item["metadata"]["namespace"], item["metadata"]["name"]


def _is_cut(endpoints: Object) -> bool:
    return "endpoints.kubernetes.io/over-capacity" in endpoints["metadata"].get("annotations", {})


def _is_mirrored(endpoints: Object) -> bool:
    labels = endpoints["metadata"].get("labels", {})
    return bool(labels.get("endpointslice.kubernetes.io/skip-mirror") != "true")


def _selected(spec: Object, pods: list[Object]) -> set[Backend]:
    return {
        Backend(
            pod["status"]["podIP"],
            states.is_ready(pod) or spec.get("publishNotReadyAddresses", False),
            port.get("name", ""),
            number,
        )
        for pod in pods
        if spec["selector"].items() <= pod["metadata"].get("labels", {}).items()
        for port in spec.get("ports", [])
        if (number := _target_port(port, pod))
    }


def _target_port(port: Object, pod: Object) -> int | None:
    if isinstance(port["targetPort"], int):
        return port["targetPort"]
    sidecars = [
        container
        for container in pod["spec"].get("initContainers", [])
        if container.get("restartPolicy") == "Always"
    ]
    for container in [*pod["spec"]["containers"], *sidecars]:
        for declared in container.get("ports", []):
            if (declared.get("name"), declared["protocol"]) == (
                port["targetPort"],
                port["protocol"],
            ):
                return int(declared["containerPort"])
    return None


def _in_endpoints(endpoints: Object) -> set[Backend]:
    return {
        Backend(address["ip"], field == "addresses", port.get("name", ""), port["port"])
        for subset in endpoints.get("subsets", [])
        for field in ("addresses", "notReadyAddresses")
        for address in subset.get(field, [])
        for port in subset.get("ports", [])
    }


def _in_slices(slices: list[Object]) -> set[Backend]:
    return {
        Backend(address, endpoint["conditions"].get("ready", True), port["name"], port.get("port"))
        for item in slices
        for endpoint in item.get("endpoints") or []
        if not endpoint["conditions"].get("terminating")
        for address in endpoint["addresses"]
        for port in item.get("ports") or []
    }
