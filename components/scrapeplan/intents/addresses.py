"""An address in a spec: an IP or a host name, with or without a port."""

import ipaddress
import re
from typing import Annotated, Any, NamedTuple

from pydantic import PlainValidator, WithJsonSchema

from scrapeplan.inventory.istio.service_entries import canonical, ip_version
from scrapeplan.inventory.resources import as_text
from scrapeplan.parsing.validation import refuse

_PART = r"[a-z0-9_]([-a-z0-9_]{0,61}[a-z0-9])?"
# A last part of digits alone is a mistyped IP, which a resolver might read as octal.
_HOST_NAME = re.compile(rf"(?=.{{1,254}}$)({_PART}\.)*(?![0-9]+\.?$){_PART}\.?")
_WITH_PORT = re.compile(r"(?:\[(?P<ipv6>.*:.*)\]|(?P<other>[^:]*))(?::(?P<port>[0-9]{1,9}))?")


class SpecAddress(NamedTuple):
    host: str
    port: int | None = None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else self.host


def is_host(text: str) -> bool:
    """Returns whether this canonical text is an IP with no zone, or a host name."""
    return "%" not in text and bool(ip_version(text) or _HOST_NAME.fullmatch(text))


def forbidden_ip_class(host: str) -> str | None:
    """Returns the class of an IP that Kubernetes refuses in Endpoints, and otherwise None."""
    if not ip_version(host):
        return None
    ip = ipaddress.ip_address(host)
    first, second, third, *_ = ip.packed
    is_local_group = (
        (first, second, third) == (224, 0, 0)
        if ip.version == 4
        else (first, second % 16) == (255, 2)
    )
    ranges = {
        "the unspecified address": ip.is_unspecified,
        "a loopback address": ip.is_loopback,
        "a link-local address": ip.is_link_local,
        "a link-local multicast address": is_local_group,
    }
    return next((name for name, holds in ranges.items() if holds), None)


def parse_address(value: Any) -> SpecAddress:
    """Parses `host`, `host:port` or `[ipv6]:port`. Raises a validator's error for anything else."""
    text = as_text(value).strip()
    if isinstance(value, list | dict):
        raise refuse("must be text", 'Quote it, as in "[2001:db8::1]:9100".')
    if "/" in text:
        fix = "Give one host and port. The scheme and the path belong in `endpoints`."
        raise refuse(f'"{text}" is a URL or a range, not an address', fix)
    parts = _WITH_PORT.fullmatch(text)
    host = canonical(parts["ipv6"] or parts["other"] if parts else text)
    if not is_host(host):
        fix = 'Write it as 192.0.2.1, db.example.com:9187 or "[2001:db8::1]:9100".'
        raise refuse(f'"{text}" is neither an IP nor a host name', fix)
    port = int(parts["port"]) if parts and parts["port"] else None
    if port is not None and not 1 <= port <= 65535:
        raise refuse(f"{port} is not a port number", "Use a number from 1 to 65535.")
    return SpecAddress(host, port)


AddressField = Annotated[Any, PlainValidator(parse_address), WithJsonSchema({"type": "string"})]
