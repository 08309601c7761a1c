"""Which releases of Istio and prometheus-operator run, going by their Deployments' images."""

import re
from dataclasses import replace

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import dig

Release = tuple[int, int]

_IMAGE = re.compile(r"(?:.*/)?([^/:]+):v?([0-9]{1,4})\.([0-9]{1,4})(?![0-9])[^/]*")
# `DefaultPrometheusVersion` of each minor release of the operator. Later ones deploy a Prometheus
# that is predicted as the newest is.
_DEFAULT_PROMETHEUS = {
    50: "2.29",
    51: "2.30",
    52: "2.31",
    53: "2.32",
    54: "2.32",
    55: "2.33",
    56: "2.35",
    57: "2.36",
    58: "2.37",
    59: "2.38",
    60: "2.39",
    61: "2.40",
    62: "2.41",
    63: "2.42",
    64: "2.43",
    65: "2.43",
    66: "2.44",
    67: "2.45",
    68: "2.47",
    69: "2.47",
    70: "2.48",
    71: "2.48",
    72: "2.50",
    73: "2.51",
    74: "2.52",
    75: "2.53",
    76: "2.54",
    77: "2.54",
    78: "2.55",
    79: "3.0",
    80: "3.1",
    81: "3.2",
    82: "3.2",
    83: "3.4",
    84: "3.4",
    85: "3.5",
    86: "3.6",
    87: "3.7",
    88: "3.9",
    89: "3.9",
    90: "3.10",
}


def newest_image_version(image_name: str, *inventories: Inventory) -> Release | None:
    """Returns an image's highest (major, minor) tag in the first inventory that deploys it."""
    for inventory in inventories:
        images = (
            _IMAGE.fullmatch(container.get("image", ""))
            for deployment in inventory.of_kind("Deployment")
            for container in dig(workloads.template(deployment), "spec").get("containers", ())
        )
        tags = [
            (int(image[2]), int(image[3])) for image in images if image and image[1] == image_name
        ]
        if tags:
            return max(tags)
    return None


def with_default_versions(inventory: Inventory, live: Inventory | None) -> Inventory:
    """Returns the inventory with the `spec.version` that an older operator assumes for a server."""
    unversioned = [
        server for server in inventory.of_kind(*kinds.SERVERS) if not server.spec.get("version")
    ]
    operator = (
        newest_image_version("prometheus-operator", inventory, live or Inventory())
        if unversioned
        else None
    )
    if operator is None or operator > (0, max(_DEFAULT_PROMETHEUS)):
        return inventory
    minor = max(operator[1], min(_DEFAULT_PROMETHEUS))
    default = {"version": f"v{_DEFAULT_PROMETHEUS[minor]}.0"}
    return inventory.changed(
        replace(server, body=server.body | {"spec": server.spec | default})
        for server in unversioned
    )
