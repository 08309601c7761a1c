"""A dashboard's query as PromQL. A Grafana variable matches anything."""

import re
from functools import lru_cache

from scrapeplan.rules.promql import expressions, lexing
from scrapeplan.rules.promql.expressions import PromqlExpression, SelectorUse
from scrapeplan.rules.promql.selectors import NAME, Matcher, SeriesSelector

_VARIABLES = re.compile(r"\$(?:\{[^{}]+\}|[A-Za-z_]\w*)|\[\[[\w:]+\]\]")
_STRINGS = re.compile(lexing.STRING)
# Stands for a variable in a name or a value. It is valid in both, and in a regex.
_ANY = "__any__"

# What a variable outside a string is replaced with, by the place that it is in.
_BY_PLACE = tuple(
    (re.compile(f"({lexing.STRING})|{place}"), replacement)
    for place, replacement in (
        (rf"\[[^\]\[:]*{_ANY}[^\]\[:]*\]", "[5m]"),
        (rf"\[[^\]\[]*{_ANY}[^\]\[]*\]", "[5m:]"),
        (rf"offset\s+-?{_ANY}\w*|@\s*{_ANY}", ""),
        (rf"(?<=\{{)\s*{_ANY}\s*(?:,|(?=\}}))|(?<=\")\s*,?\s*{_ANY}\s*(?=,\s*\w+\s*[=!]|\}})", ""),
        (rf"(?<![\w:]){_ANY}(?=\s*(?:\(|by\b|without\b))", "sum"),
        (rf"(?<=\()\s*{_ANY}\s*(?=,\s*\w+\s*[(\{{]|,\s*sum\b|,\s*\()", "1"),
    )
)
_ALONE = re.compile(
    rf"({lexing.STRING}|\b(?:by|without|on|ignoring)\s*\([^)]*\))|\b{_ANY}\b(?![{{\[])"
)


@lru_cache(maxsize=65_536)
def parse(query: str) -> PromqlExpression:
    """Returns the query without the matchers that only a variable decides."""
    text = _VARIABLES.sub(_ANY, query).replace(f"[{_ANY}]", "[5m]")
    if _ANY not in text:
        return expressions.parse(text)
    if _ANY in _STRINGS.sub("", text):
        # A variable that stands alone is a number or, failing that, a metric.
        text = _replace_variables_by_place(text)
        as_number = _ALONE.sub(lambda match: match[1] or "1", text)
        text = as_number if expressions.parse(as_number).is_read else text
    expression = expressions.parse(text)
    uses = tuple(
        SelectorUse(_with_variables_as_wildcards(selector), flow)
        for selector, flow in expression.uses
    )
    return PromqlExpression(uses, *expression[1:])


def _replace_variables_by_place(text: str) -> str:
    """Replaces the variables whose place shows what they are, such as a range or an offset."""
    for place, replacement in _BY_PLACE:
        text = place.sub(lambda match, new=replacement: match[1] or new, text)  # type: ignore[misc]
    return text


def _with_variables_as_wildcards(selector: SeriesSelector) -> SeriesSelector:
    """Returns the selector with `.*` for each variable, less the matchers that need its value."""
    metric, matchers = selector
    if _ANY in metric:
        metric, matchers = "", (Matcher(NAME, "=", metric), *matchers)
    kept = []
    for matcher in matchers:
        if _ANY not in matcher.label + matcher.value:
            kept.append(matcher)
        elif _ANY not in matcher.label and matcher.operator[0] == "=" and matcher.value != _ANY:
            regex = matcher.value if matcher.operator == "=~" else re.escape(matcher.value)
            kept.append(Matcher(matcher.label, "=~", regex.replace(_ANY, ".*")))
    return SeriesSelector(metric, tuple(kept))
