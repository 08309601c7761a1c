"""The labels that a generated monitor needs for Prometheus to select it."""

from collections.abc import Sequence

from scrapeplan.catalog import planning as checks
from scrapeplan.findings import Finding
from scrapeplan.inventory import kinds, ownership, selection, selectors
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Json, Labels, Resource


def wanted_by_servers(
    monitor: Resource, present: Resource | None, inventory: Inventory
) -> tuple[Labels, list[Finding]]:
    """Labels that satisfy every server which watches the namespace, as far as they agree.

    `present` is the monitor as the cluster has it now.
    """
    servers = inventory.of_kind(*kinds.SERVERS)
    if not servers:
        # A Prometheus that is being reinstalled must find its monitors as it left them.
        kept = present.labels if present else {}
        return {key: value for key, value in kept.items() if key != ownership.OWNER_LABEL}, []
    kind, namespace = monitor.ref.kind, monitor.ref.namespace
    watching = [
        (server, selector)
        for server in servers
        if (selector := selection.label_selector(server, kind)) is not None
        and selection.watches(server, kind, namespace, inventory)
    ]
    # A new server must not take monitors away from the one that has them.
    watching.sort(key=lambda each: not (present and selectors.matches(each[1], present.labels)))
    labels: dict[str, str] = {}
    satisfied: list[Json] = []
    findings = []
    for server, selector in watching:
        tried = labels | _additions(selector, {**monitor.labels, **labels})
        if _satisfies([*satisfied, selector], {**tried, **monitor.labels}):
            labels = tried
            satisfied.append(selector)
        elif satisfied:
            findings.append(_rival(server, watching[0][0], kind))
    return labels, findings


def _additions(selector: Json, labels: Labels) -> dict[str, str]:
    return {
        each["key"]: min(each.get("values") or ["true"])
        for each in selectors.unmet(selector, labels)
        if each["operator"] in ("In", "Exists")
    }


def _satisfies(wanted: Sequence[Json], labels: Labels) -> bool:
    return all(selectors.matches(selector, labels) for selector in wanted)


def _rival(loser: Resource, winner: Resource, kind: str) -> Finding:
    return checks.RIVAL_SERVERS.finding(
        loser.ref,
        f"no labels satisfy both this server and {winner.ref}, which alone selects our {kind}s",
        "Choose between them with the setting monitorLabels.",
        loser.locate("spec", selection.selector_field(kind)),
    )
