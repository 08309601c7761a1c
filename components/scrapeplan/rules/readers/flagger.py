"""Flagger's built-in metrics, and the flags of its controller that choose them.

It follows fluxcd/flagger v1.44: pkg/metrics/observers/ and pkg/controller/scheduler_metrics.go.
"""

from collections.abc import Iterator, Mapping

from scrapeplan.inventory.index import Inventory
from scrapeplan.targets import metrics_flags

BUILT_IN_METRICS = ("request-success-rate", "request-duration")

_OF_PODS = 'kubernetes_namespace="{{namespace}}",kubernetes_pod_name=~"{{target}}-.+"'
_ENVOY = "envoy_cluster_upstream_rq", "envoy_cluster_upstream_rq_time_bucket"
_HTTP = "http_request_duration_seconds_count", "http_request_duration_seconds_bucket"
_TRAEFIK = "traefik_service_request_duration_seconds_bucket"
# For each provider: the series behind each built-in metric, then the labels that pick a workload.
_SERIES = {
    "apisix": ("apisix_http_status", "apisix_http_latency_bucket", ""),
    "appmesh": (*_ENVOY, _OF_PODS),
    "contour": (*_ENVOY, ""),
    "gatewayapi": (*_HTTP, _OF_PODS),
    "gloo": (*_ENVOY, ""),
    "istio": (
        "istio_requests_total",
        "istio_request_duration_milliseconds_bucket",
        'destination_workload_namespace="{{namespace}}",destination_workload="{{target}}"',
    ),
    "knative": (*_ENVOY, ""),
    "kubernetes": (*_HTTP, _OF_PODS),
    "kuma": (*_ENVOY, ""),
    "linkerd": (
        "response_total",
        "response_latency_ms_bucket",
        'namespace="{{namespace}}",deployment="{{target}}"',
    ),
    "nginx": (
        "nginx_ingress_controller_requests",
        "nginx_ingress_controller_response_duration_seconds_sum",
        'namespace="{{namespace}}",ingress="{{ingress}}"',
    ),
    "osm": ("osm_request_total", "osm_request_duration_ms_bucket", ""),
    "skipper": (
        "skipper_response_duration_seconds_bucket",
        "skipper_serve_route_duration_seconds_sum",
        "",
    ),
    "traefik": (_TRAEFIK, _TRAEFIK, ""),
}


def controller_flags(inventory: Inventory) -> Mapping[str, str]:
    """Returns the flags of Flagger's controller, or {} unless the input has exactly one."""
    all_flags = (
        dict(metrics_flags.flags_of(container))
        for workload in inventory.of_kind("Deployment")
        for container in metrics_flags.containers(workload)
        if "flagger" in f"{container.get('name')} {container.get('image')}"
    )
    controllers = [flags for flags in all_flags if "metrics-server" in flags]
    return {"mesh-provider": "istio"} | controllers[0] if len(controllers) == 1 else {}


def selectors(metric: str, provider: str) -> Iterator[str]:
    """Yields the selector that a built-in metric needs, or every provider's if none is known."""
    own = _SERIES.get(provider.partition(":")[0], _SERIES["istio"])
    for *series, labels in [own] if provider else dict.fromkeys(_SERIES.values()):
        yield f"{series[BUILT_IN_METRICS.index(metric)]}{{{labels}}}"
