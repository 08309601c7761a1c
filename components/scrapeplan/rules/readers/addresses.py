"""Which servers of the input answer at the address that a reader asks."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from scrapeplan.inventory import kinds
from scrapeplan.inventory.dotted_fields import text_at, values_at
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.readers import Reader
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.rules.series import server_urls
from scrapeplan.targets import service_hosts

_SERVICE_SUFFIX = re.compile(r"\.svc(?:\.cluster\.local\.?)?(?=[:/]|$)")
_HOST = re.compile(r"(?:\w+://)?(?:[^/]*@)?([^:/?]*)")


class Addresses:
    """Tells which servers of an inventory answer at a reader's address."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self._servers = inventory, inventory.of_kind(*kinds.SERVERS)
        self._servers_at = cache(self._find_servers_at)

    def with_servers(self, reader: Reader) -> Reader:
        """Returns the reader with the servers that it asks, as far as the input tells."""
        if servers := self._servers_at(reader.address):
            return replace(reader, servers=servers)
        host = _host(reader.address)
        is_service = service_hosts.parse_service_host(host, 0, "")
        # Thanos Query asks every server. With no server in the input, any Service may be it.
        asks_all = not reader.address or (is_service and (not self._servers or "thanos" in host))
        # Any other host may lead to a server too, by a proxy or a remote write that we do not see.
        return reader if asks_all else replace(reader, is_fully_known=False)

    def _find_servers_at(self, address: str) -> frozenset[Ref]:
        """Returns the servers at a URL: by a Service, an Ingress or their `externalUrl`."""
        if not address:
            return frozenset()
        # A bare name works from the server's own namespace. The input may lack the controller.
        return frozenset(
            server.ref
            for server in self._servers
            for url in (address, *self._behind_ingresses(_host(address), server))
            if server is server_urls.server_at(url, "", server.ref.namespace, self._inventory)
            or _without_scheme(url) == _without_scheme(text_at(server.spec, "externalUrl"))
        )

    def _behind_ingresses(self, host: str, server: Resource) -> Iterator[str]:
        """Yields the URLs that the server would have at the Services behind a host's Ingresses."""
        namespace, prefix = server.ref.namespace, text_at(server.spec, "routePrefix").strip("/")
        for ingress in self._inventory.of_kind("Ingress", namespace=namespace):
            for _, rule in values_at(ingress.spec, "rules"):
                backends = {
                    text_at(path, "backend.service.name")
                    for _, path in values_at(rule, "http.paths")
                }
                # With several backends, the host may serve several servers under their paths.
                if text_at(rule, "host") == host and len(backends) == 1:
                    service = self._inventory.get(Ref("Service", namespace, name := backends.pop()))
                    ports = values_at(service.spec, "ports.port") if service else [((), 9090)]
                    yield from (f"http://{name}:{port}/{prefix}" for _, port in ports)


def are_same(first: str, second: str) -> bool:
    """Returns whether two URLs differ at most in a last slash, or in a Service's DNS suffix."""
    return _SERVICE_SUFFIX.sub("", first).rstrip("/") == _SERVICE_SUFFIX.sub("", second).rstrip("/")


def lacks_namespace(url: str) -> bool:
    """Returns whether a URL's host is a Service's bare name."""
    return bool(url) and "." not in _host(url)


def _without_scheme(url: str) -> str:
    return url.rpartition("://")[2].rstrip("/")


def _host(url: str) -> str:
    match = _HOST.match(url)
    return match[1] if match else ""
