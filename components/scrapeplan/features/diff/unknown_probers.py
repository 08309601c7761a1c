"""A prober's Service that a change takes away, while hosts are still probed through it."""

import re
from collections import defaultdict
from collections.abc import Iterator

from scrapeplan.features.diff.records import Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.wording import some
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.targets.prometheus.scraping import Target

_SERVICE_HOST = re.compile(r"(?P<name>[^.]+)(\.(?P<namespace>[^.]+)(\.svc(\..*)?)?)?")


def between(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields each such Service. Prometheus keeps the targets, and their scrapes may all fail."""
    hosts = defaultdict[tuple[Ref, int], list[str]](list)
    for each in after.targets:
        if each.url and not each.pod and each.probed and (service := _service(each)):
            hosts[service, each.port].append(each.probed)
    for (ref, port), probed in hosts.items():
        was, now = before.inventory.get(ref), after.inventory.get(ref)
        if was is None or not _forwards(was, port):
            continue
        if after.inventory.was_deleted(ref) or (now and not _forwards(now, port)):
            edit = f"no longer has the port {port}" if now else "was deleted"
            reason = f"{ref} {edit}, and it is the prober for {some(probed)}"
            yield Unknown(reason, (now or was).locate(), ref, not now)


def _service(target: Target) -> Ref | None:
    """Returns the Service that the prober's host names. A bare name is looked up by the server."""
    if not (found := _SERVICE_HOST.fullmatch(target.host)):
        return None
    own = (target.server and target.server.namespace) or target.monitor.namespace
    return Ref("Service", found["namespace"] or own, found["name"])


def _forwards(service: Resource, port: int) -> bool:
    """Returns whether the port is reached. A Service with no address of its own passes any."""
    spec = service.spec
    if spec.get("clusterIP") == "None" or spec.get("type") == "ExternalName":
        return True
    return any(each["port"] == port for each in spec.get("ports", ()))
