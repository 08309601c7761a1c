"""The labels that a generated monitor needs for a server to select it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory import kinds, ownership, scrapers, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.operator import selection
from scrapeplan.inventory.resources import Json, Labels, Resource, dig
from scrapeplan.plan.desired import drafts, validity
from scrapeplan.plan.desired.drafts import Draft

RIVAL_SERVERS = Check("plan/rival-servers", "warning")


class _Candidate(NamedTuple):
    """A server that watches a monitor, with its selector and labels that satisfy it."""

    server: Resource
    selector: Json
    labels: Labels


@dataclass(frozen=True, slots=True)
class Labeller:
    """Gives generated monitors the labels that a server selects them by."""

    # The setting `monitorLabels`. If it is None, the labels come from the servers' selectors.
    fixed_labels: Labels | None
    # As `ranked_servers` returns them.
    servers: list[Resource]
    known: Inventory
    cluster: Inventory

    def label_draft(self, draft: Draft) -> Draft:
        """Returns the draft with its monitors labelled."""
        objects, findings = [], list(draft.findings)
        for planned in draft.objects:
            if planned.ref.kind in kinds.MONITORS:
                live = stack_objects.serving_monitor(planned.ref, self.cluster)
                monitor, warnings = self.label_monitor(planned, live)
                objects.append(monitor)
                findings += warnings
            else:
                objects.append(planned)
        return replace(draft, objects=tuple(objects), findings=tuple(findings))

    def label_monitor(
        self, monitor: Resource, live: Resource | None
    ) -> tuple[Resource, list[Finding]]:
        """Returns the monitor with its labels. `live` is its predecessor in the cluster."""
        if self.fixed_labels is not None:
            return drafts.with_labels(monitor, self.fixed_labels), []
        labels, rivals = wanted_by_servers(monitor, live, self.servers, self.known)
        labels, not_applied = keep_selected(labels, live, self.known, self.cluster)
        return drafts.with_labels(monitor, labels), rivals + not_applied


def ranked_servers(inventory: Inventory, cluster: Inventory) -> list[Resource]:
    """Returns the servers, sorted so that the one that selects the most monitors comes first."""
    others = (scraper for scraper in scrapers.servers_in(inventory) if not scraper.doubt)
    servers = [*inventory.of_kind(*kinds.SERVERS), *others]
    monitors = cluster.of_kind(*kinds.MONITORS) if len(servers) > 1 else ()

    def selected_count(server: Resource) -> int:
        return sum(selection.selects(server, monitor, inventory) for monitor in monitors)

    return sorted(servers, key=lambda server: -selected_count(server))


def wanted_by_servers(
    monitor: Resource, present: Resource | None, servers: list[Resource], inventory: Inventory
) -> tuple[Labels, list[Finding]]:
    """Returns the labels that make a server select the monitor, and warnings on those left out.

    The server is a Prometheus or, if none watches the monitor, a collector or a VMAgent. `present`
    is the monitor as the cluster has it now. It loses no label for another scraper's sake, and
    none that another scraper selects it by.
    """
    prometheuses = [server for server in servers if server.ref.kind in kinds.SERVERS]
    labels, rivals = _labels_for_one_server(monitor, present, prometheuses, inventory)
    others = [
        server
        for server in servers
        if server.ref.kind not in kinds.SERVERS and watches(server, monitor, inventory)
    ]
    if not others:
        return labels, rivals
    watching = [server for server in prometheuses if watches(server, monitor, inventory)]
    if not watching:
        labels, rivals = _labels_for_one_server(monitor, present, others, inventory)
        return {**labels, **_labels_but_owner(present)}, rivals
    if present:
        labels = {**_labels_selected_on(others, present), **labels}
    kind = monitor.ref.kind
    for scraper in others:
        if not selectors.matches(selection.label_selector(scraper, kind) or {}, labels):
            rivals.append(_rival_finding(scraper, watching[0], kind))
    return dict(labels), rivals


def watches(server: Resource, monitor: Resource, inventory: Inventory) -> bool:
    """Returns whether the server looks for this kind of monitor in the monitor's namespace."""
    kind, namespace = monitor.ref.kind, monitor.ref.namespace
    has_selector = selection.label_selector(server, kind) is not None
    return has_selector and selection.watches(server, kind, namespace, inventory)


def _labels_selected_on(others: list[Resource], present: Resource) -> Labels:
    """Returns those of our labels by which these scrapers select the monitor."""
    their_selectors = (
        selection.label_selector(scraper, present.ref.kind) or {} for scraper in others
    )
    met = (selector for selector in their_selectors if selectors.matches(selector, present.labels))
    keys = {
        requirement["key"] for selector in met for requirement in selectors.requirements(selector)
    }
    return {key: value for key, value in _labels_we_wrote(present).items() if key in keys}


def _labels_we_wrote(present: Resource) -> Labels:
    """Returns the labels that are ours to keep or drop. A label added by hand stays anyway."""
    labels = _labels_but_owner(present)
    owned = [
        dig(entry, "fieldsV1", "f:metadata", "f:labels")
        for entry in present.metadata.get("managedFields", ())
        if entry.get("manager") == ownership.FIELD_MANAGER
    ]
    if not owned:
        return labels
    written = {field for fields in owned for field in fields}
    return {key: value for key, value in labels.items() if f"f:{key}" in written}


def _labels_but_owner(present: Resource | None) -> Labels:
    """Returns a live monitor's labels, other than the owner label."""
    labels = present.labels if present else {}
    return {key: value for key, value in labels.items() if key != ownership.OWNER_LABEL}


def _labels_for_one_server(
    monitor: Resource, present: Resource | None, servers: list[Resource], inventory: Inventory
) -> tuple[Labels, list[Finding]]:
    """Returns the labels that one of the servers selects on, and warnings on the others.

    With the labels of a second server, such as a team's own, targets would be scraped twice.
    """
    if not servers:
        # A Prometheus that is being reinstalled must find its monitors as it left them.
        return _labels_but_owner(present), []
    kind, namespace = monitor.ref.kind, monitor.ref.namespace
    candidates = []
    for server in servers:
        selector = selection.label_selector(server, kind)
        if selector is None or not selection.watches(server, kind, namespace, inventory):
            continue
        labels = _labels_satisfying(selector)
        if not validity.invalid_labels(labels):
            candidates.append(_Candidate(server, selector, labels))
    if not candidates:
        return {}, []
    # No server loses a monitor that it has, whichever comes to rank first.
    selecting = [
        candidate
        for candidate in candidates
        if present and selectors.matches(candidate.selector, present.labels)
    ]
    with_labels = [candidate for candidate in selecting if candidate.labels]
    chosen = (with_labels or selecting or candidates)[0]
    return chosen.labels, [
        _rival_finding(server, chosen.server, kind)
        for server, selector, _ in candidates
        if not selectors.matches(selector, chosen.labels) and server is not chosen.server
    ]


def keep_selected(
    labels: Labels, present: Resource | None, inventory: Inventory, cluster: Inventory
) -> tuple[Labels, list[Finding]]:
    """Returns labels under which the running servers keep a monitor that they have now.

    `labels` may suit a server as its file has it, which nobody has applied yet.
    """
    if present is None:
        return labels, []
    kind, findings = present.ref.kind, []
    for server in selection.servers_selecting(present, cluster):
        selector = selection.label_selector(server, kind) or {}
        declared = inventory.get(server.ref)
        if declared is None or declared is server or selectors.matches(selector, labels):
            continue
        # Both sets of labels serve both, unless they differ in the value of one.
        keys = {requirement["key"] for requirement in selectors.requirements(selector)}
        kept = {key: value for key, value in labels.items() if key not in keys}
        kept |= {key: value for key, value in present.labels.items() if key in keys}
        if not labels.items() <= kept.items():
            findings.append(_not_applied_finding(declared, kind))
        labels = kept
    if scrapers.may_be_missing(cluster):
        return {**_labels_we_wrote(present), **labels}, findings
    others: list[Resource] = [
        scraper for scraper in scrapers.servers_in(cluster) if watches(scraper, present, cluster)
    ]
    return {**_labels_selected_on(others, present), **labels}, findings


def _not_applied_finding(server: Resource, kind: str) -> Finding:
    field = kinds.MONITOR_KINDS[kind].selector_field
    return catalog.NOT_IN_CLUSTER.finding(
        server.ref,
        f"the cluster has another {field}, so generated {kind}s keep the labels that it selects",
        "Apply it and run `pulumi up` again. To leave no gap, first let it accept both values.",
        server.locate("spec", field),
    )


def _labels_satisfying(selector: Json) -> dict[str, str]:
    """Returns labels that meet the selector's `In` and `Exists` requirements."""
    return {
        requirement["key"]: min(requirement.get("values") or ["true"])
        for requirement in selectors.requirements(selector)
        if requirement["operator"] in ("In", "Exists")
        and requirement["key"] != ownership.OWNER_LABEL
    }


def _rival_finding(loser: Resource, winner: Resource, kind: str) -> Finding:
    return RIVAL_SERVERS.finding(
        loser.ref,
        f"generated {kind}s get the labels that {winner.ref} selects on, and not this server's",
        "Say which labels they should have with the setting monitorLabels.",
        loser.locate("spec", kinds.MONITOR_KINDS[kind].selector_field),
    )
