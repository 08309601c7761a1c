"""Which Prometheus or PrometheusAgent of the input answers at a URL."""

from urllib.parse import urlsplit

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors, workloads
from scrapeplan.inventory.operator import stateful_sets
from scrapeplan.inventory.resources import Resource, as_mapping, as_text, dig
from scrapeplan.targets import service_hosts
from scrapeplan.targets.service_hosts import ServiceAddress

_WEB_PORT = 9090
# The headless Service that the operator makes for all the servers of one kind in a namespace.
_OPERATED = {"Prometheus": "prometheus-operated", "PrometheusAgent": "prometheus-agent-operated"}


def server_at(url: str, api_path: str, namespace: str, inventory: Inventory) -> Resource | None:
    """Returns the one server that serves `api_path` at the URL, for a client in this namespace.

    It returns None if the URL leads elsewhere, or to a Service in front of several servers.
    """
    try:
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return None
    address = service_hosts.parse_service_host(parts.hostname or "", port, namespace)
    if address is None or not address.is_local:
        return None
    neighbours = inventory.of_kind(*kinds.SERVERS, namespace=address.service.namespace)
    servers = [server for server in neighbours if _is_behind(server, address, inventory)]
    if len(servers) != 1:
        return None
    spec = servers[0].spec
    scheme = "https" if as_mapping(spec.get("web")).get("tlsConfig") else "http"
    path = f"/{as_text(spec.get('routePrefix')).strip('/')}".rstrip("/") + api_path
    is_served = (parts.scheme, parts.path.rstrip("/")) == (scheme, path)
    return servers[0] if is_served and not spec.get("listenLocal") else None


def _is_behind(server: Resource, address: ServiceAddress, inventory: Inventory) -> bool:
    """Returns whether connections to the address may arrive at the server's web port."""
    stateful_set = stateful_sets.stateful_set(server)
    if stateful_set is None:
        return False
    if address.hostname and address.hostname.rpartition("-")[0] != stateful_set.ref.name:
        return False
    if address.service.name == _OPERATED[server.ref.kind]:
        return address.port == _WEB_PORT and not server.spec.get("serviceName")
    service = inventory.get(address.service)
    if service is None or not service.spec.get("selector"):
        return False
    labels = dig(workloads.template(stateful_set), "metadata", "labels")
    if not selectors.matches({"matchLabels": service.spec["selector"]}, labels):
        return False
    if service.spec.get("clusterIP") == "None":
        return address.port == _WEB_PORT
    web_port = (_WEB_PORT, server.spec.get("portName") or "web")
    return any(
        port["port"] == address.port and port.get("targetPort", port["port"]) in web_port
        for port in service.spec.get("ports", ())
    )
