"""Leaves out what a hand-written monitor already scrapes (`skipCovered`).

It takes more to delete a generated monitor than to leave one out. A new monitor is not made if the
hand-written one gives all the series. An existing monitor is deleted only if the hand-written one
gives the very same series. A WorkloadMonitor's monitor counts as hand-written.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents.records import Intent, RequestedScrape
from scrapeplan.inventory import ownership
from scrapeplan.inventory.kubernetes import services, workloads
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.inventory.sharing import SubjectKey
from scrapeplan.plan import names
from scrapeplan.plan.desired import drafts
from scrapeplan.plan.desired.drafts import Draft

COVERED = Check("intent/covered", "info")
NOT_COVERED = Check("intent/not-covered", "warning")

_LEFT_TO_COMPONENT = "Nothing needs doing: a WorkloadMonitor serves the annotation."
_MATCH_THE_COMPONENT = (
    "The pods are scraped twice. Make the WorkloadMonitor's `job`, `labels`, `limits` and "
    "`monitor_labels` match ours, and the next run deletes ours. Or, to accept the difference, "
    "move the annotation into its `endpoints`."
)

# A workload, the port on its pods, and a path.
ScrapeKey = tuple[Ref, int, str]


class HandWrittenMonitor(NamedTuple):
    """A hand-written monitor that scrapes a workload's port and path."""

    ref: Ref
    # Why it cannot stand in for a generated monitor, as a clause. None if it can.
    shortfall: str | None = None
    # The monitor that a WorkloadMonitor has made from the workload's annotations, if there is one.
    # Its parameters and dropped series are no shortfall, since those annotations ask for them.
    from_annotations: "HandWrittenMonitor | None" = None


class GeneratedMonitor(NamedTuple):
    """The monitor that serves a subject now."""

    ref: Ref
    # For each of its scrapes, how the other monitor differs. None if the series are the same.
    differences: Mapping[ScrapeKey, str | None]


class Coverage(NamedTuple):
    """What hand-written monitors scrape, and how the generated monitors compare with them."""

    # The monitors that work now: if the cluster was read, it has them and a server selects them.
    actual: Mapping[ScrapeKey, HandWrittenMonitor] = {}
    # The monitors as the sources have them.
    promised: Mapping[ScrapeKey, HandWrittenMonitor] = {}
    generated: Mapping[SubjectKey, GeneratedMonitor] = {}


def without_covered(
    intent: Intent, scraped: list[Resource], coverage: Coverage
) -> tuple[Intent, list[Finding]]:
    """Returns the intent without its covered scrapes, and findings on the other monitors.

    `scraped` holds the workloads behind the subject.
    """
    subject = intent.subject.ref
    generated = coverage.generated.get(ownership.key_of(subject))
    keys_of_scrapes = [_scrape_keys(intent, scrape, scraped) for scrape in intent.scrapes]
    asked = {key for keys in keys_of_scrapes for key in keys}
    kept, findings = [], []
    for scrape, keys in zip(intent.scrapes, keys_of_scrapes, strict=True):
        of_component = _from_own_annotations(subject, keys, coverage.actual)
        if not of_component and not _is_served(scrape, keys, coverage.actual):
            kept.append(scrape)
            if _is_served(scrape, keys, coverage.promised):
                findings += _not_applied_findings(
                    subject, scrape, [coverage.promised[key] for key in keys]
                )
            continue
        others = of_component or {key: coverage.actual[key] for key in keys}
        if unfit := _first_unfit(others, generated, asked):
            kept.append(scrape)
            finding = _not_covered_finding(subject, scrape, unfit, generated)
        else:
            finding = _covered_finding(subject, scrape, others.values())
        if of_component:
            # The usual fix is to remove the annotation, which the WorkloadMonitor needs.
            finding = replace(finding, fix=_MATCH_THE_COMPONENT if unfit else _LEFT_TO_COMPONENT)
        findings.append(finding)
    return replace(intent, scrapes=tuple(kept)), findings


def held_despite_coverage(draft: Draft | None, finding: Finding) -> Draft:
    """Returns a held draft for the finding's subject, in place of `draft` if there is one.

    A note that the subject is covered is dropped: it says that nothing is generated, and the
    generated objects now stay.
    """
    earlier = draft.findings if draft else ()
    kept = (note for note in earlier if note.check != COVERED.id)
    return drafts.held(finding.object, [*kept, finding])


def unserved_scrapes(
    intent: Intent, scraped: list[Resource], served: Collection[ScrapeKey]
) -> list[RequestedScrape]:
    """Returns the intent's scrapes that are not served on all of the `scraped` workloads."""
    return [
        scrape
        for scrape in intent.scrapes
        if not _is_served(scrape, _scrape_keys(intent, scrape, scraped), served)
    ]


def _scrape_keys(
    intent: Intent, scrape: RequestedScrape, scraped: list[Resource]
) -> list[ScrapeKey]:
    """Returns the workload, pod port and path of a scrape, for each of the `scraped` workloads."""
    carrier, port = intent.subject.members[0], scrape.port
    if carrier.ref.kind == "Service":
        port, scraped = _pod_port_behind(carrier, port, scraped)
    return [_scrape_key(workload, port, scrape.path) for workload in scraped]


def _is_served(
    scrape: RequestedScrape, keys: list[ScrapeKey], served: Collection[ScrapeKey]
) -> bool:
    """Returns whether `served` has the scrape on all of its workloads."""
    # Parameters choose what an exporter answers, so the same path may be another scrape.
    return bool(keys) and all(key in served for key in keys) and not scrape.fields.get("params")


def _from_own_annotations(
    subject: Ref, keys: list[ScrapeKey], others: Mapping[ScrapeKey, HandWrittenMonitor]
) -> dict[ScrapeKey, HandWrittenMonitor]:
    """Returns the scrape's monitor if a WorkloadMonitor has made one from the same annotations."""
    return {
        key: monitor
        for key in keys
        if key[0] == subject and key in others and (monitor := others[key].from_annotations)
    }


def _first_unfit(
    others: Mapping[ScrapeKey, HandWrittenMonitor],
    generated: GeneratedMonitor | None,
    asked: Collection[ScrapeKey],
) -> HandWrittenMonitor | None:
    """Returns the first monitor that cannot take a scrape over, with the reason as `shortfall`."""
    differences = generated.differences if generated else {}
    # A request that moves to another port or path still has the series of the generated monitor.
    asked_workloads = {workload for workload, _, _ in asked}
    has_moved = any(key[0] in asked_workloads and key not in asked for key in differences)
    if_unserved = "is not known to give the same series" if has_moved else None
    for key, other in others.items():
        if reason := other.shortfall or differences.get(key, if_unserved):
            return HandWrittenMonitor(other.ref, reason)
    return None


def _covered_finding(
    subject: Ref, scrape: RequestedScrape, others: Collection[HandWrittenMonitor]
) -> Finding:
    monitors = _monitor_names(others)
    return COVERED.finding(
        subject,
        f"{_port_and_path(scrape)} is already scraped by {monitors}, so nothing is generated",
        "Remove the annotation, or remove that monitor to hand the scrape to scrapeplan.",
        scrape.place.locate(),
    )


def _not_covered_finding(
    subject: Ref,
    scrape: RequestedScrape,
    other: HandWrittenMonitor,
    generated: GeneratedMonitor | None,
) -> Finding:
    ours = str(generated.ref) if generated else names.object_name(subject)
    return NOT_COVERED.finding(
        subject,
        f"{other.ref} also scrapes {_port_and_path(scrape)}, but it {other.shortfall}, "
        f"so the generated {ours} stays",
        "Remove the annotation to hand the scrape over, or else remove or narrow that monitor.",
        scrape.place.locate(),
    )


def _not_applied_findings(
    subject: Ref, scrape: RequestedScrape, others: list[HandWrittenMonitor]
) -> list[Finding]:
    """Returns a finding if these monitors would cover the scrape once the files are applied."""
    if any(other.shortfall for other in others):
        return []
    finding = catalog.NOT_IN_CLUSTER.finding(
        subject,
        f"{_monitor_names(others)} would scrape {_port_and_path(scrape)}, but the cluster does not "
        "have that monitor as the files do, or no Prometheus there selects it, so ours stays",
        "Apply that monitor, which `pulumi up` does not do, and remove the annotation.",
        scrape.place.locate(),
    )
    return [finding]


def _monitor_names(others: Collection[HandWrittenMonitor]) -> str:
    return ", ".join(sorted({str(other.ref) for other in others}))


def _port_and_path(scrape: RequestedScrape) -> str:
    return f"port {scrape.port}, path {scrape.path}" if scrape.port else f"path {scrape.path}"


def _pod_port_behind(
    service: Resource, port: int | str, behind: list[Resource]
) -> tuple[int | str, list[Resource]]:
    """Returns the pods' port that a request on a Service means, and the workloads that have it."""
    ports = services.tcp_ports(service)
    if isinstance(port, str):
        port = next((exposed.target for exposed in ports if exposed.name == port), 0)
    else:
        port = services.target_port_for(port, service, behind) or port
    # A port that goes by a name does not lead to a workload that lacks it, such as a Job.
    target_names = {exposed.target for exposed in ports if isinstance(exposed.target, str)}
    having = [
        workload
        for workload in behind
        if any(
            port in (declared.name, declared.number) for declared in workloads.tcp_ports(workload)
        )
    ]
    is_by_name = any(
        name == port or services.port_number_in(workload, name) == port
        for name in target_names
        for workload in having
    )
    return port, having if is_by_name else behind


def _scrape_key(workload: Resource, port: int | str, path: str) -> ScrapeKey:
    controller = workloads.controller(workload)
    owner = controller.ref if controller else workload.ref
    return owner, services.port_number_in(workload, port) or 0, path
