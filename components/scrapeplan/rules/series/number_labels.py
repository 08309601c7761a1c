"""The labels `le` and `quantile`, whose numbers Prometheus 3 rewrites as it scrapes them."""

import re
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from scrapeplan.rules.promql.selectors import Matcher, SeriesSelector
from scrapeplan.rules.series import partial_regexes

_NUMBER = re.compile(r"-?[0-9]{1,20}(\.[0-9]{0,20})?(e[-+]?[0-9]{1,2})?")


class Misspelling(NamedTuple):
    """A number that a matcher names, in a form that Prometheus 3 does not store."""

    matcher: Matcher
    stored: str
    # Whether the matcher accepts no stored number at all.
    is_whole: bool
    # Whether the matcher is meant to exclude the number, as `le!="1"` is.
    is_excluded: bool = False


def misspelling(selector: SeriesSelector) -> Misspelling | None:
    """Returns the selector's first matcher that misses a bucket or quantile under Prometheus 3."""
    # Of the labels named `le`, only that of a histogram's buckets is rewritten.
    label = "le" if selector.metric.endswith("_bucket") else "quantile"
    matchers = tuple(selector.on(label))
    return _first_misspelling(matchers) if matchers else None


@cache
def _first_misspelling(matchers: tuple[Matcher, ...]) -> Misspelling | None:
    """Returns a wanted number that the matchers refuse, or an excluded one that they accept."""
    for matcher in sorted(matchers, key=lambda matcher: matcher.is_negative):
        choices = sorted(matcher.positive.choices or partial_regexes.alternatives(matcher.value))
        numbers = [stored_form(choice) for choice in choices if _NUMBER.fullmatch(choice)]
        if matcher.is_negative:
            for number in numbers:
                if all(other.accepts(number) for other in matchers):
                    return Misspelling(matcher, number, is_whole=False, is_excluded=True)
        elif missed := [number for number in numbers if not matcher.accepts(number)]:
            return Misspelling(matcher, missed[0], len(missed) == len(choices))
    return None


def stored_form(number: str) -> str:
    """Returns a number as Prometheus 3 stores it. Models `labels.FormatOpenMetricsFloat`."""
    value = float(number)
    shortest = Decimal(repr(value)).normalize()
    # Go's %g takes an exponent below 0.0001 and from a million on.
    if value and not -4 <= shortest.adjusted() < 6:
        return f"{value:.{len(shortest.as_tuple().digits) - 1}e}"
    return repr(value or 0.0)
