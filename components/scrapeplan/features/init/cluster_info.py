"""The settings that `init --cluster` reads from a cluster for the first stack."""

from dataclasses import dataclass

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Labels, Resource
from scrapeplan.plan.desired import monitor_labels


@dataclass(frozen=True, slots=True)
class ClusterInfo:
    # The UID of kube-system, which becomes `clusterUid`.
    uid: str
    # The namespaces that have a server.
    server_namespaces: tuple[str, ...]
    # None unless one set of labels suits every watched namespace, for both kinds of monitor.
    monitor_labels: Labels | None
    notes: tuple[str, ...]


def of(cluster: Inventory, uid: str) -> ClusterInfo:
    """Returns where the cluster's servers are, and the labels that they select monitors on."""
    servers = monitor_labels.ranked_servers(cluster, cluster)
    samples = (
        Resource.of({"kind": kind, "metadata": {"name": "any", "namespace": namespace.ref.name}})
        for kind in ("PodMonitor", "ServiceMonitor")
        for namespace in cluster.of_kind("Namespace")
    )
    answers = [
        monitor_labels.wanted_by_servers(sample, None, servers, cluster)
        for sample in samples
        if any(monitor_labels.watches(server, sample, cluster) for server in servers)
    ]
    labels, notes = None, []
    if not answers:
        notes.append("No Prometheus in this cluster selects monitors yet.")
    elif any(rivals or wanted != answers[0][0] for wanted, rivals in answers):
        notes.append("No one set of labels suits every Prometheus, so each run works them out.")
    else:
        labels = dict(sorted(answers[0][0].items()))
    namespaces = tuple(sorted({server.ref.namespace for server in servers}))
    return ClusterInfo(uid, namespaces, labels, tuple(notes))
