"""What can be said of a relabeling's regex while some of the text is unknown."""

import re
from functools import cache

from scrapeplan.parsing import regexes

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|.", re.DOTALL)
_PREFIX = re.compile(r"(?:(?:[^\\.+*?()|\[\]{}^$]|\\[^\w])(?![*?{]))*")
_REFERENCE = re.compile(r"\$(?:\{\w+\}|\w+)")
_ONE_GROUP = re.compile(r"([\w:]*)\((\.[*+])\)([\w:]*)")
_FIRST_GROUP = re.compile(r"([\w:]*)\$(?:\{1\}|1\b)([\w:]*)")


@cache
def alternatives(regex: str) -> tuple[str, ...]:
    """Returns the regexes of which one must match: `a` and `b.*` for `^(a|b.*)$`."""
    regex = re.sub(r"^\^|(?<!\\)\$$", "", regex)
    if len(choices := _split(regex, "|")) > 1:
        return tuple(alternative for choice in choices for alternative in alternatives(choice))
    enclosed = re.fullmatch(r"\((?:\?:|(?!\?))(.*)\)", regex, re.DOTALL)
    return alternatives(enclosed[1]) if enclosed and _split(enclosed[1], "|") else (regex,)


@cache
def by_source(regex: str, separator: str, count: int) -> tuple[tuple[str, ...], ...] | None:
    """Splits each alternative of a relabeling's regex into one regex for each source label.

    `count` is the number of source labels. Returns None if the regex cannot be split so.
    """
    # A flag such as (?i) reaches beyond the part that it stands in.
    if re.search(r"\(\?[a-zA-OQ-Z]", regex) or (count > 1 and len(separator) != 1):
        return None
    split = []
    for choice in alternatives(regex):
        parts = _split(choice, separator) if count > 1 else [choice]
        # A closing `.*` takes in the source labels that follow.
        if parts and re.fullmatch(r"[\w:|()]*\.\*", parts[-1]):
            parts += [".*"] * (count - len(parts))
        if len(parts) != count or any(map(regexes.syntax_error, parts)):
            return None
        split.append(tuple(parts))
    return tuple(split)


@cache
def prefix(regex: str) -> str:
    """Returns the text that every match starts with."""
    choices = alternatives(regex)
    match = _PREFIX.match(choices[0]) if len(choices) == 1 else None
    return re.sub(r"\\(.)", r"\1", match[0]) if match else ""


def covers(wide: str, narrow: str) -> bool:
    """Returns whether `wide` certainly matches all that `narrow` does."""
    return all(_covered(choice, wide) for choice in alternatives(narrow))


def _covered(choice: str, wide: str) -> bool:
    """Returns whether `wide` certainly matches all that one alternative of a regex does."""
    if (texts := regexes.literals(choice)) is not None:
        return all(map(regexes.matcher(wide), texts))
    for alternative in alternatives(wide):
        start = prefix(alternative)
        rest = alternative.removeprefix(start)
        if alternative == choice or (rest in (".*", "(.*)") and prefix(choice).startswith(start)):
            return True
        if rest in (".+", "(.+)") and prefix(choice).startswith(start):
            return not regexes.matcher(choice)(start)
    return False


def are_disjoint(first: str, second: str) -> bool:
    """Returns whether no text can match both."""
    if "(?" in (first + second).replace("(?:", ""):
        return False
    return all(_disjoint(a, b) for a in alternatives(first) for b in alternatives(second))


def _disjoint(first: str, second: str) -> bool:
    """Returns whether no text can match both regexes, each of which is a single alternative."""
    for one, other in ((first, second), (second, first)):
        if (texts := regexes.literals(one)) is not None:
            return not any(map(regexes.matcher(other), texts))
    starts = prefix(first), prefix(second)
    return not (starts[0].startswith(starts[1]) or starts[1].startswith(starts[0]))


def may_expand_to(template: str, text: str) -> bool:
    """Returns whether a replacement such as `app_$1` can give this text."""
    if "$" not in template:
        return template == text
    return bool(re.fullmatch(".*".join(map(re.escape, _REFERENCE.split(template))), text))


def has_own_text(template: str) -> bool:
    """Returns whether a replacement has any text besides references such as `$1`."""
    return bool(_REFERENCE.sub("", template))


def sources_of(regex: str, template: str, text: str) -> frozenset[str] | None:
    """Returns the texts that the regex and replacement turn into `text`, or None if unknown."""
    if not may_expand_to(template, text):
        return frozenset()
    if (texts := regexes.literals(regex)) is not None:
        capture, expand = regexes.capturer(regex), regexes.expander(template, regex)
        return frozenset(source for source in texts if expand(capture(source) or ()) == text)
    before, after = _ONE_GROUP.fullmatch(regex.strip("^$")), _FIRST_GROUP.fullmatch(template)
    if not (before and after):
        return None
    return frozenset({before[1] + text.removeprefix(after[1]).removesuffix(after[2]) + before[3]})


def _split(regex: str, mark: str) -> list[str]:
    """Splits a regex at `mark`, outside groups and classes. A stray `)` gives an empty list."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(regex):
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        if depth < 0:
            return []
        if token == mark and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return parts
