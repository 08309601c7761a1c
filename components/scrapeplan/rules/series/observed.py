"""What a running Prometheus says of today's series, and the scrapes that they come from."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from scrapeplan.inventory.resources import Labels
from scrapeplan.rules.promql.selectors import NAME, Matcher, SeriesSelector
from scrapeplan.rules.series import exporters, matching
from scrapeplan.rules.series.index import ScrapeIndex
from scrapeplan.rules.series.matching import Match, Miss
from scrapeplan.rules.series.scrapes import Scrape

# These tell targets apart. Under honorLabels the last five may be about something else, and
# grouping by them would give a row for nearly every series.
_IDENTITY = (
    "job",
    "instance",
    "metrics_path",
    "namespace",
    "service",
    "endpoint",
    "pod",
    "container",
)
_HONORED_IDENTITY = _IDENTITY[:3]


class CountQuery(NamedTuple):
    """`count by (labels) (selector)`."""

    selector: SeriesSelector
    by: frozenset[str]


class SeriesGroup(NamedTuple):
    """The series that agree on the labels that were asked for. An absent one has the value ""."""

    labels: Labels
    size: int


Series = Mapping[SeriesSelector, Sequence[SeriesGroup]]


def question(selector: SeriesSelector, read: Iterable[str], is_honored: bool = False) -> CountQuery:
    """Returns the query that counts the selector's series by metric and target.

    It also groups by `read`, the labels that `metricRelabelings` read.
    """
    is_honored |= any(map(exporters.own_labels, selector.names or ()))
    identity = _HONORED_IDENTITY if is_honored else _IDENTITY
    return CountQuery(selector, frozenset({NAME, *identity, *read}))


def labels_read(scrapes: Iterable[Scrape]) -> set[str]:
    """Returns the source labels of the scrapes' metric and write relabelings."""
    rules = {rule for scrape in scrapes for rule in scrape.relabelings}
    return {name for rule in rules for name in rule.source_labels}


class SeriesOwners:
    """Finds the scrapes that a group of series comes from."""

    def __init__(self, index: ScrapeIndex) -> None:
        self._index = index
        self._known: dict[tuple[Matcher, ...], list[Scrape]] = {}

    def of(self, group: SeriesGroup) -> list[Scrape]:
        """Returns the scrapes that the group's series may come from: none if outside the input."""
        labels = group.labels
        identity = tuple(Matcher(name, "=", labels[name]) for name in _IDENTITY if name in labels)
        if identity not in self._known:
            self._known[identity] = self._scrapes_with(identity) if labels.get("job") else []
        return self._known[identity]

    def _scrapes_with(self, identity: tuple[Matcher, ...]) -> list[Scrape]:
        """Returns the scrapes that match the most of a target's identifying labels."""
        matches: list[Match] = []
        for scrape in self._index.named_anywhere(SeriesSelector("", identity)):
            # A job that cannot be listed may or may not have each label.
            matchers = tuple(
                matcher
                for matcher in identity
                if matcher.label in scrape.labels and (matcher.value or scrape.target)
            )
            wanted = SeriesSelector("", matchers)
            for result in matching.by_target_labels(scrape, wanted), matching.match(scrape, wanted):
                if isinstance(result, Match) and result.ties:
                    matches.append(result)
                    break
        most_ties = max((len(result.ties) for result in matches), default=0)
        return [result.scrape for result in matches if len(result.ties) == most_ties]


def match(
    scrape: Scrape, selector: SeriesSelector, group: SeriesGroup, owner: Scrape
) -> Match | Miss:
    """Returns whether the scrape would store the owner's series so that the selector matches."""
    written = {rule.target_label for rule in owner.relabelings}
    own = {
        name: value
        for name, value in group.labels.items()
        if name not in (NAME, *written)
        if name not in owner.labels or (owner.job.honor_labels and name not in _HONORED_IDENTITY)
    }
    named = SeriesSelector(
        group.labels[NAME], tuple(matcher for matcher in selector.matchers if matcher.label != NAME)
    )
    return matching.match(scrape, named, own)
