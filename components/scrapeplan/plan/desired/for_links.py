"""The Services and label patches that a hand-written monitor with Rancher's annotations needs."""

import re
from collections.abc import Sequence

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import links
from scrapeplan.intents.links import Link
from scrapeplan.intents.records import RequestPlace, Subject
from scrapeplan.intents.values import DNS_LABEL
from scrapeplan.inventory import ownership, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors, services
from scrapeplan.inventory.resources import Json, Ref, Resource
from scrapeplan.plan import names
from scrapeplan.plan.desired import drafts, pod_selectors
from scrapeplan.plan.desired.drafts import Draft, LabelPatch, UnbuildableError
from scrapeplan.plan.reconcile import patches
from scrapeplan.settings import Settings

RANCHER_INEXACT = Check("rancher/inexact", "warning")


def draft(link: Link) -> Draft:
    """Returns a Service for each of the link's workloads, and a patch for each of its Services."""
    subject = link.monitor.ref
    if any(finding.severity == "error" for finding in link.findings):
        return drafts.held(subject, link.findings)
    objects = tuple(_service(link, workload) for workload in link.workloads)
    labels = tuple(
        LabelPatch(service.ref, {links.LABEL: link.label_value}) for service in link.services
    )
    inexact = [
        finding
        for workload in link.workloads
        for finding in _inexact_selector_findings(link, workload)
    ]
    return Draft(subject, objects, labels, (*link.findings, *inexact))


def services_after(
    linked: Sequence[Draft], inventory: Inventory, settings: Settings
) -> list[Resource]:
    """Returns the Services that these drafts create, and those whose link label they change.

    If coverage were judged by today's labels, a Service would go unscraped in the run that
    unlinks it.
    """
    held = {draft.subject for draft in linked if draft.is_held}
    relabelled = {}
    for service in inventory.of_kind("Service"):
        is_linked = links.LABEL in stack_objects.patched_labels(service)
        if is_linked and settings.manages(service.ref.namespace):
            monitors = stack_objects.monitors_using_patch(service, inventory)
            if held.isdisjoint(monitor.ref for monitor in monitors):
                relabelled[service.ref] = _without_link_label(service)
    wanted = [patch for draft in linked for patch in draft.patches]
    # If two monitors want to label one Service, the label that it has now stays.
    for patch in sorted(wanted, key=lambda patch: not patches.is_applied(patch, inventory)):
        service = relabelled.get(patch.service) or inventory.objects[patch.service]
        if links.LABEL not in service.labels:
            relabelled[service.ref] = drafts.with_labels(service, patch.labels)
    created = (service for draft in linked for service in draft.objects)
    return [*created, *relabelled.values()]


def _without_link_label(service: Resource) -> Resource:
    labels = {key: value for key, value in service.labels.items() if key != links.LABEL}
    return drafts.with_only_labels(service, labels)


def _service(link: Link, workload: Resource) -> Resource:
    """Returns a headless Service through which the link's monitor scrapes the workload."""
    monitor = link.monitor
    labels = selectors.equalities(pod_selectors.selector(Subject(workload.ref, (workload,))))
    if not labels:
        fix = "Give its pod template a label, or use scrapeplan/endpoints on the workload."
        raise UnbuildableError(
            _unsupported(link, f"no Service can select the pods of {workload.ref}", fix)
        )
    name = names.object_name(workload.ref, ownership.subject_mark(monitor.ref))
    return drafts.generated(
        Ref("Service", monitor.ref.namespace, name),
        monitor.ref,
        # The Service needs every label that the monitor selects on.
        selectors.equalities(monitor.spec["selector"]),
        drafts.headless_service(labels, _ports(link, workload)),
        [RequestPlace(monitor, ("metadata", "annotations", links.WORKLOADS_KEY))],
    )


def _ports(link: Link, workload: Resource) -> list[Json]:
    """Returns a Service port for each of the monitor's endpoints, or raises UnbuildableError."""
    by_name: dict[str, Json] = {}
    for i, endpoint in enumerate(link.monitor.spec.get("endpoints", ())):
        name = str(endpoint.get("port", ""))
        target = endpoint.get("targetPort") or name
        number = services.port_number_in(workload, target) if target else None
        if number is None and name.removeprefix("metrics").isdecimal():
            number = target = int(name.removeprefix("metrics"))
        name = name or names.port_name(number or 0)
        taken = {port["port"] for other, port in by_name.items() if other != name}
        if not number or not 0 < number < 65536 or number in taken or not _is_port_name(name):
            problem = f"endpoint {i} leads to no port of its own in {workload.ref}"
            fix = "Give each endpoint a port name, and the pod's port number as targetPort."
            raise UnbuildableError(_unsupported(link, problem, fix))
        by_name[name] = drafts.service_port(name, number, target)
    if not by_name:
        raise UnbuildableError(_unsupported(link, "the monitor has no endpoints", "Add one."))
    return sorted(by_name.values(), key=lambda port: port["port"])


def _is_port_name(name: str) -> bool:
    return bool(re.fullmatch(DNS_LABEL, name))


def _inexact_selector_findings(link: Link, workload: Resource) -> list[Finding]:
    """Returns a warning if the workload's selector has expressions, which a Service cannot have."""
    if not pod_selectors.expression_rules(
        pod_selectors.selector(Subject(workload.ref, (workload,)))
    ):
        return []
    message = (
        f"a Service cannot express the matchExpressions of {workload.ref}, and may select more"
    )
    fix = "Use scrapeplan/endpoints on the workload, which scrapes its pods and no others."
    return [
        RANCHER_INEXACT.finding(link.monitor.ref, message, fix, link.monitor.locate("metadata"))
    ]


def _unsupported(link: Link, message: str, fix: str) -> Finding:
    return catalog.UNSUPPORTED.finding(link.monitor.ref, message, fix, link.monitor.locate("spec"))
