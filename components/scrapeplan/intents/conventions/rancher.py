"""`field.cattle.io/workloadMetrics`, with the labels that Rancher's controller gave."""

import json
import re
from typing import Any

from scrapeplan.findings.records import Finding
from scrapeplan.intents import annotation_values, rules
from scrapeplan.intents.records import Annotations, Convention, ParsedAnnotations

KEY = "field.cattle.io/workloadMetrics"
_EXAMPLE = '[{"port": 8080, "path": "/metrics", "schema": "HTTP"}]'
# Rancher's keys, as the operator spells them. Go matches JSON keys in any letter case.
_FIELDS = {"port": "port", "path": "path", "schema": "scheme", "scheme": "scheme"}


def read(annotations: Annotations) -> ParsedAnnotations | None:
    """Returns the scrapes that Rancher's workloadMetrics annotation asks for, or None."""
    if KEY not in annotations.values:
        return None
    entries = annotation_values.parse_list(annotations, KEY, _EXAMPLE)
    name, place = f"{annotations.subject.name}-metrics", annotations.at(KEY)
    labelling = {"relabelings": [rules.set_label("job", name), rules.set_label("service", name)]}
    scrapes = tuple(
        annotation_values.scrape_of(
            annotation_values.parse_endpoint(annotations, KEY, i, _as_endpoint(entry)),
            labelling,
            place,
        )
        for i, entry in enumerate(entries)
    )
    if not scrapes:
        return None
    return ParsedAnnotations(place, scrapes, tuple(_compatibility_warnings(annotations, entries)))


def _as_endpoint(entry: Any) -> Any:
    """Returns an entry of Rancher's list with the operator's field names, and no unknown keys."""
    if not isinstance(entry, dict):
        return entry
    known = ((_FIELDS.get(key.lower()), value) for key, value in entry.items())
    return {field: value for field, value in known if field and value != ""}


def _compatibility_warnings(
    annotations: Annotations, entries: list[dict[str, Any]]
) -> list[Finding]:
    """Returns warnings about spellings that scrapeplan accepts and Rancher does not."""
    if unquoted := annotations.unquoted(KEY):
        return unquoted
    findings = []
    for key in sorted({key for entry in entries for key in entry}):
        if key.lower() not in ("port", "path", "schema"):
            fix = 'Write "schema".' if key.lower() == "scheme" else "Remove it: so do we."
            findings.append(annotations.loose(KEY, f'Rancher ignores the key "{key}"', fix))
    try:
        is_strict = json.loads(str(annotations.values[KEY])) == entries
    except ValueError:
        is_strict = False
    if not is_strict or any(type(_as_endpoint(entry)["port"]) is not int for entry in entries):
        problem = "Rancher reads only a JSON list with numbers as ports"
        findings.append(annotations.loose(KEY, problem, f"Write it as {_EXAMPLE}."))
    return findings


CONVENTION = Convention("rancher", re.escape(KEY), read)
