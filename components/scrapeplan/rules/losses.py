"""Selectors that have series before a change and none after it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from scrapeplan.rules import exporters, matching, series
from scrapeplan.rules.groups import Rule
from scrapeplan.rules.index import Index
from scrapeplan.rules.matching import REPORT_SERIES, Match, Miss
from scrapeplan.rules.relabeling import Unknown
from scrapeplan.rules.scrapes import Scope, Scrape
from scrapeplan.rules.selectors import NAME, Matcher, Selector
from scrapeplan.rules.series import Group, Owners, Question, Series
from scrapeplan.targets.prometheus import relabel


class Loss(NamedTuple):
    """Where a selector's series came from: a scrape, or a recording rule that is gone."""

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
        self._before, self._after, self._has_server = before, after, has_server
        self._kept = {each.identity for each in after.scrapes}
        self.touched = Index([each for each in before.scrapes if each.identity not in self._kept])
        self._owners = Owners(before)

    def losses(self, selector: Selector, was: Scope, now: Scope) -> tuple[Loss, ...]:
        """Returns why the selector is left with no series, judged by the input alone."""
        is_moved = was != now
        if not is_moved and not self.touched.scrapes:
            return ()
        if is_moved or any(self.touched.named_by(selector, was)):
            givers = self._before.best(selector, was)
        elif any(self._before.tied(selector, was)):
            return ()
        else:
            givers = []
        if not givers:
            return self._of_untied(selector, was, now)
        losses = [self._loss(e.scrape, selector) for e in givers if self._has_left(e.scrape, now)]
        if not losses:
            return ()
        doubt = False
        for each in self._after.tied(selector, now):
            if each.rank >= givers[0].rank:
                # What one endpoint of a job drops, the others may never have had.
                return _doubtful(each for each in losses if each.relabeling)
            is_open = not each.scrape.target and not each.scrape.exporter
            doubt |= is_open and each.supplied >= givers[0].supplied
        successors = [each.successor for each in losses if each.successor]
        doubt |= any(
            each.supplied >= givers[0].supplied and each.scrape.is_in(now)
            for each in matching.matches(successors, selector)
        )
        return _doubtful(losses) if doubt else tuple(losses)

    def losses_today(
        self, selector: Selector, groups: Sequence[Group], was: Scope, now: Scope
    ) -> tuple[Loss, ...]:
        """As `losses`, for a selector that has these series on a running Prometheus."""
        losses = list[Loss]()
        for group in groups:
            owners = [each for each in self._owners.of(group) if each.is_in(was)]
            if not owners:
                # Under honorLabels, a series does not tell which target it comes from.
                gone = [e for e in self.touched.open_ended if not self._successors(e)]
                return _doubtful(Loss(e.scrape) for e in matching.matches(gone, selector))
            found = [self._loss_of(group, each, selector, now) for each in owners]
            if not all(found):
                return ()
            losses += filter(None, found)
        # A new target that the selector names takes the place of the lost ones.
        best = self._before.best(selector, was)
        fresh = (e for e in self._after.tied(selector, now) if self._is_new(e))
        if any(not best or each.rank >= best[0].rank for each in fresh):
            return ()
        return tuple(dict.fromkeys(losses))

    def lost_labels(
        self, selector: Selector, labels: Iterable[str], was: Scope, now: Scope
    ) -> Iterator[tuple[str, tuple[Loss, ...]]]:
        """Yields each of these labels that the selector's series, which go on, no longer have."""
        if not any(self.touched.named_by(selector, was)):
            return
        pairs = [
            (giver, each)
            for giver in self._before.best(selector, was)
            for each in matching.matches(self._successors(giver.scrape), selector)
            if each.scrape.is_in(now)
        ]
        for label in sorted(labels) if pairs else ():
            if all(_has_lost(label, *pair) for pair in pairs):
                yield (
                    label,
                    tuple(
                        Loss(old.scrape, new.scrape, new.labels.changed_by.get(label))
                        for old, new in pairs
                    ),
                )

    def is_scraped(self, selector: Selector, now: Scope) -> bool:
        """Returns whether a target is to give what a recording rule gave."""
        return ":" not in selector.metric and any(
            self._is_new(e) for e in self._after.tied(selector, now)
        )

    def questions(self) -> list[Question]:
        """Returns the questions for the series of every scrape that the change touches."""
        found = {}
        for each in self.touched.scrapes:
            if selector := _all_of(each):
                found[selector] = series.question(selector, self.labels_read, each.job.honor_labels)
        return list(found.values())

    def lost_series(self, today: Series, recorded: Iterable[str]) -> Counter[Loss]:
        """Returns how many of today's series each loss takes. `today` answers `questions`."""
        lost, derived = Counter[Loss](), {*recorded, "ALERTS", "ALERTS_FOR_STATE"}
        seen = set()
        for question in self.questions():
            for group in today.get(question.selector, ()):
                key = frozenset(group.labels.items())
                if group.labels[NAME] in derived or key in seen:
                    continue
                seen.add(key)
                found = [
                    self._loss_of(group, e, Selector(""), None) for e in self._owners.of(group)
                ]
                if found and found[0] and all(found):
                    lost[found[0]] += group.size
        return lost

    def is_unseen(self, scrape: Scrape, today: Series) -> bool:
        """Returns whether the running Prometheus has no series of this scrape's job at all."""
        return not today.get(_all_of(scrape) or Selector(""))

    @cached_property
    def labels_read(self) -> set[str]:
        return series.labels_read(
            e for each in self.touched.scrapes for e in self._successors(each)
        )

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
            if not any(matching.matches(self._successors(each.scrape), selector))
            if not exporter or (loss.relabeling and loss.relabeling.action == "drop")
        ]
        if selector.job:
            return _doubtful(losses)
        is_sure = self._has_server and not (exporter and exporter.own_labels)
        if not (losses or is_sure or selector.metric in REPORT_SERIES):
            return ()
        leaving = (self.touched if was == now else self._before).within(was)
        gone = (each.scrape for each in matching.matches(leaving, selector))
        if (first := next(gone, None)) is None or any(
            matching.matches(self._after.within(now), selector)
        ):
            return _doubtful(losses)
        return tuple(self._loss(each, selector) for each in (first, *gone))

    def _loss(self, scrape: Scrape, selector: Selector) -> Loss:
        successor = next(iter(self._successors(scrape)), None)
        found = matching.match(successor, selector) if successor else None
        return Loss(scrape, successor, found.rule if isinstance(found, Miss) else None)

    def _loss_of(self, group: Group, owner: Scrape, selector: Selector, now: Scope) -> Loss | None:
        if not self._has_left(owner, now):
            return None
        before = series.match(owner, selector, group)
        supplied = before.supplied if isinstance(before, Match) else frozenset()
        loss = Loss(owner)
        for successor in self._successors(owner) or self._replacements(owner):
            found = series.match(successor, selector, group)
            if isinstance(found, Match) and found.supplied >= supplied and successor.is_in(now):
                return None
            if successor.endpoint == owner.endpoint:
                loss = Loss(owner, successor, found.rule if isinstance(found, Miss) else None)
        return loss

    def _is_new(self, found: Match) -> bool:
        return found.scrape.endpoint not in self._old_endpoints

    def _has_left(self, scrape: Scrape, now: Scope) -> bool:
        return scrape.identity not in self._kept or not scrape.is_in(now)

    def _successors(self, scrape: Scrape) -> list[Scrape]:
        """Returns the scrapes of the same endpoint, one for each pool, the same server's first."""
        found = self._by_endpoint.get(scrape.endpoint, {}).values()
        return sorted(
            found, key=lambda each: (each.server != scrape.server, each.monitor != scrape.monitor)
        )

    def _replacements(self, scrape: Scrape) -> list[Scrape]:
        """Returns new scrapes of the same workload or job, as when a port or a name has changed."""
        keys = (scrape.object, scrape.labels.get("job"))
        return [each for key in keys for each in self._fresh.get(key, ())]

    @cached_property
    def _by_endpoint(self) -> dict[Hashable, dict[Hashable, Scrape]]:
        found = defaultdict[Hashable, dict[Hashable, Scrape]](dict)
        for each in self._after.scrapes:
            found[each.endpoint].setdefault((each.server, each.job.name), each)
        return found

    @cached_property
    def _old_endpoints(self) -> set[Hashable]:
        return {each.endpoint for each in self._before.scrapes}

    @cached_property
    def _fresh(self) -> dict[Hashable, list[Scrape]]:
        found = defaultdict[Hashable, list[Scrape]](list)
        for each in self._after.scrapes:
            if each.endpoint not in self._old_endpoints:
                found[each.object].append(each)
                found[each.labels.get("job")].append(each)
        return found

    @cached_property
    def _rewritten(self) -> list[Scrape]:
        """One scrape for each way in which `metricRelabelings` change."""
        found: dict[Hashable, Scrape] = {}
        for each in self.touched.scrapes:
            for successor in self._successors(each)[:1]:
                if successor.job.metric_rules != each.job.metric_rules:
                    found.setdefault(
                        (each.server, each.job.metric_rules, successor.job.metric_rules), each
                    )
        return list(found.values())


def _has_lost(label: str, old: Match, new: Match) -> bool:
    before, after, rule = (
        old.labels.get(label),
        new.labels.get(label),
        new.labels.changed_by.get(label),
    )
    if before not in ("", Unknown.EXPORTER):
        return after == "" or (after is Unknown.EXPORTER and not new.scrape.job.honor_labels)
    # That a `labelkeep` leaves a label out does not show that the series had it.
    return (
        before != ""
        and after == ""
        and rule is not None
        and (rule.action != "labelkeep" or label == "le")
    )


def _doubtful(losses: Iterable[Loss]) -> tuple[Loss, ...]:
    return tuple(each._replace(is_certain=False) for each in losses)


def _all_of(scrape: Scrape) -> Selector | None:
    """Returns a selector for the series of the scrape's job, or None if the job is not known."""
    job, namespace = scrape.labels.get("job"), scrape.labels.get("namespace")
    if not isinstance(job, str):
        return None
    is_narrow = isinstance(namespace, str) and not (
        scrape.job.honor_labels or scrape.job.metric_rules
    )
    narrow = (Matcher("namespace", "=", str(namespace)),) if is_narrow else ()
    return Selector("", (Matcher("job", "=", job), *narrow))
