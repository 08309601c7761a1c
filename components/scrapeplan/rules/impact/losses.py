"""Selectors that have series before a change and none after it."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.promql.selectors import SeriesSelector
from scrapeplan.rules.series import exporters, matching, observed
from scrapeplan.rules.series.index import ScrapeIndex
from scrapeplan.rules.series.matching import REPORT_SERIES, Match, Miss
from scrapeplan.rules.series.relabeling import UnknownValue
from scrapeplan.rules.series.remote_write import NO_WRITES, RemoteWrites
from scrapeplan.rules.series.scrapes import Scope, Scrape
from scrapeplan.targets.prometheus import relabel


class SeriesLoss(NamedTuple):
    """Where a selector's series came from: a scrape, or a rule that is gone or changed."""

    scrape: Scrape | None = None
    # What the scrape has become, or None if it is gone.
    successor: Scrape | None = None
    # The successor's metric or write relabeling that causes the loss, if one does.
    relabeling: relabel.RelabelRule | None = None
    recorder: PromqlRule | None = None
    # False if other targets may give the series too, which only a running Prometheus can tell.
    is_certain: bool = True


class ScrapeChange:
    """The scrapes before and after. With no server in the input, others may exist beside them."""

    def __init__(
        self,
        before: ScrapeIndex,
        after: ScrapeIndex,
        has_server: bool,
        writes: RemoteWrites = NO_WRITES,
    ) -> None:
        """`writes` are the remote writes after the change."""
        self.before, self.after, self._has_server = before, after, has_server
        self._writes = writes
        self._kept = {scrape.identity for scrape in after.scrapes}
        # The old scrapes that are gone, or that give other series after the change.
        self.touched = ScrapeIndex(
            [scrape for scrape in before.scrapes if scrape.identity not in self._kept]
        )

    def losses(
        self, selector: SeriesSelector, old_scope: Scope, new_scope: Scope
    ) -> tuple[SeriesLoss, ...]:
        """Returns why the selector is left with no series, judged by the input alone."""
        losses = self._predicted_losses(selector, old_scope, new_scope)
        if any(self._may_arrive_unseen(loss, selector, new_scope) for loss in losses):
            return as_uncertain(losses)
        return losses

    def _may_arrive_unseen(self, loss: SeriesLoss, selector: SeriesSelector, scope: Scope) -> bool:
        """Returns whether the series are still scraped, and may be sent by a way not followed."""
        if loss.scrape is None or scope is None:
            return False
        successors = self.successors(loss.scrape)
        # A sender with a followed write into the scope is taken to have no second one.
        if any(successor.is_in(scope) for successor in successors):
            return False
        sent = (other for other in successors if self._writes.may_reach(other.server, scope))
        return any(matching.matches(sent, selector))

    def _predicted_losses(
        self, selector: SeriesSelector, old_scope: Scope, new_scope: Scope
    ) -> tuple[SeriesLoss, ...]:
        """Returns the losses, going by the scrapes and remote writes that are followed."""
        is_moved = old_scope != new_scope
        if not is_moved and not self.touched.scrapes:
            return ()
        if is_moved or any(self.touched.named_by(selector, old_scope)):
            sources = self.before.best(selector, old_scope)
        elif any(self.before.tied(selector, old_scope)):
            return ()
        else:
            sources = []
        if not sources:
            return self._losses_of_unspecific(selector, old_scope, new_scope)
        losses = [
            self._loss(source.scrape, selector)
            for source in sources
            if self.has_left(source.scrape, new_scope)
        ]
        if not losses:
            return ()
        is_doubtful = False
        for match in self.after.tied(selector, new_scope):
            if match.rank < sources[0].rank:
                is_open = not match.scrape.target and not match.scrape.exporter
                is_doubtful |= is_open and match.supplied >= sources[0].supplied
            elif self._has_taken_over(match, sources, selector):
                is_doubtful = True
            else:
                # What one endpoint of a job drops, the others may never have had.
                dropped = (loss for loss in losses if loss.relabeling)
                return as_uncertain((*dropped, *_losses_by_new_filters(match, sources, selector)))
        successors = [loss.successor for loss in losses if loss.successor]
        is_doubtful |= any(
            match.supplied >= sources[0].supplied and match.scrape.is_in(new_scope)
            for match in matching.matches(successors, selector)
        )
        return as_uncertain(losses) if is_doubtful else tuple(losses)

    def label_losses(
        self, selector: SeriesSelector, label: str, old_scope: Scope, new_scope: Scope
    ) -> list[SeriesLoss]:
        """Returns why the selector's series, which are still scraped, no longer have the label."""
        if not any(self.touched.named_by(selector, old_scope)):
            return []
        pairs = [
            (source, match)
            for source in self.before.best(selector, old_scope)
            for match in matching.matches(self.successors(source.scrape), selector)
            if match.scrape.is_in(new_scope)
        ]
        if not all(_has_lost_label(label, selector.metric, *pair) for pair in pairs):
            return []
        return [
            SeriesLoss(old.scrape, new.scrape, new.labels.changed_by.get(label))
            for old, new in pairs
        ]

    def is_scraped(self, selector: SeriesSelector, new_scope: Scope) -> bool:
        """Returns whether a new target will give the series that a recording rule gave."""
        return ":" not in selector.metric and any(
            not self.predecessor(match.scrape) for match in self.after.tied(selector, new_scope)
        )

    def _has_taken_over(
        self, match: Match, sources: Sequence[Match], selector: SeriesSelector
    ) -> bool:
        """Returns whether another workload now has the sources' labels. It may lack the metric."""
        if selector.metric in REPORT_SERIES or not self.predecessor(match.scrape):
            return False
        return all(source.scrape.object != match.scrape.object for source in sources)

    def _losses_of_unspecific(
        self, selector: SeriesSelector, old_scope: Scope, new_scope: Scope
    ) -> tuple[SeriesLoss, ...]:
        """Returns the losses of a selector that names no target, such as a bare `errors_total`."""
        if selector.metric.startswith("ALERTS"):
            return ()
        exporter = exporters.of_metric(selector.metric)
        suspects = self.touched.open_ended if selector.job else self._rewritten
        losses = []
        for match in matching.matches((old for old in suspects if old.is_in(old_scope)), selector):
            loss = self._loss(match.scrape, selector)
            if not (loss.relabeling or selector.job):
                continue
            if any(matching.matches(self._successors_at_store(match.scrape), selector)):
                continue
            if not exporter or (loss.relabeling and loss.relabeling.action == "drop"):
                losses.append(loss)
        if selector.job:
            return as_uncertain(losses)
        is_sure = self._has_server and not (exporter and exporter.own_labels)
        likely = [
            *losses,
            *(() if exporter else self._unsent(selector, old_scope, new_scope)),
            *(() if exporter else self._losses_by_metric_name(selector, old_scope, new_scope)),
        ]
        if not (losses or is_sure or selector.metric in REPORT_SERIES):
            return as_uncertain(likely)
        leaving = (self.touched if old_scope == new_scope else self.before).within(old_scope)
        gone = (match.scrape for match in matching.matches(leaving, selector))
        first = next(gone, None)
        if first is None or any(matching.matches(self.after.within(new_scope), selector)):
            return as_uncertain(likely)
        return tuple(self._loss(scrape, selector) for scrape in (first, *gone))

    def _unsent(
        self, selector: SeriesSelector, old_scope: Scope, new_scope: Scope
    ) -> Iterator[SeriesLoss]:
        """Yields a loss for each kind of scrape that goes on, but is not sent to the new scope."""
        is_moved = old_scope != new_scope
        suspects = (
            old
            for old in self._one_of_each_kind
            if old.is_in(old_scope) and (is_moved or old.identity not in self._kept)
        )
        for match in matching.matches(suspects, selector):
            successors = self.successors(match.scrape)
            arriving = [other for other in successors if other.is_in(new_scope)]
            is_by_write = match.scrape.write_chain or any(other.write_chain for other in arriving)
            if is_by_write and not any(matching.matches(arriving, selector)):
                yield self._loss(match.scrape, selector)

    def _losses_by_metric_name(
        self, selector: SeriesSelector, old_scope: Scope, new_scope: Scope
    ) -> list[SeriesLoss]:
        """Returns the lost scrapes that the metric is named after, as `redis_up` is after redis.

        A remaining job with that word replaces them, unless its name is longer (redis-operator).
        """
        word, _, rest = selector.metric.partition("_")
        lost = [
            (length, scrape)
            for length, scrape in (self._lost_by_word.get(word, ()) if rest else ())
            if scrape.is_in(old_scope) and isinstance(matching.match(scrape, selector), Match)
        ]
        if not lost:
            return []
        remaining = [
            length
            for length, scrape in self._remaining_by_word.get(word, ())
            if scrape.is_in(new_scope)
        ]
        shortest = min(remaining, default=None)
        return [
            SeriesLoss(scrape) for length, scrape in lost if shortest is None or length < shortest
        ]

    @cached_property
    def _one_of_each_kind(self) -> list[Scrape]:
        """One old scrape for each kind that remote write treats alike, if any is followed."""
        copies = [
            scrape
            for index in (self.before, self.after)
            for scrape in index.scrapes
            if scrape.write_chain
        ]
        read = sorted(observed.labels_read(copies))
        by_kind = {
            (
                scrape.server,
                scrape.write_chain,
                scrape.job.metric_rules,
                *map(scrape.labels.get, read),
            ): scrape
            for scrape in (self.before.scrapes if copies else ())
            if self.successors(scrape)
        }
        return list(by_kind.values())

    @cached_property
    def _lost_by_word(self) -> dict[str, list[tuple[int, Scrape]]]:
        return _by_word(scrape for scrape in self.touched.scrapes if not self.successors(scrape))

    @cached_property
    def _remaining_by_word(self) -> dict[str, list[tuple[int, Scrape]]]:
        return _by_word(self.after.scrapes)

    def _loss(self, scrape: Scrape, selector: SeriesSelector) -> SeriesLoss:
        """Returns the loss of a scrape's series, with its successor and the rule to blame."""
        successors = self.successors(scrape)
        # Two writes to one server may divide the series between them.
        copies = (
            other for other in successors if other.write_chain and other.store == scrape.store
        )
        arriving = (match.scrape for match in matching.matches(copies, selector))
        successor = next(chain(arriving, successors), None)
        result = matching.match(successor, selector) if successor else None
        return SeriesLoss(scrape, successor, result.rule if isinstance(result, Miss) else None)

    def has_left(self, scrape: Scrape, new_scope: Scope) -> bool:
        """Returns whether an old scrape is gone, gives other series, or is out of the new scope."""
        return scrape.identity not in self._kept or not scrape.is_in(new_scope)

    def successors(self, scrape: Scrape) -> list[Scrape]:
        """Returns the scrapes of the same endpoint, one for each pool, the same server's first."""
        successors = self._by_endpoint.get(scrape.endpoint, {}).values()
        return sorted(
            successors,
            key=lambda other: (
                other.store != scrape.store,
                other.server != scrape.server,
                other.monitor != scrape.monitor,
            ),
        )

    def _successors_at_store(self, scrape: Scrape) -> list[Scrape]:
        """Returns the successors, less those on the other side of a remote write."""
        return [
            other
            for other in self.successors(scrape)
            if bool(other.write_chain) == bool(scrape.write_chain)
        ]

    def predecessor(self, scrape: Scrape) -> Scrape | None:
        """Returns the scrape of the same endpoint before the change, or None if it is new."""
        return self._old_by_endpoint.get(scrape.endpoint)

    @cached_property
    def _old_by_endpoint(self) -> dict[Hashable, Scrape]:
        return {scrape.endpoint: scrape for scrape in self.before.scrapes}

    @cached_property
    def _by_endpoint(self) -> dict[Hashable, dict[Hashable, Scrape]]:
        by_endpoint = defaultdict[Hashable, dict[Hashable, Scrape]](dict)
        for scrape in self.after.scrapes:
            pool = scrape.server, scrape.job.name, scrape.write_chain
            by_endpoint[scrape.endpoint].setdefault(pool, scrape)
        return by_endpoint

    @cached_property
    def _rewritten(self) -> list[Scrape]:
        """One scrape for each way in which metric or write relabelings change."""
        by_change: dict[Hashable, Scrape] = {}
        for scrape in self.touched.scrapes:
            for successor in self.successors(scrape)[:1]:
                if successor.relabelings != scrape.relabelings:
                    by_change.setdefault(
                        (scrape.store, scrape.relabelings, successor.relabelings), scrape
                    )
        return list(by_change.values())


def _by_word(scrapes: Iterable[Scrape]) -> dict[str, list[tuple[int, Scrape]]]:
    """Returns the scrapes by each word of their job's name, with that name's length in words."""
    by_word = defaultdict[str, list[tuple[int, Scrape]]](list)
    for scrape in scrapes:
        job = scrape.labels.get("job")
        # A PodMonitor's job starts with its namespace.
        name = job.rpartition("/")[2] if isinstance(job, str) else scrape.monitor.name
        words = re.findall(r"[a-z0-9]+", name)
        for word in set(words):
            by_word[word].append((len(words), scrape))
    return by_word


def _losses_by_new_filters(
    match: Match, sources: Sequence[Match], selector: SeriesSelector
) -> Iterator[SeriesLoss]:
    """Yields a loss for each new filter that drops some of the values that the selector wants."""
    old_scrapes = (source.scrape for source in sources)
    old = next((scrape for scrape in old_scrapes if scrape.endpoint == match.scrape.endpoint), None)
    if old is None:
        return
    for rule in match.labels.undecided:
        is_new = all(rule[:3] != old_rule[:3] for old_rule in old.relabelings)
        # A write's `keep` that hinges on a label which only the exporter could give may drop all.
        is_narrow_write = (rule.step, rule.action) == ("remote-write", "keep")
        if is_new and (is_narrow_write or any(map(selector.on, rule.source_labels))):
            yield SeriesLoss(old, match.scrape, rule)


def _has_lost_label(label: str, metric: str, old: Match, new: Match) -> bool:
    """Returns whether the old scrape's series of the metric had the label, and the new lack it."""
    before, after = old.labels.get(label), new.labels.get(label)
    rule = new.labels.changed_by.get(label)
    if before not in ("", UnknownValue.EXPORTER):
        return after == "" or (after is UnknownValue.EXPORTER and not new.scrape.job.honor_labels)
    if before is UnknownValue.EXPORTER and label in exporters.own_labels(metric):
        # The target's value replaces the exporter's, and is the same on every series.
        return after not in (UnknownValue.EXPORTER, UnknownValue.RELABELING)
    # A `labelkeep` that leaves a label out does not prove that the series had the label.
    return (
        before != ""
        and after == ""
        and rule is not None
        and (rule.action != "labelkeep" or label == "le")
    )


def as_uncertain(losses: Iterable[SeriesLoss]) -> tuple[SeriesLoss, ...]:
    """Returns the losses, marked as uncertain."""
    return tuple(loss._replace(is_certain=False) for loss in losses)
