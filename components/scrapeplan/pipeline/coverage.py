"""What hand-written monitors scrape: as the sources promise it, and as the cluster has it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial

from scrapeplan.intents import links
from scrapeplan.inventory import istio, kinds, ownership, refusals, scrapers, selection
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.monitors import Monitor
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan import monitor_labels
from scrapeplan.plan.coverage import Coverage, Covered
from scrapeplan.targets.coverage import covered, scraped
from scrapeplan.targets.prometheus.scraping import Target


def of(
    inputs: Inputs, known: Inventory, linked: Sequence[Resource], namespaces: set[str]
) -> Coverage:
    """Returns the scrapes of hand-written monitors in these namespaces.

    `known` holds the sources and the servers. `linked` are the Services that this plan makes or
    relabels for hand-written monitors.
    """
    if all(map(ownership.is_generated, known.of_kind(*kinds.ALL_MONITORS))):
        return Coverage({}, {})
    # What the last run generated must not count, or one run would undo the other.
    generated = [ref for ref, each in known.objects.items() if ownership.is_generated(each)]
    # The cluster keeps its own version of a refused object, and is asked below.
    existing = known if inputs.cluster else refusals.admitted(known)
    written = istio.with_proxies(existing.changed(linked, generated))
    promised = _covered(written, inputs, namespaces)
    cluster = inputs.cluster
    if cluster is None or not promised:
        return Coverage(promised, promised)
    declared = written.of_kind(*kinds.MONITORS, *kinds.SERVERS, *kinds.OTHER_SCRAPERS)
    is_blind = not cluster.forbidden.isdisjoint(kinds.SERVERS)
    if all(cluster.get(each.ref) is each for each in declared) and not is_blind:
        return Coverage(promised, promised)
    # Where the servers cannot be read, the labels that ours need are all that tells of selection.
    needed = (inputs.settings.monitor_labels or {}) if is_blind else {}
    live = (
        found
        for each in declared
        if (found := cluster.get(each.ref)) and needed.items() <= found.labels.items()
    )
    accepted = _covered(
        written.changed(live, remove=(each.ref for each in declared)), inputs, namespaces
    )
    return Coverage({key: accepted[key] for key in promised if key in accepted}, promised)


def _covered(inventory: Inventory, inputs: Inputs, namespaces: set[str]) -> Covered:
    """Returns what a Prometheus scrapes, and what is scraped by all the others that ours would be.

    Another scraper's coverage only keeps a monitor from being made. It removes none.
    """
    if inputs.cluster and not inputs.cluster.forbidden.isdisjoint(kinds.SERVERS):
        inventory = scrapers.left_out(inventory)  # A Prometheus that we cannot see may serve ours.
    by_scrape = defaultdict[tuple[Ref, int, str], list[Target]](list)
    for each in scraped(
        inventory, lambda e: links.is_left_by_rancher(e) or not looks_in(e, namespaces)
    ):
        # Only a cluster can show that there is no Prometheus.
        if inputs.cluster or each.monitor.kind in kinds.MONITORS:
            by_scrape[each.object, each.port, each.path].append(each)
    serving = cache(partial(_selecting_ours, inventory, inputs))
    served = cache(partial(_scraped_by_ours, inventory, inputs.cluster or inputs.sources))
    is_unsure = inputs.cluster is not None and scrapers.may_be_missing(inputs.cluster)
    found = {}
    for key, targets in by_scrape.items():
        first = targets[0]
        # The server is assumed, and the one that the cluster failed to list may select only ours.
        if first.server is None and is_unsure and key in served():
            continue
        if first.server and first.server.kind not in kinds.SERVERS:
            needed = serving(first.object.namespace)
            is_enough = needed <= {each.server for each in targets}
            if (
                not (is_enough and (needed or first.monitor.kind in kinds.MONITORS))
                or key in served()
            ):
                continue
        found[key] = first.monitor
    return found


def _selecting_ours(inventory: Inventory, inputs: Inputs, namespace: str) -> set[Ref]:
    """Returns the servers that would select a monitor that is generated in this namespace."""
    servers = monitor_labels.ranked_servers(inventory, inputs.cluster or inputs.sources)
    found = set[Ref]()
    for kind in ("PodMonitor", "ServiceMonitor"):
        ref, labels = Ref(kind, namespace, ""), inputs.settings.monitor_labels
        if labels is None:
            labels = dict(
                monitor_labels.wanted_by_servers(Resource(ref, {}), None, servers, inventory)[0]
            )
        monitor = Resource(ref, {"metadata": {"labels": labels}})
        found |= {each.ref for each in servers if selection.selects(each, monitor, inventory)}
    return found


def _scraped_by_ours(inventory: Inventory, cluster: Inventory) -> Covered:
    """Returns what the generated monitors that exist would scrape, whoever selects them."""
    servers = (each.ref for each in inventory.of_kind(*kinds.SERVERS, *kinds.OTHER_SCRAPERS))
    now = inventory.changed(cluster.of_kind(*kinds.MONITORS, "Service"), remove=servers)
    return covered(now, ignore=lambda each: not ownership.is_generated(each))


def looks_in(monitor: Monitor, namespaces: set[str]) -> bool:
    """Returns whether the monitor may find targets in any of these namespaces."""
    named = {monitor.ref.namespace, *monitor.match_names}
    return bool(namespaces) and (monitor.any_namespace or bool(named & namespaces))
