"""`scrapeplan/endpoints`: a list of endpoints, as in a Monitor spec."""

from scrapeplan.intents import annotation_values
from scrapeplan.intents.records import Annotations, Convention, Reading, native_labelling

KEY = "scrapeplan/endpoints"


def read(annotations: Annotations) -> Reading | None:
    if KEY not in annotations.values:
        return None
    entries = annotation_values.entries(annotations, KEY, "[{port: 9102, path: /metrics}]")
    labelling, place = native_labelling(annotations.subject.name), annotations.at(KEY)
    scrapes = tuple(
        annotation_values.scrape_of(
            annotation_values.endpoint(annotations, KEY, i, entry), labelling, place
        )
        for i, entry in enumerate(entries)
    )
    return Reading(place, scrapes, tuple(annotations.unquoted(KEY))) if scrapes else None


CONVENTION = Convention("scrapeplan", read, on_workloads=True, on_services=True)
