"""PrometheusRules that no server loads: not selected, or rejected."""

from collections.abc import Iterator, Sequence

from scrapeplan.checks import closest_match
from scrapeplan.checks.interface import CheckContext, Result, WholeInput, checker
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import counted
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.operator.rulers import Ruler
from scrapeplan.inventory.resources import Resource
from scrapeplan.rules.loading import groups, selection
from scrapeplan.rules.loading.selection import Loading, LoadOutcome

NOT_SELECTED = Check("rule/not-selected", "warning")
REJECTED = Check("rule/rejected", "error")

_NAME = "rule selection"


@checker(WholeInput)
def unloaded_rules(whole: WholeInput, context: CheckContext) -> Iterator[Result]:
    yield from findings(whole.rules.loading, context.inventory)
    yield from not_checked(whole.rules.loading, context.inventory)


def findings(loaded: Loading, inventory: Inventory) -> Iterator[Finding]:
    """Yields a finding for each PrometheusRule that is rejected, or that no server selects."""
    for ref, outcomes in loaded.outcomes.items():
        finding = why_not_loaded(inventory.objects[ref], outcomes, inventory)
        # A server that could not be listed may select the PrometheusRule.
        if finding and not (finding.check == NOT_SELECTED.id and _forbidden_ruler_kinds(inventory)):
            yield finding


def not_checked(loaded: Loading, inventory: Inventory) -> Iterator[NotChecked]:
    """Yields an entry wherever the input cannot tell whether a server loads some rules."""
    if "PrometheusRule" in inventory.forbidden:
        yield NotChecked("rules", "the cluster did not let us list PrometheusRules")
    for ref, outcomes in loaded.outcomes.items():
        if ref not in loaded.scopes and (hidden := _forbidden_ruler_kinds(inventory)):
            yield NotChecked(_NAME, f"the cluster did not let us list the kind {hidden[0]}")
        for server, status, _ in outcomes:
            if status == "assumed" and server:
                reason = f"{server.ref} selects namespaces by label, and some are not in the input"
                yield NotChecked(_NAME, reason)


def why_not_loaded(
    resource: Resource, outcomes: Sequence[LoadOutcome], inventory: Inventory
) -> Finding | None:
    """Returns why the PrometheusRule is not loaded: a server rejects it, or none selects it."""
    if not _is_rejected_or_unselected(outcomes):
        return None
    count = counted(sum(1 for _ in groups.rules_of(resource)), "rule")
    for server, _, rejection in outcomes:
        if rejection:
            is_loaded_elsewhere = any(outcome.is_loaded for outcome in outcomes)
            where = f" for {server.ref}" if server and is_loaded_elsewhere else ""
            message = f"{rejection.by} rejects it{where}, with its {count}: {rejection.reason}"
            location = resource.locate(*rejection.path)
            return REJECTED.finding(resource.ref, message, rejection.fix, location)
    if not any(groups.rules_of(resource)):
        return None
    servers = [outcome.server for outcome in outcomes if outcome.server]
    reason, fix, field = _why_not_selected(resource, servers, inventory)
    message = f"no server loads its {count}: {reason}"
    location = resource.locate("metadata", field)
    return NOT_SELECTED.finding(resource.ref, message, fix, location)


def _is_rejected_or_unselected(outcomes: Sequence[LoadOutcome]) -> bool:
    statuses = {outcome.status for outcome in outcomes}
    return "rejected" in statuses or statuses <= {"not-selected"}


def _forbidden_ruler_kinds(inventory: Inventory) -> list[str]:
    """Returns the kinds of rule-loading server that the cluster did not let us list."""
    return [kind for kind in kinds.RULERS if kind in inventory.forbidden]


def _why_not_selected(
    resource: Resource, servers: Sequence[Ruler], inventory: Inventory
) -> tuple[str, str, str]:
    """Returns the reason of the server that comes closest, the fix, and the field to look at."""
    if not servers:
        return "there is no Prometheus or ThanosRuler", "Add one, or delete the rules.", "name"
    namespace = resource.ref.namespace

    def distance(ruler: Ruler) -> tuple[bool, int]:
        unmet = selectors.unmet(ruler.selector or {}, resource.labels)
        namespace_cost = 0 if selection.watches(ruler, namespace, inventory) else 2
        return ruler.selector is None, len(unmet) + namespace_cost

    server = min(servers, key=distance)
    who = str(server.ref) if len(servers) == 1 else f"the closest, {server.ref},"
    if server.selector is None:
        fix = f"Set spec.ruleSelector on {server.ref}; {{}} selects all."
        return f"{who} has no ruleSelector", fix, "name"
    if not selectors.matches(server.selector, resource.labels):
        wants, has = closest_match.wanted_and_actual(server.selector, resource.labels)
        reason = f"the ruleSelector of {who} wants {wants}, and it has {has}"
        return reason, f"Make its metadata.labels satisfy {wants}.", "labels"
    if server.namespace_selector is None:
        reason = f"{who} has no ruleNamespaceSelector, so it looks in {server.ref.namespace} only"
        fix = f"Set spec.ruleNamespaceSelector on {server.ref}; {{}} means every namespace."
        return reason, fix, "namespace"
    labels = inventory.namespace_labels(namespace)
    wants, has = closest_match.wanted_and_actual(server.namespace_selector, labels)
    fix = f"Label the namespace {namespace} to fit, or widen ruleNamespaceSelector on {server.ref}."
    return f"{who} looks in namespaces with {wants}, and {namespace} has {has}", fix, "namespace"
