"""The part of an object that bears on scraping, with every field still at its own path.

Nothing else is compared, so an image tag is never a cause, and neither a container's
environment nor a server's remote-write password can reach a report.
"""

import re

from scrapeplan.inventory import kinds, workloads
from scrapeplan.inventory.resources import Json, Resource, as_text, dig

_ASKS = ("scrapeplan/", "prometheus.io/", "field.cattle.io/")
_SERVICE_FIELDS = ("selector", "ports", "publishNotReadyAddresses", "externalName")
_SERVER_FIELD = re.compile(
    r"(serviceMonitor|podMonitor|probe|scrapeConfig)(Namespace)?Selector|scrape.*|enforced.*"
    r"|.*Limit|override.*|ignoreNamespaceSelectors|excludedFromEnforcement|serviceDiscoveryRole"
    r"|arbitraryFSAccessThroughSMs|additionalScrapeConfigs|serviceAccountName|shards|version"
)


def of(resource: Resource) -> Json:
    kind = resource.ref.kind
    if kind in kinds.WORKLOADS:
        return _of_workload(resource)
    if kind in kinds.SERVERS:
        return {"spec": {k: v for k, v in resource.spec.items() if _SERVER_FIELD.fullmatch(k)}}
    view = {"metadata": _metadata(resource.body)}
    if kind == "Service":
        spec = {k: v for k, v in resource.spec.items() if k in _SERVICE_FIELDS}
        return view | {"spec": spec | {"ports": _ports(spec)}}
    if kind == "Endpoints":
        return {"subsets": resource.body.get("subsets", [])}
    return view if kind == "Namespace" else view | {"spec": resource.spec}


def _of_workload(workload: Resource) -> Json:
    template = workloads.template(workload)
    containers = {
        group: [
            {"name": each.get("name"), "ports": _ports(each)}
            for each in dig(template, "spec").get(group, ())
        ]
        for group in ("containers", "initContainers")
    }
    view = {"metadata": _metadata(template), "spec": containers}
    for step in reversed(workloads.template_path(workload.ref.kind)):
        view = {step: view}
    return {"metadata": {"annotations": _metadata(workload.body)["annotations"]}} | view


def _ports(holder: Json) -> list[Json]:
    """Without the protocol that the API server fills in."""
    ports = holder.get("ports", ())
    return [{k: v for k, v in each.items() if (k, v) != ("protocol", "TCP")} for each in ports]


def _metadata(body: Json) -> Json:
    given = dig(body, "metadata", "annotations")
    asks = {key: as_text(value) for key, value in given.items() if key.startswith(_ASKS)}
    return {"labels": dig(body, "metadata", "labels"), "annotations": asks}
