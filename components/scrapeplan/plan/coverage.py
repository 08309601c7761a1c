"""Leaving out what a hand-written monitor already scrapes (`skipCovered`).

It takes more to delete a generated monitor than to leave one out. A new one is not made if the
other monitor gives all the series. One that exists goes only if the other gives the very same.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents.records import Intent, Scrape
from scrapeplan.inventory import ownership, services, workloads
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.inventory.sharing import SubjectKey
from scrapeplan.plan import drafts, names
from scrapeplan.plan.drafts import Draft

COVERED = Check("intent/covered", "info")
NOT_COVERED = Check("intent/not-covered", "warning")

# A workload, the port on its pods, and a path.
ScrapeKey = tuple[Ref, int, str]


class OtherMonitor(NamedTuple):
    """A hand-written monitor that scrapes a workload's port and path."""

    ref: Ref
    # Why it cannot stand in for a generated monitor, as a clause. None if it can.
    shortfall: str | None = None


class GeneratedMonitor(NamedTuple):
    """The monitor that serves a subject now."""

    ref: Ref
    # For each of its scrapes, how the other monitor differs. None if the series are the same.
    differences: Mapping[ScrapeKey, str | None]


class Coverage(NamedTuple):
    # Where the cluster was read, it has these monitors and a server selects them.
    actual: Mapping[ScrapeKey, OtherMonitor] = {}
    # The monitors as the sources have them.
    promised: Mapping[ScrapeKey, OtherMonitor] = {}
    generated: Mapping[SubjectKey, GeneratedMonitor] = {}


def without_covered(
    intent: Intent, scraped: list[Resource], coverage: Coverage
) -> tuple[Intent, list[Finding]]:
    """Returns the intent without its covered scrapes, and findings on the other monitors.

    `scraped` holds the workloads behind the subject.
    """
    subject = intent.subject.ref
    generated = coverage.generated.get(ownership.key_of(subject))
    keys_of_scrapes = [_keys(intent, scrape, scraped) for scrape in intent.scrapes]
    asked = {key for keys in keys_of_scrapes for key in keys}
    kept, findings = [], []
    for scrape, keys in zip(intent.scrapes, keys_of_scrapes, strict=True):
        if not _is_among(scrape, keys, coverage.actual):
            kept.append(scrape)
            if _is_among(scrape, keys, coverage.promised):
                findings += _only_promised(subject, scrape, [coverage.promised[k] for k in keys])
            continue
        others = {key: coverage.actual[key] for key in keys}
        if unfit := _first_unfit(others, generated, asked):
            kept.append(scrape)
            findings.append(_not_covered(subject, scrape, unfit, generated))
        else:
            findings.append(_covered(subject, scrape, others.values()))
    return replace(intent, scrapes=tuple(kept)), findings


def held_despite_coverage(draft: Draft | None, finding: Finding) -> Draft:
    """Returns a held draft for the finding's subject, in place of `draft` if there is one.

    A note that the subject is covered is dropped: it says that nothing is generated, and the
    generated objects now stay.
    """
    earlier = draft.findings if draft else ()
    kept = (note for note in earlier if note.check != COVERED.id)
    return drafts.held(finding.object, [*kept, finding])


def scrapes_outside(
    intent: Intent, scraped: list[Resource], served: Collection[ScrapeKey]
) -> list[Scrape]:
    """Returns the intent's scrapes that are not served on all of the `scraped` workloads."""
    return [
        scrape
        for scrape in intent.scrapes
        if not _is_among(scrape, _keys(intent, scrape, scraped), served)
    ]


def _keys(intent: Intent, scrape: Scrape, scraped: list[Resource]) -> list[ScrapeKey]:
    carrier, port = intent.subject.members[0], scrape.port
    if carrier.ref.kind == "Service":
        port, scraped = _through(carrier, port, scraped)
    return [_key(workload, port, scrape.path) for workload in scraped]


def _is_among(scrape: Scrape, keys: list[ScrapeKey], served: Collection[ScrapeKey]) -> bool:
    # Parameters choose what an exporter answers, so the same path may be another scrape.
    return bool(keys) and all(key in served for key in keys) and not scrape.fields.get("params")


def _first_unfit(
    others: Mapping[ScrapeKey, OtherMonitor],
    generated: GeneratedMonitor | None,
    asked: Collection[ScrapeKey],
) -> OtherMonitor | None:
    """Returns the first monitor that cannot take a scrape over, with the reason as `shortfall`."""
    differences = generated.differences if generated else {}
    # A request that moves to another port or path still has the series of the generated monitor.
    asked_workloads = {workload for workload, _, _ in asked}
    has_moved = any(key[0] in asked_workloads and key not in asked for key in differences)
    if_unserved = "is not known to give the same series" if has_moved else None
    for key, other in others.items():
        if reason := other.shortfall or differences.get(key, if_unserved):
            return OtherMonitor(other.ref, reason)
    return None


def _covered(subject: Ref, scrape: Scrape, others: Collection[OtherMonitor]) -> Finding:
    return COVERED.finding(
        subject,
        f"{_spelled(scrape)} is already scraped by {_listed(others)}, so nothing is generated",
        "Remove the annotation, or remove that monitor to hand the scrape to scrapeplan.",
        scrape.place.locate(),
    )


def _not_covered(
    subject: Ref, scrape: Scrape, other: OtherMonitor, generated: GeneratedMonitor | None
) -> Finding:
    ours = str(generated.ref) if generated else names.object_name(subject)
    return NOT_COVERED.finding(
        subject,
        f"{other.ref} also scrapes {_spelled(scrape)}, but it {other.shortfall}, "
        f"so the generated {ours} stays",
        "Remove the annotation to hand the scrape over, or else remove or narrow that monitor.",
        scrape.place.locate(),
    )


def _only_promised(subject: Ref, scrape: Scrape, others: list[OtherMonitor]) -> list[Finding]:
    """Returns a finding if these monitors would cover the scrape once the files are applied."""
    if any(other.shortfall for other in others):
        return []
    finding = catalog.NOT_IN_CLUSTER.finding(
        subject,
        f"{_listed(others)} would scrape {_spelled(scrape)}, but the cluster does not have that "
        "monitor as the files do, or no Prometheus there selects it, so ours stays",
        "Apply that monitor, which `pulumi up` does not do, and remove the annotation.",
        scrape.place.locate(),
    )
    return [finding]


def _listed(others: Collection[OtherMonitor]) -> str:
    return ", ".join(sorted({str(other.ref) for other in others}))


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


def _key(workload: Resource, port: int | str, path: str) -> ScrapeKey:
    controller = workloads.controller(workload)
    owner = controller.ref if controller else workload.ref
    return owner, services.number_in(workload, port) or 0, path
