"""A Probe whose selector matches no Ingress."""

from scrapeplan.checks import closest_match
from scrapeplan.checks.closest_match import CandidateIndex, LabelledObject
from scrapeplan.checks.faults import Fault, Route
from scrapeplan.checks.monitor import no_match
from scrapeplan.findings.records import Check
from scrapeplan.findings.wording import some
from scrapeplan.inventory.kubernetes import selectors

NO_INGRESS = Check("monitor/no-ingress", "warning")


def no_matching_ingress(route: Route) -> Fault | None:
    """Returns why a Probe of Ingresses discovers nothing, or None if it discovers something."""
    monitor, pool = route.monitor, route.pool
    if not monitor.probes_ingresses or next(pool.discovered(), None):
        return None
    namespaces = no_match.namespaces_of(pool)
    ingresses = pool.cluster.inventory.of_kind("Ingress")
    index = CandidateIndex(LabelledObject(ingress, ingress.labels) for ingress in ingresses)
    closest = index.closest(monitor.selector, namespaces, monitor.ref.name)
    if closest is None:
        why = f"there is none in {some(namespaces) if namespaces else 'any namespace'}"
        fix = "Name the right namespace in spec.targets.ingress.namespaceSelector."
    elif selectors.matches(monitor.selector, closest.labels):
        why, fix = f"{closest.resource.ref} has no rules", "Give it a rule with a host."
    else:
        wants, has = closest_match.wanted_and_actual(monitor.selector, closest.labels)
        why = f"the selector wants {wants}; the closest, {closest.resource.ref}, has {has}"
        fix = "Correct spec.targets.ingress.selector, or the labels of the Ingress."
    location = monitor.locate(*monitor.selectors_path, "selector")
    message = f"the Probe finds no Ingress to probe: {why}"
    return Fault("ingress", NO_INGRESS, message, fix, location)
