"""What is asked for: a `kubernetes://` URL, a ServiceEntry's host, or an IP."""

import re
from dataclasses import dataclass
from typing import Literal

from scrapeplan.errors import InputError
from scrapeplan.intents.values import DNS_LABEL
from scrapeplan.inventory.istio.service_entries import canonical, ip_version
from scrapeplan.inventory.resources import Labels

DOMAIN = "cluster.local"

_NAME = rf"{DNS_LABEL}(\.{DNS_LABEL})*"
_PORT = r"(:(?P<port>[-a-z0-9_.]+))?"
_SERVICE = rf"(?P<name>{DNS_LABEL})(\.(?P<namespace>{DNS_LABEL})(\.{_NAME})?\.?)?{_PORT}"
_URLS = (
    rf"kubernetes:///{_SERVICE}",
    rf"kubernetes://(?P<namespace>{DNS_LABEL})/(?P<name>{DNS_LABEL}){_PORT}",
    rf"kubernetes://{_SERVICE}/?",
)
_HOSTS = (
    rf"(?P<name>(\*\.)?[-a-z0-9_]+(\.[-a-z0-9_]+)*)\.?{_PORT}",
    rf"\[(?P<name>[0-9a-f:.]+)\]{_PORT}",
    r"(?P<name>[0-9a-f:.]+)",
)
_FORMS = (
    "Give kubernetes:///SERVICE.NAMESPACE, kubernetes://NAMESPACE/SERVICE, "
    "a ServiceEntry's host or an IP, each with or without :PORT."
)


@dataclass(frozen=True, slots=True)
class Query:
    kind: Literal["service", "host", "ip"]
    name: str
    port: int | str | None
    # None means every namespace. A query for a Service always names a namespace.
    namespace: str | None
    labels: Labels
    cluster_domain: str
    trust_domain: str


def parse(
    target: str,
    namespace: str | None = None,
    labels: Labels | None = None,
    cluster_domain: str = DOMAIN,
    trust_domain: str = DOMAIN,
    default_namespace: str = "default",
) -> Query:
    """Returns the query for a `kubernetes://` URL, a host or an IP. Raises InputError otherwise."""
    if namespace is not None and not re.fullmatch(DNS_LABEL, namespace):
        raise InputError(f'"{namespace}" is not a namespace name.')
    for domain in (cluster_domain, trust_domain):
        if not re.fullmatch(_NAME, domain):
            raise InputError(f'"{domain}" is not a domain. Give one such as {DOMAIN}.')
    text = target.strip().lower()
    is_url = "://" in text
    matches = (re.fullmatch(form, text) for form in (_URLS if is_url else _HOSTS))
    match = next(filter(None, matches), None)
    is_ip = not is_url and match and ip_version(match["name"])
    # No host has a colon in it, or digits alone.
    if not match or (not is_url and not is_ip and re.search(r":|^[0-9.]+$", match["name"])):
        raise InputError(f'"{target}" cannot be resolved. {_FORMS}')
    port = _port(match.groupdict().get("port"), target)
    if is_ip and isinstance(port, str):
        raise InputError(f'"{target}": the port of an IP must be a number.')
    if labels and (is_url or is_ip):
        raise InputError("Labels choose among a ServiceEntry's backends. Give a host, or no label.")
    kind: Literal["service", "host", "ip"] = "ip" if is_ip else "host"
    if is_url:
        kind, namespace = "service", match["namespace"] or namespace or default_namespace
    return Query(
        kind,
        canonical(match["name"]),
        port,
        namespace,
        dict(labels or {}),
        cluster_domain,
        trust_domain,
    )


def _port(text: str | None, target: str) -> int | str | None:
    """Returns a port as a name or a number. Raises InputError for a number out of range."""
    if text is None or not text.isdigit():
        return text
    if len(text) > 5 or not 0 < int(text) < 65536:
        raise InputError(f'"{target}": a port is a name, or a number from 1 to 65535.')
    return int(text)
