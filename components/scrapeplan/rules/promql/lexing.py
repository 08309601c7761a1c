"""The parts of PromQL that the parser library reads differently from Prometheus.

The two differ on strings, regexes and digit separators. This module reads those as
`promql/parser/lex.go` does, and gives the library placeholders for them. Metrics and thresholds
get placeholders too, so that rules of the same shape share one parse.
"""

import re
from functools import lru_cache
from typing import NamedTuple, cast

from scrapeplan.rules.promql.selectors import NAME, Operator, quoted

STRING = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`"""

_TOKEN = re.compile(
    rf"""
    (?P<operator>=~|!~|!=|=)\s*(?P<value>{STRING})
    | (?<![\w:])(?P<labels>(?i:by|without|on|ignoring|group_left|group_right)(?![\w:])
      (?:\s*\([^()]*\))?)
    # A name with an underscore or a colon, unless it is a function's or a label's.
    | (?<![\w:.])(?!(?i:count_values|limit_ratio)\b)(?P<metric>(?:[a-zA-Z][^\W_]*+)?[_:][\w:]*+)
      (?!\s*(?:[(\]]|=[^=]|!~|!=\s*["'`]))
    | (?P<threshold>[<>]=?|==)\s*[0-9]++(?:\.[0-9]++)?(?![\w.])
    | (?P<before>[{{,]\s*)?(?P<string>{STRING})(?=(?P<after>\s*[,}}])?)
    | (?<![\w:])(?P<number>[0-9][0-9.]*_[0-9._]+)
    """,
    re.VERBOSE | re.ASCII,
)
_ESCAPE = re.compile(
    r"\\(?:([0-7]{3})|x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U(00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})|(.))"
)
_ESCAPED = dict(zip("abfnrtv\\", "\a\b\f\n\r\t\v\\", strict=True))

# No flag brings this function back: Prometheus 3 renamed it, and the operator parses as that does.
REMOVED = "removed"
FEATURES = {
    "promql-experimental-functions": r"(?<![\w:])(double_exponential_smoothing|first_over_time"
    r"|histogram_quantiles|info|limitk|limit_ratio|mad_over_time|(?:max|min)_of"
    r"|sort_by_label(?:_desc)?|ts_of_(?:first|last|max|min)_over_time)(?=\s*\(|\s+by\b)",
    "promql-duration-expr": r"(\[[^\]\[\"]*[-+*/%^(][^\]\[\"]*\]|\boffset\s*\()",
    "promql-extended-range-selectors": r"[\]}]\s*(anchored|smoothed)\b",
    "promql-binop-fill-modifiers": r"(?<![\w:])(fill(?:_left|_right)?)\s*\(",
    REMOVED: r"(?<![\w:])(holt_winters)\s*\(",
}
_STRINGS = re.compile(STRING)
_COMMENTS = re.compile(rf"({STRING})|#[^\r\n]*")
_IN_BRACES = re.compile(r"\{[^{}]*$")
_FEATURE = re.compile("|".join(FEATURES.values()))


class MaskedQuery(NamedTuple):
    # The text has `="N"` for each matcher and `_N` for each metric. N is an index into these lists.
    text: str
    values: list[tuple[Operator, str]]
    metrics: list[str]


@lru_cache(maxsize=65_536)
def masked(text: str) -> MaskedQuery:
    """Returns the PromQL with placeholders for its matchers, metrics and thresholds.

    Raises ValueError for a string that Prometheus cannot read.
    """
    values: list[tuple[Operator, str]] = []
    metrics: list[str] = []
    if "#" in text:
        text = _COMMENTS.sub(lambda match: match[1] or " ", text)

    def matcher(operator: str, string: str) -> str:
        values.append((cast(Operator, operator), unquoted(string)))
        return f'="{len(values) - 1}"'

    def replacement(token: re.Match[str]) -> str:
        match token.lastgroup:
            case "value":
                return matcher(token["operator"], token["value"])
            case "metric":
                metrics.append(token[0])
                return f"_{len(metrics) - 1}"
            case "labels":
                return token[0]
            case "threshold":
                return f"{token['threshold']} 1"
            case "number":
                return token[0].replace("_", "")
        before, after, head = token["before"] or "", token["after"], text[: token.end()]
        # A string that stands alone in braces is the metric's name.
        if before and after and _IN_BRACES.search(_STRINGS.sub("", head)):
            return f"{before}{NAME}{matcher('=', token['string'])}"
        return before + quoted(unquoted(token["string"]))

    return MaskedQuery(_TOKEN.sub(replacement, text), values, metrics)


def unquoted(string: str) -> str:
    """Returns the text of a Go string. Raises ValueError for an unknown escape sequence."""
    quote, body = string[0], string[1:-1]
    if quote == "`" or "\\" not in body:
        return body

    def character(escape: re.Match[str]) -> str:
        if not (letter := escape[5]):
            return chr(int(escape[1], 8) if escape[1] else int(escape[0][2:], 16))
        if letter != quote and letter not in _ESCAPED:
            raise ValueError(f"unknown escape sequence \\{letter} in {string}; write \\\\{letter}")
        return _ESCAPED.get(letter, quote)

    return _ESCAPE.sub(character, body)


def features(masked_text: str) -> tuple[tuple[str, str], ...]:
    """Returns each piece of experimental syntax in the text, with the flag that it needs."""
    flags = list(FEATURES)
    return tuple(
        (match[match.lastindex], flags[match.lastindex - 1])
        for match in _FEATURE.finditer(_STRINGS.sub('""', masked_text))
        if match.lastindex
    )
