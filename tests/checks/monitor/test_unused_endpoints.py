from tests.builders import rows, service, service_monitor
from tests.checks.worlds import said
from tests.inventory.kubernetes.refusals import endpoint_slice, endpoints, named

IP = "192.0.2.7"
HEAD = "monitor/unused-endpoints servicemonitor/shop/web: the Service shop/web has no endpoints: "
LABEL = "Give it the label `kubernetes.io/service-name: web`."


def slice_of(name):
    return endpoint_slice(IP, labels=name and {"kubernetes.io/service-name": name})


@rows(
    "written, role, expected",
    right=(slice_of("web"), "EndpointSlice", None),
    no_label=(
        slice_of(None),
        "EndpointSlice",
        f"endpointslice/shop/web has no label kubernetes.io/service-name | {LABEL}",
    ),
    misspelt_label=(
        slice_of("wbe"),
        "EndpointSlice",
        f'endpointslice/shop/web belongs to a Service named "wbe" | {LABEL}',
    ),
    other_role=(
        slice_of("web"),
        "Endpoints",
        "endpointslice/shop/web is a slice, and Prometheus reads Endpoints | "
        "Set `serviceDiscoveryRole: EndpointSlice` on the monitor, or write Endpoints.",
    ),
    misnamed=(
        named("web-endpoints", endpoints(IP)),
        "Endpoints",
        'endpoints/shop/web-endpoints belongs to a Service named "web-endpoints" | Name it "web".',
    ),
    unrelated=(named("database", endpoints(IP)), "Endpoints", None),
)
def test_endpoints_that_miss_their_service(written, role, expected):
    found = said(service(selector=None), written, service_monitor(serviceDiscoveryRole=role))
    assert found == ([HEAD + expected] if expected else [])
