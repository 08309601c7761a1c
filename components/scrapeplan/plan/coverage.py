"""Leaving out what a hand-written monitor already scrapes (`skipCovered`)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from scrapeplan.findings.catalog import plan_checks
from scrapeplan.findings.records import Finding
from scrapeplan.intents.records import Intent, Scrape
from scrapeplan.inventory import services, workloads
from scrapeplan.inventory.resources import Ref, Resource

# For a workload, port and path: the monitor that scrapes it.
Covered = Mapping[tuple[Ref, int, str], Ref]


class Coverage(NamedTuple):
    # By monitors that count. Where the cluster was read, it has them and a server selects them.
    actual: Covered
    # By the monitors as the sources have them.
    promised: Covered


def uncovered(
    intent: Intent, scraped: list[Resource], covered: Covered
) -> tuple[Intent, list[Finding]]:
    """Returns the intent without its covered scrapes, and a finding for each of those.

    `scraped` holds the workloads behind the subject.
    """
    kept, findings = [], []
    for scrape in intent.scrapes:
        if not (names := _covering(intent, scrape, scraped, covered)):
            kept.append(scrape)
            continue
        message = f"{_spelled(scrape)} is already scraped by {names}, so nothing is generated"
        fix = "Remove the annotation, or remove that monitor to hand the scrape to scrapeplan."
        findings.append(
            plan_checks.COVERED.finding(intent.subject.ref, message, fix, scrape.place.locate())
        )
    return replace(intent, scrapes=tuple(kept)), findings


def only_promised(intent: Intent, scraped: list[Resource], promised: Covered) -> list[Finding]:
    """Returns a finding for each scrape that would be covered, were the files applied."""
    return [
        plan_checks.NOT_IN_CLUSTER.finding(
            intent.subject.ref,
            f"{names} would scrape {_spelled(scrape)}, but the cluster does not have that monitor "
            "as the files do, or no Prometheus there selects it, so ours stays",
            "Apply that monitor, which `pulumi up` does not do. The next run then removes ours.",
            scrape.place.locate(),
        )
        for scrape in intent.scrapes
        if (names := _covering(intent, scrape, scraped, promised))
    ]


def _covering(intent: Intent, scrape: Scrape, scraped: list[Resource], covered: Covered) -> str:
    """Returns the monitors that cover the scrape on every workload, or "" if one is left out."""
    carrier, port = intent.subject.members[0], scrape.port
    if carrier.ref.kind == "Service":
        port, scraped = _through(carrier, port, scraped)
    monitors = {covered.get(_key(each, port, scrape.path)) for each in scraped}
    # Parameters choose what an exporter answers, so the same path may be another scrape.
    if None in monitors or scrape.fields.get("params"):
        return ""
    return ", ".join(sorted(map(str, monitors)))


def _spelled(scrape: Scrape) -> str:
    return f"port {scrape.port}, path {scrape.path}" if scrape.port else f"path {scrape.path}"


def _through(
    service: Resource, port: int | str, behind: list[Resource]
) -> tuple[int | str, list[Resource]]:
    """Returns the pods' port that a request on a Service means, and the workloads that have it."""
    ports = services.tcp_ports(service)
    if isinstance(port, str):
        port = next((each.target for each in ports if each.name == port), 0)
    else:
        port = services.target_meant_by(port, service, behind) or port
    # A port that goes by a name does not lead to a workload that lacks it, such as a Job.
    names = {each.target for each in ports if isinstance(each.target, str)}
    having = [
        each
        for each in behind
        if any(port in (declared.name, declared.number) for declared in workloads.tcp_ports(each))
    ]
    is_by_name = any(
        name == port or services.number_in(each, name) == port for name in names for each in having
    )
    return port, having if is_by_name else behind


def _key(workload: Resource, port: int | str, path: str) -> tuple[Ref, int, str]:
    controller = workloads.controller(workload)
    owner = controller.ref if controller else workload.ref
    return owner, services.number_in(workload, port) or 0, path
