"""Converts a monitor's credentials to a scrape job's. A Secret reference becomes a file path."""

import re

from scrapeplan.inventory.resources import Json, dig

_MOUNTS = "/etc/prometheus"
_TO_FILL_IN = "FILL-IN"


def snake(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def settings(credentials: Json, namespace: str) -> dict[str, Json]:
    """Returns Prometheus's settings for each of the monitor's credential fields."""
    return {field: _setting(field, value, namespace) for field, value in credentials.items()}


def proxy_settings(fields: Json) -> dict[str, Json]:
    found: dict[str, Json] = {
        name: {snake(name): fields[name]}
        for name in ("noProxy", "proxyFromEnvironment")
        if fields.get(name)
    }
    if url := fields.get("proxyUrl"):
        found["proxyUrl"] = {"proxy_url": re.sub("//.*@", f"//{_TO_FILL_IN}@", str(url))}
    if headers := fields.get("proxyConnectHeader"):
        # Prometheus cannot read these from files.
        values = {name: [_TO_FILL_IN] for name in sorted(headers)}
        found["proxyConnectHeader"] = {"proxy_connect_header": values}
    return found


def _setting(field: str, value: Json, namespace: str) -> Json:
    match field:
        case "authorization":
            files = _files(value, namespace, "credentials")
            return {"authorization": _copied(value, "type") | files}
        case "basicAuth":
            return {"basic_auth": _files(value, namespace, "username", "password")}
        case "bearerTokenFile":
            return {"authorization": {"credentials_file": value}}
        case "bearerTokenSecret":
            return {"authorization": {"credentials_file": _file(value, namespace)}}
        case "oauth2":
            return {"oauth2": _oauth2(value, namespace)}
        case _:
            return {"tls_config": _tls(value, namespace)}


def _oauth2(fields: Json, namespace: str) -> Json:
    tls = _tls(dig(fields, "tlsConfig"), namespace)
    proxy = proxy_settings(fields).values()
    return {
        "client_id": _TO_FILL_IN,
        **_files(fields, namespace, "clientSecret"),
        **_copied(fields, "tokenUrl", "scopes", "endpointParams"),
        **({"tls_config": tls} if tls else {}),
        **{name: value for each in proxy for name, value in each.items()},
    }


def _tls(fields: Json, namespace: str) -> Json:
    plain = ("serverName", "insecureSkipVerify", "minVersion", "maxVersion")
    files = _files(fields | {"key": fields.get("keySecret")}, namespace, "ca", "cert", "key")
    return _copied(fields, "caFile", "certFile", "keyFile", *plain) | files


def _copied(fields: Json, *names: str) -> Json:
    return {snake(name): fields[name] for name in names if fields.get(name)}


def _files(fields: Json, namespace: str, *names: str) -> Json:
    return {f"{snake(n)}_file": _file(fields[n], namespace) for n in names if fields.get(n)}


def _file(reference: Json, namespace: str) -> str:
    folder = "configmaps" if "configMap" in reference else "secrets"
    key = reference.get("configMap") or reference.get("secret") or reference
    return f"{_MOUNTS}/{folder}/{namespace}/{key.get('name')}/{key.get('key')}"
