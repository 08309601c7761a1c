"""Small manifests of the scrapers other than Prometheus."""

from tests.builders import manifest

VM = "operator.victoriametrics.com/v1beta1"


def collector(name="otel", namespace="monitoring", spec=None, **prometheus_cr):
    """Selects only what its arguments say."""
    allocator = {"enabled": True, "prometheusCR": {"enabled": True} | prometheus_cr}
    spec = {"targetAllocator": allocator} | (spec or {})
    return manifest(
        "opentelemetry.io/v1beta1", "OpenTelemetryCollector", name, namespace, spec=spec
    )


def allocator(name="otel", namespace="monitoring", **prometheus_cr):
    spec = {"prometheusCR": {"enabled": True} | prometheus_cr}
    return manifest("opentelemetry.io/v1alpha1", "TargetAllocator", name, namespace, spec=spec)


def vmagent(name="vm", namespace="monitoring", **spec):
    return manifest(VM, "VMAgent", name, namespace, spec=spec)


def service_scrape(name="web", labels=None, spec=None, **endpoint):
    endpoints = [{"port": "metrics"} | endpoint]
    spec = {"selector": {"matchLabels": {"app": "web"}}, "endpoints": endpoints} | (spec or {})
    return manifest(VM, "VMServiceScrape", name, labels=labels, spec=spec)


def pod_scrape(name="web", **endpoint):
    endpoints = [endpoint or {"port": "metrics"}]
    spec = {"selector": {"matchLabels": {"app": "web"}}, "podMetricsEndpoints": endpoints}
    return manifest(VM, "VMPodScrape", name, spec=spec)


def pod_monitoring(name="web", namespace="shop", spec=None, **endpoint):
    """With no namespace, a ClusterPodMonitoring."""
    endpoints = [{"port": "metrics", "interval": "30s"} | endpoint]
    spec = {"selector": {"matchLabels": {"app": "web"}}, "endpoints": endpoints} | (spec or {})
    kind = "PodMonitoring" if namespace else "ClusterPodMonitoring"
    return manifest("monitoring.googleapis.com/v1", kind, name, namespace, spec=spec)


def of_azure(monitor):
    return monitor | {"apiVersion": "azmonitoring.coreos.com/v1"}


def with_metadata(body, **fields):
    return body | {"metadata": body["metadata"] | fields}
