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


class Fragment(NamedTuple):
    """The text of one document or List item. An item with no type is wrapped in its List."""

    text: str
    first_line: int

    def parse(self) -> list[documents.Document]:
        """Parses the fragment. Raises DocumentError if the file must be parsed whole instead.

        That is so if the fragment is invalid, was cut inside a quoted text or from its anchors, or
        has aliases that outgrow it, since their limit is for the whole file.
        """
        return documents.parse(self.text, first_line=self.first_line, max_aliased=len(self.text))


def split(text: str) -> Iterator[Fragment]:
    """Cuts a file into fragments. If all of them parse, they hold just what the file holds."""
    is_json = json_text.looks_like_json(text)
    # A List may be hundreds of megabytes, and is neither copied nor scanned twice.
    if is_json and (items := _json_items(Fragment(text, 1))):
        yield from items
    elif is_json and (values := json_text.values(text)):
        for fragment in _fragments_at(text, values, 1):
            yield from _json_items(fragment) or [fragment]
    else:
        starts = [0, *(match.start() + 1 for match in _DOCUMENT_START.finditer(text)), len(text)]
        for fragment in _fragments_at(text, (slice(*bounds) for bounds in pairwise(starts)), 1):
            yield from _yaml_items(fragment)


def _json_items(whole: Fragment) -> Iterator[Fragment] | None:
    """Returns a fragment for each item of a JSON List, or None if the text is no List."""
    text = whole.text
    items = json_text.items(text) if '"items"' in text else []
    if not items or not (list_type := _list_type(text[: items[0].start] + text[items[-1].stop :])):
        return None
    fields = json.dumps(list_type).removeprefix("{")
    fragments = _fragments_at(text, items, whole.first_line)
    if list_type["kind"] == "List" and all(text[span.start] == "{" for span in items):
        return fragments  # Its items have types of their own.
    return (Fragment(f'{{"items":[{item}],{fields}', line) for item, line in fragments)


def _yaml_items(whole: Fragment) -> Iterable[Fragment]:
    """Returns a fragment for each item of a YAML List, or the whole if it is no List."""
    text = whole.text
    first = "items:" in text and _ITEMS.search(text)
    if not first:
        return [whole]
    next_key = _TOP_KEY.search(text, first.end())
    end = next_key.end() if next_key else len(text)
    if not (list_type := _list_type(f"{text[: first.start()]}items: []\n{text[end:]}")):
        return [whole]
    fields = "".join(f"{name}: {json.dumps(value)}\n" for name, value in list_type.items())
    dashes = re.compile(f"\n{first[1]}").finditer(text, first.start(), end)
    items = (slice(*bounds) for bounds in pairwise([*(dash.start() + 1 for dash in dashes), end]))
    fragments = _fragments_at(text, items, whole.first_line)
    return (
        Fragment(f"items:\n{item.removesuffix(_END)}\n{fields}", line - 1)
        for item, line in fragments
    )


def _list_type(emptied: str) -> dict[str, str] | None:
    """Returns the `apiVersion` and `kind` of a List whose items were cut out, if it is one."""
    try:
        parsed = [document.data for document in documents.parse(emptied)]
    except documents.DocumentError:
        return None
    match parsed:
        case [{"items": [], "apiVersion": str(version), "kind": str(kind)}]:
            return {"apiVersion": version, "kind": kind} if kind.endswith("List") else None
    return None


def _fragments_at(text: str, spans: Iterable[slice], line: int) -> Iterator[Fragment]:
    """Yields the text of each span with its line number. The text starts at `line`."""
    counted, is_plain = 0, text.isascii() or json_text.looks_like_json(text)
    for span in spans:
        if is_plain:
            line += text.count("\n", counted, span.start)
        else:
            line += len(documents.LINE_BREAK.findall(text, counted, span.start))
        counted = span.start
        yield Fragment(text[span], line)
