"""Alertmanager's syntax for matchers, such as `{severity=~"page|ticket", team!=shop}`.

Models `FallbackMatchersParser`: the classic parser decides where it can, and the UTF-8 parser
takes the rest.
"""

import json
import re
from typing import cast

from scrapeplan.rules.promql.selectors import Matcher, Operator

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_CLASSIC_ITEM = re.compile(rf'((?:{_QUOTED}|\\[^,]|[^,"\\]|\\(?=,|\Z))*)(?:,|\Z)', re.DOTALL)
_CLASSIC = re.compile(r"([a-zA-Z_:][a-zA-Z0-9_:]*)\s*(=~|=|!=|!~)\s*(.*)", re.DOTALL)
_UNQUOTED = re.compile(r'(?:[^"\\]|\\.|\\\Z)*', re.DOTALL)
_WORD = rf"""{_QUOTED}|[^\s{{}}!=~,\\"'`]+"""
_UTF8_ITEM = re.compile(rf"\s*({_WORD})\s*(=~|=|!=|!~)\s*({_WORD})\s*(?:,\s*|\Z)")


def parse(text: str, allows_utf8: bool) -> list[Matcher] | None:
    """Returns the matchers in one item of a `matchers` list, or None if it is malformed."""
    classic = _parse_classic(text)
    return _parse_utf8(text) if classic is None and allows_utf8 else classic


def _parse_classic(text: str) -> list[Matcher] | None:
    items = _split(_CLASSIC_ITEM, text.removeprefix("{").removesuffix("}").rstrip())
    matchers = []
    for item in items or ():
        if not (parts := _CLASSIC.fullmatch(item[1].strip())):
            return None
        label, operator, value = parts.groups()
        if re.fullmatch(_QUOTED, value, re.DOTALL):
            value = value[1:-1]
        elif not _UNQUOTED.fullmatch(value):
            return None
        # Any other backslash stays, so that a regex needs no second one.
        value = re.sub(r'\\([n"\\])', lambda escape: escape[1].replace("n", "\n"), value)
        matchers.append(Matcher(label, cast(Operator, operator), value))
    return None if items is None else matchers


def _parse_utf8(text: str) -> list[Matcher] | None:
    text = text.strip()
    items = _split(_UTF8_ITEM, text[1:-1].strip() if text[:1] + text[-1:] == "{}" else text)
    if items is None:
        return None
    try:
        return [
            Matcher(_unquoted(item[1]), cast(Operator, item[2]), _unquoted(item[3]))
            for item in items
        ]
    except ValueError:
        return None


def _unquoted(word: str) -> str:
    return str(json.loads(word)) if word.startswith('"') else word


def _split(item: re.Pattern[str], text: str) -> list[re.Match[str]] | None:
    """Returns the matches of `item` that make up the whole text, or None if they do not."""
    items, position = [], 0
    while position < len(text):
        if not (found := item.match(text, position)):
            return None
        items.append(found)
        position = found.end()
    return items
