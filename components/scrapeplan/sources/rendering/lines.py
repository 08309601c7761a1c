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
        # The plain search goes first: a value may be a whole dashboard, which is slow to escape.
        if not value or value not in self.text:
            return False
        return bool(re.search(rf"(?<![\w.-]){re.escape(value)}(?![\w.-])", self.text))


@dataclass(frozen=True, eq=False)
class Edit:
    """One value that was changed or added, or some lines that were removed."""

    file: str
    line: Line
    # The text that was there. For a removal, `line` is the nearest that is left.
    removed: str = ""
    is_removal: bool = False
    # Lines to put back, by number, to undo this edit alone. None if the whole file is new.
    undo: dict[int, list[str]] | None = None

    def undone(self, text: str) -> bytes:
        numbered = enumerate(["", *text.split("\n")])
        lines = (e for n, line in numbered for e in (self.undo or {}).get(n, [line] * bool(n)))
        return "\n".join(lines).encode()


@lru_cache(maxsize=256)
def of(text: str) -> dict[int, Line]:
    """Returns each line that is neither blank nor a comment, by its number."""
    found: dict[int, Line] = {}
    open_: list[tuple[int, Line]] = []
    for number, line in enumerate(text.split("\n"), 1):
        content = line.strip()
        if not content or content.startswith("#") or content == "---":
            continue
        bare = content.lstrip("- ") if content.startswith("- ") else content
        # A list may stand at the same depth as its key.
        depth = 2 * (len(line) - len(line.lstrip())) + (bare is not content)
        is_action = content.startswith("{{")
        while open_ and open_[-1][0] >= depth and not is_action:
            open_.pop()
        key = _KEY.match(bare)
        parent = open_[-1][1] if open_ else Line(0, "", (), (), False)
        has_value = not key or not re.fullmatch(r"([|>][-+\d]*|&\S+)? *(#.*)?", key[2] or "")
        keys = (*parent.keys, key[1]) if key else parent.keys
        found[number] = Line(number, content, keys, (*parent.above, parent.number), has_value)
        if not has_value:
            open_.append(
                (depth + 2 * (len(content) - len(bare)) - (bare is not content), found[number])
            )
    return found


def words(*texts: object) -> set[str]:
    """Returns the words in names such as kubeStateMetrics and kube-state-metrics."""
    return {word.lower().removesuffix("s") for text in texts for word in _WORD.findall(str(text))}


def edits(file: str, old: str | None, new: str) -> Iterator[Edit]:
    now = of(new)
    if old is None:
        yield from (Edit(file, line) for line in now.values() if line.has_value)
        return
    before, after, was = old.split("\n"), new.split("\n"), of(old)
    for tag, i1, i2, j1, j2 in SequenceMatcher(
        None, before, after, len(after) > 2000
    ).get_opcodes():
        if tag == "equal":
            continue
        gone = [was[n] for n in range(i1 + 1, i2 + 1) if n in was]
        come = [now[n] for n in range(j1 + 1, j2 + 1) if n in now]
        is_paired = len(gone) == len(come) and all(
            len(a.above) == len(b.above) for a, b in zip(gone, come, strict=True)
        )
        for line in come:
            twin = gone[0] if is_paired else next((e for e in gone if e.keys == line.keys), None)
            if twin:
                gone.remove(twin)
                if twin.text != line.text or twin.keys != line.keys:
                    yield Edit(file, line, twin.text, undo={line.number: [before[twin.number - 1]]})
            elif line.has_value or not any(line.number in e.above for e in come):
                yield Edit(file, line, undo={n: [] for n in _with_empty_parents(line, come, now)})
        if gone:
            number = max((n for n in now if n <= j1), default=min(now, default=1))
            near = come[0] if come else now.get(number, Line(1, "", (), (), False))
            # The key that they stood under says more than the value that happens to come before.
            under = [
                now[n]
                for n in (*near.above, number)
                if n in now and now[n].keys == gone[0].keys[:-1]
            ]
            near = near if come or not under or under[0].has_value else under[0]
            undo: dict[int, list[str]] = {n: [] for n in range(j1 + 1, j2 + 1)}
            undo[j1] = [*after[:j1][-1:], *before[i1:i2]]
            text = " ".join(each.text for each in gone)
            yield Edit(file, near._replace(keys=gone[-1].keys), text, True, undo)


def _with_empty_parents(line: Line, added: list[Line], every: dict[int, Line]) -> list[int]:
    """Returns the line's number, and those of the added keys that hold nothing else."""
    numbers, new = [line.number], {each.number for each in added}
    for number in reversed(line.above):
        others = (e for e in every.values() if number in e.above and e.number not in numbers)
        if number not in new or any(others):
            break
        numbers.append(number)
    return numbers
