"""A target's URL, spelled as Go spells it."""

from collections.abc import Mapping, Sequence
from functools import cache
from urllib.parse import quote, quote_plus

from scrapeplan.inventory.resources import Labels

_PARAM = "__param_"
_SAFE_IN_HOST = "!$&'()*+,;=:[]<>\""
_SAFE_IN_PATH = "$&+,/:;=@"
_DEFAULT_PORTS = {"": 80, "http": 80, "https": 443}


def of(labels: Labels, params: Mapping[str, Sequence[str]]) -> str:
    """Returns the URL, as Prometheus's `Target.URL` builds it.

    A `__param_` label replaces the first of the job's values for that parameter.
    """
    query = dict(params)
    for name in labels:
        if name[:8] == _PARAM:
            key = name.removeprefix(_PARAM)
            query[key] = [labels[name], *params.get(key, ())[1:]]
    pairs = [f"{_escaped(key)}={_escaped(value)}" for key in sorted(query) for value in query[key]]
    scheme = f"{labels['__scheme__']}:" if "__scheme__" in labels else ""
    host = quote(labels["__address__"], _SAFE_IN_HOST, errors="replace")
    url = f"{scheme}//{host}{_path(labels.get('__metrics_path__', ''))}"
    return f"{url}?{'&'.join(pairs)}" if pairs else url


def port(address: str, scheme: str) -> int:
    """Returns the port that a scrape connects to, or 0 if what follows the host is no number."""
    if not _has_port(address):
        return _DEFAULT_PORTS.get(scheme, 0)
    digits = address.rpartition(":")[2]
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 10 else 0


def with_port(address: str, scheme: str) -> str:
    """Returns the address with the scheme's default port added, unless it has a port."""
    return address if _has_port(address) else f"{address}:{port(address, scheme)}"


def _has_port(address: str) -> bool:
    return address.count(":") == 1 or "]:" in address


def rooted(path: str) -> str:
    """Returns the path with a leading slash, as it is requested. An empty path stays empty."""
    return path if not path or path.startswith("/") else f"/{path}"


@cache
def _path(path: str) -> str:
    return quote(rooted(path), _SAFE_IN_PATH, errors="replace")


def _escaped(text: str) -> str:
    return quote_plus(text, errors="replace")
