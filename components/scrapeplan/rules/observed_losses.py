"""Selectors that have series on a running Prometheus today, and none after a change."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from scrapeplan.rules import matching, series
from scrapeplan.rules.losses import Change, Loss, doubtful
from scrapeplan.rules.matching import Match, Miss
from scrapeplan.rules.scrapes import Scope, Scrape
from scrapeplan.rules.selectors import NAME, Matcher, Selector
from scrapeplan.rules.series import Group, Owners, Question, Series


class Observer:
    """Says what to ask a Prometheus about a change, and what its answers (`today`) mean."""

    def __init__(self, change: Change) -> None:
        self._change, self._owners = change, Owners(change.before)

    def questions(self) -> list[Question]:
        """Returns the questions for the series of every scrape that the change touches."""
        found = {}
        for each in self._change.touched.scrapes:
            if selector := _all_of(each):
                found[selector] = series.question(selector, self._read, each.job.honor_labels)
        return list(found.values())

    def questions_on(self, selector: Selector, was: Scope, now: Scope) -> list[Question]:
        heirs = (asked for _, asked in self._heirs(selector, was, now) if asked)
        return [series.question(each, self._read) for each in (selector, *heirs)]

    def losses(self, selector: Selector, today: Series, was: Scope, now: Scope) -> tuple[Loss, ...]:
        """Returns why the selector loses all its series. One that has none today loses nothing."""
        change, losses = self._change, list[Loss]()
        for group in today[selector]:
            owners = [each for each in self._owners.of(group) if each.is_in(was)]
            if not owners:
                # Under honorLabels, a series does not tell which target it comes from.
                gone = [e for e in change.touched.open_ended if not self._goes_on(e)]
                return doubtful(Loss(each.scrape) for each in matching.matches(gone, selector))
            found = [self._loss(group, each, selector, now) for each in owners]
            if not all(found):
                return ()
            losses += filter(None, found)
        for heir, asked in self._heirs(selector, was, now) if losses else ():
            owners = [
                each
                for group in today.get(asked or selector, ())
                for each in self._owners.of(group)
            ]
            if asked is None or any(each.endpoint == heir.endpoint for each in owners):
                return ()
        return tuple(dict.fromkeys(losses))

    def lost_series(self, today: Series, recorded: Iterable[str]) -> Counter[Loss]:
        """Returns how many of today's series each loss takes."""
        lost, derived = Counter[Loss](), {*recorded, "ALERTS", "ALERTS_FOR_STATE"}
        groups = (each for question in self.questions() for each in today[question.selector])
        for group in {frozenset(each.labels.items()): each for each in groups}.values():
            owners = () if group.labels[NAME] in derived else self._owners.of(group)
            found = [self._loss(group, each, Selector(""), None) for each in owners]
            if found and found[0] and all(found):
                lost[found[0]] += group.size
        return lost

    def is_unseen(self, scrape: Scrape, today: Series) -> bool:
        """Returns whether the Prometheus has no scraped series of a touched scrape's job.

        A target that is down just now has `up` and its likes alone, which prove nothing.
        """
        if (selector := _all_of(scrape)) is None:
            return True
        groups = today.get(selector)
        return groups is not None and all(e.labels[NAME] in matching.REPORT_SERIES for e in groups)

    def _loss(self, group: Group, owner: Scrape, selector: Selector, now: Scope) -> Loss | None:
        if not self._change.has_left(owner, now):
            return None
        before = series.match(owner, selector, group, owner)
        supplied = before.supplied if isinstance(before, Match) else frozenset()
        loss = Loss(owner)
        for successor in self._change.successors(owner) or self._replacements(owner):
            found = series.match(successor, selector, group, owner)
            if isinstance(found, Match) and found.supplied >= supplied and successor.is_in(now):
                return None
            if successor.endpoint == owner.endpoint:
                loss = Loss(owner, successor, found.rule if isinstance(found, Miss) else None)
        return loss

    def _heirs(
        self, selector: Selector, was: Scope, now: Scope
    ) -> Iterator[tuple[Scrape, Selector | None]]:
        """Yields the scrapes that the selector names only after the change.

        Each comes with a selector for the same series under its present labels, unless it is new.
        """
        givers = self._change.before.best(selector, was)
        known = {each.scrape.endpoint for each in givers}
        for heir in self._change.after.tied(selector, now):
            if heir.scrape.endpoint in known or (givers and heir.rank < givers[0].rank):
                continue
            old = self._change.predecessor(heir.scrape)
            if old is None or (whole := _all_of(old)) is None:
                yield heir.scrape, None
            else:
                own = (each for each in selector.matchers if each.label not in heir.supplied)
                yield heir.scrape, Selector(selector.metric, (*whole.matchers, *own))

    def _goes_on(self, scrape: Scrape) -> bool:
        job = scrape.job
        return any(
            (each.job.honor_labels, each.job.metric_rules) == (job.honor_labels, job.metric_rules)
            for each in self._change.successors(scrape)
        )

    def _replacements(self, scrape: Scrape) -> list[Scrape]:
        """Returns new scrapes of the same workload or job, as when a port or a name has changed."""
        keys = (scrape.object, scrape.labels.get("job"))
        return [each for key in keys for each in self._new.get(key, ())]

    @cached_property
    def _new(self) -> dict[Hashable, list[Scrape]]:
        found = defaultdict[Hashable, list[Scrape]](list)
        for each in self._change.after.scrapes:
            if self._change.predecessor(each) is None:
                found[each.object].append(each)
                found[each.labels.get("job")].append(each)
        return found

    @cached_property
    def _read(self) -> set[str]:
        touched = self._change.touched.scrapes
        return series.labels_read(e for each in touched for e in self._change.successors(each))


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
