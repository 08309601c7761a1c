"""`scrapeplan/endpoints`: a list of endpoints, as in a Monitor spec."""

from dataclasses import replace

from scrapeplan.intents import annotation_values
from scrapeplan.intents.annotation_values import BrokenAnnotationError
from scrapeplan.intents.records import (
    Annotations,
    Convention,
    ParsedAnnotations,
    job_and_fixed_labels,
)
from scrapeplan.inventory.kubernetes.names import LABEL_KEY, LABEL_VALUE
from scrapeplan.inventory.resources import Labels, as_text

KEY = "scrapeplan/endpoints"
SUBSET_KEY = "scrapeplan/subset"


def read(annotations: Annotations) -> ParsedAnnotations | None:
    """Returns the scrapes that `scrapeplan/endpoints` asks for, or None."""
    if KEY not in annotations.values:
        return None
    entries = annotation_values.parse_list(annotations, KEY, "[{port: 9102, path: /metrics}]")
    labelling, place = job_and_fixed_labels(annotations.subject.name), annotations.at(KEY)
    scrapes = tuple(
        annotation_values.scrape_of(
            annotation_values.parse_endpoint(annotations, KEY, i, entry), labelling, place
        )
        for i, entry in enumerate(entries)
    )
    if SUBSET_KEY in annotations.values:
        scrapes = tuple(replace(scrape, subset=_subset(annotations)) for scrape in scrapes)
    return ParsedAnnotations(place, scrapes, tuple(annotations.unquoted(KEY))) if scrapes else None


def _subset(annotations: Annotations) -> Labels:
    """Returns the labels in `scrapeplan/subset`. Raises BrokenAnnotationError if it is invalid."""
    text = as_text(annotations.values[SUBSET_KEY])
    pairs = [[part.strip() for part in pair.split("=")] for pair in text.split(",")]
    if annotations.subject.kind != "ServiceEntry":
        problem, fix = "only a ServiceEntry has subsets", "Remove it."
    elif all(
        len(pair) == 2 and LABEL_KEY.fullmatch(pair[0]) and LABEL_VALUE.fullmatch(pair[1])
        for pair in pairs
    ):
        return {pair[0]: pair[1] for pair in pairs}
    else:
        problem, fix = f'"{text}" is not a list of labels', "Write it as role=primary,zone=a."
    raise BrokenAnnotationError(annotations.invalid(SUBSET_KEY, problem, fix))


CONVENTION = Convention(
    "scrapeplan", f"{KEY}|{SUBSET_KEY}", read, on_workloads=True, on_services=True, on_entries=True
)
