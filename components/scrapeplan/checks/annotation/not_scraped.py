"""Scrapes that are asked for, and that no monitor carries out."""

import re
from collections.abc import Collection, Iterator

from scrapeplan.checks.faults import subject_of
from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.checks.scrape import listeners
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import some
from scrapeplan.intents import precedence
from scrapeplan.intents.conventions import CONVENTIONS
from scrapeplan.intents.conventions.istio import UNASKED
from scrapeplan.intents.records import Intent, RequestedScrape
from scrapeplan.inventory import kinds, ownership, sharing
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.istio import injection
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.kubernetes.services import WorkloadsByService
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.plan.desired import skip_covered
from scrapeplan.targets.engine import Prediction
from scrapeplan.targets.template_scrapes import monitors_by_endpoint

NOT_SCRAPED = Check("annotation/not-scraped", "warning")


@checker(WholeInput)
def unscraped_subjects(whole: WholeInput, context: CheckContext) -> Iterator[Finding]:
    """Yields a finding for each subject that asks for a scrape and gets none."""
    prediction, inventory, settings = context.prediction, context.inventory, whole.settings
    if _has_unseen_jobs(prediction):
        return  # Such jobs are the usual readers of annotations.
    intents = _intents_without_monitor(whole, inventory)
    if not intents:
        return
    backends = WorkloadsByService(inventory)
    scraped_services = {target.service for target in prediction.targets}
    scraped = {(t.object, t.port, t.path): t.monitor for t in prediction.targets}
    # Pod templates count too, so that a workload with no pods for now is not reported.
    scraped |= monitors_by_endpoint(injection.with_proxies(inventory), ignore=lambda _: False)
    for intent in intents:
        subject, members = intent.subject.ref, list(intent.subject.members)
        behind = backends.of(members[0]) if subject.kind == "Service" else members
        missing = skip_covered.unserved_scrapes(intent, behind, scraped)
        if not missing or (not behind and subject in scraped_services):
            continue
        is_turned_off = intent.convention and intent.convention not in settings.conventions
        if is_turned_off and not settings.owner:
            # With no stack, a job that we cannot see may well read this annotation.
            yield from _undeclared_annotated_ports(subject, missing, behind, scraped)
            continue
        what = some(f"port {scrape.port or '(unnamed)'}, path {scrape.path}" for scrape in missing)
        asker = f"its {intent.convention} annotation" if intent.convention else "a Monitor spec"
        fix = "Add a monitor for it. `scrapeplan render` prints one that you can apply."
        if settings.owner:  # Only a stack has an owner.
            fix = "Run `pulumi up` in a stack that has this object among its sources."
        if is_turned_off:
            fix = f"Add {intent.convention} to the setting `conventions`, or remove the annotation."
        message = f"{asker} asks for {what}, and no monitor scrapes that"
        yield NOT_SCRAPED.finding(subject, message, fix, missing[0].place.locate())


def _has_unseen_jobs(prediction: Prediction) -> bool:
    """Returns whether a server also runs plain scrape jobs that the input does not hold."""
    if not prediction.servers:
        return any(server.jobs_field for server in prediction.other_servers)
    has_additional = any(server.has_additional_configs for server in prediction.servers)
    return has_additional and not prediction.plain


def _intents_without_monitor(whole: WholeInput, inventory: Inventory) -> list[Intent]:
    """Returns the scrape requests that have no generated monitor, and no finding in the plan."""
    explained = {
        finding.object
        for finding in whole.plan_findings
        if finding.severity != "info" or finding.check == skip_covered.COVERED.id
    }
    # If a generated monitor fails, the finding is on that monitor.
    services = inventory.of_kind("Service")
    shared = (service for service in services if sharing.monitors_of(service, inventory))
    served = {
        (resource.ref.namespace, subject_of(resource))
        for resource in (*inventory.of_kind(*kinds.MONITORS), *shared)
        if resource.ref.kind != "Probe"
    }

    def lacks_monitor(subject: Ref) -> bool:
        if (subject.namespace, ownership.subject_mark(subject)) in served or subject in explained:
            return False
        return whole.settings.manages(subject.namespace)

    conventions = [convention.name for convention in CONVENTIONS]
    intents, _ = precedence.read(inventory, conventions, only=lacks_monitor)
    return [
        intent
        for intent in intents
        if intent.scrapes and all(finding.check != UNASKED.id for finding in intent.findings)
    ]


def _undeclared_annotated_ports(
    subject: Ref,
    scrapes: list[RequestedScrape],
    behind: list[Resource],
    scraped: Collection[skip_covered.ScrapeKey],
) -> Iterator[Finding]:
    """Yields a finding where an annotation names an undeclared port, and not the metrics port."""
    for workload in behind:
        ports = workloads.tcp_ports(workload)
        pod_spec = str(workloads.template(workload).get("spec"))
        asked = {scrape.port for scrape in scrapes}
        for scrape in scrapes:
            likely = [
                f"{port.name} ({port.number})"
                for port in ports
                if "metric" in port.name
                and asked.isdisjoint((port.name, port.number))
                and (workload.ref, port.number, scrape.path) not in scraped
            ]
            # Nothing obliges a pod to declare a port, and its flags may show that it is in use.
            is_mentioned = re.search(rf"(?<!\d){re.escape(str(scrape.port))}(?!\d)", pod_spec)
            if likely and isinstance(scrape.port, int) and not is_mentioned:
                message = (
                    f"its annotation names port {scrape.port}, and {workload.ref} does not declare "
                    f"it. It declares {some(likely)}, which nothing scrapes"
                )
                fix = "If the port has moved, correct the annotation. If not, declare the port."
                location = scrape.place.locate()
                yield listeners.UNDECLARED_PORT.finding(subject, message, fix, location)
