"""The monitors and Services that Rancher's controller left, and which of them can go."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from scrapeplan.checks.faults import subject_of
from scrapeplan.features.migrate.records import HARMFUL, Leftover, Pair
from scrapeplan.findings.catalog import migration_checks
from scrapeplan.findings.records import Finding
from scrapeplan.intents import links
from scrapeplan.inventory import kinds, ownership, sharing
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource, dig
from scrapeplan.pipeline.analysis import Analysis
from scrapeplan.targets.prometheus.scraping import Target


def left_in(inventory: Inventory) -> dict[Ref, Resource]:
    monitors = filter(links.is_left_by_rancher, inventory.of_kind("ServiceMonitor"))
    services = filter(_is_left_service, inventory.of_kind("Service"))
    return {each.ref: each for each in (*monitors, *services)}


def _is_left_service(service: Resource) -> bool:
    """Returns whether Rancher created the Service, and did not just label it for `serviceIDs`."""
    return links.LABEL in service.labels and bool(_owners(service, "ServiceMonitor"))


def _owners(resource: Resource, *wanted: str) -> list[Ref]:
    owners = resource.metadata.get("ownerReferences", ())
    namespace = resource.ref.namespace
    return [Ref(each["kind"], namespace, each["name"]) for each in owners if each["kind"] in wanted]


def leftovers(
    left: dict[Ref, Resource], pairs: Sequence[Pair], after: Analysis
) -> Iterator[Leftover]:
    """Returns each object that Rancher left, with the reason if it must stay.

    Deleting a monitor deletes the Services that it owns, so it must stay while one of them must.
    """
    needed = dict[Ref, str]()
    errors = {each.object for each in after.findings if each.severity == "error"}
    for pair in (each for each in pairs if each.old):
        ours = pair.new and sharing.stands_for(pair.new.monitor, pair.new.service)
        if pair.status in HARMFUL or ours in errors:
            why = f"a target is {pair.status}" if pair.status in HARMFUL else "ours has an error"
            needed |= dict.fromkeys(filter(None, (pair.target.monitor, pair.target.service)), why)
    # With no pods there are no targets to compare, so the successor itself has to be there.
    served = {(ref.namespace, subject_of(each)) for ref, each in after.inventory.objects.items()}
    for ref, each in left.items():
        owners = _owners(each, *kinds.WORKLOADS, "ServiceMonitor")
        if ref.kind == "Service" and (monitor := left.get(owners[0])):
            owners = _owners(monitor, *kinds.WORKLOADS)
        if not any((ref.namespace, ownership.subject_mark(e)) in served for e in owners):
            needed.setdefault(ref, "nothing of ours takes its place")
    for ref, each in left.items():
        for owner in _owners(each, "ServiceMonitor") if ref in needed else ():
            needed.setdefault(owner, f"it owns {ref}")
    return (Leftover(ref, needed.get(ref)) for ref in sorted(left, key=lambda e: (*e[1:], e.kind)))


def tls_warnings(pairs: Sequence[Pair], left: dict[Ref, Resource]) -> Iterator[Finding]:
    ports = defaultdict[tuple[Ref, Ref], set[int]](set)
    for old, new, *_ in pairs:
        if old and new and old.monitor in left and _skips_tls(old) and not _skips_tls(new):
            ports[old.object, old.monitor].add(old.port)
    for (workload, monitor), found in ports.items():
        message = (
            f"Rancher did not verify the certificate on port {', '.join(map(str, sorted(found)))}. "
            "We do, so the scrape fails unless it is trusted and names the pod's address"
        )
        fix = (
            "Ask for it in a Monitor spec whose tlsConfig has `ca` and `serverName`, or "
            "`insecureSkipVerify: true`; docs/checks/migration.md has one that keeps its labels."
        )
        yield migration_checks.TLS_VERIFIED.finding(workload, message, fix, left[monitor].locate())


def _skips_tls(target: Target) -> bool:
    is_skipped = dig(target.job.credentials, "tlsConfig").get("insecureSkipVerify")
    return target.scheme == "https" and bool(is_skipped)
