"""Node objects with no machine behind them."""

from ipaddress import IPv4Network

from sandbox.api import Api, Object

NAMES = ("node-a", "node-b")
# Half of the range that RFC 2544 keeps for benchmarks; pods have the other half.
NETWORK = IPv4Network("198.19.0.0/16")


def address_of(api: Api, name: str) -> str:
    """Give a node's address, after creating the node or its address if there is none."""
    node = api.find(f"/api/v1/nodes/{name}")
    if node and (address := _internal_address(node)):
        return address
    taken = {_internal_address(other) for other in api.items("/api/v1/nodes")}
    address = next(str(host) for host in NETWORK.hosts() if str(host) not in taken)
    status = {
        "addresses": [
            {"type": "InternalIP", "address": address},
            {"type": "Hostname", "address": name},
        ],
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    if node:
        api.request("PATCH", f"/api/v1/nodes/{name}/status", {"status": status})
    else:
        labels = {
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "topology.kubernetes.io/zone": f"zone-{name.removeprefix('node-')}",
        }
        metadata = {"name": name, "labels": labels}
        api.request("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})
    return address


def required_by(pod: Object) -> str | None:
    """The node that a pod names, itself or through the affinity that a DaemonSet gives it."""
    if name := pod["spec"].get("nodeName"):
        return str(name)
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    for term in required.get("nodeSelectorTerms", []):
        for field in term.get("matchFields", []):
            if field["operator"] == "In":
                return str(field["values"][0])
    return None


def _internal_address(node: Object) -> str | None:
    addresses = node["status"].get("addresses", [])
    return next((entry["address"] for entry in addresses if entry["type"] == "InternalIP"), None)
