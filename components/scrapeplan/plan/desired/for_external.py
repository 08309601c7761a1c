"""Drafts the objects for an external subject.

IPs get Services, Endpoints and a ServiceMonitor. Host names get a ScrapeConfig. Both ways give the
same labels.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from scrapeplan.intents import rules
from scrapeplan.intents.records import Intent, RequestedScrape
from scrapeplan.intents.rules import META
from scrapeplan.inventory import ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.istio.service_entries import ip_version
from scrapeplan.inventory.kubernetes.services import WorkloadsByService
from scrapeplan.inventory.resources import Json, Ref, Resource
from scrapeplan.plan import names
from scrapeplan.plan.desired import drafts, endpoints, external_hosts
from scrapeplan.plan.desired.drafts import Draft
from scrapeplan.plan.desired.endpoints import PortRoute
from scrapeplan.plan.desired.external_hosts import Destinations
from scrapeplan.settings import EndpointDefaults

# Kubernetes mirrors no more than this into slices, and drops the rest without a word.
_MAX_ADDRESSES = 1000
# One of the two is set, depending on the discovery role.
_PORT_NAME = [f"{META}endpoint_port_name", f"{META}endpointslice_port_name"]
_IN_SCRAPE_CONFIG = {
    "path": "metricsPath",
    "interval": "scrapeInterval",
    "enableHttp2": "enableHTTP2",
}
_FOR_PODS = ("attachMetadata", "filterRunning", "podTargetLabels")

# For each IP, its ports by name.
_Machines = Mapping[str, Mapping[str, int]]


def draft(
    intent: Intent, inventory: Inventory, templates: WorkloadsByService, defaults: EndpointDefaults
) -> Draft:
    """Returns the objects that scrape an external subject's IPs, pods and host names."""
    subject = intent.subject.ref
    destinations, findings = external_hosts.destinations(intent, inventory, templates)
    objects = (
        *_for_ips_and_pods(intent, destinations, defaults),
        *_scrape_configs(intent, destinations, defaults),
    )
    if not objects and any(finding.severity == "error" for finding in findings):
        return drafts.held(subject, findings)
    routes = [
        (resolved.scrape, PortRoute(str(address), None))
        for resolved in destinations
        for address in resolved.addresses
    ]
    return Draft(
        subject, objects, findings=(*findings, *endpoints.same_label_findings(intent, routes))
    )


def _for_ips_and_pods(
    intent: Intent, destinations: list[Destinations], defaults: EndpointDefaults
) -> Iterator[Resource]:
    """Yields the Services, Endpoints and ServiceMonitor for the subject's IPs and pods."""
    subject = intent.subject.ref
    machines = defaultdict[str, dict[str, int]](dict)
    listed, places = [], []
    for i, (scrape, addresses, pods) in enumerate(destinations):
        ips = [(host, port) for host, port in addresses if port and ip_version(host)]
        # Endpoints may share a number and yet reach different machines, so each has its own names.
        suffix = f"-{i}" if i else ""
        numbers = {port for _, port in ips} | ({pods.port} if pods else set())
        named = {number: names.port_name(number) + suffix for number in sorted(numbers)}
        for host, port in ips:
            machines[host][named[port]] = port
        if pods:
            ports = [drafts.service_port(named[pods.port], pods.port, pods.target)]
            yield _service(intent, f"pods/{i}", drafts.headless_service(pods.selector, ports))
        if named:
            route = _route_to_ports([*named.values()])
            listed.append(
                endpoints.endpoint(_with_operator_labels(scrape, subject), route, [], defaults)
            )
            places.append(scrape.place)
    for version in (4, 6):
        family = {host: ports for host, ports in machines.items() if ip_version(host) == version}
        for prefix, part in _split_by_hash(family):
            # The first half of a part keeps its name, so a split leaves those machines in place.
            scope = f"ipv{version}/{prefix.rstrip('0')}"
            yield from _service_and_endpoints(
                intent, None if scope == "ipv4/" else scope, f"IPv{version}", part
            )
    if listed:
        name = names.object_name(subject)
        spec = {"selector": {"matchLabels": {ownership.MONITOR_LABEL: name}}, "endpoints": listed}
        spec |= endpoints.monitor_fields(intent, defaults)
        yield drafts.generated(
            Ref("ServiceMonitor", subject.namespace, name), subject, {}, spec, places
        )


def _route_to_ports(ports: list[str]) -> PortRoute:
    """Returns a route to these named ports of a Service: by name if one, or by a keep rule."""
    if len(ports) == 1:
        return PortRoute(ports[0], ports[0])
    return PortRoute(ports[0], None, [rules.keep(_PORT_NAME, f";?({'|'.join(ports)});?")])


def _with_operator_labels(scrape: RequestedScrape, subject: Ref) -> RequestedScrape:
    """Returns the scrape with the labels that the operator gives to a ServiceMonitor's targets.

    A target then has the same labels whichever generated object its address is in.
    """
    port = {"regex": ".*:([0-9]+)", "replacement": "metrics${1}"}
    usual = [
        rules.set_label("namespace", subject.namespace),
        rules.set_label("service", names.object_name(subject)),
        rules.copy_label("__address__", "endpoint") | port,
    ]
    return replace(scrape, labelling={"relabelings": usual + scrape.labelling["relabelings"]})


def _split_by_hash(machines: _Machines, prefix: str = "") -> Iterator[tuple[str, _Machines]]:
    """Yields the machines in parts that fit one Endpoints object, each with its hash prefix.

    Splitting by the bits of a hash means that a new address moves no other, unless its part is then
    split.
    """
    if len(machines) > _MAX_ADDRESSES:
        for bit in "01":
            half = {
                host: ports
                for host, ports in machines.items()
                if _hash_bits(host)[len(prefix)] == bit
            }
            yield from _split_by_hash(half, prefix + bit)
    elif machines:
        yield prefix, machines


def _hash_bits(host: str) -> str:
    return f"{int.from_bytes(hashlib.sha256(host.encode()).digest()):0256b}"


def _service_and_endpoints(
    intent: Intent, scope: str | None, family: str, part: _Machines
) -> Iterator[Resource]:
    """Yields a Service with no selector, and the Endpoints that list these machines.

    Endpoints serve both discovery roles, since Kubernetes mirrors them into EndpointSlices.
    """
    hosts_by_ports = defaultdict[tuple[tuple[str, int], ...], list[str]](list)
    for host in sorted(part):
        hosts_by_ports[tuple(sorted(part[host].items()))].append(host)
    subsets = [
        {
            "addresses": [{"ip": host} for host in hosts_by_ports[ports]],
            "ports": [{"name": name, "port": number, "protocol": "TCP"} for name, number in ports],
        }
        for ports in sorted(hosts_by_ports)
    ]
    # A Service lists each number once.
    by_number = {
        number: name for ports in sorted(hosts_by_ports, reverse=True) for name, number in ports
    }
    spec = {
        "clusterIP": "None",
        # By default the Service would be dual-stack, and Prometheus would skip its second family.
        "ipFamilies": [family],
        "ipFamilyPolicy": "SingleStack",
        "ports": [
            drafts.service_port(by_number[number], number, number) for number in sorted(by_number)
        ],
    }
    yield (service := _service(intent, scope, spec))
    ref, places = service.ref._replace(kind="Endpoints"), [intent.scrapes[0].place]
    yield drafts.generated(ref, intent.subject.ref, {}, subsets, places)


def _service(intent: Intent, scope: str | None, spec: Json) -> Resource:
    """Returns a Service with the label that the subject's ServiceMonitor selects."""
    subject = intent.subject.ref
    ref = Ref("Service", subject.namespace, names.object_name(subject, scope))
    link = {ownership.MONITOR_LABEL: names.object_name(subject)}
    return drafts.generated(ref, subject, link, spec, [intent.scrapes[0].place])


def _scrape_configs(
    intent: Intent, destinations: list[Destinations], defaults: EndpointDefaults
) -> Iterator[Resource]:
    """Yields a ScrapeConfig for each scrape that has host names, since it holds a single job."""
    subject = intent.subject.ref
    for i, (scrape, addresses, _) in enumerate(destinations):
        if targets := [str(address) for address in addresses if not ip_version(address.host)]:
            fields = endpoints.endpoint(
                _with_operator_labels(scrape, subject), PortRoute(i, None), [], defaults
            )
            fields = endpoints.monitor_fields(intent, defaults) | fields
            spec = {"staticConfigs": [{"targets": targets}]} | _as_scrape_config_fields(
                intent, scrape, fields
            )
            ref = Ref("ScrapeConfig", subject.namespace, names.scrape_config_name(subject, i))
            yield drafts.generated(ref, subject, {}, spec, [scrape.place])


def _as_scrape_config_fields(intent: Intent, scrape: RequestedScrape, fields: Json) -> Json:
    """Returns an endpoint's fields as a ScrapeConfig spells them, or raises UnbuildableError."""
    spec = {
        _IN_SCRAPE_CONFIG.get(key, key): value
        for key, value in fields.items()
        if key not in _FOR_PODS
    }
    if "scheme" in spec:
        spec["scheme"] = spec["scheme"].upper()  # Older CRDs take no other spelling.
    if "bearerTokenSecret" in spec and "authorization" not in spec:
        spec["authorization"] = {"credentials": spec.pop("bearerTokenSecret")}
    lacking = dict.fromkeys(endpoints.file_fields(scrape), "Refer to a Secret instead.")
    if "bearerTokenSecret" in spec:
        lacking["bearerTokenSecret"] = "Keep `authorization` alone."
    if not spec.pop("followRedirects", True):
        lacking["followRedirects"] = "Remove it, or list the machines by IP."
    for field, fix in lacking.items():
        problem = f"host names need a ScrapeConfig, which has no field {field}"
        raise endpoints.unsupported(intent, scrape, problem, fix)
    return spec
