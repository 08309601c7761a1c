"""Rancher's annotations on a hand-written monitor, which ask for the Services that it selects."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import annotated, annotation_values
from scrapeplan.intents.annotation_values import BrokenAnnotationError
from scrapeplan.intents.records import Annotations, RequestPlace
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.resources import Ref, Resource, as_text

RANCHER_NO_MATCH = Check("rancher/no-match", "warning")
RANCHER_NO_SELECTOR = Check("rancher/no-selector", "error")

LABEL = ownership.RANCHER_LABEL
WORKLOADS_KEY = "field.cattle.io/targetWorkloadIds"
SERVICES_KEY = "field.cattle.io/serviceIDs"
KEYS = "|".join(map(re.escape, (WORKLOADS_KEY, SERVICES_KEY)))


@dataclass(frozen=True, slots=True)
class Link:
    """A hand-written monitor, and the workloads and Services that its Rancher annotations name."""

    monitor: Resource
    workloads: tuple[Resource, ...] = ()
    services: tuple[Resource, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def label_value(self) -> str:
        """Returns the value of `cattle.io/metrics` that the monitor selects, or ""."""
        return selectors.equalities(self.monitor.spec.get("selector", {})).get(LABEL, "")


def digest(monitor: Ref) -> str:
    """Returns the hash that Rancher uses as a monitor's `cattle.io/metrics` label value."""
    return hashlib.md5(monitor.qualified.encode(), usedforsecurity=False).hexdigest()


def is_left_by_rancher(monitor: Resource) -> bool:
    """Returns whether Rancher's controller wrote the monitor, which a workload then owns."""
    owners = monitor.metadata.get("ownerReferences", ())
    selector = selectors.equalities(monitor.spec.get("selector", {}))
    is_rancher = WORKLOADS_KEY in monitor.annotations or LABEL in selector
    return is_rancher and any(owner["kind"] in kinds.WORKLOADS for owner in owners)


def read(inventory: Inventory) -> Iterator[Link]:
    """Yields a link for each hand-written ServiceMonitor that has Rancher's annotations."""
    for monitor in inventory.of_kind("ServiceMonitor"):
        values = monitor.metadata.get("annotations", {})
        if (WORKLOADS_KEY in values or SERVICES_KEY in values) and not is_left_by_rancher(monitor):
            place = RequestPlace(monitor, ("metadata", "annotations"))
            try:
                if not annotated.is_ignored(monitor.ref, monitor):
                    yield _link(Annotations(monitor.ref, values, place), inventory)
            except BrokenAnnotationError as error:
                yield Link(monitor, findings=error.findings)


def _link(annotations: Annotations, inventory: Inventory) -> Link:
    """Looks up the workloads and Services that a monitor's Rancher annotations name."""
    monitor = annotations.place.resource
    workloads = [
        _workload_ref(annotations, text) for text in _listed_ids(annotations, WORKLOADS_KEY)
    ]
    services = [
        Ref("Service", monitor.ref.namespace, name)
        for name in _listed_ids(annotations, SERVICES_KEY)
    ]
    if (workloads or services) and not Link(monitor).label_value:
        message = f"Rancher's annotations have no effect unless the selector has the label {LABEL}"
        fix = f"Add `{LABEL}: {digest(monitor.ref)}` to spec.selector.matchLabels."
        location = monitor.locate("spec", "selector")
        raise BrokenAnnotationError(
            RANCHER_NO_SELECTOR.finding(monitor.ref, message, fix, location)
        )
    missing = [
        RANCHER_NO_MATCH.finding(
            monitor.ref,
            f"{key} names {ref}, which is not in the sources",
            "Correct the name, or remove it.",
            annotations.at(key).locate(),
        )
        for key, refs in ((WORKLOADS_KEY, workloads), (SERVICES_KEY, services))
        for ref in refs
        if not inventory.get(ref)
    ]
    return Link(
        monitor,
        tuple(filter(None, map(inventory.get, sorted(set(workloads))))),
        tuple(filter(None, map(inventory.get, services))),
        tuple(missing),
    )


def _listed_ids(annotations: Annotations, key: str) -> list[str]:
    """Returns the distinct IDs in the annotation's list, sorted."""
    if key not in annotations.values:
        return []
    example = '["deployment:shop:checkout"]' if key == WORKLOADS_KEY else '["checkout"]'
    entries = annotation_values.parse_list(annotations, key, example)
    return sorted({as_text(entry).strip() for entry in entries})


def _workload_ref(annotations: Annotations, text: str) -> Ref:
    """Parses Rancher's `kind:namespace:name`. The namespace must be the monitor's own."""
    parts, own = text.split(":"), annotations.subject.namespace
    if len(parts) != 3 or kinds.from_kubectl_spelling(parts[0]) not in kinds.WORKLOADS:
        problem, fix = f'"{text}" is not a workload ID', f"Write it as deployment:{own}:NAME."
    elif parts[1] != own:
        problem = f'"{text}" is in another namespace, which no Service here can reach'
        fix = f"Put a monitor in the namespace {parts[1]}."
    else:
        return Ref(kinds.from_kubectl_spelling(parts[0]), own, parts[2])
    raise BrokenAnnotationError(annotations.invalid(WORKLOADS_KEY, problem, fix))
