"""Leaving out what a hand-written monitor already scrapes (`skipCovered`)."""

from collections.abc import Mapping
from dataclasses import replace

from scrapeplan.findings.catalog import plan_checks
from scrapeplan.findings.records import Finding
from scrapeplan.intents.records import Intent, Scrape
from scrapeplan.inventory import services, workloads
from scrapeplan.inventory.resources import Ref, Resource

# For a workload, port and path: the monitor that scrapes it.
Covered = Mapping[tuple[Ref, int, str], Ref]


def uncovered(
    intent: Intent, scraped: list[Resource], covered: Covered
) -> tuple[Intent, list[Finding]]:
    """`scraped` holds the workloads behind the subject. A scrape goes only if all are covered."""
    kept, findings = [], []
    for scrape in intent.scrapes:
        monitors = {covered.get(_key(intent, scrape, workload)) for workload in scraped}
        # Parameters choose what an exporter answers, so the same path may be another scrape.
        if not monitors or None in monitors or scrape.fields.get("params"):
            kept.append(scrape)
            continue
        names = ", ".join(sorted(map(str, monitors)))
        port = f"port {scrape.port}, " if scrape.port else ""
        message = f"{port}path {scrape.path} is already scraped by {names}, so nothing is generated"
        fix = "Remove the annotation, or remove that monitor to hand the scrape to scrapeplan."
        findings.append(
            plan_checks.COVERED.finding(intent.subject.ref, message, fix, scrape.place.locate())
        )
    return replace(intent, scrapes=tuple(kept)), findings


def _key(intent: Intent, scrape: Scrape, workload: Resource) -> tuple[Ref, int, str]:
    carrier, port = intent.subject.members[0], scrape.port
    if carrier.ref.kind == "Service" and isinstance(port, str):
        port = next((each.target for each in services.tcp_ports(carrier) if each.name == port), 0)
    controller = workloads.controller(workload)
    owner = controller.ref if controller else workload.ref
    return owner, services.number_in(workload, port) or 0, scrape.path
