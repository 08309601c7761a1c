"""The line in the repository that gives a rendered field its value."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from scrapeplan.inventory.resources import FieldPath, Location, as_text
from scrapeplan.parsing import documents
from scrapeplan.parsing.documents import Document
from scrapeplan.sources import files
from scrapeplan.sources.rendering import secrets
from scrapeplan.sources.rendering.blame import lines
from scrapeplan.sources.rendering.blame.lines import Line
from scrapeplan.sources.rendering.records import Rendered, leaves, mapping, value_at
from scrapeplan.sources.rendering.repository import Repository, fetched_top


class FileLine(NamedTuple):
    """A path in the repository, and a line."""

    file: str
    line: int
    # False if it is only the template, or the object that asks for the chart.
    is_exact: bool = True


class Locator:
    """Finds the file and line of a rendered object's field.

    It uses only content that was already read, so it works after a base's folder is deleted.
    """

    def __init__(self, repository: Repository, fallback: Location) -> None:
        self._repository, self._fallback = repository, fallback
        self._texts: dict[str, str] = {}
        self._documents: dict[str, list[Document]] = {}

    def location(self, place: FileLine | None) -> Location:
        """Returns a place as reports show it, or the source's own location for None."""
        return (
            Location(self._repository.name_of(place.file), place.line) if place else self._fallback
        )

    def text(self, file: str) -> str:
        if file not in self._texts:
            self._texts[file] = files.decoded(self._repository.contents.get(file, b""), "replace")
        return self._texts[file]

    def place(self, obj: Rendered, path: FieldPath = ()) -> FileLine | None:
        """Returns the line that sets a field, or failing that the nearest template or deployer."""
        if obj.file and fetched_top(obj.file):
            obj = replace(obj, file=None)  # Nobody can edit another repository's file here.
        own, value = self._document(obj), value_at(obj.body, path)
        if own is None and (generated := self._line_in_generator_file(obj, path)):
            return generated
        given = leaves(value, path) if path and value is not None else ()
        # A value that is not in the object's own file comes from a patch or a values file.
        for leaf, leaf_value in given:
            if own is None or value_at(own.data, leaf) != leaf_value:
                if setter := self._overriding_line(obj, leaf, as_text(leaf_value)):
                    return setter
                break
        if own and obj.file:
            return FileLine(obj.file, own.line_of(path))
        if obj.file:
            keys = tuple(step for step in path if isinstance(step, str)) or ("kind",)
            written = lines.of(self.text(obj.file)).values()
            best = max(
                written,
                key=lambda line: _common_prefix_length(line.keys, keys) - len(line.keys) / 100,
                default=None,
            )
            return FileLine(obj.file, best.number if best else 1, False)
        deployer_place = self.place(obj.parents[0]) if obj.parents else None
        first_input = next(
            (FileLine(file, 1) for file in obj.inputs if not fetched_top(file)), None
        )
        return last._replace(is_exact=False) if (last := deployer_place or first_input) else None

    def span(self, obj: Rendered) -> range | None:
        """Returns the numbers of the lines that hold the object in its file."""
        own = self._document(obj)
        return range(own.first_line, own.first_line + own.text.count("\n") + 2) if own else None

    def _document(self, obj: Rendered) -> Document | None:
        """Returns the YAML document that defines an object, unless a template does."""
        if obj.file is None or obj.template is not None:
            return None
        if obj.file not in self._documents:
            self._documents[obj.file] = []
            with suppress(documents.DocumentError):
                self._documents[obj.file] = documents.parse(self.text(obj.file), last_key_wins=True)

        def likeness(document: Document) -> tuple[bool, bool, bool, int]:
            written = Rendered(document.data)
            _, namespace, name = written.ref
            # Two groups may have a kind of one name, and Kustomize may add a prefix and a suffix.
            is_near = name in obj.ref.name
            return written.group == obj.group, is_near, namespace == obj.ref.namespace, len(name)

        kind = obj.ref.kind
        alike = [
            document
            for document in self._documents[obj.file]
            if mapping(document.data).get("kind") == kind
        ]
        return max(alike, key=likeness, default=None)

    def _line_in_generator_file(self, obj: Rendered, path: FieldPath) -> FileLine | None:
        """Returns the line of a path that leads into a value which a generator took from a file."""
        if obj.ref.kind != "Secret" or len(path) < 3:
            return None
        text = secrets.entries(obj.body).get(str(path[1]))
        for file in obj.files():
            if text and self.text(file) == text and not fetched_top(file):
                whole = self._documents.setdefault(file, [Document(None, text, 1)])[0]
                return FileLine(file, whole.line_of(path[2:]))
        return None

    def _overriding_line(self, obj: Rendered, path: FieldPath, value: str) -> FileLine | None:
        """Returns the line of a patch or values file that most likely gives a field this value."""
        keys = tuple(step for step in path if isinstance(step, str))
        near, best = lines.words(*keys[-3:]) - {"spec", "metadata"}, list[Any]()
        for rank, (file, line, before) in enumerate(self._candidates(obj, value)):
            has_key = (
                keys[-1] in (*line.keys[-1:], *before.replace("/", " ").split())
                or f"{keys[-1]}:" in line.text
            )
            shared = len(near & lines.words(*line.keys[-3:]))
            if has_key or (shared and obj.template is not None and value not in ("true", "false")):
                own = len(lines.words(obj.ref.name, obj.ref.kind) & lines.words(*line.keys))
                best.append((has_key, shared + own, -rank, FileLine(file, line.number)))
        return max(best)[-1] if best else None

    def _candidates(self, obj: Rendered, value: str) -> Iterator[tuple[str, Line, str]]:
        """Yields the lines that hold a value. For a JSON patch, each comes with its `path` line."""
        spans = {ancestor.file: self.span(ancestor) for ancestor in reversed(obj.lineage())}
        for file in obj.files():
            is_editable = file != obj.file and "templates/" not in file and not fetched_top(file)
            if not is_editable or value not in self.text(file):
                continue
            written, span = lines.of(self.text(file)), spans.get(file)
            for line in written.values():
                if line.holds(value) and (span is None or line.number in span):
                    before = written.get(line.number - 1)
                    is_patch = before and line.keys[-1:] == ("value",)
                    yield file, line, before.text if before and is_patch else ""


def _common_prefix_length(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    return next(
        (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b),
        min(len(one), len(other)),
    )
