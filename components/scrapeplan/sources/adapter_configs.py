"""The rules of prometheus-adapter in a ConfigMap."""

from contextlib import suppress

from scrapeplan.inventory.dotted_fields import only
from scrapeplan.inventory.readers import ADAPTER_CONFIG
from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.parsing import documents

_FIELDS = ("rules", "externalRules", "resourceRules")


def rules_in(body: Json) -> Json:
    """Returns the field to keep of a ConfigMap's rules, by key, or {} if it has none."""
    configs = {}
    for key, value in body.get("data", {}).items() if body["kind"] == "ConfigMap" else ():
        text = as_text(value)
        if "seriesQuery" in text or "containerQuery" in text:
            # The adapter does not start with such a file, so it has no rules.
            with suppress(documents.DocumentError):
                for document in documents.parse(text)[:1]:
                    configs[key] = only(document.data, _FIELDS)
    return {ADAPTER_CONFIG: configs} if configs else {}
