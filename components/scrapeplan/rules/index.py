"""Finds the scrapes that a selector names without trying every one."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain

import re2

from scrapeplan.parsing import regexes
from scrapeplan.rules import exporters, matching, patterns
from scrapeplan.rules.matching import Match
from scrapeplan.rules.relabeling import Unknown
from scrapeplan.rules.scrapes import Scope, Scrape
from scrapeplan.rules.selectors import NAME, Matcher, Selector

# With more values than this, one search through them all beats a match for each.
_FEW_VALUES = 30
_BY_LINE = re2.Options()
_BY_LINE.never_nl, _BY_LINE.log_errors = True, False


class _Label:
    """The scrapes by their value of one label."""

    def __init__(self, name: str, scrapes: Iterable[Scrape]) -> None:
        self.by_value = defaultdict[str, list[Scrape]](list)
        # Stand-ins by their workload's name, and those whose value is not known in advance.
        self._by_workload = defaultdict[str, list[Scrape]](list)
        self._loose: list[Scrape] = []
        for each in scrapes:
            writers = [rule for rule in each.job.metric_rules if rule.target_label == name]
            values = {each.labels.get(name), *(rule.replacement for rule in writers)}
            if any("$" in rule.replacement for rule in writers):
                self._loose.append(each)
                continue
            for value in values:
                if isinstance(value, str):
                    self.by_value[value].append(each)
                elif value is Unknown.TARGET and each.target:
                    self.by_value[each.target.whole.labels.get(name, "")].append(each)
                    if each.object.kind == "StatefulSet":
                        self._by_workload[each.object.name].append(each)

    def accepted_by(self, matcher: Matcher) -> Iterator[Scrape]:
        choices = matcher.choices
        for value in sorted(choices) if choices is not None else self._searched(matcher):
            yield from self.by_value.get(value, ())
            yield from self._by_workload.get(value.rpartition("-")[0], ())
        yield from self._loose

    def _searched(self, matcher: Matcher) -> Iterable[str]:
        if len(self.by_value) <= _FEW_VALUES:
            return filter(matcher.accepts, self.by_value)
        if start := patterns.prefix(matcher.value):
            return filter(matcher.accepts, self._starting_with(start))
        lines = re2.compile(regexes.encoded(f"(?m)^(?:{matcher.value})$"), _BY_LINE)
        return (each[0].decode() for each in lines.finditer(self._lines))

    def _starting_with(self, start: str) -> Iterator[str]:
        lines, wanted, at = self._lines, regexes.encoded(f"\n{start}"), 0
        while (at := lines.find(wanted, at) + 1) > 0:
            yield lines[at : lines.index(b"\n", at)].decode()

    @cached_property
    def _lines(self) -> bytes:
        return regexes.encoded("\n".join(["", *self.by_value, ""]))


class Index:
    def __init__(self, scrapes: Sequence[Scrape]) -> None:
        self.scrapes = scrapes
        self._labels: dict[str, _Label] = {}

    def named_by(self, selector: Selector, scope: Scope) -> Iterator[Scrape]:
        """Yields each scrape that one of the selector's matchers, or its metric, names."""
        if job := selector.job:
            found: Iterable[Scrape] = self._label("job").accepted_by(job)
        else:
            specific = [e for e in selector.matchers if e.label != NAME and e.is_specific]
            known = {exporters.of_metric(name) for name in selector.names or ()} - {None}
            found = chain(
                (each for exporter in known for each in self._by_exporter.get(exporter, ())),
                (each for m in specific for each in self._label(m.label).accepted_by(m)),
            )
        seen = set()
        for each in found:
            if each not in seen and each.is_in(scope):
                seen.add(each)
                yield each

    def tied(self, selector: Selector, scope: Scope) -> Iterator[Match]:
        """Yields the matches of the scrapes that the selector names."""
        return (e for e in matching.matches(self.named_by(selector, scope), selector) if e.ties)

    def best(self, selector: Selector, scope: Scope) -> list[Match]:
        """Returns the matches of the scrapes that the selector names most closely."""
        found = list(self.tied(selector, scope))
        top = max((each.rank for each in found), default=None)
        return [each for each in found if each.rank == top]

    def values(self, label: str) -> dict[str, list[Scrape]]:
        return self._label(label).by_value

    def within(self, scope: Scope) -> Iterator[Scrape]:
        return (each for each in self.scrapes if each.is_in(scope))

    @cached_property
    def open_ended(self) -> list[Scrape]:
        """Those whose series may have any job: by `honorLabels`, or since it is not known."""
        return [
            each
            for each in self.scrapes
            if not isinstance(each.labels.get("job"), str)
            or (each.job.honor_labels and not each.exporter)
            or any(
                rule.target_label == "job" and rule.source_labels for rule in each.job.metric_rules
            )
        ]

    @cached_property
    def relabelling(self) -> list[Scrape]:
        """One for each set of `metricRelabelings` in each server."""
        found = {(e.server, e.job.metric_rules): e for e in self.scrapes if e.job.metric_rules}
        return list(found.values())

    def _label(self, name: str) -> _Label:
        if name not in self._labels:
            self._labels[name] = _Label(name, self.scrapes)
        return self._labels[name]

    @cached_property
    def _by_exporter(self) -> dict[Hashable, list[Scrape]]:
        found = defaultdict[Hashable, list[Scrape]](list)
        for each in self.scrapes:
            found[each.exporter].append(each)
        return found
