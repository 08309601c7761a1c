"""Annotation values that several conventions share: switches, lists and endpoints."""

from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from scrapeplan.findings.records import Finding
from scrapeplan.intents import bounds
from scrapeplan.intents.endpoints import Endpoint
from scrapeplan.intents.records import Annotations, Place, Scrape
from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.parsing import documents, validation

_SWITCH = dict.fromkeys(("true", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "n", "off", "0"), False
)


class BrokenAnnotationError(Exception):
    def __init__(self, *findings: Finding) -> None:
        super().__init__()
        self.findings = findings


def switch(annotations: Annotations, key: str) -> bool:
    text = as_text(annotations.values[key]).strip(" \t\n\"'")
    if text.lower() not in _SWITCH:
        problem = f'"{text}" is neither true nor false'
        raise BrokenAnnotationError(annotations.invalid(key, problem, 'Write "true" or "false".'))
    return _SWITCH[text.lower()]


def entries(annotations: Annotations, key: str, example: str) -> list[Any]:
    """Returns the items of a YAML or JSON list. One item without brackets is a list of one."""
    value, fix = annotations.values[key], f"Write a list such as {example}."
    if isinstance(value, str):
        try:
            parsed = _parsed(value)
        except documents.DocumentError as error:
            raise BrokenAnnotationError(annotations.invalid(key, error.problem, fix)) from error
        value = parsed[0].data if len(parsed) == 1 else None
    if not isinstance(value, list | dict):
        raise BrokenAnnotationError(annotations.invalid(key, "not a list", fix))
    items = value if isinstance(value, list) else [value]
    # Before they are validated, since a few aliases can stand for a great many.
    if reason := bounds.excess(items):
        location = annotations.at(key).locate()
        raise BrokenAnnotationError(bounds.too_large(annotations.subject, reason, location))
    return items


# Most workloads of a cluster have one of a few texts.
@lru_cache(maxsize=64)
def _parsed(text: str) -> list[documents.Document]:
    return documents.parse(text, verbatim=True)


def endpoint(annotations: Annotations, key: str, index: int, entry: Any) -> Endpoint:
    try:
        return Endpoint.model_validate(entry)
    except ValidationError as error:
        faults = (each._replace(path=(index, *each.path)) for each in validation.faults(error))
        findings = (annotations.invalid(key, each.message, each.fix) for each in faults)
        raise BrokenAnnotationError(*findings) from error


def scrape_of(endpoint: Endpoint, labelling: Json, place: Place) -> Scrape:
    fields = endpoint.given()
    return Scrape(fields.pop("port", ""), fields, labelling, place)
