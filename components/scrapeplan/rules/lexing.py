"""The parts of PromQL that the parser library reads differently from Prometheus.

Those are strings, regexes and digit separators. They are read here as `promql/parser/lex.go`
does, and the library gets stand-ins for them. Rules that differ only in their matchers' values
then also share one parse.
"""

import re

from scrapeplan.rules.selectors import NAME, Operator, quoted

STRING = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`"""
COMMENT = r"#[^\r\n]*"

_TOKEN = re.compile(
    rf"(=~|!~|!=|=)\s*({STRING})|([{{,]\s*)?({STRING})(\s*[,}}])?|{COMMENT}"
    r"|(?<![\w:])([0-9][0-9.]*_[0-9._]+)"
)
_ESCAPE = re.compile(
    r"\\(?:([0-7]{3})|x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U(00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})|(.))"
)
_ESCAPED = dict(zip("abfnrtv\\", "\a\b\f\n\r\t\v\\", strict=True))

# No flag brings this function back: Prometheus 3 renamed it, and the operator parses as that does.
REMOVED = "removed"
_FEATURES = {
    "promql-experimental-functions": r"(?<![\w:])(double_exponential_smoothing|first_over_time"
    r"|histogram_quantiles|info|limitk|limit_ratio|mad_over_time|(?:max|min)_of"
    r"|sort_by_label(?:_desc)?|ts_of_(?:first|last|max|min)_over_time)(?=\s*\(|\s+by\b)",
    "promql-duration-expr": r"(\[[^\]\[\"]*[-+*/%^(][^\]\[\"]*\]|\boffset\s*\()",
    "promql-extended-range-selectors": r"[\]}]\s*(anchored|smoothed)\b",
    "promql-binop-fill-modifiers": r"(?<![\w:])(fill(?:_left|_right)?)\s*\(",
    REMOVED: r"(?<![\w:])(holt_winters)\s*\(",
}
_STRINGS = re.compile(STRING)
_FEATURE = re.compile("|".join(_FEATURES.values()))


def masked(text: str) -> tuple[str, list[tuple[Operator, str]]]:
    """Returns the text with `="N"` for each matcher, and the operator and value of each N.

    Raises ValueError for a string that Prometheus cannot read.
    """
    values: list[tuple[Operator, str]] = []

    def mask(operator: Operator, string: str) -> str:
        values.append((operator, unquoted(string)))
        return f'="{len(values) - 1}"'

    def replacement(token: re.Match[str]) -> str:
        if token[1]:
            return mask(token[1], token[2])  # type: ignore[arg-type]
        if not token[4]:
            return token[6].replace("_", "") if token[6] else " "
        before, after = token[3] or "", token[5] or ""
        is_in_braces = text.rfind("{", 0, token.start(4)) > text.rfind("}", 0, token.start(4))
        # A string that stands alone in braces is the metric's name.
        if (
            before
            and after
            and is_in_braces
            and "(" not in text[: token.start(4)].rpartition("{")[2]
        ):
            return f"{before}{NAME}{mask('=', token[4])}{after}"
        return before + quoted(unquoted(token[4])) + after

    return _TOKEN.sub(replacement, text), values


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
    flags = list(_FEATURES)
    return tuple(
        (found[found.lastindex], flags[found.lastindex - 1])
        for found in _FEATURE.finditer(_STRINGS.sub('""', masked_text))
        if found.lastindex
    )
