"""Cuts a file into texts of one object each, without parsing the objects.

A large export can then be read one object at a time, a line is found by parsing one object
again, and an object that two revisions share is read once.
"""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from scrapeplan.parsing import documents, json_text

_END = "\n"
_DOCUMENT_START = re.compile(r"\n---\s")
_ITEMS = re.compile(r"^items: *\n( *- )", re.MULTILINE)
_TOP_KEY = re.compile(r"\n(?=[^\s#-])")


class Part(NamedTuple):
    """A document or an item of a List. An item that needs it comes in a List of the same type."""

    text: str
    first_line: int

    def parse(self) -> list[documents.Document]:
        """Raises DocumentError if it is invalid, or was cut in a quoted text or from its anchors.

        It does too if aliases outgrow the text, since their limit is for the whole file.
        """
        return documents.parse(self.text, first_line=self.first_line, max_aliased=len(self.text))


def split(text: str) -> Iterator[Part]:
    """Yields parts that hold what the text holds, provided that each of them can be parsed."""
    is_json = json_text.is_likely(text)
    # A List may be hundreds of megabytes, and is neither copied nor scanned twice.
    if is_json and (items := _json_items(Part(text, 1))):
        yield from items
    elif is_json and (values := json_text.values(text)):
        for part in _cut(text, values, 1):
            yield from _json_items(part) or [part]
    else:
        starts = [0, *(each.start() + 1 for each in _DOCUMENT_START.finditer(text)), len(text)]
        for part in _cut(text, (slice(*each) for each in pairwise(starts)), 1):
            yield from _yaml_items(part)


def _json_items(whole: Part) -> Iterator[Part] | None:
    text = whole.text
    items = json_text.items(text) if '"items"' in text else []
    if not items or not (kind := _list_type(text[: items[0].start] + text[items[-1].stop :])):
        return None
    fields = json.dumps(kind).removeprefix("{")
    parts = _cut(text, items, whole.first_line)
    if kind["kind"] == "List" and all(text[each.start] == "{" for each in items):
        return parts  # Its items have types of their own.
    return (Part(f'{{"items":[{item}],{fields}', line) for item, line in parts)


def _yaml_items(whole: Part) -> Iterable[Part]:
    text = whole.text
    if not (first := "items:" in text and _ITEMS.search(text)):
        return [whole]
    end = key.end() if (key := _TOP_KEY.search(text, first.end())) else len(text)
    if not (kind := _list_type(f"{text[: first.start()]}items: []\n{text[end:]}")):
        return [whole]
    fields = "".join(f"{name}: {json.dumps(value)}\n" for name, value in kind.items())
    dashes = re.compile(f"\n{first[1]}").finditer(text, first.start(), end)
    items = (slice(*each) for each in pairwise([*(dash.start() + 1 for dash in dashes), end]))
    parts = _cut(text, items, whole.first_line)
    return (Part(f"items:\n{item.removesuffix(_END)}\n{fields}", line - 1) for item, line in parts)


def _list_type(emptied: str) -> dict[str, str] | None:
    """Returns the `apiVersion` and `kind` of a List whose items were cut out, if it is one."""
    try:
        found = [each.data for each in documents.parse(emptied)]
    except documents.DocumentError:
        return None
    match found:
        case [{"items": [], "apiVersion": str(version), "kind": str(kind)}]:
            return {"apiVersion": version, "kind": kind} if kind.endswith("List") else None
    return None


def _cut(text: str, places: Iterable[slice], line: int) -> Iterator[Part]:
    counted, is_plain = 0, text.isascii() or json_text.is_likely(text)
    for place in places:
        if is_plain:
            line += text.count("\n", counted, place.start)
        else:
            line += len(documents.LINE_BREAK.findall(text, counted, place.start))
        counted = place.start
        yield Part(text[place], line)
