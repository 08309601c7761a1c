"""The routes in a Secret that holds Alertmanager's configuration file."""

import base64

from scrapeplan.inventory.operator import alertmanagers
from scrapeplan.inventory.operator.alertmanagers import FIELD, FILE_KEY, unreadable
from scrapeplan.inventory.resources import Json, as_mapping, as_text
from scrapeplan.parsing import documents

# Where a Secret whose values were dropped has its routes, by the text that replaced the file.
_ALREADY_READ = "alertmanagerRoutes"


def routing_in(secret: Json) -> Json:
    """Returns the field to keep of a Secret's configuration file, or {} if it has no such file.

    Beside what `alertmanagers.of_file` keeps, the field has the file's `path` in the Secret.
    """
    holders = [
        holder for holder in ("stringData", "data") if FILE_KEY in as_mapping(secret.get(holder))
    ]
    if secret["kind"] != "Secret" or not holders:
        return {}
    text = as_text(secret[holders[0]][FILE_KEY])
    already_read = as_mapping(secret.get(_ALREADY_READ)).get(text)
    if already_read and len(holders) > 1:
        # A patch has set `data` on a chart's Secret, so which of the two wins is not known.
        return {FIELD: unreadable("unknown", "a patch replaces it") | {"path": []}}
    if already_read:
        return {FIELD: already_read | {"path": [_ALREADY_READ, text]}}
    kept = _of_text(text) if holders[0] == "stringData" else _of_base64(text)
    return {FIELD: kept | {"path": [holders[0], FILE_KEY]}} if kept else {}


def with_routing_of(secret: Json, emptied: Json) -> Json:
    """Returns a Secret whose values were replaced, with what `routing_in` keeps of the original."""
    if FILE_KEY not in emptied["stringData"]:
        return emptied
    if kept := routing_in(secret):
        return emptied | {_ALREADY_READ: {emptied["stringData"][FILE_KEY]: kept[FIELD]}}
    return emptied | {"stringData": emptied["stringData"] | {FILE_KEY: ""}}


def _of_base64(encoded: str) -> Json:
    try:
        raw = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        return unreadable("unknown", "it is encrypted, or is filled in later")
    return _of_text(raw.decode(errors="replace"))


def _of_text(text: str) -> Json:
    """Returns what is kept of the file, or {} if it is empty. No reason quotes from it."""
    if not text:
        return {}
    try:
        parsed = documents.parse(text, verbatim=True)
    except documents.DocumentError as error:
        return unreadable("invalid", f"line {error.line} of {FILE_KEY} is not valid YAML")
    if parsed and isinstance(parsed[0].data, dict):
        return alertmanagers.of_file(parsed[0].data)
    return unreadable("unknown", "it seems to be a placeholder")
