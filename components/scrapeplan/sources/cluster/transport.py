"""TLS and proxies, as Go's `crypto/tls` and `net/http` treat them for kubectl."""

import ipaddress
import os
import re
import ssl
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import urllib3
from urllib3.contrib.socks import SOCKSProxyManager

from scrapeplan.errors import RemoteError

# Lists run in parallel, and each watch keeps a connection.
_CONNECTIONS = 32
_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[ -~\s]+?-----END CERTIFICATE-----")


def tls(authority: bytes, file: Path) -> ssl.SSLContext:
    """Returns a context that verifies servers against this CA, or else the system's."""
    # From Python 3.13 `create_default_context` adds VERIFY_X509_STRICT. That refuses the CAs of
    # older EKS and GKE clusters for lacking key identifiers, which Go does not ask for.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Go trusts every certificate that it is given, and not only a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.hostname_checks_common_name = False
    if not authority:
        context.load_default_certs()
        return context
    try:
        context.load_verify_locations(cadata=b"\n".join(_CERTIFICATE.findall(authority)).decode())
    except (ssl.SSLError, ValueError):
        raise RemoteError(f"The certificate authority in {file} is no PEM certificate.") from None
    return context


def present(context: ssl.SSLContext, certificate: bytes, key: bytes, file: Path) -> None:
    """Loads a client certificate and its key into the TLS context."""
    # `ssl` reads a key only from a file. Nobody else can open this folder.
    with tempfile.TemporaryDirectory() as folder:
        pair = Path(folder, "client.pem")
        pair.write_bytes(b"\n".join([certificate, key]))
        try:
            context.load_cert_chain(pair, password="")
        except ssl.SSLError:
            raise RemoteError(
                f"The client certificate and key from {file} are not a pair in unencrypted PEM."
            ) from None


def pool(
    url: str, context: ssl.SSLContext, proxy_url: str = "", server_name: str = ""
) -> urllib3.PoolManager:
    """Returns connections to a URL's server. `proxy_url` is used whatever NO_PROXY says."""
    options: dict[str, Any] = {"retries": False, "maxsize": _CONNECTIONS}
    if url.startswith("https:"):
        options |= {"ssl_context": context, "cert_reqs": context.verify_mode}
        options |= {"server_hostname": server_name or None}
    if not (named := proxy_url or proxy_from_environment(url)):
        return urllib3.PoolManager(**options)
    proxy = parsed(named, "`proxy-url`" if proxy_url else "HTTPS_PROXY or HTTP_PROXY")
    address = proxy.netloc.rpartition("@")[2]
    username, password = login(proxy)
    if proxy.scheme.startswith("socks5"):
        # Go lets the proxy resolve the name, which urllib3 calls socks5h.
        return SOCKSProxyManager(f"socks5h://{address}", username or None, password, **options)
    pair = f"{username}:{password}" if username else None
    return urllib3.ProxyManager(
        f"{proxy.scheme}://{address}",
        proxy_headers=urllib3.make_headers(
            proxy_basic_auth=pair, proxy_basic_auth_encoding="utf-8"
        ),
        proxy_ssl_context=context if proxy.scheme == "https" else None,
        **options,
    )


def parsed(url: str, what: str) -> SplitResult:
    """Returns a URL's parts. The error does not show it, since it may hold a password."""
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        # An `@` further on belongs to a password with a `/`, `?` or `#` in it.
        is_whole = "@" not in parts.path + parts.query + parts.fragment
        if parts.scheme in _PORTS and parts.hostname and parts.port != 0 and is_whole:
            return parts
    raise RemoteError(
        f"{what} is not a URL such as https://host:port. "
        "In a password, percent-encode special characters."
    )


def login(url: SplitResult) -> tuple[str, str]:
    """Returns the user name and the password in a URL."""
    return unquote(url.username or ""), unquote(url.password or "")


def proxy_from_environment(url: str) -> str:
    """Returns the proxy for a URL, if any, as `httpproxy.FromEnvironment` chooses it."""
    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or _PORTS.get(parts.scheme)
    address = _ip_address(host)
    if host == "localhost" or (address and address.is_loopback):
        return ""
    rules = (rule.strip() for rule in _environment_variable("NO_PROXY").lower().split(","))
    if any(_exempts(rule, host, str(port)) for rule in rules if rule):
        return ""
    return _environment_variable(f"{parts.scheme.upper()}_PROXY")


def _exempts(rule: str, host: str, port: str) -> bool:
    """Returns whether one entry of NO_PROXY matches this host and port."""
    address = _ip_address(host)
    if rule == "*":
        return True
    with suppress(ValueError):
        network = ipaddress.ip_network(rule, strict=False)
        return address is not None and address in network
    name, _, only_port = rule.rpartition(":") if ":" in rule else (rule, "", "")
    if only_port not in ("", port):
        return False
    if address:
        return address == _ip_address(name.strip("[]"))
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}")


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _environment_variable(name: str) -> str:
    """Returns the variable under its upper-case name or else its lower-case one."""
    return os.environ.get(name) or os.environ.get(name.lower(), "")
