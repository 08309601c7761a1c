"""Regexes as Prometheus uses them: RE2, anchored at both ends, with Go's `$1` expansion.

Nearly every regex in a scrape job is a literal or captures the whole text. Those are answered
with string operations, since a call into RE2 costs twenty times as much.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import re2

Groups = Sequence[str]

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False

_TEXT = r"(?:[^\\.+*?()|\[\]{}^$]|\\[!-/:-@\[-`{-~])*"
_CHOICE = rf"{_TEXT}(?:\|{_TEXT})*"
_LITERALS = re.compile(rf"({_CHOICE})|({_TEXT})\((?:\?:)?({_CHOICE})\)({_TEXT})")
_ONE_CAPTURE = re.compile(rf"({_TEXT})\(\.([*+])\)({_TEXT})")
# `PREFIX[^-;]+SUFFIX`, as in the rule that keeps a Deployment's pods. Every monitor has its own.
_ONE_SEGMENT = re.compile(rf"({_TEXT})\[\^-;\]\+({_TEXT})")
_ALTERNATIVE = re.compile(rf"({_TEXT})\|")
# Finds a capture group inside another. It may also match where there is none.
_NESTED = re.compile(r"\((?!\?:)(?:[^()]|\\\)|\(\?:[^()]*\))*\((?!\?:)")
_REFERENCE = re.compile(r"\$(?:(\$)|\{(\w+)\}|(\w+))")
_ESCAPE = re.compile(r"\\Q.*?(?:\\E|$)|\\.", re.DOTALL)
_GROUP_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")
_RANGE_BYTES = 300


def syntax_error(regex: str) -> str | None:
    """Returns why Prometheus's `relabel.NewRegexp` would refuse this regex, or None."""
    if _segment_matcher(regex) or literals(regex) is not None:
        return None
    # RE2 has this escape for any byte, and Go does not.
    if r"\C" in _ESCAPE.findall(regex):
        return r"invalid escape sequence: \C"
    try:
        _compiled(regex)
    except re2.error as error:
        return bytes(error.args[0]).decode(errors="replace")
    return None


@cache
def literals(regex: str) -> frozenset[str] | None:
    """Returns every text that a regex such as `a|b` or `(a|b);true` matches, or else None."""
    match = _LITERALS.fullmatch(regex)
    if not match:
        return None
    bare, before, enclosed, after = match.groups("")
    choices = _ALTERNATIVE.findall(f"{bare}{enclosed}|")
    return frozenset(_unescaped(before + choice + after) for choice in choices)


def bounds(regex: str) -> tuple[bytes, bytes] | None:
    """Returns the lowest and highest UTF-8 text that the regex can match, or None if unknown."""
    if re.search(r"\)[^(]*\|", regex):
        return None  # In `a)|(b` the regex closes the group that anchors it.
    try:
        lowest, highest = _compiled(regex).possiblematchrange(_RANGE_BYTES)
    except re2.error:
        return None
    return lowest, highest


def matcher(regex: str) -> Callable[[str], object]:
    """Returns a function that is truthy for the texts that match."""
    if quick_matcher := _segment_matcher(regex):
        return quick_matcher
    texts = literals(regex)
    return capturer(regex) if texts is None else texts.__contains__


def set_matcher(regexes: Sequence[str]) -> Callable[[str], Sequence[int]]:
    """Returns a function from a text to the indexes of the regexes that match it. All are valid."""
    combined = re2.Set.SearchSet(_OPTIONS)
    for regex in regexes:
        combined.Add(encoded(f"^(?s:{regex})$"))
    try:
        combined.Compile()
    except re2.error:
        # Together they exceed RE2's memory limit.
        return lambda text: [i for i, regex in enumerate(regexes) if matcher(regex)(text)]
    return lambda text: combined.Match(encoded(text)) or ()


@cache
def capturer(regex: str) -> Callable[[str], Groups | None]:
    """Returns a function from a text to its whole match and groups, or None for no match."""
    if simple := _ONE_CAPTURE.fullmatch(regex):
        return _middle_capturer(_unescaped(simple[1]), _unescaped(simple[3]), simple[2] == "+")
    return partial(_captured, regex)


def expander(template: str, regex: str) -> Callable[[Groups], str]:
    """Returns a function that fills in a template from groups, as Go's `Regexp.Expand` does.

    `$1x` names the group `1x`, an unknown group is empty, and `$$` is a dollar.
    """
    if "$" not in template:
        return lambda _: template
    numbers = _group_numbers(regex)
    pieces, position = [], 0
    for reference in _REFERENCE.finditer(template):
        pieces.append(_escape_braces(template[position : reference.start()]))
        position = reference.end()
        name = reference[2] or reference[3]
        if reference[1]:
            pieces.append("$")
        elif name in numbers:
            pieces.append(f"{{0[{numbers[name]}]}}")
    return "".join([*pieces, _escape_braces(template[position:])]).format


@lru_cache(maxsize=1024)
def max_repetitions(template: str, regex: str) -> int:
    """Returns the most times that a replacement template can repeat one part of the match."""
    names = [match[2] or match[3] for match in _REFERENCE.finditer(template) if not match[1]]
    is_overlapping = "0" in names or not all(map(str.isdigit, names)) or _NESTED.search(regex)
    return len(names) if is_overlapping else max(Counter(names).values(), default=0)


def encoded(text: str) -> bytes:
    """Returns the text as UTF-8 for RE2, with `?` for a lone surrogate."""
    return text.encode(errors="replace")


# Label names and controller names come up again and again; addresses never do.
@lru_cache(maxsize=8192)
def _captured(regex: str, text: str) -> Groups | None:
    """Runs RE2, and returns the whole match followed by the groups, or None."""
    if match := _compiled(regex).search(encoded(text)):
        return [group.decode(errors="replace") for group in (match[0], *match.groups(b""))]
    return None


@cache
def _compiled(regex: str) -> Any:
    """Compiles the regex as Prometheus does: anchored, and with `.` matching a line feed."""
    return re2.compile(encoded(f"^(?s:{regex})$"), _OPTIONS)


def _group_numbers(regex: str) -> Mapping[str, int]:
    """Returns the number of each group, by every name that a template can give it."""
    if _ONE_CAPTURE.fullmatch(regex):
        return {"0": 0, "1": 1}
    compiled = _compiled(regex)
    named = {name.decode(): number for name, number in compiled.groupindex.items()}
    named = {name: number for name, number in named.items() if not _GROUP_NUMBER.fullmatch(name)}
    return named | {str(number): number for number in range(compiled.groups + 1)}


@cache
def _segment_matcher(regex: str) -> Callable[[str], object] | None:
    """Returns a quick matcher for a regex of the form `PREFIX[^-;]+SUFFIX`, or else None."""
    if "[^-;]+" not in regex or not (parts := _ONE_SEGMENT.fullmatch(regex)):
        return None
    capture = _middle_capturer(_unescaped(parts[1]), _unescaped(parts[2]), needs_text=True)

    def matches(text: str) -> object:
        groups = capture(text)
        return groups and "-" not in groups[1] and ";" not in groups[1]

    return matches


def _middle_capturer(before: str, after: str, needs_text: bool) -> Callable[[str], Groups | None]:
    """Returns a capturer for `BEFORE(.*)AFTER` or, with `needs_text`, `BEFORE(.+)AFTER`."""
    shortest = len(before) + len(after) + needs_text
    middle = slice(len(before), -len(after) or None)

    def capture(text: str) -> Groups | None:
        if len(text) >= shortest and text.startswith(before) and text.endswith(after):
            return text, text[middle]
        return None

    return capture


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text) if "\\" in text else text


def _escape_braces(text: str) -> str:
    """Makes text literal for `str.format`."""
    return text.replace("{", "{{").replace("}", "}}")
