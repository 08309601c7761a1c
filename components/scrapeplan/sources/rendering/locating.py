"""The line in the repository that gives a rendered field its value."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from scrapeplan.inventory.resources import FieldPath, Location, as_text
from scrapeplan.parsing import documents
from scrapeplan.parsing.documents import Document
from scrapeplan.sources import files
from scrapeplan.sources.rendering import lines
from scrapeplan.sources.rendering.lines import Line
from scrapeplan.sources.rendering.records import Rendered, leaves, mapping, value_at
from scrapeplan.sources.rendering.repository import Repository, fetched_top


class Place(NamedTuple):
    """A path in the repository, and a line."""

    file: str
    line: int
    # False if it is only the template, or the object that asks for the chart.
    is_exact: bool = True


class Locator:
    """Works on the files that were read, so it outlives the folder of a base."""

    def __init__(self, repository: Repository, fallback: Location) -> None:
        self._repository, self._fallback = repository, fallback
        self._texts: dict[str, str] = {}
        self._documents: dict[str, list[Document]] = {}

    def location(self, place: Place | None) -> Location:
        return (
            Location(self._repository.name_of(place.file), place.line) if place else self._fallback
        )

    def text(self, file: str) -> str:
        if file not in self._texts:
            self._texts[file] = files.decoded(self._repository.contents.get(file, b""), "replace")
        return self._texts[file]

    def place(self, each: Rendered, path: FieldPath = ()) -> Place | None:
        if each.file and fetched_top(each.file):
            each = replace(each, file=None)  # Nobody can edit another repository's file here.
        own, value = self._document(each), value_at(each.body, path)
        given = leaves(value, path) if path and value is not None else ()
        # What the object's own file does not say, a patch or a value does.
        for leaf, found in given:
            if own is None or value_at(own.data, leaf) != found:
                if setter := self._setter(each, leaf, as_text(found)):
                    return setter
                break
        if own and each.file:
            return Place(each.file, own.line_of(path))
        if each.file:
            keys = tuple(step for step in path if isinstance(step, str)) or ("kind",)
            written = lines.of(self.text(each.file)).values()
            best = max(
                written, key=lambda e: _common(e.keys, keys) - len(e.keys) / 100, default=None
            )
            return Place(each.file, best.number if best else 1, False)
        asking = self.place(each.parents[0]) if each.parents else None
        found_in = next((Place(file, 1) for file in each.inputs if not fetched_top(file)), None)
        return last._replace(is_exact=False) if (last := asking or found_in) else None

    def span(self, each: Rendered) -> range | None:
        """Returns the numbers of the lines that hold the object in its file."""
        own = self._document(each)
        return range(own.first_line, own.first_line + own.text.count("\n") + 2) if own else None

    def _document(self, each: Rendered) -> Document | None:
        if each.file is None or each.template is not None:
            return None
        if each.file not in self._documents:
            self._documents[each.file] = []
            with suppress(documents.DocumentError):
                self._documents[each.file] = documents.parse(
                    self.text(each.file), last_key_wins=True
                )

        def likeness(document: Document) -> tuple[bool, bool, bool, int]:
            written = Rendered(document.data)
            _, namespace, name = written.ref
            # Two groups may have a kind of one name, and Kustomize may add a prefix and a suffix.
            is_near = name in each.ref.name
            return written.group == each.group, is_near, namespace == each.ref.namespace, len(name)

        kind = each.ref.kind
        alike = [e for e in self._documents[each.file] if mapping(e.data).get("kind") == kind]
        return max(alike, key=likeness, default=None)

    def _setter(self, each: Rendered, path: FieldPath, value: str) -> Place | None:
        keys = tuple(step for step in path if isinstance(step, str))
        near, best = lines.words(*keys[-3:]) - {"spec", "metadata"}, list[Any]()
        for rank, (file, line, before) in enumerate(self._candidates(each, value)):
            has_key = (
                keys[-1] in (*line.keys[-1:], *before.replace("/", " ").split())
                or f"{keys[-1]}:" in line.text
            )
            shared = len(near & lines.words(*line.keys[-3:]))
            if has_key or (shared and each.template is not None and value not in ("true", "false")):
                own = len(lines.words(each.ref.name, each.ref.kind) & lines.words(*line.keys))
                best.append((has_key, shared + own, -rank, Place(file, line.number)))
        return max(best)[-1] if best else None

    def _candidates(self, each: Rendered, value: str) -> Iterator[tuple[str, Line, str]]:
        """Yields the lines that hold a value. For a JSON patch, each comes with its `path` line."""
        spans = {e.file: self.span(e) for e in reversed(each.lineage())}
        for file in each.files():
            is_editable = file != each.file and "templates/" not in file and not fetched_top(file)
            if not is_editable or value not in self.text(file):
                continue
            written, span = lines.of(self.text(file)), spans.get(file)
            for line in written.values():
                if line.holds(value) and (span is None or line.number in span):
                    before = written.get(line.number - 1)
                    is_patch = before and line.keys[-1:] == ("value",)
                    yield file, line, before.text if before and is_patch else ""


def _common(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    return next(
        (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b),
        min(len(one), len(other)),
    )
