"""The part of an object that bears on scraping, with every field still at its own path.

Nothing else is compared, so an image tag is never a cause, and neither a container's
environment nor a server's remote-write password can reach a report.
"""

from scrapeplan.intents import keys
from scrapeplan.inventory import cilium, kinds, ownership, shapes, workloads
from scrapeplan.inventory.resources import Json, Resource, as_mapping, as_mappings, as_text, dig

_SERVICE_FIELDS = ("selector", "ports", "publishNotReadyAddresses", "externalName")
# The kinds with more than a spec, or none. A Secret's or ConfigMap's `data` has kept only its keys.
_CONTENT = {
    "Endpoints": ("subsets",),
    "EndpointSlice": ("endpoints", "ports"),
    "ServiceAccount": (),
    **dict.fromkeys(cilium.KINDS, ("spec", "specs")),
    **dict.fromkeys(("ConfigMap", "Secret"), ("data",)),
    **dict.fromkeys(("ClusterRole", "Role"), ("aggregationRule", "rules")),
    **dict.fromkeys(("ClusterRoleBinding", "RoleBinding"), ("roleRef", "subjects")),
}
_SERVER_FIELDS = {name for name, field in shapes.SERVER_FIELDS.items() if field.is_compared}


def of(resource: Resource) -> Json:
    kind = resource.ref.kind
    if kind in kinds.WORKLOADS:
        return _of_workload(resource)
    if kind in kinds.SERVERS:
        return {"spec": {k: v for k, v in resource.spec.items() if k in _SERVER_FIELDS}}
    if kind in kinds.OTHER_SERVERS:
        return {"spec": resource.spec}  # Only the fields that bear on scraping were kept.
    view = {"metadata": _metadata(resource.body)}
    if kind == "Service":
        spec = {k: v for k, v in resource.spec.items() if k in _SERVICE_FIELDS}
        return view | {"spec": spec | {"ports": _ports(spec)}}
    if kind == "Ingress":
        return view | {"spec": _of_ingress(resource.spec)}
    if kind in _CONTENT:
        return {field: resource.body[field] for field in _CONTENT[kind] if field in resource.body}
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


def _of_ingress(spec: Json) -> Json:
    """Returns the hosts and paths, without their backends and certificates."""
    rules = [
        {
            "host": rule.get("host"),
            "http": {"paths": [{"path": each.get("path")} for each in paths]},
        }
        for rule in as_mappings(spec.get("rules"))
        for paths in [as_mappings(as_mapping(rule.get("http")).get("paths"))]
    ]
    tls = [{"hosts": each.get("hosts")} for each in as_mappings(spec.get("tls"))]
    return {"ingressClassName": spec.get("ingressClassName"), "rules": rules, "tls": tls}


def _ports(holder: Json) -> list[Json]:
    """Without the protocol that the API server fills in."""
    ports = holder.get("ports", ())
    return [{k: v for k, v in each.items() if (k, v) != ("protocol", "TCP")} for each in ports]


def _metadata(body: Json) -> Json:
    given = dig(body, "metadata", "annotations")
    asks = {key: as_text(value) for key, value in given.items() if keys.is_read(key)}
    # A monitor gets the owner label when it is taken over, which is no edit.
    labels = {
        k: v for k, v in dig(body, "metadata", "labels").items() if k != ownership.OWNER_LABEL
    }
    return {"labels": labels, "annotations": asks}
