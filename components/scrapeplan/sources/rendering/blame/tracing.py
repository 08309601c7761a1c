"""Which edited line brought about each difference between two renderings.

Where several edits could have, each is undone by itself and the source is rendered again.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache

from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import FieldPath, Ref, as_text
from scrapeplan.sources import files, progress
from scrapeplan.sources.rendering.blame import lines
from scrapeplan.sources.rendering.blame.lines import LineEdit
from scrapeplan.sources.rendering.blame.locating import FileLine
from scrapeplan.sources.rendering.outputs import Output
from scrapeplan.sources.rendering.records import (
    Rendered,
    RenderError,
    Unrendered,
    changed_paths,
    value_at,
)

MAX_TRIALS = 12


class Tracer:
    """Finds the edited line that caused each difference between the base's and head's objects."""

    def __init__(
        self, base: Output, head: Output, olds: Mapping[Ref, Rendered], news: Mapping[Ref, Rendered]
    ) -> None:
        self._head, self._olds, self._news = head, olds, news
        self._edits = _edits_by_file(base, head)
        self._changes = {
            ref: changed_paths(olds[ref].body, news[ref].body)
            if ref in olds and ref in news
            else [()]
            for ref in sorted({*olds, *news})
            if ref not in olds or ref not in news or olds[ref].body != news[ref].body
        }
        self._candidates = cache(self._candidates_for)
        self._best = cache(self._best_for)
        self._of_part = cache(self._commonest_in)
        # For each edit that was tried: the objects that are rendered with that edit undone.
        self._trials: dict[LineEdit, dict[Ref, Rendered]] = {}
        self._try_undoing()

    def edited(self, ref: Ref, path: FieldPath) -> FileLine | None:
        """Returns the edit behind a change at, above or below a path, if there is such a change."""
        for changed in self._changes.get(ref, ()):
            if changed[: len(path)] == path[: len(changed)]:
                return _place(self._best(ref, changed))
        return None

    def main_edit_in_part_of(self, obj: Rendered) -> FileLine | None:
        """Returns the edit that changed the most in an object's release."""
        return _place(self._of_part(obj.parts))

    def behind(self, part: Unrendered) -> FileLine | None:
        """Returns the edit that most likely touches a part that was not rendered."""
        about, message = part.about, str(part.error)
        paths = [*filter(None, [part.error.file]), *(about.files() if about else ()), *part.files]
        edits = [edit for file in dict.fromkeys(paths) for edit in self._edits.get(file, ())]
        edits = self._in_own_documents(edits, about) if about else edits
        # A deleted file leaves no line, and an edit elsewhere may have taken an object away.
        wanted = lines.words(message, part.name)

        def score(edit: LineEdit) -> tuple[bool, int]:
            is_there = (edit.file, edit.line.number) == (part.error.file, part.error.line)
            return is_there, len(
                wanted & lines.words(edit.line.text, edit.removed, *edit.line.keys[-2:])
            )

        return _place(max(edits, key=score, default=None))

    def _candidates_for(self, ref: Ref) -> list[LineEdit]:
        """Returns the edits that may have changed an object: those in the files that affect it."""
        versions = [obj for obj in (self._news.get(ref), self._olds.get(ref)) if obj]
        paths = dict.fromkeys(file for obj in versions for file in obj.files())
        candidates = [edit for file in paths for edit in self._edits.get(file, ())]
        if ref in self._news:
            candidates = self._in_own_documents(candidates, self._news[ref]) or candidates
        # Kustomize's `replacements` take values from other resources, and a command from anywhere.
        return candidates or [edit for edits in self._edits.values() for edit in edits]

    def _in_own_documents(self, edits: list[LineEdit], about: Rendered) -> list[LineEdit]:
        """Leaves out the edits to other objects in the same files."""
        spans: dict[str, list[range | None]] = {}
        for obj in about.lineage():
            if obj.file in self._edits:
                spans.setdefault(obj.file, []).append(self._head.locator.span(obj))
        return [
            edit
            for edit in edits
            if any(
                span is None or edit.line.number in span for span in spans.get(edit.file, [None])
            )
        ]

    def _try_undoing(self) -> None:
        """Renders again with one edit undone, for the likeliest edits behind ambiguous changes."""
        priorities = Counter[LineEdit]()
        for ref, paths in self._changes.items():
            candidates = self._candidates(ref)
            matters = ref.kind in kinds.KINDS and ref.kind not in ("ConfigMap", "Secret")
            if (
                matters
                and len(candidates) > 1
                and not all(self._direct_edit(ref, path) for path in paths)
            ):
                ranked = sorted(candidates, key=lambda edit: -self._score(edit, ref, paths[0]))
                priorities.update(
                    {
                        candidate: 100 // rank
                        for rank, candidate in enumerate(ranked, 1)
                        if candidate.undo
                    }
                )
        known = {part.name for part in self._head.rendering.unrendered}
        for edit, _ in priorities.most_common(MAX_TRIALS if self._head.supports_with_file else 0):
            progress.retitle(f"Undoing the edit at {edit.file}:{edit.line.number}")
            trial = self._head.with_file(edit.file, edit.undone(self._head.locator.text(edit.file)))
            if {part.name for part in trial.unrendered} <= known:
                self._trials[edit] = {obj.ref: obj for obj in trial.objects}

    def _direct_edit(self, ref: Ref, path: FieldPath) -> LineEdit | None:
        """Returns the edit to the very line that gives a field its value."""
        new = self._news.get(ref)
        if new is None or new.template is not None or (path and value_at(new.body, path) is None):
            return None
        place = self._head.locator.place(new, path or ("metadata", "name"))
        return next(
            (
                edit
                for edit in self._candidates(ref)
                if _place(edit) == place and not edit.is_removal
            ),
            None,
        )

    def _best_for(self, ref: Ref, path: FieldPath) -> LineEdit | None:
        """Returns the edit that most likely changed one field of an object."""

        def undoes(edit: LineEdit) -> int:
            """Returns 1 if undoing the edit changes the field, -1 if not, and 0 if not tried."""
            if edit not in self._trials:
                return 0
            tried, new = self._trials[edit].get(ref), self._news.get(ref)
            if not path or tried is None or new is None:
                return 1 if (tried is None) != (new is None) else -1
            return 1 if value_at(tried.body, path) != value_at(new.body, path) else -1

        candidates = self._candidates(ref)
        if len(candidates) > 1 and (direct := self._direct_edit(ref, path)):
            return direct
        return max(
            candidates, key=lambda edit: (undoes(edit), self._score(edit, ref, path)), default=None
        )

    def _score(self, edit: LineEdit, ref: Ref, path: FieldPath) -> int:
        """Rates how well an edit's text matches the change to a field. Higher is likelier."""
        old, new = self._olds.get(ref), self._news.get(ref)
        either = new or old
        assert either is not None
        before, after = (
            as_text(value_at(obj.body, path)) if obj and path else "" for obj in (old, new)
        )
        field_words = (
            lines.words(*path[-3:]) if path else lines.words(*ref, either.template, either.file)
        )
        edit_words = lines.words(*edit.line.keys[-4:], edit.line.text, edit.removed)
        return (
            4 * (not edit.is_removal and edit.line.holds(after))
            + 3 * (bool(before) and before in edit.removed)
            + 2 * (not path and "enabled" in edit_words)
            + len(field_words & edit_words)
        )

    def _commonest_in(self, parts: tuple[str, ...]) -> LineEdit | None:
        """Returns the edit that explains the most changed objects of one part."""
        counts = Counter(
            self._best(ref, paths[0])
            for ref, paths in self._changes.items()
            if (self._news.get(ref) or self._olds[ref]).parts == parts and ref.kind in kinds.KINDS
        )
        return next((edit for edit, _ in counts.most_common() if edit), None)


def _edits_by_file(base: Output, head: Output) -> dict[str, list[LineEdit]]:
    edits = {}
    paths = head.repository.used.union(*(part.files for part in head.rendering.unrendered))
    for file in changed_files(base, head, paths & head.repository.contents.keys()):
        old = base.repository.contents.get(file)
        before = None if old is None else files.decoded(old, "replace")
        if b"\0" not in head.repository.contents[file]:
            edits[file] = list(lines.edits(file, before, head.locator.text(file)))
    return edits


def changed_files(base: Output, head: Output, paths: Iterable[str]) -> list[str]:
    """Returns those of the paths whose content differs, or that only one side has."""

    def content(output: Output, path: str) -> bytes | None:
        with suppress(RenderError):
            return output.repository.contents.get(path) or output.repository.tracked().read(path)
        return None

    return [path for path in sorted(paths) if content(base, path) != content(head, path)]


def _place(edit: LineEdit | None) -> FileLine | None:
    return FileLine(edit.file, edit.line.number) if edit else None
