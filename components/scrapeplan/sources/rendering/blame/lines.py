"""The lines of a file with the keys above each, and the edits between two versions of it.

This goes by indentation alone, so it also reads templates, and patches that stand in a string.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

_KEY = re.compile(r"""["']?([\w./-]+)["']?:(?:\s+(.*)|$)""")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*")


class Line(NamedTuple):
    number: int
    text: str
    # The keys from the top of the document down to this line's own.
    keys: tuple[str, ...]
    # The numbers of the lines that it is indented under.
    above: tuple[int, ...]
    # False for a key whose value follows on the lines below.
    has_value: bool

    def holds(self, value: str) -> bool:
        """Whether the line contains the value as a whole word."""
        # The plain search goes first: a value may be a whole dashboard, which is slow to escape.
        if not value or value not in self.text:
            return False
        return bool(re.search(rf"(?<![\w.-]){re.escape(value)}(?![\w.-])", self.text))


@dataclass(frozen=True, eq=False)
class LineEdit:
    """One value that was changed or added, or some lines that were removed."""

    file: str
    line: Line
    # The text that was there. For a removal, `line` is the nearest that is left.
    removed: str = ""
    is_removal: bool = False
    # Lines to put back, by number, to undo this edit alone. None if the whole file is new.
    undo: dict[int, list[str]] | None = None

    def undone(self, text: str) -> bytes:
        """Returns the file's text with this edit alone reverted."""
        undo = self.undo or {}
        # Number 0 stands for lines that were removed before the first.
        lines = list(undo.get(0, []))
        for number, line in enumerate(text.split("\n"), 1):
            lines += undo.get(number, [line])
        return "\n".join(lines).encode()


@lru_cache(maxsize=256)
def of(text: str) -> dict[int, Line]:
    """Returns each line that is neither blank nor a comment, by its number."""
    lines: dict[int, Line] = {}
    open_keys: list[tuple[int, Line]] = []
    for number, line in enumerate(text.split("\n"), 1):
        content = line.strip()
        if not content or content.startswith("#") or content == "---":
            continue
        bare = content.lstrip("- ") if content.startswith("- ") else content
        # A list may stand at the same depth as its key.
        depth = 2 * (len(line) - len(line.lstrip())) + (bare is not content)
        is_action = content.startswith("{{")
        while open_keys and open_keys[-1][0] >= depth and not is_action:
            open_keys.pop()
        key = _KEY.match(bare)
        parent = open_keys[-1][1] if open_keys else Line(0, "", (), (), False)
        has_value = not key or not re.fullmatch(r"([|>][-+\d]*|&\S+)? *(#.*)?", key[2] or "")
        keys = (*parent.keys, key[1]) if key else parent.keys
        lines[number] = Line(number, content, keys, (*parent.above, parent.number), has_value)
        if not has_value:
            open_keys.append(
                (depth + 2 * (len(content) - len(bare)) - (bare is not content), lines[number])
            )
    return lines


def words(*texts: object) -> set[str]:
    """Returns the words in names such as kubeStateMetrics and kube-state-metrics."""
    return {word.lower().removesuffix("s") for text in texts for word in _WORD.findall(str(text))}


def edits(file: str, old: str | None, new: str) -> Iterator[LineEdit]:
    """Yields the edits between two versions of a file. `old` is None for a new file."""
    new_lines = of(new)
    if old is None:
        yield from (LineEdit(file, line) for line in new_lines.values() if line.has_value)
        return
    before, after, old_lines = old.split("\n"), new.split("\n"), of(old)
    matcher = SequenceMatcher(None, before, after, autojunk=len(after) > 2000)
    for tag, i1, i2, j1, j2 in matcher.get_opcodes():
        if tag == "equal":
            continue
        removed = [old_lines[n] for n in range(i1 + 1, i2 + 1) if n in old_lines]
        added = [new_lines[n] for n in range(j1 + 1, j2 + 1) if n in new_lines]
        is_paired = len(removed) == len(added) and all(
            len(a.above) == len(b.above) for a, b in zip(removed, added, strict=True)
        )
        for line in added:
            same_key = (old_line for old_line in removed if old_line.keys == line.keys)
            replaced = removed[0] if is_paired else next(same_key, None)
            if replaced:
                removed.remove(replaced)
                if replaced.text != line.text or replaced.keys != line.keys:
                    old_text = before[replaced.number - 1]
                    yield LineEdit(file, line, replaced.text, undo={line.number: [old_text]})
            elif line.has_value or not any(line.number in other.above for other in added):
                numbers = _with_empty_parents(line, added, new_lines)
                yield LineEdit(file, line, undo={n: [] for n in numbers})
        if removed:
            near = added[0] if added else _line_for_removal(removed[0], j1, new_lines)
            undo: dict[int, list[str]] = {n: [] for n in range(j1 + 1, j2 + 1)}
            undo[j1] = [*after[:j1][-1:], *before[i1:i2]]
            text = " ".join(line.text for line in removed)
            yield LineEdit(file, near._replace(keys=removed[-1].keys), text, True, undo)


def _line_for_removal(removed: Line, position: int, lines: dict[int, Line]) -> Line:
    """Returns the remaining line at which to report lines that were removed after `position`."""
    number = max((n for n in lines if n <= position), default=min(lines, default=1))
    previous = lines.get(number, Line(1, "", (), (), False))
    # The key that they stood under says more than the value that happens to come before.
    for n in (*previous.above, number):
        if n in lines and lines[n].keys == removed.keys[:-1]:
            return previous if lines[n].has_value else lines[n]
    return previous


def _with_empty_parents(line: Line, added: list[Line], every: dict[int, Line]) -> list[int]:
    """Returns the line's number, and those of the added keys that hold nothing else."""
    numbers, new = [line.number], {other.number for other in added}
    for number in reversed(line.above):
        others = (
            other
            for other in every.values()
            if number in other.above and other.number not in numbers
        )
        if number not in new or any(others):
            break
        numbers.append(number)
    return numbers
