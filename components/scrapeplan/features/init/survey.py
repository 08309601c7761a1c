"""What a new stack should know of its cluster."""

from dataclasses import dataclass

from scrapeplan.inventory import selection
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Labels, Resource
from scrapeplan.plan import monitor_labels


@dataclass(frozen=True, slots=True)
class Survey:
    uid: str
    server_namespaces: tuple[str, ...]
    # None unless one set of labels suits every watched namespace, for both kinds of monitor.
    monitor_labels: Labels | None
    notes: tuple[str, ...]


def of(cluster: Inventory, uid: str) -> Survey:
    servers = monitor_labels.ranked_servers(cluster, cluster)
    blanks = (
        Resource.of({"kind": kind, "metadata": {"name": "any", "namespace": each.ref.name}})
        for kind in ("PodMonitor", "ServiceMonitor")
        for each in cluster.of_kind("Namespace")
    )
    answers = [
        monitor_labels.wanted_by_servers(blank, None, servers, cluster)
        for blank in blanks
        if any(_watches(server, blank, cluster) for server in servers)
    ]
    labels, notes = None, []
    if not answers:
        notes.append("No Prometheus in this cluster selects monitors yet.")
    elif any(rivals or wanted != answers[0][0] for wanted, rivals in answers):
        notes.append("No one set of labels suits every Prometheus, so each run works them out.")
    else:
        labels = dict(sorted(answers[0][0].items()))
    homes = tuple(sorted({server.ref.namespace for server in servers}))
    return Survey(uid, homes, labels, tuple(notes))


def _watches(server: Resource, monitor: Resource, cluster: Inventory) -> bool:
    kind, namespace = monitor.ref.kind, monitor.ref.namespace
    has_selector = selection.label_selector(server, kind) is not None
    return has_selector and selection.watches(server, kind, namespace, cluster)
