"""What the API server would refuse in the names, ports and labels that we read.

Models the `Validate` functions of Kubernetes 1.34 and the schemas of the operator's CRDs, for
those fields alone. A missing field is no fault here, since a Kustomize patch looks the same.
"""

import ipaddress
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from scrapeplan.inventory import kinds, shapes
from scrapeplan.inventory.index import Inventory, Refusal
from scrapeplan.inventory.kubernetes import names, selectors, workloads
from scrapeplan.inventory.operator import monitors
from scrapeplan.inventory.resources import FieldPath, Json, Resource, dig, dotted
from scrapeplan.inventory.shape_checking import ShapeError


class _Format(NamedTuple):
    pattern: str
    what: str
    fix: str


# A path, what is wrong with the value there, and the fix.
_Faults = Iterator[tuple[FieldPath, str, str]]

# The kinds that make targets. One of these that is refused is left out of the prediction.
_SCRAPED = (*kinds.WORKLOADS, *kinds.MONITORS, "Endpoints", "EndpointSlice", "Service")
_KINDS = frozenset({*_SCRAPED, *kinds.SERVERS, "Namespace"})

_LOWER = "lower-case letters, digits and `-`"
_MIXED = "Use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end"
_SUBDOMAIN = _Format(names.DNS_SUBDOMAIN, "a valid name", f"Use up to 253 dots, {_LOWER}.")
_DNS_LABEL = _Format(names.DNS_LABEL, "a valid name", f"Use up to 63 {_LOWER}.")
_LABEL_KEY = _Format(names.LABEL_KEY.pattern, "a label key", f"{_MIXED}, after any `domain/`.")
_LABEL_VALUE = _Format(names.LABEL_VALUE.pattern, "a label value", f"{_MIXED}.")
_PORT_NAME = _Format(
    names.PORT_NAME, "a container port's name", f"Use up to 15 {_LOWER}, or a number in no quotes."
)
_PROTOCOL = _Format("TCP|UDP|SCTP", "a protocol", "Use TCP, UDP or SCTP.")
_NAMES = {
    "CronJob": _Format(
        f"(?=.{{1,52}}$){names.DNS_SUBDOMAIN}", "a valid name", f"Use up to 52 {_LOWER}."
    ),
    "Job": _Format(
        f"(?=.{{1,63}}$){names.DNS_SUBDOMAIN}", "a valid name", f"Use up to 63 {_LOWER}."
    ),
    "Namespace": _DNS_LABEL,
    "Service": _Format(
        f"(?=[a-z]){names.DNS_LABEL}", "a valid name", f"Use up to 63 {_LOWER}, a letter first."
    ),
    "StatefulSet": _DNS_LABEL,
}
# Flux, Kustomize or a template fills these in before the API server sees them.
PLACEHOLDER = re.compile(r"\$[{(]|\{\{")
# `monitor/rejected` has better advice for a bare number here. A status is not applied.
_JUDGED_ELSEWHERE = frozenset({"interval", "scrapeInterval", "scrapeTimeout", "status"})


def conformed(body: Json, kind: str) -> Json:
    """Returns `shapes.conform` of the body, with a quoted number read as that number.

    The run can then go on, and `of` reports the quotes. Any other wrong type raises ShapeError.
    """
    while True:
        try:
            return shapes.conform(body, kind)
        except ShapeError as error:
            wants_number = kind in _KINDS and str(error) == "must be a whole number"
            if not wants_number or (mended := _as_number(body, error.path)) is None:
                raise
            body = mended


def _as_number(value: Any, path: FieldPath) -> Any:
    """Returns a copy with the digits at this path as a number, or None if it has no digits."""
    if not path:
        return int(value) if isinstance(value, str) and re.fullmatch("[0-9]{1,18}", value) else None
    if (inner := _as_number(value[path[0]], path[1:])) is None:
        return None
    copy = value.copy()
    copy[path[0]] = inner
    return copy


def of(resource: Resource, written: Json) -> list[Refusal]:
    """Returns why the API server would refuse the object.

    `written` is its body before `shapes.conform`.
    """
    if resource.ref.kind not in _KINDS:
        return []
    # Most of an export is what controllers have made. It was accepted, and nobody applies it.
    if "uid" in resource.metadata and workloads.controller(resource):
        return []
    faults = (*_quoting_faults(written, resource.body, ()), *_object_faults(resource))
    return [Refusal(resource, path, f"{dotted(path)} {what}", fix) for path, what, fix in faults]


def without_refused(inventory: Inventory) -> Inventory:
    """Returns the inventory without the refused objects. A refused update leaves the old one."""
    refused = [refusal.resource.ref for refusal in inventory.refusals]
    kept = filter(None, (refusal.stays_as for refusal in inventory.refusals))
    return inventory.changed(kept, remove=refused) if refused else inventory


def _quoting_faults(written: Any, conformed: Any, path: FieldPath) -> _Faults:
    """Yields a fault for each value that lacks its quotes, or is a number and has them."""
    if written is conformed or written == conformed or written is None:
        return
    if isinstance(written, dict):
        for key in written:
            if key in conformed and (key not in _JUDGED_ELSEWHERE or _holds_labels(path)):
                yield from _quoting_faults(written[key], conformed[key], (*path, key))
    elif isinstance(written, list):
        for i, pair in enumerate(zip(written, conformed, strict=True)):
            yield from _quoting_faults(pair[0], pair[1], (*path, i))
    elif not isinstance(written, str):
        what = "a boolean" if isinstance(written, bool) else "a number"
        yield path, f"is {what}, and not text", "Put it in quotes."
    elif isinstance(conformed, int):
        yield path, "is text, and not a number", "Remove the quotes."


def _holds_labels(path: FieldPath) -> bool:
    return path[-1:] in (("labels",), ("matchLabels",), ("selector",))


def _object_faults(resource: Resource) -> _Faults:
    """Yields the faults in an object's name, labels, and the fields of its kind that we read."""
    kind, namespace, name = resource.ref
    yield from _format_faults(name, _NAMES.get(kind, _SUBDOMAIN), ("metadata", "name"))
    yield from _format_faults(namespace, _DNS_LABEL, ("metadata", "namespace"))
    yield from _label_faults(resource.labels, ("metadata", "labels"))
    if kind in kinds.WORKLOADS:
        yield from _workload_faults(resource)
    elif kind == "Service":
        yield from _service_faults(resource.spec)
    elif kind == "Endpoints":
        yield from _endpoints_faults(resource.body)
    elif kind == "EndpointSlice":
        yield from _endpoint_slice_faults(resource.body)
    elif kind in kinds.SELECTING_MONITORS:
        yield from _monitor_faults(resource)


def _monitor_faults(monitor: Resource) -> _Faults:
    for endpoint in monitors.of(monitor).endpoints:
        if monitor.ref.kind == "PodMonitor":
            yield from _port_number_faults(endpoint.fields, "portNumber", endpoint.path)
        if isinstance(endpoint.fields.get("port"), int):
            other = kinds.MONITOR_KINDS[monitor.ref.kind].port_fields[1]
            fix = f"Give the port's name, or write the pod's port number as `{other}`."
            yield (*endpoint.path, "port"), "is a number, and not a name", fix


def _workload_faults(workload: Resource) -> _Faults:
    path = workloads.template_path(workload.ref.kind)
    template = dig(workload.body, *path)
    if path:
        labels = dig(template, "metadata", "labels")
        yield from _label_faults(labels, (*path, "metadata", "labels"))
        yield from _selector_faults(workload, labels)
    for group in ("containers", "initContainers"):
        for i, container in enumerate(dig(template, "spec").get(group, ())):
            at = (*path, "spec", group, i)
            yield from _format_faults(container.get("name", ""), _DNS_LABEL, (*at, "name"))
            yield from _port_list_faults(
                container.get("ports", []), "containerPort", (*at, "ports")
            )


def _selector_faults(workload: Resource, labels: Json) -> _Faults:
    """Yields a fault if a workload's selector does not match its pod template's labels."""
    # A Job gets its selector, and the labels that go with it, from the API server.
    if not labels or workload.ref.kind in ("CronJob", "Job"):
        return
    if workload.ref.kind == "DeploymentConfig":
        labels = {"deploymentconfig": workload.ref.name} | labels
    if unmet := selectors.unmet(workloads.selector(workload), labels):
        problem = f'does not match the pod template, in the label "{unmet[0]["key"]}"'
        yield ("spec", "selector"), problem, "Give the template the labels that the selector wants."


def _service_faults(spec: Json) -> _Faults:
    ports, seen = spec.get("ports", []), set()
    yield from _label_faults(spec.get("selector", {}), ("spec", "selector"))
    yield from _port_list_faults(ports, "port", ("spec", "ports"))
    for i, port in enumerate(ports):
        at, target = ("spec", "ports", i), port.get("targetPort")
        if isinstance(target, str):
            yield from _format_faults(target, _PORT_NAME, (*at, "targetPort"))
        elif target:
            yield from _port_number_faults(port, "targetPort", at)
        if (key := (port["port"], port.get("protocol") or "TCP")) in seen:
            yield (*at, "port"), f"repeats {port['port']}", "Give each port its own number."
        seen.add(key)


def _endpoints_faults(body: Json) -> _Faults:
    for i, subset in enumerate(body.get("subsets", ())):
        yield from _port_list_faults(subset.get("ports", []), "port", ("subsets", i, "ports"))
        for group in ("addresses", "notReadyAddresses"):
            for j, address in enumerate(subset.get(group, ())):
                yield from _ip_faults(address["ip"], None, ("subsets", i, group, j, "ip"))


def _endpoint_slice_faults(body: Json) -> _Faults:
    for i, port in enumerate(body.get("ports", ())):
        yield from _format_faults(port.get("name", ""), _DNS_LABEL, ("ports", i, "name"))
        yield from _format_faults(port.get("protocol", ""), _PROTOCOL, ("ports", i, "protocol"))
    if version := {"IPv4": 4, "IPv6": 6}.get(body.get("addressType", "")):
        for i, endpoint in enumerate(body.get("endpoints", ())):
            for j, address in enumerate(endpoint["addresses"]):
                yield from _ip_faults(address, version, ("endpoints", i, "addresses", j))


def _port_list_faults(ports: list[Json], field: str, path: FieldPath) -> _Faults:
    """Yields the faults of a container's ports, or of those of a Service or Endpoints."""
    of_container, seen = field == "containerPort", set()
    for i, port in enumerate(ports):
        at, name = (*path, i), port.get("name", "")
        yield from _port_number_faults(port, field, at)
        yield from _format_faults(name, _PORT_NAME if of_container else _DNS_LABEL, (*at, "name"))
        yield from _format_faults(port.get("protocol", ""), _PROTOCOL, (*at, "protocol"))
        if not name and not of_container and len(ports) > 1:
            yield at, "has no name, and is one of several", "Name every port."
        # Endpoints may repeat a name.
        elif name and name in seen and path[0] != "subsets":
            yield (*at, "name"), f'repeats "{name}"', "Give each port its own name."
        seen.add(name)


def _port_number_faults(holder: Json, field: str, path: FieldPath) -> _Faults:
    if not 0 < holder.get(field, 1) < 65536:
        yield (*path, field), f"is {holder[field]}, which is no port", "Use 1 to 65535."


def _ip_faults(text: str, version: int | None, path: FieldPath) -> _Faults:
    if PLACEHOLDER.search(text):
        return
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        fix = "Give the IP. To scrape a host by name, list it in a Monitor spec or a ScrapeConfig."
        yield path, f'is "{text}", which is not an IP address', fix
        return
    if version not in (None, address.version):
        yield path, f'is "{text}", and addressType is IPv{version}', "Make the two agree."
    elif address.is_loopback or address.is_link_local or address.is_unspecified:
        yield path, f'is "{text}", which leads to no other host', "Give the host's own IP."


def _label_faults(labels: Any, path: FieldPath) -> _Faults:
    for key, value in labels.items():
        if not names.is_label(key, value):
            yield from _format_faults(key, _LABEL_KEY, (*path, key))
            yield from _format_faults(value, _LABEL_VALUE, (*path, key))


# The names of namespaces, containers and ports come up again and again.
@lru_cache(maxsize=1024)
def _matches_or_has_placeholder(pattern: str, text: str) -> bool:
    return bool(re.fullmatch(pattern, text) or PLACEHOLDER.search(text))


def _format_faults(text: str, wanted: _Format, path: FieldPath) -> _Faults:
    if text and not _matches_or_has_placeholder(wanted.pattern, text):
        yield path, f'has "{text}", which is not {wanted.what}', wanted.fix
