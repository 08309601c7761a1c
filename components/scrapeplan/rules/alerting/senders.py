"""Which Alertmanagers a Prometheus or a ThanosRuler finds, and how it labels what it sends them.

Models the operator's `generateAlertmanagerConfig`.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator import external_labels, monitors, server_flags
from scrapeplan.inventory.operator.alertmanagers import PLACEHOLDER
from scrapeplan.inventory.resources import Json, Ref, Resource, as_mappings, dig
from scrapeplan.parsing import regexes
from scrapeplan.targets import service_hosts
from scrapeplan.targets.kubernetes.cluster import ClusterView
from scrapeplan.targets.operator import relabel_configs
from scrapeplan.targets.operator.rejections import relabelings
from scrapeplan.targets.prometheus import pools, versions
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery, Role
from scrapeplan.targets.prometheus.meta_labels import PREFIX
from scrapeplan.targets.prometheus.relabel import RelabelRule

WEB_PORT = 9093
_WITHOUT_API_V1 = (0, 27)
_ALERT_RELABELINGS_SINCE = (2, 51)
# Each of these fields names a Secret or a file, with Alertmanagers or relabelings in it.
_UNREAD_FIELDS = (
    *("additionalAlertManagerConfigs", "alertmanagersConfig"),
    *("additionalAlertRelabelConfigs", "alertRelabelConfigs", "alertRelabelConfigFile"),
)
_SERVICE_URL = re.compile(
    r"(?:dns\w*\+)?http://(?:_(?P<port_name>[\w-]+)\._tcp\.)?(?P<host>[a-z\d.-]+)"
    r"(?::(?P<port>\d{1,5}))?(?P<path>/[\w/.-]*)?"
)


class Destination(NamedTuple):
    """Where a server's alerts go: to an Alertmanager of the input, to none, or out of sight."""

    alertmanager: Ref | None = None
    # Why there is no Alertmanager, as a clause.
    reason: str = ""
    # True if the alerts may arrive at an Alertmanager that the input does not show.
    is_unknown: bool = False
    alert_relabelings: tuple[RelabelRule, ...] = ()
    # The Services and Alertmanagers that decide this.
    evidence: tuple[Ref, ...] = ()


class Sender(NamedTuple):
    """A server that evaluates rules. `external_labels` lacks those that it drops from alerts."""

    external_labels: Mapping[str, str]
    dropped_labels: tuple[str, ...]
    destinations: tuple[Destination, ...]


def of(server: Resource, cluster: ClusterView) -> Sender:
    """Returns where a Prometheus or a ThanosRuler sends its alerts, and with which labels."""
    spec, external = server.spec, external_labels.of(server)
    dropped: tuple[str, ...] = (external_labels.replica_label(server),)
    if server.ref.kind == "ThanosRuler":
        dropped += tuple(spec.get("alertDropLabels", ()))
        urls = () if "alertmanagersConfig" in spec else spec.get("alertmanagersUrl", ())
        endpoints = [_endpoint_of_url(url, server, cluster.inventory) for url in urls]
    else:
        endpoints = dig(spec, "alerting").get("alertmanagers", [])
    unread = [field for field in _UNREAD_FIELDS if spec.get(field)]
    destinations = [_unknown(f"{field} of {server.ref} is not read") for field in unread]
    if not any("Relabel" in field for field in unread):
        for endpoint in endpoints:
            destinations += _destinations(endpoint, server, cluster)
    nowhere = Destination(reason=f"{server.ref} names no Alertmanager")
    return Sender(
        {label: value for label, value in external.items() if label not in dropped},
        dropped,
        tuple(destinations or [nowhere]),
    )


def _unknown(reason: str, evidence: tuple[Ref, ...] = ()) -> Destination:
    return Destination(reason=reason, is_unknown=True, evidence=evidence)


def _endpoint_of_url(url: str, ruler: Resource, inventory: Inventory) -> Json | None:
    """Returns a URL as an item of `alerting.alertmanagers`, or None if it names no Service."""
    if not (parts := _SERVICE_URL.fullmatch(url)):
        return None
    number = int(parts["port"] or WEB_PORT)
    address = service_hosts.parse_service_host(parts["host"], number, ruler.ref.namespace)
    if address is None or address.hostname or not address.is_local:
        return None
    _, namespace, name = address.service
    service = inventory.get(address.service)
    # The name of a headless Service leads straight to its pods' ports.
    port: int | str = parts["port_name"] or number
    if service and service.spec.get("clusterIP") != "None":
        names = {own["port"]: own.get("name", "") for own in service.spec.get("ports", ())}
        port = names.get(port, str(port))
    path = parts["path"] or "/"
    return {"namespace": namespace, "name": name, "port": port, "pathPrefix": path}


def _destinations(
    endpoint: Json | None, server: Resource, cluster: ClusterView
) -> Iterator[Destination]:
    """Yields each Alertmanager that an item of `alerting.alertmanagers` finds, or why none."""
    version = versions.parsed(server.spec.get("version", ""))
    if endpoint is None or _is_invalid(endpoint, version):
        yield _unknown(f"{server.ref} names an Alertmanager in a way that is not understood")
        return
    inventory, namespace = cluster.inventory, endpoint.get("namespace") or server.ref.namespace
    is_named = regexes.matcher(endpoint["name"])
    actual, intended = (
        _alertmanager_view(inventory, namespace, as_intended) for as_intended in (False, True)
    )
    named = [service for service in intended.services.values() if is_named(service.ref.name)]
    selected = sorted({pod.owner for service in named for pod in intended.selected_by(service)})
    evidence = (*(service.ref for service in named), *selected)
    place = f"{namespace}/{endpoint['name']}"
    if not selected or any(_leads_elsewhere(service.ref, cluster) for service in named):
        yield _unknown(f"the Alertmanager behind {place} is not in the input", evidence)
        return
    targets = pools.run(_job(endpoint, server, namespace), server.ref, server.ref, actual).targets
    if not targets:
        port = f" on the port {endpoint['port']}" if endpoint.get("port") else ""
        reason = f"{server.ref} finds no Alertmanager at {place}{port}"
        yield Destination(reason=reason, evidence=evidence)
    rules = (
        _relabel_rules(endpoint, "alertRelabelings") if version >= _ALERT_RELABELINGS_SINCE else ()
    )
    for ref, number in sorted({(target.object, target.port) for target in targets}):
        destination = _destination_at(inventory.objects[ref], number, endpoint, version)
        yield destination._replace(alert_relabelings=rules, evidence=evidence)


def _is_invalid(endpoint: Json, version: versions.Version) -> bool:
    """Returns whether the item has a placeholder, or would be refused so that the old one stays."""
    written = [*endpoint.get("relabelings", ()), *endpoint.get("alertRelabelings", ())]
    patterns = (endpoint.get("name", "("), str(endpoint.get("port", "")))
    faults = relabelings.faults_of_rules(monitors.relabelings(written), (), version)
    is_unreadable = any(regexes.syntax_error(text) or PLACEHOLDER.search(text) for text in patterns)
    return is_unreadable or any(faults)


def _alertmanager_view(inventory: Inventory, namespace: str, as_intended: bool) -> ClusterView:
    """Returns a cluster with only a namespace's Alertmanagers and Services.

    With `as_intended`, every Alertmanager runs, and those of the base are as they were there.
    That shows whether a Service is meant for an Alertmanager of the input.
    """
    inventories = [inventory, inventory.base] if as_intended and inventory.base else [inventory]
    objects: list[Resource] = []
    for source in inventories:
        alertmanagers = source.of_kind("Alertmanager", namespace=namespace)
        objects += _operated_service(alertmanagers, namespace)
        objects += source.of_kind("Service", namespace=namespace)
        for alertmanager in alertmanagers:
            running = alertmanager.body | {"spec": alertmanager.spec | {"replicas": 1}}
            objects.append(Resource.of(running) if as_intended else alertmanager)
    view = Inventory.of(objects)
    # Synthetic pods are made for the Alertmanagers among an inventory's custom resources.
    return ClusterView(replace(view, custom=tuple(view.of_kind("Alertmanager"))))


def _operated_service(alertmanagers: Sequence[Resource], namespace: str) -> list[Resource]:
    """Returns the Service that the operator makes for these Alertmanagers, if it makes one."""
    specs = [owner.spec for owner in alertmanagers if not owner.spec.get("serviceName")]
    names = dict.fromkeys(spec.get("portName") or "web" for spec in specs)
    spec = {
        "selector": {"app.kubernetes.io/name": "alertmanager"},
        "ports": [{"name": name, "port": WEB_PORT, "targetPort": name} for name in names],
    }
    metadata = {"name": "alertmanager-operated", "namespace": namespace}
    return [Resource.of({"kind": "Service", "metadata": metadata, "spec": spec})] if specs else []


def _leads_elsewhere(ref: Ref, cluster: ClusterView) -> bool:
    """Returns whether a Service has endpoints that are not the pods of the operator's making."""
    if not (cluster.inventory.get(ref) and (service := cluster.services.get(ref))):
        return False
    apps = {pod.resource.labels.get("alertmanager") for pod in cluster.selected_by(service)}
    return not service.selector or None in apps


def discovery_role(server: Resource) -> Role:
    """Returns the `kubernetes_sd_configs` role with which a server finds its Alertmanagers."""
    is_sliced = server.spec.get("serviceDiscoveryRole") == "EndpointSlice"
    return "endpointslice" if is_sliced else "endpoints"


def _job(endpoint: Json, server: Resource, namespace: str) -> Job:
    """Returns the discovery of Alertmanagers as a job, since it works as that of targets does."""
    role = discovery_role(server)
    rules = [RelabelRule("keep", (f"{PREFIX}service_name",), endpoint["name"])]
    if port := endpoint.get("port"):
        # A string names the Service's port, even if it is "9093". An integer is the container's.
        by_name = "endpointslice_port_name" if role == "endpointslice" else "endpoint_port_name"
        label = by_name if isinstance(port, str) else "pod_container_port_number"
        rules.append(RelabelRule("keep", (PREFIX + label,), str(port)))
    rules += _relabel_rules(endpoint, "relabelings")
    return Job("alerting", (KubernetesDiscovery(role, (namespace,)),), tuple(rules), "1m", "10s")


def _relabel_rules(endpoint: Json, field: str) -> tuple[RelabelRule, ...]:
    written = monitors.relabelings(endpoint.get(field, ()))
    return tuple(relabel_configs.from_relabelings(written, "relabeling"))


def _destination_at(
    alertmanager: Resource, port: int, endpoint: Json, prometheus: versions.Version
) -> Destination:
    """Returns the Alertmanager if its pod accepts alerts on this port, and else why not."""
    ref, spec = alertmanager.ref, alertmanager.spec
    if port != WEB_PORT or spec.get("listenLocal"):
        sidecars = as_mappings(spec.get("containers"))
        if any(sidecar["name"] not in ("alertmanager", "config-reloader") for sidecar in sidecars):
            return _unknown(f"a sidecar of {ref} may pass alerts on from the port {port}")
        return Destination(reason=f"{ref} takes no alerts on the port {port}")
    posted, served = path_of(endpoint.get("pathPrefix", "")), path_of(spec.get("routePrefix", ""))
    if posted != served and PLACEHOLDER.search(posted + served):
        return _unknown(f"the path at which {ref} gets alerts is filled in later")
    if posted != served:
        return Destination(reason=f"alerts are posted below {posted}, and {ref} serves {served}")
    is_v1 = endpoint.get("apiVersion", "").lower() == "v1" and prometheus < versions.THREE
    if is_v1 and versions.parsed(server_flags.release(alertmanager)) >= _WITHOUT_API_V1:
        return Destination(reason=f"alerts are posted to the API v1, which {ref} no longer has")
    return Destination(ref)


def path_of(prefix: str) -> str:
    """Returns a URL's path with one slash at its start and none at its end, as Go joins it."""
    return posixpath.normpath(f"/{prefix.strip('/')}")
