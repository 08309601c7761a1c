"""What hand-written monitors scrape, and whether they can stand in for generated ones.

To a stack, the monitor of a WorkloadMonitor in someone's own program counts as hand-written.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, partial

from scrapeplan.intents import links
from scrapeplan.inventory import kinds, ownership, scrapers, sharing
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.istio import injection
from scrapeplan.inventory.kubernetes import validation
from scrapeplan.inventory.operator import selection
from scrapeplan.inventory.operator.monitors import Monitor
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.inventory.sharing import SubjectKey
from scrapeplan.pipeline import workload_monitors
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan.desired import monitor_labels
from scrapeplan.plan.desired.skip_covered import (
    Coverage,
    GeneratedMonitor,
    HandWrittenMonitor,
    ScrapeKey,
)
from scrapeplan.targets import series
from scrapeplan.targets.prometheus.scraping import Target
from scrapeplan.targets.template_scrapes import scraped

_TargetsByScrape = Mapping[ScrapeKey, Sequence[Target]]
_ALL_SERVERS = (*kinds.SERVERS, *kinds.OTHER_SCRAPERS)


def find_coverage(
    inputs: Inputs, known: Inventory, linked: Sequence[Resource], namespaces: set[str]
) -> Coverage:
    """Returns the scrapes of hand-written monitors in these namespaces.

    `known` holds the sources and the servers. `linked` are the Services that this plan makes or
    relabels for hand-written monitors.
    """
    of_components = _objects_of_components(inputs)
    is_all_generated = all(map(ownership.is_generated, known.of_kind(*kinds.ALL_MONITORS)))
    if not of_components and (is_all_generated or not inputs.settings.skip_covered):
        return Coverage()
    # What the last run generated must not count, or one run would undo the other.
    generated = [ref for ref, resource in known.objects.items() if ownership.is_generated(resource)]
    # The cluster keeps its own version of a refused object, and is asked below.
    existing = known if inputs.cluster else validation.without_refused(known)
    added = [*linked, *of_components.values()]
    written = injection.with_proxies(existing.changed(added, generated))
    if _cannot_read_servers(inputs):
        # A Prometheus that we cannot see may serve ours.
        written = scrapers.without_other_scrapers(written)
    targets = _hand_written_targets(written, inputs, namespaces)
    promised = actual = _other_monitors(targets, written, inputs)
    if not promised:
        return Coverage()
    applied = _with_live_monitors(written, inputs)
    if applied is not written:
        targets = _hand_written_targets(applied, inputs, namespaces)
        live = _other_monitors(targets, applied, inputs)
        # A workload that is not deployed yet will come with the monitors in the files.
        actual = {key: other for key, other in promised.items() if _is_undeployed(key[0], inputs)}
        actual |= {key: other for key, other in live.items() if key in promised}
    contested = {workload.namespace for workload, _, _ in actual}
    return Coverage(actual, promised, _generated_monitors(targets, applied, inputs, contested))


def looks_in(monitor: Monitor, namespaces: set[str]) -> bool:
    """Returns whether the monitor may find targets in any of these namespaces."""
    named = {monitor.ref.namespace, *monitor.match_names}
    return bool(namespaces) and (monitor.any_namespace or bool(named & namespaces))


def subject_of(target: Target, inventory: Inventory) -> SubjectKey:
    """Returns the subject of the target's monitor. A hand-written monitor is its own."""
    monitor = inventory.objects[sharing.finding_object(target.monitor, target.service)]
    mark = ownership.marked_subject(monitor) if ownership.owner_of(monitor) else ""
    return monitor.ref.namespace, mark or ownership.subject_mark(monitor.ref)


def without_servers(inventory: Inventory) -> Inventory:
    """Returns the inventory without its servers, so that every monitor counts as selected."""
    return inventory.changed(remove=(server.ref for server in inventory.of_kind(*_ALL_SERVERS)))


def _objects_of_components(inputs: Inputs) -> dict[Ref, Resource]:
    """Returns the objects that WorkloadMonitors have made, from the cluster and the sources."""
    return {
        resource.ref: resource
        for inventory in filter(None, (inputs.cluster, inputs.sources))
        for resource in inventory.of_kind("Service", "ServiceMonitor")
        if workload_monitors.is_from_component(resource, inputs.settings.owner)
    }


def _cannot_read_servers(inputs: Inputs) -> bool:
    return inputs.cluster is not None and not inputs.cluster.forbidden.isdisjoint(kinds.SERVERS)


def _is_undeployed(workload: Ref, inputs: Inputs) -> bool:
    """Returns whether a complete list from the cluster shows that it lacks the workload."""
    cluster = inputs.cluster
    is_listed = cluster is not None and cluster.lists(workload.kind, workload.namespace)
    return cluster is not None and is_listed and not cluster.get(workload)


def _with_live_monitors(written: Inventory, inputs: Inputs) -> Inventory:
    """Returns the inventory with its monitors and servers as the cluster has them, if at all."""
    cluster, declared = inputs.cluster, written.of_kind(*kinds.MONITORS, *_ALL_SERVERS)
    if cluster is None:
        return written
    needed: Mapping[str, str] = {}
    if _cannot_read_servers(inputs):
        # With the servers unreadable, only the setting `monitorLabels` tells what they select.
        needed = inputs.settings.monitor_labels or {}
    elif all(cluster.get(resource.ref) is resource for resource in declared):
        return written
    refs = [resource.ref for resource in declared]
    live = filter(None, map(cluster.get, refs))
    selected = (resource for resource in live if needed.items() <= resource.labels.items())
    return written.changed(selected, remove=refs)


def _hand_written_targets(
    inventory: Inventory, inputs: Inputs, namespaces: set[str]
) -> _TargetsByScrape:
    """Returns the targets of the monitors that look in these namespaces, grouped by scrape.

    With `skipCovered: false`, only a workload's own WorkloadMonitor counts.
    """
    skips_covered = inputs.settings.skip_covered

    def is_ignored(monitor: Monitor) -> bool:
        if not (skips_covered or ownership.is_from_annotations(monitor)):
            return True
        # Only a cluster can show that there is no Prometheus, so that another scraper is enough.
        is_foreign = inputs.cluster is None and monitor.ref.kind not in kinds.MONITORS
        return is_foreign or links.is_left_by_rancher(monitor) or not looks_in(monitor, namespaces)

    return _by_scrape(
        target
        for target in scraped(inventory, is_ignored)
        if skips_covered or _is_from_own_annotations(target, inventory)
    )


def _is_from_own_annotations(target: Target, inventory: Inventory) -> bool:
    """Returns whether a WorkloadMonitor scrapes the target because its workload asks for that."""
    return ownership.is_from_annotations(inventory.objects[target.monitor], target.object)


def _by_scrape(targets: Iterable[Target]) -> _TargetsByScrape:
    """Groups targets by workload, port and path."""
    grouped = defaultdict[ScrapeKey, list[Target]](list)
    for target in targets:
        grouped[target.object, target.port, target.path].append(target)
    return dict(grouped)


def _other_monitors(
    targets: _TargetsByScrape, inventory: Inventory, inputs: Inputs
) -> dict[ScrapeKey, HandWrittenMonitor]:
    """Returns each scrape's hand-written monitor, with what it lacks to stand in for ours."""
    servers_of_ours = cache(partial(_servers_of_new_monitor, inventory, inputs))
    others = {}
    for key, candidates in targets.items():
        complete = [target for target in candidates if not series.shortfall(target, inventory)]
        first, needed = (complete or candidates)[0], servers_of_ours(key[0].namespace)
        if not needed and first.monitor.kind not in kinds.MONITORS:
            continue  # The monitor is for a scraper that would never read ours.
        shortfall = series.shortfall(first, inventory) or _why_unselected(complete, needed)
        asked = [target for target in candidates if _is_from_own_annotations(target, inventory)]
        from_annotations = (
            HandWrittenMonitor(asked[0].monitor, _why_unselected(asked, needed)) if asked else None
        )
        others[key] = HandWrittenMonitor(first.monitor, shortfall, from_annotations)
    return others


def _why_unselected(targets: Iterable[Target], needed: set[Ref]) -> str | None:
    """Returns a reason if one of the `needed` servers has none of these targets."""
    unserved = needed - {target.server for target in targets}
    return f"is not selected by {min(unserved)}" if unserved else None


def _servers_of_new_monitor(inventory: Inventory, inputs: Inputs, namespace: str) -> set[Ref]:
    """Returns the servers that would select a monitor that is generated in this namespace.

    Other scrapers count only where no Prometheus would.
    """
    servers = monitor_labels.ranked_servers(inventory, inputs.cluster or inputs.sources)
    for kind in ("ServiceMonitor", "PodMonitor"):
        ref, labels = Ref(kind, namespace, ""), inputs.settings.monitor_labels
        if labels is None:
            wanted, _ = monitor_labels.wanted_by_servers(
                Resource(ref, {}), None, servers, inventory
            )
            labels = dict(wanted)
        monitor = Resource(ref, {"metadata": {"labels": labels}})
        refs = {server.ref for server in servers if selection.selects(server, monitor, inventory)}
        if refs:
            return {server for server in refs if server.kind in kinds.SERVERS} or refs
    return set()


def _generated_monitors(
    others: _TargetsByScrape, inventory: Inventory, inputs: Inputs, namespaces: Collection[str]
) -> dict[SubjectKey, GeneratedMonitor]:
    """Returns the generated monitors that exist in these namespaces, compared with the others."""
    live, of_components = inputs.cluster or inputs.sources, _objects_of_components(inputs)

    def is_ignored(monitor: Resource) -> bool:
        is_from_stack = ownership.is_generated(monitor) and monitor.ref not in of_components
        return monitor.ref.namespace not in namespaces or not is_from_stack

    ours = [monitor for monitor in live.of_kind(*kinds.MONITORS) if not is_ignored(monitor)]
    if not ours:
        return {}
    # Our monitors were made for the live workloads and Services, and the files may be newer.
    running = live.of_kind(*kinds.WORKLOADS, "Service")
    current = injection.with_proxies(inventory.changed([*ours, *running]))
    selected = _by_scrape(scraped(current, is_ignored))
    is_blind = _cannot_read_servers(inputs) or scrapers.may_be_missing(live)
    differences = defaultdict[SubjectKey, dict[ScrapeKey, str | None]](dict)
    monitors = {}
    for target in scraped(without_servers(current), is_ignored):
        subject, key = subject_of(target, current), (target.object, target.port, target.path)
        own = [served for served in selected.get(key, ()) if subject_of(served, current) == subject]
        monitors[subject] = target.monitor
        if is_blind or not own:
            differences[subject][key] = "is not known to serve the same servers"
        else:
            reasons = (
                _why_not_replaced(served, others.get(key, ()), current, inputs) for served in own
            )
            differences[subject][key] = next(filter(None, reasons), None)
    return {key: GeneratedMonitor(ref, differences[key]) for key, ref in monitors.items()}


def _why_not_replaced(
    ours: Target, others: Sequence[Target], inventory: Inventory, inputs: Inputs
) -> str | None:
    """Returns why none of the other targets replaces ours, or None if one does."""
    if ours.server and ours.server.kind not in kinds.SERVERS:
        return f"is not known to give the same series to {ours.server}"
    reasons = [
        series.difference(ours, other, inventory) or _why_unreliable(other, inputs)
        for other in others
        if other.server == ours.server and other.monitor.kind in kinds.MONITORS
    ]
    if not reasons:
        return f"is not selected by {ours.server or 'a Prometheus'}"
    return reasons[0] if all(reasons) else None


def _why_unreliable(target: Target, inputs: Inputs) -> str | None:
    """Returns a reason if another team could end this scrape by editing a monitor of its own.

    A monitor can be relied on if it is beside the workload or the server, or in the stack's files.
    """
    namespace, written = target.monitor.namespace, inputs.sources.get(target.monitor)
    beside = {ref.namespace for ref in (target.object, target.server) if ref}
    if namespace in beside or (written and written.origin):
        return None
    return f"belongs to the namespace {namespace}, whose owners may change it at any time"
