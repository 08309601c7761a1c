"""Annotation values that several conventions share: switches, lists and endpoints."""

from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from scrapeplan.findings.records import Finding
from scrapeplan.intents import bounds
from scrapeplan.intents.endpoints import Endpoint
from scrapeplan.intents.records import Annotations, RequestedScrape, RequestPlace
from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.parsing import documents, validation

_SWITCH = dict.fromkeys(("true", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "n", "off", "0"), False
)


class BrokenAnnotationError(Exception):
    """An annotation cannot be understood. The findings say why."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__()
        self.findings = findings


def parse_boolean(annotations: Annotations, key: str) -> bool:
    """Returns an annotation's value as a boolean, or raises BrokenAnnotationError."""
    text = as_text(annotations.values[key]).strip(" \t\n\"'")
    if text.lower() not in _SWITCH:
        problem = f'"{text}" is neither true nor false'
        raise BrokenAnnotationError(annotations.invalid(key, problem, 'Write "true" or "false".'))
    return _SWITCH[text.lower()]


def parse_list(annotations: Annotations, key: str, example: str) -> list[Any]:
    """Returns the items of a YAML or JSON list. One item without brackets is a list of one."""
    value, fix = annotations.values[key], f"Write a list such as {example}."
    if isinstance(value, str):
        try:
            parsed = _parse_yaml(value)
        except documents.DocumentError as error:
            raise BrokenAnnotationError(annotations.invalid(key, error.problem, fix)) from error
        value = parsed[0].data if len(parsed) == 1 else None
    if not isinstance(value, list | dict):
        raise BrokenAnnotationError(annotations.invalid(key, "not a list", fix))
    items = value if isinstance(value, list) else [value]
    # Check the size before validation, since a few YAML aliases can expand to a great many items.
    if reason := bounds.excess(items):
        location = annotations.at(key).locate()
        raise BrokenAnnotationError(bounds.too_large(annotations.subject, reason, location))
    return items


# Cached, since most workloads of a cluster repeat the same few annotation values.
@lru_cache(maxsize=64)
def _parse_yaml(text: str) -> list[documents.Document]:
    return documents.parse(text, verbatim=True)


def parse_endpoint(annotations: Annotations, key: str, index: int, entry: Any) -> Endpoint:
    """Returns one item of an annotation's list as an Endpoint, or raises BrokenAnnotationError."""
    try:
        return Endpoint.model_validate(entry)
    except ValidationError as error:
        faults = (fault._replace(path=(index, *fault.path)) for fault in validation.faults(error))
        findings = (annotations.invalid(key, fault.message, fault.fix) for fault in faults)
        raise BrokenAnnotationError(*findings) from error


def scrape_of(endpoint: Endpoint, labelling: Json, place: RequestPlace) -> RequestedScrape:
    """Returns a validated endpoint as the record of one requested scrape."""
    fields = endpoint.given()
    return RequestedScrape(fields.pop("port", ""), fields, labelling, place)
