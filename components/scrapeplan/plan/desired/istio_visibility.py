"""Hiding generated Services from Istio.

For a headless Service, Istio gives every sidecar in the mesh a listener for each of its pods.
"""

from collections.abc import Sequence
from dataclasses import replace

from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.istio import injection
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.plan.desired import drafts
from scrapeplan.plan.desired.drafts import Draft
from scrapeplan.settings import Settings

VISIBLE_SERVICES = Check("istio/visible-services", "info")


def hide_services(draft: Draft) -> Draft:
    """Returns the draft with its Services exported to no namespace."""
    objects = (
        drafts.with_annotations(planned, {injection.EXPORT_TO: "~"})
        if planned.ref.kind == "Service"
        else planned
        for planned in draft.objects
    )
    return replace(draft, objects=tuple(objects))


def visibility_notes(
    planned: Sequence[Resource], known: Inventory, settings: Settings
) -> list[Finding]:
    """Returns a note if Istio would see the stack's Services, and `hideFromIstio` is not set."""
    if settings.hide_from_istio is not None or settings.owner is None:
        return []
    has_services = any(resource.ref.kind == "Service" for resource in planned)
    if not has_services or not (namespace := injection.first_namespace(known)):
        return []
    return [
        VISIBLE_SERVICES.finding(
            Ref("Namespace", "", namespace),
            "Istio is here, and gives every sidecar a listener for each pod of a generated Service",
            "Set `hideFromIstio: true`, or `false` if Prometheus scrapes through its own sidecar.",
        )
    ]
