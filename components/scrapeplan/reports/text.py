"""What every report shares: our JSON envelope, and users' text made safe for a terminal."""

import json
import re

from scrapeplan.inventory.resources import Json, Ref

SCHEMA_VERSION = 1

# Control characters, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Returns the text on one line, with control characters escaped.

    It then cannot move the cursor, recolour the screen or start a GitHub workflow command.
    """
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def as_json(fields: Json) -> str:
    return json.dumps({"schemaVersion": SCHEMA_VERSION} | fields, indent=2) + "\n"


def ref_json(ref: Ref) -> Json:
    return {"kind": ref.kind, "namespace": ref.namespace, "name": ref.name}
