"""The labels that a generated monitor needs for a server to select it."""

from dataclasses import dataclass, replace

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory import kinds, ownership, scrapers, selection, selectors, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Json, Labels, Resource, dig
from scrapeplan.plan import drafts, validity
from scrapeplan.plan.drafts import Draft

RIVAL_SERVERS = Check("plan/rival-servers", "warning")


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
        labels, not_applied = still_selected(labels, live, self.known, self.cluster)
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
    """Returns the labels for a Prometheus or, where none looks, for a collector or a VMAgent.

    `present` is the monitor as the cluster has it now. It loses no label for another scraper's
    sake, and none that another scraper selects it by.
    """
    own = [each for each in servers if each.ref.kind in kinds.SERVERS]
    labels, rivals = _for_one(monitor, present, own, inventory)
    others = [
        e for e in servers if e.ref.kind not in kinds.SERVERS and watches(e, monitor, inventory)
    ]
    if not others:
        return labels, rivals
    if not (watching := [each for each in own if watches(each, monitor, inventory)]):
        labels, rivals = _for_one(monitor, present, others, inventory)
        return {**labels, **_for_one(monitor, present, [], inventory)[0]}, rivals
    kind = monitor.ref.kind
    labels = {**(_selected_by(others, present) if present else {}), **labels}
    wants = ((each, selection.label_selector(each, kind) or {}) for each in others)
    left = (each for each, selector in wants if not selectors.matches(selector, labels))
    return labels, [*rivals, *(_rival(each, watching[0], kind) for each in left)]


def watches(server: Resource, monitor: Resource, inventory: Inventory) -> bool:
    """Returns whether the server looks for this kind of monitor in the monitor's namespace."""
    kind, namespace = monitor.ref.kind, monitor.ref.namespace
    has_selector = selection.label_selector(server, kind) is not None
    return has_selector and selection.watches(server, kind, namespace, inventory)


def _selected_by(others: list[Resource], present: Resource) -> Labels:
    """Returns those of our labels by which these scrapers select the monitor."""
    wants = (selection.label_selector(each, present.ref.kind) or {} for each in others)
    met = (each for each in wants if selectors.matches(each, present.labels))
    keys = {each["key"] for selector in met for each in selectors.requirements(selector)}
    return {key: value for key, value in _written(present).items() if key in keys}


def _written(present: Resource) -> Labels:
    """Returns the labels that are ours to keep or drop. One that was added by hand stays anyway."""
    entries = present.metadata.get("managedFields", ())
    ours = [each for each in entries if each.get("manager") == ownership.FIELD_MANAGER]
    return {
        key: value
        for key, value in present.labels.items()
        if key != ownership.OWNER_LABEL
        and (
            not ours
            or any(f"f:{key}" in dig(e, "fieldsV1", "f:metadata", "f:labels") for e in ours)
        )
    }


def _for_one(
    monitor: Resource, present: Resource | None, servers: list[Resource], inventory: Inventory
) -> tuple[Labels, list[Finding]]:
    """The labels for one server. Those of a second, such as a team's own, would scrape twice."""
    if not servers:
        # A Prometheus that is being reinstalled must find its monitors as it left them.
        kept = present.labels if present else {}
        return {key: value for key, value in kept.items() if key != ownership.OWNER_LABEL}, []
    kind, namespace = monitor.ref.kind, monitor.ref.namespace
    watching = [
        (server, selector, labels)
        for server in servers
        if (selector := selection.label_selector(server, kind)) is not None
        and selection.watches(server, kind, namespace, inventory)
        and not validity.invalid_labels(labels := _satisfying(selector))
    ]
    if not watching:
        return {}, []
    # No server loses a monitor that it has, whichever comes to rank first.
    having = [each for each in watching if present and selectors.matches(each[1], present.labels)]
    chosen, _, labels = next((each for each in having if each[2]), (having or watching)[0])
    others = (server for server, selector, _ in watching if not selectors.matches(selector, labels))
    return labels, [_rival(server, chosen, kind) for server in others if server is not chosen]


def still_selected(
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
        keys = {each["key"] for each in selectors.requirements(selector)}
        kept = {key: value for key, value in labels.items() if key not in keys}
        kept |= {key: value for key, value in present.labels.items() if key in keys}
        if not labels.items() <= kept.items():
            findings.append(_not_applied(declared, kind))
        labels = kept
    if scrapers.may_be_missing(cluster):
        return {**_written(present), **labels}, findings
    others: list[Resource] = [
        each for each in scrapers.servers_in(cluster) if watches(each, present, cluster)
    ]
    return {**_selected_by(others, present), **labels}, findings


def _not_applied(server: Resource, kind: str) -> Finding:
    field = kinds.MONITOR_KINDS[kind].selector_field
    return catalog.NOT_IN_CLUSTER.finding(
        server.ref,
        f"the cluster has another {field}, so generated {kind}s keep the labels that it selects",
        "Apply it and run `pulumi up` again. To leave no gap, first let it accept both values.",
        server.locate("spec", field),
    )


def _satisfying(selector: Json) -> dict[str, str]:
    return {
        each["key"]: min(each.get("values") or ["true"])
        for each in selectors.requirements(selector)
        if each["operator"] in ("In", "Exists") and each["key"] != ownership.OWNER_LABEL
    }


def _rival(loser: Resource, winner: Resource, kind: str) -> Finding:
    return RIVAL_SERVERS.finding(
        loser.ref,
        f"generated {kind}s get the labels that {winner.ref} selects on, and not this server's",
        "Say which labels they should have with the setting monitorLabels.",
        loser.locate("spec", kinds.MONITOR_KINDS[kind].selector_field),
    )
