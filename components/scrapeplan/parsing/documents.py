"""YAML and JSON text as kubectl reads it, with the line of any field on demand.

The tree is built from libyaml's events and not by PyYAML's loader. That gives kubectl's
scalars (`y` is true, `12:30` and dates are text), refuses duplicate keys, and bounds nesting
and alias expansion before they can exhaust the stack or the memory.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import yaml

from scrapeplan.errors import SPACE_FIX, TEMPLATE_FIX
from scrapeplan.inventory.resources import FieldPath, as_text
from scrapeplan.parsing import json_text

# Where the YAML reader counts a new line.
LINE_BREAK = re.compile("\n|\r(?!\n)|[\x85\u2028\u2029]")
MAX_DEPTH = 100
MAX_ALIASED_NODES = 1_000_000
# Long text counts as many values, or a few aliases of it would fill the memory.
_CHARACTERS_PER_NODE = 32

_TOO_DEEP = (f"nested more than {MAX_DEPTH} levels deep", "Flatten it.")
# The likeliest fix for a syntax error, by text that stands near the error.
_FIX_BY_SYMPTOM = (
    ("{{", TEMPLATE_FIX),
    ("```", "Remove the Markdown fence."),
    ("\xa0", SPACE_FIX),
    ("\t", "Indent with spaces, not tabs."),
)
_KEYWORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(
    r"[-+]?(?:0x[0-9a-fA-F]{1,16}|0o?[0-7]{1,22}|0b[01]{1,64}|0|[1-9][0-9]{0,18})"
)
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]{1,2})?")
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class DocumentError(ValueError):
    """Invalid YAML or JSON. The message never quotes the text, which may be a Secret's."""

    def __init__(self, line: int, problem: str, fix: str) -> None:
        super().__init__(f"{problem}. {fix}")
        self.line, self.problem, self.fix = line, problem, fix


@dataclass(frozen=True)
class Document:
    """One YAML document or JSON value: its data, its text, and its first line in the file."""

    data: Any
    text: str
    first_line: int

    def verbatim(self) -> Any:
        """The data, with scalars such as `NO`, `1.10` and `010` left as they are written.

        For our own formats, whose fields know whether they want text.
        """
        if not self.text:
            return self.data  # A rendered object has no text of its own.
        try:
            return parse(self.text, verbatim=True)[0].data
        except DocumentError:
            return self.data  # Left as written, the keys 010 and "010" are duplicates.

    def line_of(self, path: FieldPath) -> int:
        """The line of a field or, if it is not written there, of its nearest parent.

        A path may lead on into YAML that a literal block holds, as a Secret's value does.
        """
        node = self._root
        line = node.start_mark.line if node else 0
        for i, step in enumerate(path):
            if isinstance(node, yaml.ScalarNode) and node.style == "|":
                first_line = self.first_line + node.start_mark.line + 1
                block = self._blocks.setdefault(first_line, Document(None, node.value, first_line))
                return block.line_of(path[i:])
            if isinstance(node, yaml.MappingNode):
                entry = next((entry for entry in node.value if entry[0].value == step), None)
                if entry is None:
                    break
                line, node = entry[0].start_mark.line, entry[1]
            elif isinstance(node, yaml.SequenceNode) and step in range(len(node.value)):
                node = node.value[step]
                line = node.start_mark.line
            else:
                break
        return self.first_line + int(line)

    @cached_property
    def _blocks(self) -> dict[int, "Document"]:
        """The literal blocks that a path has led into, by their first lines."""
        return {}

    @cached_property
    def _root(self) -> yaml.Node | None:
        """PyYAML's node tree, which has positions. It is built only when a line is asked for."""
        try:
            # libyaml refuses the surrogate pairs that JSON allows; only positions matter here.
            root: yaml.Node | None = yaml.compose(self.text.replace("\\u", "_u"), _Loader)
        except yaml.YAMLError:
            return None
        return root


def parse(
    text: str,
    verbatim: bool = False,
    last_key_wins: bool = False,
    first_line: int = 1,
    max_aliased: int = MAX_ALIASED_NODES,
) -> list[Document]:
    """Returns the non-empty documents of a YAML stream, or of JSON values one after another."""
    documents = _parse_json(text, first_line) if json_text.looks_like_json(text) else None
    if documents is None:
        scalar = _verbatim_scalar if verbatim else _plain_scalar
        try:
            builder = _Builder(_Loader(text), scalar, last_key_wins, max_aliased)
            documents = list(_parse_yaml(text, builder, first_line))
        except yaml.YAMLError as error:
            raise _syntax_error(error, text) from error
    return [document for document in documents if document.data is not None]


def _parse_json(text: str, line: int) -> list[Document] | None:
    """Returns the JSON documents, or None if the text has to be parsed as YAML."""
    try:
        return [Document(json_text.loaded(text, MAX_DEPTH), text, line)]
    except ValueError as error:
        spans = json_text.values(text) if "trailing characters" in str(error) else ()
    documents, counted = [], 0
    try:
        for span in spans:
            line, counted = line + text.count("\n", counted, span.start), span.start
            documents.append(Document(json_text.loaded(text[span], MAX_DEPTH), text[span], line))
    except ValueError:
        return None
    return documents or None


def _parse_yaml(text: str, builder: "_Builder", line: int) -> Iterator[Document]:
    """Yields the documents of a YAML stream that starts at this line of its file."""
    has_odd_breaks = not text.isascii() or "\r" in text
    lines = LINE_BREAK.split(text) if has_odd_breaks else text.split("\n")
    while not isinstance(event := builder.next_event(), yaml.StreamEndEvent):
        if isinstance(event, yaml.DocumentStartEvent):
            builder.anchors.clear()
            data = builder.value(builder.next_event(), 1)
            first, end = event.start_mark.line, builder.next_event().start_mark  # type: ignore[union-attr]
            yield Document(
                data, "\n".join(lines[first : end.line + bool(end.column)]), first + line
            )


class _Builder:
    """Builds Python values from libyaml's events, within the limits on depth and aliases."""

    def __init__(
        self, parser: Any, scalar: Callable[[str], Any], last_key_wins: bool, max_aliased: int
    ) -> None:
        self.next_event, self.plain = parser.get_event, scalar
        self.last_key_wins, self.max_aliased = last_key_wins, max_aliased
        # For each anchor: its value, how many nodes that holds, and how deep they go.
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.nodes = self.aliased = self.deepest = 0

    def value(self, event: Any, depth: int) -> Any:
        """Returns the value that starts with this event, and remembers it if it has an anchor."""
        kind = type(event)
        if kind is yaml.ScalarEvent and event.anchor is event.tag is None:
            self.nodes += 1 + len(event.value) // _CHARACTERS_PER_NODE
            return event.value if event.style else self.plain(event.value)
        if kind is yaml.AliasEvent:
            return self._alias(event, depth)
        if event.anchor is None:
            return self._build(event, kind, depth)
        nodes, deepest, self.deepest = self.nodes, self.deepest, depth
        value = self._build(event, kind, depth)
        self.anchors[event.anchor] = (value, self.nodes - nodes, self.deepest - depth)
        self.deepest = max(deepest, self.deepest)
        return value

    def _build(self, event: Any, kind: type, depth: int) -> Any:
        """Builds the scalar, mapping or list that starts with this event."""
        self.nodes += 1
        if kind is yaml.ScalarEvent:
            self.nodes += len(event.value) // _CHARACTERS_PER_NODE
            is_text = event.style or event.tag == "tag:yaml.org,2002:str"
            return event.value if is_text else self.plain(event.value)
        self._record_depth(event, depth)
        if kind is yaml.MappingStartEvent:
            return self._mapping(depth)
        items = []
        while type(event := self.next_event()) is not yaml.SequenceEndEvent:
            items.append(self.value(event, depth + 1))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        """Reads events to the end of a mapping. Applies `<<` and refuses duplicate keys."""
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := self.next_event()) is not yaml.MappingEndEvent:
            key = self.value(event, depth + 1)
            if type(key) is not str:
                if isinstance(key, dict | list):
                    raise _error_at(event, "a key is not plain text", TEMPLATE_FIX)
                key = as_text(key)
            value = self.value(self.next_event(), depth + 1)
            # A quoted "<<" is an ordinary key.
            if key == "<<" and not getattr(event, "style", None):
                for defaults in value if isinstance(value, list) else [value]:
                    if not isinstance(defaults, dict):
                        raise _error_at(event, "<< merges mappings only", "Point it at a mapping.")
                    merged.update({k: v for k, v in defaults.items() if k not in merged})
            elif key in own and not self.last_key_wins:
                fix = "Remove one, or put `---` between two objects."
                raise _error_at(event, f'the key "{key}" is given twice', fix)
            else:
                own[key] = value
        return merged | own if merged else own

    def _alias(self, event: Any, depth: int) -> Any:
        """Returns an anchor's value, and counts its size and depth against the limits."""
        if event.anchor not in self.anchors:
            fix = "Define the anchor earlier in the same document, or quote the value."
            raise _error_at(event, "an alias has no anchor", fix)
        value, nodes, height = self.anchors[event.anchor]
        self.nodes += nodes
        self.aliased += nodes
        if self.aliased > self.max_aliased:
            problem = f"aliases expand to more than {self.max_aliased:,} values"
            raise _error_at(event, problem, "Use fewer aliases, or split the file.")
        self._record_depth(event, depth + height)
        return value

    def _record_depth(self, event: Any, depth: int) -> None:
        """Notes the deepest nesting so far. Raises DocumentError past MAX_DEPTH."""
        if depth > self.deepest:
            self.deepest = depth
            if depth > MAX_DEPTH:
                raise _error_at(event, *_TOO_DEEP)


# Most scalars are repeats, and are then parsed and stored once.
@lru_cache(maxsize=2**14)
def _plain_scalar(text: str) -> Any:
    """Returns the boolean, null, number or text that kubectl makes of an unquoted scalar."""
    if text in _KEYWORDS:
        return _KEYWORDS[text]
    if text[0] not in "0123456789+-.":
        return text
    digits = text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        is_octal = digits.lstrip("+-").isdigit() and digits.lstrip("+-").startswith("0")
        return int(digits, 8 if is_octal else 0)
    return float(digits) if len(digits) < 40 and _FLOAT.fullmatch(digits) else text


def _verbatim_scalar(text: str) -> Any:
    """As `_plain_scalar`, but keeps text such as `NO` or `1.10` that typing would respell."""
    value = _plain_scalar(text)
    # JSON has no 1.0, so Pulumi passes on 1.
    is_exact = as_text(value) == text and not (type(value) is float and value.is_integer())
    return value if value is None or is_exact else text


def _error_at(event: Any, problem: str, fix: str) -> DocumentError:
    return DocumentError(event.start_mark.line + 1, problem, fix)


def _syntax_error(error: yaml.YAMLError, text: str) -> DocumentError:
    """Turns PyYAML's error into ours, with the line of the mistake and a likely fix."""
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        line = text.encode()[: getattr(error, "position", 0)].count(b"\n") + 1
        return DocumentError(line, "not text: it has a control character", "Save it as UTF-8.")
    # A key or a quote that never ends is noticed later, but the mistake is where it starts.
    is_unended = (error.context or "").startswith("while scanning")
    line = ((is_unended and error.context_mark) or error.problem_mark).line + 1
    if "nesting depth" in (error.problem or ""):
        return DocumentError(line, *_TOO_DEEP)
    nearby = "\n".join(text.split("\n")[max(0, line - 2) : line])
    usual = "Check the indentation, quotes and brackets near it."
    fix = next((fix for symptom, fix in _FIX_BY_SYMPTOM if symptom in nearby), usual)
    return DocumentError(line, f"not valid YAML or JSON ({error.problem})", fix)
