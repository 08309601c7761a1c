"""The `${…}` expressions of fluxcd/pkg/envsubst, which differ from a shell's in many details."""

import fnmatch
import re
from collections.abc import Callable

from scrapeplan.sources.rendering import unknown_values
from scrapeplan.sources.rendering.records import RenderError

MAX_DEPTH = 50
# Nested replacements grow exponentially, and trimming takes time by the square of the length.
MAX_EXPANDED = 16 * 2**20
MAX_TRIMMED = 4096

# Returns a variable's value, given its name and whether the expression has a default.
Lookup = Callable[[str, bool], str]

_DOLLAR = re.compile(r"\$[${]")
_NAME_AND_OPERATOR = re.compile(r"(\w+)(:[-=?+]|=|:|[,^]{1,2}|/[/#%]?|##?|%%?|)")
_LENGTH = re.compile(r"#(\w+)\}")
_DEFAULT_OPERATORS = ("=", ":=", ":-", ":?", ":+")
# The text of an argument ends at its delimiter, or where a nested expression starts.
_UNTIL_BRACE = re.compile(r"(?:(?!\$\{)[^}])+")
_UNTIL_COLON = re.compile(r"(?:(?!\$\{)[^:}])+")
_SEARCH_TEXT = re.compile(r"(?:\$\$|\\[/\\]|(?!\$\{)[^/])+")
_REPLACEMENT_TEXT = re.compile(r"(?:\$\$|\\[/\\]|(?!\$\{)[^}])+")
_ESCAPE = re.compile(r"\$(\$)|\\([/\\])")
_BRACE, _COLONS, _SLASHES = re.compile(r"\}"), re.compile(":+"), re.compile("/+")
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")


class ExpressionError(ValueError):
    """An expression cannot be parsed. `offset` is where its `${` stands in the text."""

    def __init__(self, offset: int) -> None:
        super().__init__(f"bad substitution at offset {offset}")
        self.offset = offset


def expand(text: str, lookup: Lookup) -> str:
    """Returns the text with each expression replaced by its value, and each `$$` by `$`."""
    pieces, position, size = [], 0, 0
    while dollar := _DOLLAR.search(text, position):
        pieces.append(text[position : dollar.start()])
        if dollar[0] == "$$":
            pieces.append("$")
            position = dollar.end()
        else:
            parser = _Parser(text, dollar.start(), lookup)
            pieces.append(parser.expression(depth=0))
            position, size = parser.position, size + len(pieces[-1])
            _check_size(size)
    return "".join(pieces) + text[position:]


class _Parser:
    """Reads and evaluates one expression, with those nested in it."""

    def __init__(self, text: str, start: int, lookup: Lookup) -> None:
        self._text, self._start, self._lookup = text, start, lookup
        self.position = start

    def expression(self, depth: int) -> str:
        """Consumes the `${…}` at the current position, and returns its value."""
        if depth > MAX_DEPTH:
            raise ExpressionError(self._start)
        self.position += len("${")
        if self._is_at("#"):
            name, operator, arguments = self._take(_LENGTH)[1], "length", list[str]()
        else:
            name, operator = self._take(_NAME_AND_OPERATOR).groups()
            arguments = self._arguments(operator, depth)
            self._take(_BRACE)
        value = self._lookup(name, operator in _DEFAULT_OPERATORS)
        # An operator would mangle the placeholder, and the result would pass for a known value.
        return (
            value if value == unknown_values.PLACEHOLDER else _evaluate(value, operator, arguments)
        )

    def _arguments(self, operator: str, depth: int) -> list[str]:
        """Consumes and returns the arguments that follow an operator."""
        arguments, size = [], 0
        if operator in _DEFAULT_OPERATORS:
            while not self._is_at("}"):
                arguments.append(self._argument(_UNTIL_BRACE, depth))
                size += len(arguments[-1])
                _check_size(size)
        elif operator == ":":
            arguments.append(self._argument(_UNTIL_COLON, depth))
            if not self._is_at("}"):
                self._take(_COLONS)
                arguments.append(self._argument(_UNTIL_BRACE, depth))
        elif operator.startswith("/"):
            arguments.append(self._argument(_SEARCH_TEXT, depth, has_escapes=True))
            self._take(_SLASHES)
            if not self._is_at("}"):
                arguments.append(self._argument(_REPLACEMENT_TEXT, depth, has_escapes=True))
        elif operator.startswith(("#", "%")):
            arguments.append(self._argument(_UNTIL_BRACE, depth))
        return arguments

    def _argument(self, pattern: re.Pattern[str], depth: int, has_escapes: bool = False) -> str:
        if self._is_at("${"):
            return self.expression(depth + 1)
        text = self._take(pattern)[0]
        return _ESCAPE.sub(r"\1\2", text) if has_escapes else text

    def _is_at(self, text: str) -> bool:
        return self._text.startswith(text, self.position)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str]:
        """Consumes a match of the pattern at the current position, or raises ExpressionError."""
        match = pattern.match(self._text, self.position)
        if match is None:
            raise ExpressionError(self._start)
        self.position = match.end()
        return match


def _evaluate(value: str, operator: str, arguments: list[str]) -> str:
    """Applies an expression's operator, such as `:-` or `##`, to a variable's value."""
    match operator, arguments:
        case "length", _:
            return str(len(value.encode()))
        case "^" | "^^" | "," | ",,", _:
            end = len(value) if len(operator) == 2 else 1
            start = value[:end].upper() if "^" in operator else value[:end].lower()
            return start + value[end:]
        case ":", _:
            return _substring(value, arguments)
        case "/" | "//", [old, *new]:
            _check_size(value.count(old) * len("".join(new)))
            return value.replace(old, "".join(new), 1 if operator == "/" else -1)
        case "/#", [old, new] if value.startswith(old):
            return new + value.removeprefix(old)
        case "/%", [old, new] if value.endswith(old):
            return value.removesuffix(old) + new
        case "#" | "##", [pattern]:
            return _without_prefix(value, pattern, is_greedy=operator == "##")
        case "%" | "%%", [pattern]:
            return _without_prefix(value[::-1], pattern[::-1], is_greedy=operator == "%%")[::-1]
    # Flux treats `:+` and `:?` as defaults too.
    return "".join(arguments) if operator in _DEFAULT_OPERATORS and not value else value


def _check_size(characters: int) -> None:
    if characters > MAX_EXPANDED:
        raise RenderError(f"its variables expand to more than {MAX_EXPANDED >> 20} MiB")


def _substring(value: str, arguments: list[str]) -> str:
    """Returns `${value:offset:length}`, or the whole value if an argument is not a number."""
    if not all(map(_INTEGER.fullmatch, arguments)):
        return value
    offset, *length = map(int, arguments)
    # Go counts bytes. Half a character becomes a control character, which is not valid YAML either.
    part = value.encode()[offset:][: length[0] if length else None]
    return re.sub("[\udc80-\udcff]", "\0", part.decode(errors="surrogateescape"))


def _without_prefix(value: str, pattern: str, is_greedy: bool) -> str:
    """Removes the shortest or the longest prefix, of one character or more, that a glob matches."""
    if len(value) > MAX_TRIMMED:
        raise RenderError(f"it trims a variable of more than {MAX_TRIMMED:,} characters")
    sizes = range(1, len(value) + 1)
    for size in reversed(sizes) if is_greedy else sizes:
        if fnmatch.fnmatchcase(value[:size], pattern):
            return value[size:]
    return value
