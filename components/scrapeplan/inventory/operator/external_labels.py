"""The labels that a server adds to alerts and remote writes. Models `buildExternalLabels`."""

from scrapeplan.inventory.resources import Resource


def of(server: Resource) -> dict[str, str]:
    """Returns the external labels that are the same on all of a server's replicas."""
    if server.ref.kind == "ThanosRuler":
        labels = server.spec.get("labels", {})
    else:
        own_label = server.spec.get("prometheusExternalLabelName", "prometheus")
        labels = {**server.spec.get("externalLabels", {}), own_label: server.ref.qualified}
    return {name: value for name, value in labels.items() if name}


def replica_label(server: Resource) -> str:
    """Returns the name of the label that tells a server's replicas apart, or "" for none."""
    if server.ref.kind == "ThanosRuler":
        return "thanos_ruler_replica"
    return str(server.spec.get("replicaExternalLabelName", "prometheus_replica"))
