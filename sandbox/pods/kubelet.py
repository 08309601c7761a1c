"""Watches pods and brings each to its state. Run as a module, with the server and the folder."""

import sys
import time
from collections import Counter
from datetime import UTC, datetime
from ipaddress import IPv4Network
from pathlib import Path

from sandbox.api import Api, ApiError, Object
from sandbox.pods import nodes, states

# Half of the range that RFC 2544 keeps for benchmarks; nodes have the other half.
NETWORK = IPv4Network("198.18.0.0/16")
RETRY_SECONDS = 0.2


class Kubelet:
    def __init__(self, api: Api) -> None:
        self._api = api
        taken = {pod["status"].get("podIP") for pod in api.items("/api/v1/pods")}
        self._free_addresses = (str(host) for host in NETWORK.hosts() if str(host) not in taken)
        self._placed: Counter[str | None] = Counter()
        self._node_addresses: dict[str, str] = {}

    def follow(self) -> None:
        for event in self._api.watch("/api/v1/pods"):
            if event["type"] not in ("ADDED", "MODIFIED"):
                continue
            try:
                self._advance(event["object"])
            except ApiError as error:
                # After a refusal the pod has changed or gone, and another event says so. After
                # anything else none may come, so the watch has to start over.
                if error.status not in (404, 409, 422):
                    raise
                print(error, flush=True)

    def _advance(self, pod: Object) -> None:
        """Take one step. The change comes back as an event, which brings the next."""
        metadata = pod["metadata"]
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        if "deletionTimestamp" in metadata:
            if metadata.get("deletionGracePeriodSeconds"):
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                self._api.request("DELETE", path, options)
        elif "nodeName" not in pod["spec"]:
            binding = {
                "metadata": {"name": metadata["name"], "uid": metadata["uid"]},
                "target": {"kind": "Node", "name": nodes.required_by(pod) or self._next_node(pod)},
            }
            self._api.request("POST", f"{path}/binding", binding)
        elif states.wanted(pod) in states.PHASES and not states.is_reached(pod):
            # The version keeps a stale event from giving the pod a second address.
            version = {"resourceVersion": metadata["resourceVersion"]}
            patch = {"metadata": version, "status": self._status(pod)}
            self._api.request("PATCH", f"{path}/status", patch)

    def _next_node(self, pod: Object) -> str:
        # Replicas take turns, so that two on the host network get different addresses.
        owner = states.controller_of(pod).get("uid")
        turn = self._placed[owner]
        self._placed[owner] += 1
        return nodes.NAMES[turn % len(nodes.NAMES)]

    def _status(self, pod: Object) -> Object:
        node = pod["spec"]["nodeName"]
        if node not in self._node_addresses:
            self._node_addresses[node] = nodes.address_of(self._api, node)
        host_ip = self._node_addresses[node]
        if pod["spec"].get("hostNetwork"):
            pod_ip = host_ip
        else:
            pod_ip = pod["status"].get("podIP") or next(self._free_addresses)
        return states.status(pod, pod_ip, host_ip, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))


def main(server: str, folder: str) -> None:
    kubelet = None
    while True:
        try:
            # A server that has just started may refuse the very first request.
            kubelet = kubelet or Kubelet(Api(server, Path(folder)))
            kubelet.follow()
        except ApiError as error:
            print(error, flush=True)
        time.sleep(RETRY_SECONDS)


if __name__ == "__main__":
    main(*sys.argv[1:])
