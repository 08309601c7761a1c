"""The line of a program, in any language, that declares a resource or gives a field its value."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from scrapeplan.inventory.resources import FieldPath, Json, as_text
from scrapeplan.sources import git
from scrapeplan.sources.pulumi import urns
from scrapeplan.sources.pulumi.records import Position
from scrapeplan.sources.rendering.blame import lines as yaml_lines
from scrapeplan.sources.rendering.records import leaves, value_at
from scrapeplan.sources.trees import Tree

_FRAME = re.compile(r"project:///(.*)#(\d+)(?:,\d+)?")
_DEPENDENCIES = frozenset({"site-packages", "node_modules", "vendor", "venv", "__pycache__"})
_SOURCE_FILE = re.compile(r".*\.(py|[cm]?[jt]s|go|[cf]s|java)|(Pulumi|Main)\.(ya?ml|json)")
# A resource's name: a string in code, or a key or `name` in a YAML program.
_NAME = re.compile(r"""["'`]([^"'`\s]+)["'`]|^\s+([\w.-]+):\s*$|^\s+name: +([\w.-]+)""")
# A statement that gives a variable its value, or adds to it.
_ASSIGNED = re.compile(
    r"\s*(?:(?:export|const|let|var|final) +)*(?:self\.)?(\w+)"
    r"(?:[^=(,]*=(?!=).*[^,]$|\.(?:append|extend|insert|update|push|[aA]dd)\()"
)
_YAML_KEY = re.compile(r" {1,4}(?:[\w-]+:)?(\w+):(?: .*)?$")
# A call such as `pulumi.secret("text")`, to the end of the line on which its argument starts.
_MADE_SECRET = re.compile(r"(?i)secret\W+.*")

_Statement = list[tuple[Position, str]]


@dataclass
class SourceCode:
    """The files of one program in the working tree."""

    folder: Path
    stack: str
    # The files before the change, if `--base` gives them.
    base: Tree | None = None
    _lines: dict[Path, list[str]] = field(default_factory=dict)
    _own_files: dict[str, Path | None] = field(default_factory=dict)

    def own_lines(self, trace: Sequence[str]) -> tuple[Position, ...]:
        """Returns the lines of a stack trace that are in the repository, and not in a library."""
        positions = []
        for match in filter(None, map(_FRAME.fullmatch, trace)):
            if file := self._own_file(match[1]):
                positions.append(Position(file, int(match[2])))
        return tuple(dict.fromkeys(positions))

    def declaration(self, urn: str) -> tuple[Position, ...]:
        """Finds a resource by its name and kind. YAML programs and charts have no stack trace."""
        parsed = urns.parse(urn)
        kind = parsed.type.rpartition(":")[2]
        for file, number in self._names.get(parsed.name, ()):
            for near in (number, number - 1, number + 1, number + 2):
                text = "".join(self._lines_of(file)[near - 1 : near])
                if re.search(rf"{re.escape(kind)}\b", text):
                    is_call = "(" in text
                    return (Position(file, near if is_call else self._yaml_key_above(file, near)),)
        return ()

    def spells_out(self, text: str) -> bool:
        """Returns whether the project's code has a text, other than where it makes a secret."""
        code = self._open_code
        return text in code and bool(re.search(rf"(?<!\w){re.escape(text)}(?!\w)", code))

    def line_of(self, frames: Sequence[Position], data: Json, path: FieldPath) -> Position:
        """Returns the line that gives a field of `data` its value, or else the nearest to it.

        If the change leaves that line alone, and edits the one that uses it, it is the latter.
        """
        if not path:
            return frames[0]
        given_at = self._line_of_value(frames, data, path)
        keys = keys_in(next(leaves(value_at(data, path), path))[0])
        call = self._statement(frames[0])
        if self.base and call and given_at not in dict(call):
            used_at = _from_deepest_key(call, keys)[0][0]
            if self._is_edited(used_at, self.base) and not self._is_edited(given_at, self.base):
                return used_at
        return given_at

    def _is_edited(self, position: Position, base: Tree) -> bool:
        old, new = ("\n".join(self._lines_of(f)) for f in (base.find(position.file), position.file))
        return any(edit.line.number == position.line for edit in yaml_lines.edits("", old, new))

    def _line_of_value(self, frames: Sequence[Position], data: Json, path: FieldPath) -> Position:
        """Looks for a field's value in the call at the first frame, and in all that feeds it.

        That is the values files, variables and configuration that it names, and the calls that led
        to it.
        """
        path, value = next(leaves(value_at(data, path), path))
        keys = keys_in(path)
        call = self._statement(frames[0])
        from_key = _from_deepest_key(call, keys)
        if keys[0] == "values" and (in_file := self._in_values_file(call, keys[1:], value)):
            return in_file
        if value is not None and not isinstance(value, dict | list):
            definitions = list(self._definitions(call))
            others = [*definitions, *map(self._statement, frames[1:])]
            others += (inner for outer in definitions for inner in self._definitions(outer))
            for statement in (from_key, call, *others):
                lines = _lines_with(statement, value)
                if keyed := [position for position, text in lines if _has_key(text, keys[-1])]:
                    twins = [at for at in _same_field(data, path) if value_at(data, at) == value]
                    return keyed[min(twins.index(path), len(keyed) - 1)]
            for statement in (*others, from_key, call):
                for position, _ in _lines_with(statement, value):
                    return position
        keyed = [position for position, text in from_key if _has_key(text, keys[-1])]
        if keyed:
            return keyed[min(_same_field(data, path).index(path), len(keyed) - 1)]
        return from_key[0][0] if from_key else frames[0]

    def _in_values_file(self, call: _Statement, keys: list[str], value: Any) -> Position | None:
        """Returns the line that sets a Helm value in a file that a call names. Later files win."""
        names = re.findall(r"""["'`]([\w./-]+\.ya?ml)["'`]""", "".join(text for _, text in call))
        for file in (Path(os.path.normpath(self.folder / name)) for name in reversed(names)):
            for line in yaml_lines.of("\n".join(self._lines_of(file))).values():
                if list(line.keys) == keys and line.holds(as_text(value)):
                    return Position(file, line.number)
        return None

    def _statement(self, start: Position) -> _Statement:
        """Returns the lines from a position on, until its brackets close and its indent ends."""
        lines, depth = list[tuple[Position, str]](), 0
        for number, text in enumerate(self._lines_of(start.file)[start.line - 1 :], start.line):
            if lines and depth <= 0 and text.strip() and _indent(text) <= _indent(lines[0][1]):
                break
            depth += sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))
            if not text.lstrip().startswith(("#", "//")):
                lines.append((Position(start.file, number), text))
        return lines

    def _definitions(self, call: _Statement) -> Iterator[_Statement]:
        """Yields the variables and the stack's configuration values that a call names."""
        if not call:
            return
        start, text = call[0][0], "\n".join(line for _, line in call)
        is_yaml = start.file.suffix in (".yaml", ".yml")
        # A keyword such as `values=` names no variable.
        names = set(re.findall(r"\$\{(\w+)" if is_yaml else r"\w+\b(?!=[^=])", text))
        for file, pattern in (
            (self._stack_file, _YAML_KEY),
            (start.file, _YAML_KEY if is_yaml else _ASSIGNED),
        ):
            for number, line in enumerate(self._lines_of(file), 1):
                match, position = pattern.match(line), Position(file, number)
                if match and match[1] in names and not start <= position <= call[-1][0]:
                    yield self._statement(position)

    def _yaml_key_above(self, file: Path, number: int) -> int:
        """Returns the number of the line whose key holds this line."""
        lines = self._lines_of(file)
        indent = _indent(lines[number - 1])
        above = (i for i in range(number - 1, 0, -1) if lines[i - 1].strip())
        return next((i for i in above if _indent(lines[i - 1]) < indent), number)

    @cached_property
    def _top(self) -> Path:
        """The repository's root or, outside one, the current folder if the program lies in it."""
        here = Path.cwd()
        return git.root(self.folder) or (here if self.folder.is_relative_to(here) else self.folder)

    @cached_property
    def _files(self) -> list[Path]:
        """The project's own source files."""
        files = []
        for folder, inner, names in os.walk(self.folder):
            inner[:] = sorted(name for name in inner if not _is_dependency(name))
            files += [Path(folder, name) for name in sorted(names) if _SOURCE_FILE.fullmatch(name)]
        return files

    @cached_property
    def _stack_file(self) -> Path:
        project = "\n".join(self._lines_of(self.folder / "Pulumi.yaml"))
        named = re.search(r"""(?m)^stackConfigDir: *["']?([^\s"']+)""", project)
        return self.folder / (named[1] if named else "") / f"Pulumi.{self.stack}.yaml"

    @cached_property
    def _open_code(self) -> str:
        """The code and the stack's file without secrets, and with escaped backslashes as one."""
        files = (*self._files, self._stack_file)
        code = "\n".join(line for file in files for line in self._lines_of(file))
        return _MADE_SECRET.sub("", code).replace("\\\\", "\\")

    @cached_property
    def _names(self) -> dict[str, list[Position]]:
        """The lines of the project's own files that may name a resource, by that name."""
        positions = defaultdict[str, list[Position]](list)
        for file in self._files:
            for number, line in enumerate(self._lines_of(file), 1):
                for groups in _NAME.findall(line):
                    positions["".join(groups)].append(Position(file, number))
        return positions

    def _own_file(self, name: str) -> Path | None:
        """Returns the file that a frame names, unless it is a library's or is gone."""
        if name not in self._own_files:
            file = Path(os.path.normpath(self.folder / unquote(name)))
            is_own = file.is_relative_to(self._top) and os.path.isfile(file)  # noqa: PTH113
            inner = Path(os.path.relpath(file, self.folder)).parts
            is_own = is_own and not any(_is_dependency(part) for part in inner if part != "..")
            self._own_files[name] = file if is_own else None
        return self._own_files[name]

    def _lines_of(self, file: Path) -> list[str]:
        if file not in self._lines:
            self._lines[file] = []
            with suppress(OSError):
                self._lines[file] = file.read_text("utf-8", "replace").split("\n")
        return self._lines[file]


def _is_dependency(folder_name: str) -> bool:
    return folder_name in _DEPENDENCIES or folder_name.startswith(".")


def _from_deepest_key(statement: _Statement, keys: Sequence[str]) -> _Statement:
    """Returns a statement from the line on that has the last of the keys, taken in their order."""
    for key in keys:
        start = next((i for i, (_, text) in enumerate(statement) if _has_key(text, key)), 0)
        statement = statement[start:]
    return statement


def _has_key(text: str, key: str) -> bool:
    """Returns whether a line sets a key, spelt as containerPort, container_port or the like."""
    folded = re.escape(key.replace("_", ""))
    return bool(re.search(rf"""(?i)\b{folded}["']?\s*[:=(]""", text.replace("_", "")))


def _lines_with(statement: _Statement, value: Any) -> _Statement:
    """Returns the lines that have a value as a whole word, and not as a key."""
    word = re.compile(rf"""(?i)(?<![\w./-]){re.escape(as_text(value))}(?![\w./-]|["']?\s*[:=])""")
    return [(position, text) for position, text in statement if word.search(text)]


def _same_field(data: Json, path: FieldPath) -> list[FieldPath]:
    """Returns this field's path in every item of the lists above it, such as each port's name."""
    return sorted(
        {path, *(at for at, _ in leaves(data) if keys_in(at) == keys_in(path))},
        key=lambda at: [step for step in at if isinstance(step, int)],
    )


def keys_in(path: FieldPath) -> list[str]:
    """Returns a path without its list indexes."""
    return [step for step in path if isinstance(step, str)]


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())
