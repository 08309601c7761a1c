"""The `prometheus.io/*` that Istio gives a pod whose author wrote none. Any request beats it."""

from dataclasses import replace

from scrapeplan.findings.records import Check
from scrapeplan.intents.conventions import prometheus_io
from scrapeplan.intents.records import Annotations, ParsedAnnotations
from scrapeplan.inventory.istio import injection

UNASKED = Check("istio/unasked-scrape", "info")


def read(annotations: Annotations) -> ParsedAnnotations | None:
    """Returns the scrape that Istio's own annotations ask for, with a note, or else None."""
    if not injection.is_scraped_only_by_injection(annotations.values) or not (
        request := prometheus_io.read(annotations)
    ):
        return None
    note = UNASKED.finding(
        annotations.subject,
        "it asks for no scrape, but Istio annotates the pods that it injects, for port 15020",
        'If that is unwanted, add prometheus.io/scrape: "false", or set `istioInjection: never`.',
        annotations.place.locate(),
    )
    return replace(request, findings=(*request.findings, note))


CONVENTION = replace(prometheus_io.CONVENTION, read=read, on_services=False, is_implied=True)
