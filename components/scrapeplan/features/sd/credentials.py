"""Converts a monitor's credentials to a scrape job's. A Secret reference becomes a file path."""

import re

from scrapeplan.inventory.resources import Json, dig

_MOUNTS = "/etc/prometheus"
_TO_FILL_IN = "FILL-IN"


def snake_case(name: str) -> str:
    """Returns a camelCase name in snake_case."""
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def settings(credentials: Json, namespace: str) -> dict[str, Json]:
    """Returns Prometheus's settings for each of the monitor's credential fields."""
    return {
        field: _credential_setting(field, value, namespace) for field, value in credentials.items()
    }


def proxy_settings(fields: Json) -> dict[str, Json]:
    """Returns Prometheus's settings for each of the monitor's proxy fields, without secrets."""
    by_field: dict[str, Json] = {
        name: {snake_case(name): fields[name]}
        for name in ("noProxy", "proxyFromEnvironment")
        if fields.get(name)
    }
    if url := fields.get("proxyUrl"):
        by_field["proxyUrl"] = {"proxy_url": re.sub("//.*@", f"//{_TO_FILL_IN}@", str(url))}
    if headers := fields.get("proxyConnectHeader"):
        # Prometheus cannot read these from files.
        values = {name: [_TO_FILL_IN] for name in sorted(headers)}
        by_field["proxyConnectHeader"] = {"proxy_connect_header": values}
    return by_field


def _credential_setting(field: str, value: Json, namespace: str) -> Json:
    """Returns one of a monitor's credential fields as a scrape job spells it."""
    match field:
        case "authorization":
            files = _file_settings(value, namespace, "credentials")
            return {"authorization": _in_snake_case(value, "type") | files}
        case "basicAuth":
            return {"basic_auth": _file_settings(value, namespace, "username", "password")}
        case "bearerTokenFile":
            return {"authorization": {"credentials_file": value}}
        case "bearerTokenSecret":
            return {"authorization": {"credentials_file": _mount_path(value, namespace)}}
        case "oauth2":
            return {"oauth2": _oauth2(value, namespace)}
        case _:
            return {"tls_config": _tls(value, namespace)}


def _oauth2(fields: Json, namespace: str) -> Json:
    """Returns a monitor's `oauth2` as a scrape job spells it."""
    tls = _tls(dig(fields, "tlsConfig"), namespace)
    proxy = proxy_settings(fields).values()
    return {
        "client_id": _TO_FILL_IN,
        **_file_settings(fields, namespace, "clientSecret"),
        **_in_snake_case(fields, "tokenUrl", "scopes", "endpointParams"),
        **({"tls_config": tls} if tls else {}),
        **{name: value for setting in proxy for name, value in setting.items()},
    }


def _tls(fields: Json, namespace: str) -> Json:
    """Returns a monitor's `tlsConfig` as a scrape job's `tls_config`."""
    plain = ("serverName", "insecureSkipVerify", "minVersion", "maxVersion")
    files = _file_settings(
        fields | {"key": fields.get("keySecret")}, namespace, "ca", "cert", "key"
    )
    return _in_snake_case(fields, "caFile", "certFile", "keyFile", *plain) | files


def _in_snake_case(fields: Json, *names: str) -> Json:
    """Returns those of the named fields that are set, with their names in snake case."""
    return {snake_case(name): fields[name] for name in names if fields.get(name)}


def _file_settings(fields: Json, namespace: str, *names: str) -> Json:
    """Returns a `NAME_file` setting for each named field that refers to a Secret or ConfigMap."""
    return {
        f"{snake_case(name)}_file": _mount_path(fields[name], namespace)
        for name in names
        if fields.get(name)
    }


def _mount_path(reference: Json, namespace: str) -> str:
    """Returns the path at which a key of a Secret or ConfigMap is expected to be mounted."""
    folder = "configmaps" if "configMap" in reference else "secrets"
    key = reference.get("configMap") or reference.get("secret") or reference
    return f"{_MOUNTS}/{folder}/{namespace}/{key.get('name')}/{key.get('key')}"
