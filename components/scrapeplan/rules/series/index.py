"""Finds the scrapes that a selector names without trying every one."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain

import re2

from scrapeplan.parsing import regexes
from scrapeplan.rules.promql.selectors import NAME, Matcher, SeriesSelector
from scrapeplan.rules.series import exporters, matching, partial_regexes
from scrapeplan.rules.series.matching import Match
from scrapeplan.rules.series.relabeling import UnknownValue
from scrapeplan.rules.series.scrapes import Scope, Scrape

# With more values than this, one search through them all beats a match for each.
_FEW_VALUES = 30
_BY_LINE = re2.Options()
_BY_LINE.never_nl, _BY_LINE.log_errors = True, False


class _LabelIndex:
    """The scrapes by their value of one label."""

    def __init__(self, name: str, scrapes: Iterable[Scrape]) -> None:
        self.by_value = defaultdict[str, list[Scrape]](list)
        # The stand-in pods of StatefulSets, by the StatefulSet's name.
        self._by_workload = defaultdict[str, list[Scrape]](list)
        # The scrapes whose `metricRelabelings` compute the label, so that any value may match.
        self._loose: list[Scrape] = []
        for scrape in scrapes:
            writers = [rule for rule in scrape.relabelings if rule.target_label == name]
            values = {scrape.labels.get(name), *(rule.replacement for rule in writers)}
            if any("$" in rule.replacement for rule in writers):
                self._loose.append(scrape)
                continue
            for value in values:
                if isinstance(value, str):
                    self.by_value[value].append(scrape)
                elif value is UnknownValue.TARGET and scrape.target:
                    self.by_value[scrape.target.whole.labels.get(name, "")].append(scrape)
                    if scrape.object.kind == "StatefulSet":
                        self._by_workload[scrape.object.name].append(scrape)

    def accepted_by(self, matcher: Matcher) -> Iterator[Scrape]:
        """Yields the scrapes whose value of the label the matcher may accept, some repeatedly."""
        choices = matcher.choices
        for value in sorted(choices) if choices is not None else self._values_matching(matcher):
            yield from self.by_value.get(value, ())
            yield from self._by_workload.get(value.rpartition("-")[0], ())
        yield from self._loose

    def _values_matching(self, matcher: Matcher) -> Iterable[str]:
        if len(self.by_value) <= _FEW_VALUES:
            return filter(matcher.accepts, self.by_value)
        if start := partial_regexes.prefix(matcher.value):
            return filter(matcher.accepts, self._starting_with(start))
        lines = re2.compile(regexes.encoded(f"(?m)^(?:{matcher.value})$"), _BY_LINE)
        return (line[0].decode() for line in lines.finditer(self._lines))

    def _starting_with(self, start: str) -> Iterator[str]:
        """Yields the label's values that have this prefix."""
        lines, wanted, position = self._lines, regexes.encoded(f"\n{start}"), 0
        while (position := lines.find(wanted, position) + 1) > 0:
            yield lines[position : lines.index(b"\n", position)].decode()

    @cached_property
    def _lines(self) -> bytes:
        """All the label's values as one text to search, each between two newlines."""
        return regexes.encoded("\n".join(["", *self.by_value, ""]))


class ScrapeIndex:
    """Scrapes, searchable by selector. Each label is indexed when it is first asked for."""

    def __init__(self, scrapes: Sequence[Scrape]) -> None:
        self.scrapes = scrapes
        self._labels: dict[str, _LabelIndex] = {}

    def named_by(self, selector: SeriesSelector, scope: Scope) -> Iterator[Scrape]:
        """Yields the scrapes in the scope that the selector names."""
        return (scrape for scrape in self.named_anywhere(selector) if scrape.is_in(scope))

    def named_anywhere(self, selector: SeriesSelector) -> Iterator[Scrape]:
        """Yields the scrapes that have the selector's job or, if it names none, another label.

        Without a job, the scrapes of its metric's exporter count too. They need not match in full.
        """
        if job := selector.job:
            candidates: Iterable[Scrape] = self._label("job").accepted_by(job)
        else:
            specific = [
                matcher
                for matcher in selector.matchers
                if matcher.label != NAME and matcher.is_specific
            ]
            known = {exporters.of_metric(name) for name in selector.names or ()} - {None}
            candidates = chain(
                (scrape for exporter in known for scrape in self._by_exporter.get(exporter, ())),
                (
                    scrape
                    for matcher in specific
                    for scrape in self._label(matcher.label).accepted_by(matcher)
                ),
            )
        seen = set()
        for scrape in candidates:
            if scrape not in seen:
                seen.add(scrape)
                yield scrape

    def tied(self, selector: SeriesSelector, scope: Scope) -> Iterator[Match]:
        """Yields the matches among the scrapes that the selector names by a label or its metric."""
        matches = matching.matches(self.named_by(selector, scope), selector)
        return (match for match in matches if match.ties)

    def best(self, selector: SeriesSelector, scope: Scope) -> list[Match]:
        """Returns the matches of the scrapes that the selector names most closely."""
        matches = list(self.tied(selector, scope))
        top_rank = max((match.rank for match in matches), default=None)
        return [match for match in matches if match.rank == top_rank]

    def values(self, label: str) -> dict[str, list[Scrape]]:
        """Returns the scrapes by their value of the label."""
        return self._label(label).by_value

    def within(self, scope: Scope) -> Iterator[Scrape]:
        """Yields the scrapes of the servers in the scope."""
        return (scrape for scrape in self.scrapes if scrape.is_in(scope))

    @cached_property
    def open_ended(self) -> list[Scrape]:
        """The scrapes whose series may have any job: by `honorLabels`, or since it is unknown."""
        return [
            scrape
            for scrape in self.scrapes
            if not isinstance(scrape.labels.get("job"), str)
            or (scrape.job.honor_labels and not scrape.exporter)
            or any(rule.target_label == "job" and rule.source_labels for rule in scrape.relabelings)
        ]

    @cached_property
    def relabelling(self) -> list[Scrape]:
        """One scrape for each distinct list of metric and write relabelings in each server."""
        by_rules = {
            (scrape.store, scrape.relabelings): scrape
            for scrape in self.scrapes
            if scrape.relabelings
        }
        return list(by_rules.values())

    def _label(self, name: str) -> _LabelIndex:
        if name not in self._labels:
            self._labels[name] = _LabelIndex(name, self.scrapes)
        return self._labels[name]

    @cached_property
    def _by_exporter(self) -> dict[Hashable, list[Scrape]]:
        by_exporter = defaultdict[Hashable, list[Scrape]](list)
        for scrape in self.scrapes:
            by_exporter[scrape.exporter].append(scrape)
        return by_exporter
