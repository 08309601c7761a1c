"""What every report shares: our JSON envelope, and users' text made safe for a terminal."""

import json
import re

from scrapeplan.inventory.resources import Json, Ref

SCHEMA_VERSION = 1

# Control characters, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# What a log's reader obeys. GitHub takes `::name` at the start of a line and `##[name]` anywhere,
# Azure and TeamCity take `##vso[` and `##teamcity[`, and Pulumi takes `<{%` for a colour. Each
# match is the one character to escape.
_COMMAND = re.compile(
    r"(?:^|(?<=\r))([^\S\r\n]*):(?=:[a-z])|(?<=#)#(?=(?:vso|teamcity)?\[)|(?<=<)\{(?=%)",
    re.IGNORECASE | re.MULTILINE,
)


def printable(text: str) -> str:
    """Returns the text on one line, with control characters escaped.

    It then cannot move the cursor or recolour the screen.
    """
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def without_commands(text: str) -> str:
    """Returns the text with one character of each log command written as a \\u escape.

    JSON and double-quoted YAML read that escape as the character, so their values do not change.
    """
    if "::" not in text and "##" not in text and "<{%" not in text:
        return text
    return _COMMAND.sub(lambda match: f"{match[1] or ''}\\u{ord(match[0][-1]):04x}", text)


def as_json(fields: Json) -> str:
    """Returns the fields as an indented JSON document, with `schemaVersion` first."""
    return json.dumps({"schemaVersion": SCHEMA_VERSION} | fields, indent=2) + "\n"


def ref_json(ref: Ref) -> Json:
    return {"kind": ref.kind, "namespace": ref.namespace, "name": ref.name}
