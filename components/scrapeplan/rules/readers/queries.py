"""What all readers' queries have in common: a template to fill in, and a server to ask."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import names
from scrapeplan.inventory.readers import Reader, text_at, values_at
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.rules.series import server_urls
from scrapeplan.targets import service_hosts

# Stands for a value that is not known. Like any Grafana variable, it matches anything.
ANY = "${value}"

# `{{ args.name }}` and `{{.window}}`, or prometheus-adapter's `<<.Series>>`.
_PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}|<<([^<>]*)>>")
_HOST = re.compile(r"(?:\w+://)?(?:[^/]*@)?([^:/?]*)")


def filled_in(template: str, values: Mapping[str, str]) -> str:
    """Returns the template with its value, or else `ANY`, in place of each placeholder."""
    text = _PLACEHOLDER.sub(
        lambda match: values.get((match[1] or match[2] or "").strip(" -."), ANY), template
    )
    return text.replace(names.UNKNOWN, ANY)


def all_of(queries: Iterable[str]) -> str:
    """Returns a query that has no answer if one of these has none. A query may end in a comment."""
    return " and on () ".join(f"({query}\n)" for query in queries if query)


class Addresses:
    """Tells which servers of an inventory answer at a reader's address."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self._servers = inventory, inventory.of_kind(*kinds.SERVERS)
        self._servers_at = cache(self._find_servers_at)

    def bind(self, reader: Reader, address: str) -> Reader:
        """Returns the reader with the servers that it asks, as far as the input tells."""
        if servers := self._servers_at(address):
            return replace(reader, servers=servers)
        host = _host(address)
        is_service = service_hosts.parse_service_host(host, 0, "")
        # Thanos Query asks every server. With no server in the input, any Service may be it.
        asks_all = not address or (is_service and (not self._servers or "thanos" in host))
        # Any other host may lead to a server too, by a route or a remote write that we do not see.
        return reader if asks_all else replace(reader, is_server_known=False)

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


def _without_scheme(url: str) -> str:
    return url.rpartition("://")[2].rstrip("/")


def _host(url: str) -> str:
    match = _HOST.match(url)
    return match[1] if match else ""
