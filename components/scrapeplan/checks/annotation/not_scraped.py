"""Scrapes that are asked for, and that no monitor carries out."""

import re
from collections.abc import Collection, Iterator

from scrapeplan.checks.faults import subject_of
from scrapeplan.checks.scrape import listeners
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import some
from scrapeplan.intents import precedence
from scrapeplan.intents.conventions import CONVENTIONS
from scrapeplan.intents.conventions.istio import UNASKED
from scrapeplan.intents.records import Scrape
from scrapeplan.inventory import istio, kinds, ownership, sharing, workloads
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.inventory.services import Backends
from scrapeplan.plan import coverage
from scrapeplan.settings import Settings
from scrapeplan.targets.coverage import covered
from scrapeplan.targets.engine import Prediction

NOT_SCRAPED = Check("annotation/not-scraped", "warning")


def findings(
    prediction: Prediction, settings: Settings, explained: Collection[Ref]
) -> Iterator[Finding]:
    """Yields a finding for each subject that asks for a scrape and gets none.

    Subjects in `explained` are left out, since the plan has a finding on them.
    """
    if not prediction.plain and any(e.has_additional_configs for e in prediction.servers):
        return  # Jobs that we cannot see are the usual readers of annotations.
    if not prediction.servers and any(each.jobs_field for each in prediction.other_servers):
        return
    inventory = prediction.cluster.inventory
    # If a generated monitor fails, the finding is on that monitor.
    shared = (e for e in inventory.of_kind("Service") if sharing.monitors_of(e, inventory))
    serving = (*inventory.of_kind(*kinds.MONITORS), *shared)
    served = {
        (each.ref.namespace, subject_of(each)) for each in serving if each.ref.kind != "Probe"
    }

    def is_open(subject: Ref) -> bool:
        is_served = (subject.namespace, ownership.subject_mark(subject)) in served
        return not is_served and subject not in explained and settings.manages(subject.namespace)

    intents, _ = precedence.read(inventory, [each.name for each in CONVENTIONS], only=is_open)
    open_intents = [
        intent
        for intent in intents
        if intent.scrapes and all(each.check != UNASKED.id for each in intent.findings)
    ]
    if not open_intents:
        return
    backends, through = Backends(inventory), {each.service for each in prediction.targets}
    # Judged from pod templates too, so that a workload with no pods for now is not reported.
    scraped = {(t.object, t.port, t.path): t.monitor for t in prediction.targets}
    scraped |= covered(istio.with_proxies(inventory), ignore=lambda _: False)
    for intent in open_intents:
        subject, members = intent.subject.ref, list(intent.subject.members)
        behind = backends.of(members[0]) if subject.kind == "Service" else members
        left = coverage.scrapes_outside(intent, behind, scraped)
        if not left or (not behind and subject in through):
            continue
        is_turned_off = intent.convention and intent.convention not in settings.conventions
        if is_turned_off and not settings.owner:
            # With no stack, a job that we cannot see may well read this annotation.
            yield from _ports_left_behind(subject, left, behind, scraped)
            continue
        what = some(f"port {each.port or '(unnamed)'}, path {each.path}" for each in left)
        asker = f"its {intent.convention} annotation" if intent.convention else "a Monitor spec"
        fix = "Add a monitor for it. `scrapeplan render` prints one that you can apply."
        if settings.owner:  # Only a stack has one.
            fix = "Run `pulumi up` in a stack that has this object among its sources."
        if is_turned_off:
            fix = f"Add {intent.convention} to the setting `conventions`, or remove the annotation."
        message = f"{asker} asks for {what}, and no monitor scrapes that"
        yield NOT_SCRAPED.finding(subject, message, fix, left[0].place.locate())


def _ports_left_behind(
    subject: Ref,
    scrapes: list[Scrape],
    behind: list[Resource],
    scraped: Collection[coverage.ScrapeKey],
) -> Iterator[Finding]:
    """Yields a finding for each annotated port that a workload lacks beside its metrics port."""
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
