"""What hand-written monitors scrape: as the sources promise it, and as the cluster has it."""

from collections.abc import Sequence

from scrapeplan.intents import links
from scrapeplan.inventory import istio, kinds, ownership, refusals
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.monitors import Monitor
from scrapeplan.inventory.resources import Resource
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.coverage import Coverage
from scrapeplan.targets.coverage import covered


def of(
    inputs: Inputs, known: Inventory, linked: Sequence[Resource], namespaces: set[str]
) -> Coverage:
    """Returns the scrapes of hand-written monitors in these namespaces.

    `known` holds the sources and the servers. `linked` are the Services that this plan makes or
    relabels for hand-written monitors.
    """
    # What the last run generated must not count, or one run would undo the other.
    generated = [ref for ref, each in known.objects.items() if ownership.is_generated(each)]
    # The cluster keeps its own version of a refused object, and is asked below.
    existing = known if inputs.cluster else refusals.admitted(known)
    written = istio.with_proxies(existing.changed(linked, generated))
    promised = covered(
        written, ignore=lambda e: links.is_left_by_rancher(e) or not looks_in(e, namespaces)
    )
    cluster = inputs.cluster
    if cluster is None or not promised:
        return Coverage(promised, promised)
    declared = written.of_kind(*kinds.MONITORS, *kinds.SERVERS)
    if all(cluster.get(each.ref) is each for each in declared) and not cluster.forbidden:
        return Coverage(promised, promised)
    # Where the servers cannot be read, the labels that ours need are all that tells of selection.
    is_blind = not cluster.forbidden.isdisjoint(kinds.SERVERS)
    needed = (inputs.settings.monitor_labels or {}) if is_blind else {}
    live = (
        found
        for each in declared
        if (found := cluster.get(each.ref)) and needed.items() <= found.labels.items()
    )
    accepted = covered(
        written.changed(live, remove=(each.ref for each in declared)),
        ignore=lambda e: links.is_left_by_rancher(e) or not looks_in(e, namespaces),
    )
    return Coverage({key: accepted[key] for key in promised if key in accepted}, promised)


def looks_in(monitor: Monitor, namespaces: set[str]) -> bool:
    """Returns whether the monitor may find targets in any of these namespaces."""
    named = {monitor.ref.namespace, *monitor.match_names}
    return bool(namespaces) and (monitor.any_namespace or bool(named & namespaces))
