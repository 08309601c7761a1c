"""Azure Monitor's ServiceMonitor and PodMonitor, of the group `azmonitoring.coreos.com`.

They have the operator's schemas. The add-on runs a target allocator that selects all of them, and
none of the operator's own.
"""

from scrapeplan.inventory import shapes
from scrapeplan.inventory.resources import Json, Ref, Resource
from scrapeplan.inventory.scrapers import records
from scrapeplan.inventory.scrapers.records import OtherMonitor

# Each kind, with the operator's kind that it copies.
MONITORS = {f"Azure{kind}": kind for kind in ("PodMonitor", "ServiceMonitor")}
SERVER = records.implied_server(
    Ref("ManagedPrometheus", "", "azure"),
    tuple(MONITORS),
    {"serviceDiscoveryRole": "EndpointSlice"},
)


def conformed(body: Json) -> Json:
    """Returns the checked spec. Raises ShapeError."""
    spec: Json = shapes.conform(body, MONITORS[body["kind"]]).get("spec", {})
    return spec


def monitor(resource: Resource) -> OtherMonitor:
    """Returns an Azure monitor, read as the operator's kind that it copies."""
    return records.monitor_like(MONITORS[resource.ref.kind], resource.spec, resource)
