"""What the OpenAPI schema of a CRD does not allow. An older CRD lacks the newer fields."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import re2

from scrapeplan.inventory.resources import FieldPath, Json, dotted


def violations(value: Any, schema: Json, path: FieldPath) -> Iterator[str]:
    """Yields each undeclared field, and each text outside an enum or a pattern."""
    if isinstance(value, list):
        for i, item in enumerate(value):
            yield from violations(item, schema.get("items", {}), (*path, i))
    elif isinstance(value, dict):
        declared, others = schema.get("properties", {}), schema.get("additionalProperties")
        for key, item in value.items():
            if isinstance(inner := declared.get(key, others), dict):
                yield from violations(item, inner, (*path, key))
            elif declared and not (others or schema.get("x-kubernetes-preserve-unknown-fields")):
                yield f".{dotted((*path, key))}: field not declared in schema"
    elif isinstance(value, str):
        if value not in schema.get("enum", [value]):
            allowed = ", ".join(map(str, schema["enum"]))
            yield f'.{dotted(path)}: unsupported value "{value}": supported values: {allowed}'
        with suppress(re2.error):
            if "pattern" in schema and not re2.search(schema["pattern"], value):
                yield f".{dotted(path)}: should match '{schema['pattern']}'"
