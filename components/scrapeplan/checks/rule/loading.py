"""PrometheusRules that no server loads: not selected, or rejected."""

from collections.abc import Iterator, Sequence

from scrapeplan.checks import closest_match
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import counted
from scrapeplan.inventory import kinds, selectors
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Resource
from scrapeplan.inventory.rulers import Ruler
from scrapeplan.rules import groups, loading
from scrapeplan.rules.loading import Loading, Outcome

NOT_SELECTED = Check("rule/not-selected", "warning")
REJECTED = Check("rule/rejected", "error")

_NAME = "rule selection"


def findings(loaded: Loading, inventory: Inventory) -> Iterator[Finding]:
    for ref, outcomes in loaded.outcomes.items():
        finding = fault(inventory.objects[ref], outcomes, inventory)
        # A server that could not be listed may select it.
        if finding and not (finding.check == NOT_SELECTED.id and _unlisted(inventory)):
            yield finding


def not_checked(loaded: Loading, inventory: Inventory) -> Iterator[NotChecked]:
    if "PrometheusRule" in inventory.forbidden:
        yield NotChecked("rules", "the cluster did not let us list PrometheusRules")
    for ref, outcomes in loaded.outcomes.items():
        if ref not in loaded.scopes and (hidden := _unlisted(inventory)):
            yield NotChecked(_NAME, f"the cluster did not let us list the kind {hidden[0]}")
        for server, status, _ in outcomes:
            if status == "assumed" and server:
                reason = f"{server.ref} selects namespaces by label, and some are not in the input"
                yield NotChecked(_NAME, reason)


def fault(resource: Resource, outcomes: Sequence[Outcome], inventory: Inventory) -> Finding | None:
    """Returns what keeps the object out. That another server does not select it is no fault."""
    count = counted(sum(1 for _ in groups.rules_of(resource)), "rule") if _fails(outcomes) else ""
    for server, _, rejection in outcomes:
        if rejection:
            where = f" for {server.ref}" if server and any(e.is_loaded for e in outcomes) else ""
            message = f"{rejection.by} rejects it{where}, with its {count}: {rejection.reason}"
            at = resource.locate(*rejection.path)
            return REJECTED.finding(resource.ref, message, rejection.fix, at)
    if not count or not any(groups.rules_of(resource)):
        return None
    servers = [each.server for each in outcomes if each.server]
    reason, fix, field = _why_not_selected(resource, servers, inventory)
    message = f"no server loads its {count}: {reason}"
    at = resource.locate("metadata", field)
    return NOT_SELECTED.finding(resource.ref, message, fix, at)


def _fails(outcomes: Sequence[Outcome]) -> bool:
    statuses = {each.status for each in outcomes}
    return "rejected" in statuses or statuses <= {"not-selected"}


def _unlisted(inventory: Inventory) -> list[str]:
    return [kind for kind in kinds.RULERS if kind in inventory.forbidden]


def _why_not_selected(
    resource: Resource, servers: Sequence[Ruler], inventory: Inventory
) -> tuple[str, str, str]:
    """Returns the reason of the server that comes closest, the fix, and the field to look at."""
    if not servers:
        return "there is no Prometheus or ThanosRuler", "Add one, or delete the rules.", "name"
    namespace = resource.ref.namespace

    def distance(each: Ruler) -> tuple[bool, int]:
        unmet = selectors.unmet(each.selector or {}, resource.labels)
        return each.selector is None, len(unmet) + 2 * (
            not loading.watches(each, namespace, inventory)
        )

    server = min(servers, key=distance)
    who = str(server.ref) if len(servers) == 1 else f"the closest, {server.ref},"
    if server.selector is None:
        fix = f"Set spec.ruleSelector on {server.ref}; {{}} selects all."
        return f"{who} has no ruleSelector", fix, "name"
    if not selectors.matches(server.selector, resource.labels):
        wants, has = closest_match.difference(server.selector, resource.labels)
        reason = f"the ruleSelector of {who} wants {wants}, and it has {has}"
        return reason, f"Make its metadata.labels satisfy {wants}.", "labels"
    if server.namespace_selector is None:
        reason = f"{who} has no ruleNamespaceSelector, so it looks in {server.ref.namespace} only"
        fix = f"Set spec.ruleNamespaceSelector on {server.ref}; {{}} means every namespace."
        return reason, fix, "namespace"
    labels = inventory.namespace_labels(namespace)
    wants, has = closest_match.difference(server.namespace_selector, labels)
    fix = f"Label the namespace {namespace} to fit, or widen ruleNamespaceSelector on {server.ref}."
    return f"{who} looks in namespaces with {wants}, and {namespace} has {has}", fix, "namespace"
