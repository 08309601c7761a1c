"""The monitors and Services that Rancher's controller left, and which of them can go."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from scrapeplan.checks.faults import subject_of
from scrapeplan.features.migrate.records import HARMFUL, Leftover, MigratedTarget
from scrapeplan.findings import catalog
from scrapeplan.findings.records import Finding
from scrapeplan.intents import links
from scrapeplan.inventory import kinds, ownership, sharing
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import Ref, Resource, dig
from scrapeplan.pipeline.analysis import Analysis
from scrapeplan.targets.prometheus.scraping import Target


def left_in(inventory: Inventory) -> dict[Ref, Resource]:
    """Returns the ServiceMonitors and Services that Rancher's controller created."""
    monitors = filter(links.is_left_by_rancher, inventory.of_kind("ServiceMonitor"))
    services = filter(_is_left_service, inventory.of_kind("Service"))
    return {resource.ref: resource for resource in (*monitors, *services)}


def _is_left_service(service: Resource) -> bool:
    """Returns whether Rancher created the Service, and did not just label it for `serviceIDs`."""
    return links.LABEL in service.labels and bool(_owners(service, "ServiceMonitor"))


def _owners(resource: Resource, *wanted: str) -> list[Ref]:
    """Returns the resource's ownerReferences of the wanted kinds."""
    owners = resource.metadata.get("ownerReferences", ())
    namespace = resource.ref.namespace
    return [
        Ref(owner["kind"], namespace, owner["name"]) for owner in owners if owner["kind"] in wanted
    ]


def leftovers(
    left: dict[Ref, Resource], pairs: Sequence[MigratedTarget], after: Analysis
) -> Iterator[Leftover]:
    """Returns each object that Rancher left, with the reason if it must stay.

    Deleting a monitor deletes the Services that it owns, so it must stay while one of them must.
    """
    needed = dict[Ref, str]()
    errors = {finding.object for finding in after.findings if finding.severity == "error"}
    for pair in pairs:
        if not pair.old:
            continue
        ours = pair.new and sharing.finding_object(pair.new.monitor, pair.new.service)
        if pair.status in HARMFUL or ours in errors:
            why = (
                f"a target is {pair.status}"
                if pair.status in HARMFUL
                else "its replacement has an error"
            )
            needed |= dict.fromkeys(filter(None, (pair.target.monitor, pair.target.service)), why)
    # With no pods there are no targets to compare, so the successor itself has to be there.
    served = {
        (ref.namespace, subject_of(resource)) for ref, resource in after.inventory.objects.items()
    }
    for ref, resource in left.items():
        owners = _owners(resource, *kinds.WORKLOADS, "ServiceMonitor")
        if ref.kind == "Service" and (monitor := left.get(owners[0])):
            owners = _owners(monitor, *kinds.WORKLOADS)
        if not any((ref.namespace, ownership.subject_mark(owner)) in served for owner in owners):
            needed.setdefault(ref, "nothing of ours takes its place")
    for ref, resource in left.items():
        if ref in needed:
            for owner in _owners(resource, "ServiceMonitor"):
                needed.setdefault(owner, f"it owns {ref}")
    in_order = sorted(left, key=lambda ref: (ref.namespace, ref.name, ref.kind))
    return (Leftover(ref, needed.get(ref)) for ref in in_order)


def tls_warnings(pairs: Sequence[MigratedTarget], left: dict[Ref, Resource]) -> Iterator[Finding]:
    """Yields a warning where Rancher skipped TLS verification and the new monitor does not."""
    ports = defaultdict[tuple[Ref, Ref], set[int]](set)
    for old, new, *_ in pairs:
        if old and new and old.monitor in left and _skips_tls(old) and not _skips_tls(new):
            ports[old.object, old.monitor].add(old.port)
    for (workload, monitor), numbers in ports.items():
        listed = ", ".join(map(str, sorted(numbers)))
        message = (
            f"Rancher did not verify the certificate on port {listed}. "
            "We do, so the scrape fails unless it is trusted and names the pod's address"
        )
        fix = (
            "Ask for it in a Monitor spec whose tlsConfig has `ca` and `serverName`, or "
            "`insecureSkipVerify: true`; docs/reference/checks/migration.md has one that keeps "
            "its labels."
        )
        yield catalog.TLS_VERIFIED.finding(workload, message, fix, left[monitor].locate())


def _skips_tls(target: Target) -> bool:
    """Returns whether the target is scraped over HTTPS with `insecureSkipVerify`."""
    is_skipped = dig(target.job.credentials, "tlsConfig").get("insecureSkipVerify")
    return target.scheme == "https" and bool(is_skipped)
