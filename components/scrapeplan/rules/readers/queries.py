"""What all readers' queries have in common: a template to fill in, and a server to ask."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import names
from scrapeplan.inventory.readers import Reader, text_at, values_at
from scrapeplan.inventory.resources import Ref, as_text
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

    def bind(self, reader: Reader, address: str) -> Reader | None:
        """Returns the reader with the servers that it asks, or None if it asks none of them."""
        host = _host(address)
        if servers := self._servers_at(address):
            return replace(reader, servers=servers)
        if service_hosts.parse_service_host(host, 0, ""):
            # Thanos Query asks every server. With no server in the input, any Service may be it.
            return replace(reader, is_server_known=not self._servers or "thanos" in host)
        if not address:
            return reader
        written = (values_at(server.spec, "remoteWrite.url") for server in self._servers)
        receivers = {_host(as_text(url)) for urls in written for _, url in urls}
        is_possible = ANY in host or host in receivers
        return replace(reader, is_server_known=False) if is_possible else None

    def _find_servers_at(self, address: str) -> frozenset[Ref]:
        """Returns the servers that have this URL, inside the cluster or as their `externalUrl`."""
        url = address.rstrip("/")
        return frozenset(
            server.ref
            for server in (self._servers if url else ())
            # A bare name works from the server's own namespace. The input may lack the controller.
            if server is server_urls.server_at(url, "", server.ref.namespace, self._inventory)
            or url == text_at(server.spec, "externalUrl").rstrip("/")
        )


def _host(url: str) -> str:
    match = _HOST.match(url)
    return match[1] if match else ""
