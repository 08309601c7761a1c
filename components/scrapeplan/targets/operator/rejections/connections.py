"""Faults in an endpoint's credentials, TLS and proxy settings."""

import re
from collections.abc import Iterator

from scrapeplan.inventory.kinds import MonitorKind
from scrapeplan.inventory.operator.monitors import MonitorEndpoint
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import FieldPath, Json, as_mapping, as_text, dig
from scrapeplan.inventory.scrapers import OtherServer
from scrapeplan.targets.operator.rejections.record import Rejection

_EXCLUSIVE = ("authorization", "basicAuth", "bearerTokenSecret", "oauth2")
_TLS_FILES = {"ca": "caFile", "cert": "certFile", "keySecret": "keyFile"}
# What Go's `url.Parse` takes, after one of the schemes that the CRD allows.
_PROXY_URL = re.compile(
    r"""(?!.*[\x00-\x1f\x7f])(https?|socks5)://(?=.)
    (([\w.:~!$&'()*+,;=@-]|%[0-9a-fA-F]{2})*@)?
    (\[[^]/?#]*\]|([\w.~!$&'()*+,;=<>"-]|[^\x00-\x7f]|%[89a-fA-F][0-9a-fA-F]|%25)*)(:[0-9]*)*
    (/([^%?#]|%[0-9a-fA-F]{2})*)?(\?[^#]*)?(\#([^%]|%[0-9a-fA-F]{2})*)?""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)


def faults(
    endpoint: MonitorEndpoint, kind: MonitorKind, server: Server | None
) -> Iterator[Rejection]:
    """Yields the faults that the `Validate` methods of the operator's HTTP settings find."""
    fields, path = endpoint.fields, endpoint.path
    # An allocator denies files later, and job by job.
    is_denied = kind.can_be_denied_files and not isinstance(server, OtherServer)
    if is_denied and server and server.denies_files:
        yield from _file_faults(fields, path, server)
    given = [field for field in _EXCLUSIVE if field in fields]
    # The operator does not look for this in a Probe, so there it is Prometheus that refuses.
    if len(given) > 1 and not kind.has_prober:
        yield _both_set_fault(given[0], given[1], path)
    yield from _credential_faults(fields, path)
    yield from _transport_faults(fields, path)
    if "oauth2" in fields:
        yield from _oauth2_faults(fields["oauth2"], (*path, "oauth2"))


def authorization_type_faults(fields: Json, path: FieldPath) -> Iterator[Rejection]:
    """Yields a fault if an endpoint or a discovery has an authorization of type Basic."""
    if as_text(as_mapping(fields.get("authorization")).get("type")).strip().lower() == "basic":
        at = (*path, "authorization", "type")
        yield Rejection("authorization cannot be of type Basic", "Use basicAuth.", at)


def _file_faults(fields: Json, path: FieldPath, server: Server) -> Iterator[Rejection]:
    """Yields a fault for each file that is read, as `testForArbitraryFSAccess` does."""
    for *parents, field in [
        ("bearerTokenFile",),
        *(("tlsConfig", file) for file in _TLS_FILES.values()),
    ]:
        if dig(fields, *parents).get(field):
            reason = f"{field} reads a file, which {server.ref} denies to monitors"
            yield Rejection(reason, "Refer to a Secret instead.", (*path, *parents, field))


def _credential_faults(fields: Json, path: FieldPath) -> Iterator[Rejection]:
    """Yields the faults in an endpoint's `authorization` and `basicAuth`."""
    yield from authorization_type_faults(fields, path)
    if (authorization := fields.get("authorization")) is not None:
        yield from _missing_field_faults(authorization, (*path, "authorization"), "credentials")
    if "basicAuth" in fields:
        yield from _missing_field_faults(
            fields["basicAuth"], (*path, "basicAuth"), "username", "password"
        )


def _oauth2_faults(oauth2: Json, path: FieldPath) -> Iterator[Rejection]:
    """Yields the faults that `OAuth2.Validate` finds."""
    yield from _missing_field_faults(oauth2, path, "tokenUrl", "clientId", "clientSecret")
    yield from _key_source_faults(dig(oauth2, "clientId"), (*path, "clientId"))
    yield from _transport_faults(oauth2, path)


def _transport_faults(fields: Json, path: FieldPath) -> Iterator[Rejection]:
    """Yields the faults in the TLS and proxy settings of an endpoint or of its `oauth2`."""
    if tls := fields.get("tlsConfig"):
        yield from _tls_faults(tls, (*path, "tlsConfig"))
    yield from _proxy_faults(fields, path)


def _tls_faults(tls: Json, path: FieldPath) -> Iterator[Rejection]:
    """Yields the faults that `TLSConfig.Validate` finds."""
    for reference, file in _TLS_FILES.items():
        if tls.get(reference) and tls.get(file):
            yield _both_set_fault(reference, file, path)
        yield from _key_source_faults(dig(tls, reference), (*path, reference))
    has_cert = bool(tls.get("cert") or tls.get("certFile"))
    if has_cert != bool(tls.get("keySecret") or tls.get("keyFile")):
        has, lacks = ("certificate", "key") if has_cert else ("key", "certificate")
        reason = f"tlsConfig has a client {has} but no {lacks}"
        yield Rejection(reason, "Give both cert and keySecret, or neither.", path)
    lowest, highest = tls.get("minVersion"), tls.get("maxVersion")
    if lowest and highest and highest < lowest:
        reason = f"maxVersion {highest} is below minVersion {lowest}"
        yield Rejection(reason, "Raise maxVersion, or remove it.", (*path, "maxVersion"))


def _proxy_faults(fields: Json, path: FieldPath) -> Iterator[Rejection]:
    """Yields the faults that `ProxyConfig.Validate` finds."""
    from_environment, url = fields.get("proxyFromEnvironment"), fields.get("proxyUrl")
    if url and not _PROXY_URL.fullmatch(str(url)):
        # The URL is not shown, since it may hold a password.
        fix = "Write it as in http://proxy:3128. Variables in it are not filled in."
        yield Rejection("proxyUrl is not a valid URL", fix, (*path, "proxyUrl"))
    for field in ("proxyUrl", "noProxy"):
        if from_environment and fields.get(field):
            yield _both_set_fault("proxyFromEnvironment", field, path)
    for field in ("noProxy", "proxyConnectHeader"):
        if fields.get(field) and not (url or from_environment):
            fix = f"Set proxyUrl, or remove {field}."
            yield Rejection(f"{field} is set without a proxy", fix, (*path, field))
    for header, secrets in sorted(dig(fields, "proxyConnectHeader").items()):
        if not secrets or not all(secret.get("name") for secret in secrets):
            at = (*path, "proxyConnectHeader", header)
            yield Rejection(f"the proxy header {header} names no Secret", "Name one.", at)


def _key_source_faults(source: Json, path: FieldPath) -> Iterator[Rejection]:
    """Yields a fault if a value is to come from both a Secret and a ConfigMap."""
    if "secret" in source and "configMap" in source:
        yield _both_set_fault("secret", "configMap", path)


def _missing_field_faults(fields: Json, path: FieldPath, *names: str) -> Iterator[Rejection]:
    for name in names:
        if not fields.get(name):
            yield Rejection(f"{path[-1]} has no {name}", f"Add {name}.", path)


def _both_set_fault(first: str, second: str, path: FieldPath) -> Rejection:
    return Rejection(f"{first} and {second} are both set", "Remove one of them.", (*path, second))
