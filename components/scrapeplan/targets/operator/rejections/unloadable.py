"""Faults that the operator lets through, and for which Prometheus refuses its whole configuration.

Prometheus then keeps its last configuration, so one such monitor freezes every team's targets.
Models the `UnmarshalYAML` and `Validate` methods of its `ScrapeConfig` and of that type's parts.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from urllib.parse import urlsplit

from scrapeplan.intents.rules import RELOADER_VARIABLE, sanitised
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.operator.monitors import Monitor, MonitorEndpoint
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import FieldPath, Json, as_mapping, as_mappings, as_text
from scrapeplan.parsing import regexes
from scrapeplan.targets.operator import config_generator
from scrapeplan.targets.operator.rejections import relabelings
from scrapeplan.targets.operator.rejections.record import Rejection
from scrapeplan.targets.prometheus import versions

_CREDENTIALS = ("authorization", "basicAuth", "bearerTokenFile", "bearerTokenSecret", "oauth2")
# Prometheus does load a regex that is one of these, but its YAML library then writes it over the
# default regex that all rules share. Every job's rules that give no regex stop matching.
_YAML_NULLS = ("null", "~")
# The operator writes this key without quotes, so Prometheus reads it as a YAML merge.
_MERGE_KEY = "<<"
_SIZE = re.compile(r"0|([0-9]{0,18}\.?[0-9]{1,18})(?:([KMGTPE])i?)?B")


def faults(monitor: Monitor, server: Server) -> Iterator[Rejection]:
    """Yields what this server could not load in a monitor that the operator accepts."""
    every = chain(
        _monitor_faults(monitor, server),
        _discovery_faults(monitor),
        *(_endpoint_faults(endpoint, monitor, server) for endpoint in monitor.endpoints),
    )
    return (replace(fault, is_unloadable=True) for fault in every)


def port_faults(endpoint: MonitorEndpoint) -> Iterator[Rejection]:
    """Yields a fault if the port's name is no regex. The operator writes it into one unchecked."""
    field, port = ("port", endpoint.port) if endpoint.port else ("targetPort", endpoint.target_port)
    if isinstance(port, str) and port and (port in _YAML_NULLS or _is_bad_regex(port)):
        harm = "replaces the default one" if port in _YAML_NULLS else "is not a valid one"
        reason = f'the {field} "{port}" is used as a regex, and {harm}'
        yield Rejection(reason, "Give the port another name.", (*endpoint.path, field))


def selector_faults(monitor: Monitor) -> Iterator[Rejection]:
    """Yields a fault if a Probe's Ingress selector, which nothing validates, gives no regex."""
    if not monitor.probes_ingresses:
        return
    for requirement in selectors.requirements(monitor.selector):
        values = "|".join(requirement.get("values", ()))
        if requirement["operator"] in ("In", "NotIn") and _is_bad_regex(f"({values});true"):
            reason = f'the selector\'s value "{values}" is used as a regex, and is not a valid one'
            yield Rejection(reason, "Use a label value.", (*monitor.selectors_path, "selector"))


def _monitor_faults(monitor: Monitor, server: Server) -> Iterator[Rejection]:
    spec = monitor.spec
    yield from selector_faults(monitor)
    size = as_text(spec.get("bodySizeLimit"))
    if size and not monitor.kind.has_prober and not _is_size(size):
        reason = f'bodySizeLimit "{size}" is not a size below 8EB'
        yield Rejection(reason, "Write it as in 10MB.", ("spec", "bodySizeLimit"))
    if spec.get("nameEscapingScheme") == "AllowUTF8" and _has_legacy_names(monitor, server):
        reason = "nameEscapingScheme is AllowUTF8, and nameValidationScheme is Legacy"
        yield Rejection(reason, "Remove one of them.", ("spec", "nameEscapingScheme"))
    # The operator leaves this protocol out for Prometheus 2, which refuses an empty list.
    is_emptied = spec.get("scrapeProtocols") == ["PrometheusText1.0.0"]
    if is_emptied and versions.SCRAPE_PROTOCOLS <= versions.of(server) < versions.THREE:
        reason = "scrapeProtocols has no protocol that Prometheus 2 knows"
        yield Rejection(reason, "Add PrometheusText0.0.4.", ("spec", "scrapeProtocols"))
    if monitor.kind.has_static_configs:
        for field in ("scrapeInterval", "scrapeTimeout"):
            if spec.get(field) == "":
                yield Rejection(f"{field} is empty", "Remove it.", ("spec", field))
    yield from _copied_label_faults(monitor, server)
    for group in monitor.static_configs:
        yield from _merge_key_faults(dict(group.labels), (*group.path, "labels"))


def _copied_label_faults(monitor: Monitor, server: Server) -> Iterator[Rejection]:
    """Yields each Service or pod label that the operator would copy to an invalid name."""
    is_legacy = _has_legacy_names(monitor, server) or versions.of(server) < versions.THREE
    for field, keys in (
        ("targetLabels", monitor.target_labels),
        ("podTargetLabels", monitor.pod_target_labels),
    ):
        for i, key in enumerate(keys):
            if not key or (is_legacy and not versions.is_legacy_name(sanitised(key))):
                reason = f'"{key}" in {field} does not give a label name'
                fix = "Remove it, or copy the label with a relabeling."
                yield Rejection(reason, fix, ("spec", field, i))


def _endpoint_faults(
    endpoint: MonitorEndpoint, monitor: Monitor, server: Server
) -> Iterator[Rejection]:
    fields, path = endpoint.fields, endpoint.path
    yield from port_faults(endpoint)
    credentials = _credentials_in(fields)
    if not monitor.kind.can_be_denied_files and "bearerTokenFile" in credentials:
        credentials.remove("bearerTokenFile")  # Only a ServiceMonitor has this field.
    yield from _several_credentials_faults(credentials, path)
    scrape_class = config_generator.scrape_class_of(monitor, server)
    if scrape_class.authorization is not None and credentials[:1] not in ([], ["authorization"]):
        reason = (
            f'{credentials[0]} is set, and the scrape class "{scrape_class.name}" '
            "adds an authorization"
        )
        fix = "Use `authorization`, or name another scrapeClass."
        yield Rejection(reason, fix, (*path, credentials[0]))
    yield from _client_key_faults(fields, path)
    for field, at in (
        ("relabelings", endpoint.relabelings_path),
        ("metricRelabelings", ("metricRelabelings",)),
    ):
        for i, rule in enumerate(fields.get(field, ())):
            yield from _relabeling_faults(rule, (*path, *at, i), versions.of(server))
    if _has_legacy_names(monitor, server):
        yield from relabelings.legacy_name_faults(endpoint)


def _relabeling_faults(
    rule: Json, path: FieldPath, version: versions.Version
) -> Iterator[Rejection]:
    """Yields what Prometheus cannot load in one relabeling.

    The rule is taken as written, since a default that is spelled out can be the fault.
    """
    action, regex = rule.get("action", "").lower(), rule.get("regex")
    if regex and action in ("keepequal", "dropequal"):
        reason = f"the action {action} takes no regex, not even the default"
        yield Rejection(reason, "Remove it.", (*path, "regex"))
    elif regex in _YAML_NULLS:
        reason = f'the regex "{regex}" replaces the default regex in every job'
        yield Rejection(reason, f'Write "({regex})".', (*path, "regex"))
    elif regex and "$(" in regex and _is_bad_regex(regex):
        reason = f'the regex "{regex}" is invalid once the config reloader fills in its variables'
        yield Rejection(reason, "Remove the variable.", (*path, "regex"))
    for label in rule.get("sourceLabels", ()):
        if not versions.is_label_name(label, version):
            reason = f'the source label "{label}" is not a label name'
            yield Rejection(reason, relabelings.NAME_FIX, (*path, "sourceLabels"))


def _discovery_faults(monitor: Monitor) -> Iterator[Rejection]:
    """Yields the faults in a ScrapeConfig's discoveries, whose types nothing has checked."""
    for field in monitor.sd_configs:
        for i, config in enumerate(as_mappings(monitor.spec[field])):
            path = ("spec", field, i)
            yield from _several_credentials_faults(_credentials_in(config), path)
            yield from _client_key_faults(config, path)
            if field == "kubernetesSDConfigs" and not config.get("apiServer"):
                for setting in _client_settings(config):
                    fix = f"Set apiServer, or remove {setting}."
                    yield Rejection(f"{setting} is set without apiServer", fix, (*path, setting))
            is_by_address = field == "dnsSDConfigs" and config.get("type", "SRV") != "SRV"
            if is_by_address and config.get("port") == 0:
                reason = f"a DNS query of type {config['type']} needs a port above 0"
                yield Rejection(reason, "Set one.", (*path, "port"))
            if field == "httpSDConfigs" and not _has_host(as_text(config.get("url"))):
                yield Rejection("the discovery's url has no host", "Add one.", (*path, "url"))


def _client_settings(config: Json) -> list[str]:
    """Returns the fields that make a discovery's HTTP client differ from the default one."""
    switched_off = [
        name for name in ("enableHTTP2", "followRedirects") if config.get(name) is False
    ]
    proxies = [name for name in ("proxyUrl", "proxyFromEnvironment") if config.get(name)]
    tls = ["tlsConfig"] if any(as_mapping(config.get("tlsConfig")).values()) else []
    return [*_credentials_in(config), *switched_off, *proxies, *tls]


def _credentials_in(fields: Json) -> list[str]:
    """Returns the kinds of credential that reach Prometheus's configuration."""
    names = [name for name in _CREDENTIALS if fields.get(name)]
    if "bearerTokenSecret" in names and not as_mapping(fields["bearerTokenSecret"]).get("name"):
        names.remove("bearerTokenSecret")
    return names


def _several_credentials_faults(credentials: list[str], path: FieldPath) -> Iterator[Rejection]:
    if len(credentials) > 1:
        reason = f"{credentials[0]} and {credentials[1]} are both set"
        yield Rejection(reason, "Remove one of them.", (*path, credentials[1]))


def _client_key_faults(fields: Json, path: FieldPath) -> Iterator[Rejection]:
    """Yields the faults in the keys that the user chooses, of an endpoint or a discovery."""
    for field in ("params", "proxyConnectHeader", "endpointParams"):
        yield from _merge_key_faults(as_mapping(fields.get(field)), (*path, field))
    if oauth2 := as_mapping(fields.get("oauth2")):
        yield from _client_key_faults(oauth2, (*path, "oauth2"))


def _merge_key_faults(mapping: Json, path: FieldPath) -> Iterator[Rejection]:
    """Yields a fault if the mapping has the key `<<`, which Prometheus reads as a YAML merge."""
    if _MERGE_KEY in mapping:
        reason = f'the key "{_MERGE_KEY}" in {path[-1]} is read as a YAML merge'
        yield Rejection(reason, "Use another name.", path)


def _has_legacy_names(monitor: Monitor, server: Server) -> bool:
    """Returns whether the job takes only the label names that Prometheus 2 took."""
    own = monitor.spec.get("nameValidationScheme") if monitor.kind.has_static_configs else None
    is_enforced = versions.of(server) >= versions.LEGACY_NAMES_IN_RELABELINGS
    return is_enforced and (own or server.name_validation_scheme) == "Legacy"


def _is_bad_regex(regex: str) -> bool:
    """Returns whether the regex is invalid once the config reloader has filled in its variables."""
    return bool(regexes.syntax_error(RELOADER_VARIABLE.sub("0", regex)))


def _is_size(text: str) -> bool:
    """Returns whether Go's `ParseBase2Bytes` takes the text."""
    if not (size := _SIZE.fullmatch(text)):
        return False
    return bool(float(size[1] or 0) * 1024 ** " KMGTPE".index(size[2] or " ") <= 2**63)


def _has_host(url: str) -> bool:
    try:
        return bool(urlsplit(url).netloc)
    except ValueError:
        return False
