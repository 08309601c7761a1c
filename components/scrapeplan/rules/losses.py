"""Selectors that have series before a change and none after it."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from scrapeplan.rules import exporters, matching
from scrapeplan.rules.groups import Rule
from scrapeplan.rules.index import Index
from scrapeplan.rules.matching import REPORT_SERIES, Match, Miss
from scrapeplan.rules.relabeling import Unknown
from scrapeplan.rules.scrapes import Scope, Scrape
from scrapeplan.rules.selectors import Selector
from scrapeplan.targets.prometheus import relabel


class Loss(NamedTuple):
    """Where a selector's series came from: a scrape, or a rule that is gone or changed."""

    scrape: Scrape | None = None
    # What the scrape has become, unless it is gone, and its new item of `metricRelabelings`
    # that is the reason, if one is.
    successor: Scrape | None = None
    relabeling: relabel.Rule | None = None
    recorder: Rule | None = None
    # If not, other targets may give the series too, and only a running Prometheus can tell.
    is_certain: bool = True


class Change:
    """The scrapes before and after. With no server in the input, others may exist beside them."""

    def __init__(self, before: Index, after: Index, has_server: bool) -> None:
        self.before, self.after, self._has_server = before, after, has_server
        self._kept = {each.identity for each in after.scrapes}
        self.touched = Index([each for each in before.scrapes if each.identity not in self._kept])

    def losses(self, selector: Selector, was: Scope, now: Scope) -> tuple[Loss, ...]:
        """Returns why the selector is left with no series, judged by the input alone."""
        is_moved = was != now
        if not is_moved and not self.touched.scrapes:
            return ()
        if is_moved or any(self.touched.named_by(selector, was)):
            givers = self.before.best(selector, was)
        elif any(self.before.tied(selector, was)):
            return ()
        else:
            givers = []
        if not givers:
            return self._of_untied(selector, was, now)
        losses = [self._loss(e.scrape, selector) for e in givers if self.has_left(e.scrape, now)]
        if not losses:
            return ()
        doubt = False
        for each in self.after.tied(selector, now):
            if each.rank < givers[0].rank:
                is_open = not each.scrape.target and not each.scrape.exporter
                doubt |= is_open and each.supplied >= givers[0].supplied
            elif self._has_taken_over(each, givers, selector):
                doubt = True
            else:
                # What one endpoint of a job drops, the others may never have had.
                dropped = (loss for loss in losses if loss.relabeling)
                return doubtful((*dropped, *_thinned(each, givers, selector)))
        successors = [each.successor for each in losses if each.successor]
        doubt |= any(
            each.supplied >= givers[0].supplied and each.scrape.is_in(now)
            for each in matching.matches(successors, selector)
        )
        return doubtful(losses) if doubt else tuple(losses)

    def label_losses(self, selector: Selector, label: str, was: Scope, now: Scope) -> list[Loss]:
        """Returns why the selector's series, which go on, no longer have the label."""
        if not any(self.touched.named_by(selector, was)):
            return []
        pairs = [
            (giver, each)
            for giver in self.before.best(selector, was)
            for each in matching.matches(self.successors(giver.scrape), selector)
            if each.scrape.is_in(now)
        ]
        if not all(_has_lost(label, selector.metric, *pair) for pair in pairs):
            return []
        return [
            Loss(old.scrape, new.scrape, new.labels.changed_by.get(label)) for old, new in pairs
        ]

    def is_scraped(self, selector: Selector, now: Scope) -> bool:
        """Returns whether a target is to give what a recording rule gave."""
        return ":" not in selector.metric and any(
            not self.predecessor(e.scrape) for e in self.after.tied(selector, now)
        )

    def _has_taken_over(self, found: Match, givers: Sequence[Match], selector: Selector) -> bool:
        """Returns whether another workload now has the labels. It may not have the metric."""
        if selector.metric in REPORT_SERIES or not self.predecessor(found.scrape):
            return False
        return all(each.scrape.object != found.scrape.object for each in givers)

    def _of_untied(self, selector: Selector, was: Scope, now: Scope) -> tuple[Loss, ...]:
        """The selector names no target, as with a bare `errors_total`."""
        if selector.metric.startswith("ALERTS"):
            return ()
        exporter = exporters.of_metric(selector.metric)
        suspects = self.touched.open_ended if selector.job else self._rewritten
        givers = matching.matches((each for each in suspects if each.is_in(was)), selector)
        losses = [
            loss
            for each in givers
            if (loss := self._loss(each.scrape, selector)).relabeling or selector.job
            if not any(matching.matches(self.successors(each.scrape), selector))
            if not exporter or (loss.relabeling and loss.relabeling.action == "drop")
        ]
        if selector.job:
            return doubtful(losses)
        is_sure = self._has_server and not (exporter and exporter.own_labels)
        likely = [*losses, *(() if exporter else self._of_namesakes(selector, was, now))]
        if not (losses or is_sure or selector.metric in REPORT_SERIES):
            return doubtful(likely)
        leaving = (self.touched if was == now else self.before).within(was)
        gone = (each.scrape for each in matching.matches(leaving, selector))
        if (first := next(gone, None)) is None or any(
            matching.matches(self.after.within(now), selector)
        ):
            return doubtful(likely)
        return tuple(self._loss(each, selector) for each in (first, *gone))

    def _of_namesakes(self, selector: Selector, was: Scope, now: Scope) -> list[Loss]:
        """Returns the lost scrapes that the metric is named after, as `redis_up` is after redis.

        One that remains stands in for them, unless its name is longer, as redis-operator is.
        """
        word, _, rest = selector.metric.partition("_")
        lost = [
            (length, each)
            for length, each in (self._lost_by_word.get(word, ()) if rest else ())
            if each.is_in(was) and isinstance(matching.match(each, selector), Match)
        ]
        if not lost:
            return []
        left = [length for length, each in self._left_by_word.get(word, ()) if each.is_in(now)]
        shortest = min(left, default=None)
        return [Loss(each) for length, each in lost if shortest is None or length < shortest]

    @cached_property
    def _lost_by_word(self) -> dict[str, list[tuple[int, Scrape]]]:
        return _by_word(each for each in self.touched.scrapes if not self.successors(each))

    @cached_property
    def _left_by_word(self) -> dict[str, list[tuple[int, Scrape]]]:
        return _by_word(self.after.scrapes)

    def _loss(self, scrape: Scrape, selector: Selector) -> Loss:
        successor = next(iter(self.successors(scrape)), None)
        found = matching.match(successor, selector) if successor else None
        return Loss(scrape, successor, found.rule if isinstance(found, Miss) else None)

    def has_left(self, scrape: Scrape, now: Scope) -> bool:
        return scrape.identity not in self._kept or not scrape.is_in(now)

    def successors(self, scrape: Scrape) -> list[Scrape]:
        """Returns the scrapes of the same endpoint, one for each pool, the same server's first."""
        found = self._by_endpoint.get(scrape.endpoint, {}).values()
        return sorted(
            found, key=lambda each: (each.server != scrape.server, each.monitor != scrape.monitor)
        )

    def predecessor(self, scrape: Scrape) -> Scrape | None:
        return self._old_by_endpoint.get(scrape.endpoint)

    @cached_property
    def _old_by_endpoint(self) -> dict[Hashable, Scrape]:
        return {each.endpoint: each for each in self.before.scrapes}

    @cached_property
    def _by_endpoint(self) -> dict[Hashable, dict[Hashable, Scrape]]:
        found = defaultdict[Hashable, dict[Hashable, Scrape]](dict)
        for each in self.after.scrapes:
            found[each.endpoint].setdefault((each.server, each.job.name), each)
        return found

    @cached_property
    def _rewritten(self) -> list[Scrape]:
        """One scrape for each way in which `metricRelabelings` change."""
        found: dict[Hashable, Scrape] = {}
        for each in self.touched.scrapes:
            for successor in self.successors(each)[:1]:
                if successor.job.metric_rules != each.job.metric_rules:
                    found.setdefault(
                        (each.server, each.job.metric_rules, successor.job.metric_rules), each
                    )
        return list(found.values())


def _by_word(scrapes: Iterable[Scrape]) -> dict[str, list[tuple[int, Scrape]]]:
    """Returns the scrapes by each word of their job's name, with that name's length in words."""
    found = defaultdict[str, list[tuple[int, Scrape]]](list)
    for each in scrapes:
        job = each.labels.get("job")
        # A PodMonitor's job starts with its namespace.
        name = job.rpartition("/")[2] if isinstance(job, str) else each.monitor.name
        words = re.findall(r"[a-z0-9]+", name)
        for word in set(words):
            found[word].append((len(words), each))
    return found


def _thinned(found: Match, givers: Sequence[Match], selector: Selector) -> Iterator[Loss]:
    """Yields each new filter that drops some of the values which the selector asks for."""
    old = next((e.scrape for e in givers if e.scrape.endpoint == found.scrape.endpoint), None)
    for rule in found.labels.undecided if old else ():
        is_new = old and all(rule[:3] != each[:3] for each in old.job.metric_rules)
        if is_new and any(map(selector.on, rule.source_labels)):
            yield Loss(old, found.scrape, rule)


def _has_lost(label: str, metric: str, old: Match, new: Match) -> bool:
    before, after, rule = (
        old.labels.get(label),
        new.labels.get(label),
        new.labels.changed_by.get(label),
    )
    if before not in ("", Unknown.EXPORTER):
        return after == "" or (after is Unknown.EXPORTER and not new.scrape.job.honor_labels)
    if before is Unknown.EXPORTER and label in exporters.own_labels(metric):
        # The target's value in its place is the same on every series.
        return after not in (Unknown.EXPORTER, Unknown.RELABELING)
    # That a `labelkeep` leaves a label out does not show that the series had it.
    return (
        before != ""
        and after == ""
        and rule is not None
        and (rule.action != "labelkeep" or label == "le")
    )


def doubtful(losses: Iterable[Loss]) -> tuple[Loss, ...]:
    return tuple(each._replace(is_certain=False) for each in losses)
