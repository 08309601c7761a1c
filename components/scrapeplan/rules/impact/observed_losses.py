"""Selectors that have series on a running Prometheus today, and none after a change."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from scrapeplan.rules.impact.losses import ScrapeChange, SeriesLoss, as_uncertain
from scrapeplan.rules.promql.selectors import NAME, Matcher, SeriesSelector
from scrapeplan.rules.series import matching, observed
from scrapeplan.rules.series.matching import Match, Miss
from scrapeplan.rules.series.observed import CountQuery, Series, SeriesGroup, SeriesOwners
from scrapeplan.rules.series.scrapes import Scope, Scrape


class ObservedLosses:
    """Says what to ask a Prometheus about a change, and what its answers (`today`) mean."""

    def __init__(self, change: ScrapeChange) -> None:
        self._change, self._owners = change, SeriesOwners(change.before)

    def questions(self) -> list[CountQuery]:
        """Returns the questions for the series of every scrape that the change touches."""
        questions = {}
        for scrape in self._change.touched.scrapes:
            if selector := _job_selector(scrape):
                questions[selector] = observed.question(
                    selector, self._labels_read, scrape.job.honor_labels
                )
        return list(questions.values())

    def questions_on(
        self, selector: SeriesSelector, old_scope: Scope, new_scope: Scope
    ) -> list[CountQuery]:
        """Returns the questions for the selector, and for the series that will newly match it."""
        former = (
            asked for _, asked in self._newly_matched(selector, old_scope, new_scope) if asked
        )
        return [observed.question(counted, self._labels_read) for counted in (selector, *former)]

    def losses(
        self, selector: SeriesSelector, today: Series, old_scope: Scope, new_scope: Scope
    ) -> tuple[SeriesLoss, ...]:
        """Returns why the selector loses all its series. One that has none today loses nothing."""
        change, losses = self._change, list[SeriesLoss]()
        for group in today[selector]:
            owners = [scrape for scrape in self._owners.of(group) if scrape.is_in(old_scope)]
            if not owners:
                # Under honorLabels, a series does not tell which target it comes from.
                open_ended = change.touched.open_ended
                gone = [scrape for scrape in open_ended if not self._keeps_relabeling(scrape)]
                return as_uncertain(
                    SeriesLoss(match.scrape) for match in matching.matches(gone, selector)
                )
            owner_losses = [self._loss(group, owner, selector, new_scope) for owner in owners]
            if not all(owner_losses):
                return ()
            losses += filter(None, owner_losses)
        if not losses:
            return ()
        for scrape, asked in self._newly_matched(selector, old_scope, new_scope):
            if asked is None:
                return ()
            for group in today.get(asked, ()):
                if any(owner.endpoint == scrape.endpoint for owner in self._owners.of(group)):
                    return ()
        return tuple(dict.fromkeys(losses))

    def lost_series(self, today: Series, recorded: Iterable[str]) -> Counter[SeriesLoss]:
        """Returns how many of today's series each loss takes."""
        lost, derived = Counter[SeriesLoss](), {*recorded, "ALERTS", "ALERTS_FOR_STATE"}
        groups = (counted for question in self.questions() for counted in today[question.selector])
        for group in {frozenset(counted.labels.items()): counted for counted in groups}.values():
            owners = () if group.labels[NAME] in derived else self._owners.of(group)
            losses = [self._loss(group, owner, SeriesSelector(""), None) for owner in owners]
            if losses and losses[0] and all(losses):
                lost[losses[0]] += group.size
        return lost

    def is_unseen(self, scrape: Scrape, today: Series) -> bool:
        """Returns whether the Prometheus has no scraped series of a touched scrape's job.

        A target that is down just now has only `up` and the `scrape_*` series, which prove nothing.
        """
        if (selector := _job_selector(scrape)) is None:
            return True
        groups = today.get(selector)
        return groups is not None and all(
            group.labels[NAME] in matching.REPORT_SERIES for group in groups
        )

    def _loss(
        self, group: SeriesGroup, owner: Scrape, selector: SeriesSelector, new_scope: Scope
    ) -> SeriesLoss | None:
        """Returns why the owner's group of series stops matching the selector, or None."""
        if not self._change.has_left(owner, new_scope):
            return None
        before = observed.match(owner, selector, group, owner)
        supplied = before.supplied if isinstance(before, Match) else frozenset()
        loss = SeriesLoss(owner)
        for successor in self._change.successors(owner) or self._replacements(owner):
            result = observed.match(successor, selector, group, owner)
            if (
                isinstance(result, Match)
                and result.supplied >= supplied
                and successor.is_in(new_scope)
            ):
                return None
            if successor.endpoint == owner.endpoint:
                loss = SeriesLoss(
                    owner, successor, result.rule if isinstance(result, Miss) else None
                )
        return loss

    def _newly_matched(
        self, selector: SeriesSelector, old_scope: Scope, new_scope: Scope
    ) -> Iterator[tuple[Scrape, SeriesSelector | None]]:
        """Yields the scrapes that the selector names only after the change.

        Each comes with a selector for its series under today's labels, or None for a new scrape.
        """
        sources = self._change.before.best(selector, old_scope)
        known = {source.scrape.endpoint for source in sources}
        for match in self._change.after.tied(selector, new_scope):
            if match.scrape.endpoint in known or (sources and match.rank < sources[0].rank):
                continue
            old = self._change.predecessor(match.scrape)
            if old is None or (whole := _job_selector(old)) is None:
                yield match.scrape, None
            else:
                own = (
                    matcher for matcher in selector.matchers if matcher.label not in match.supplied
                )
                yield match.scrape, SeriesSelector(selector.metric, (*whole.matchers, *own))

    def _keeps_relabeling(self, scrape: Scrape) -> bool:
        """Returns whether a successor of the scrape has its honorLabels and `metricRelabelings`."""
        job = scrape.job
        return any(
            (successor.job.honor_labels, successor.job.metric_rules)
            == (job.honor_labels, job.metric_rules)
            for successor in self._change.successors(scrape)
        )

    def _replacements(self, scrape: Scrape) -> list[Scrape]:
        """Returns new scrapes of the same workload or job, as when a port or a name has changed."""
        keys = (scrape.object, scrape.labels.get("job"))
        return [new for key in keys for new in self._new_scrapes.get(key, ())]

    @cached_property
    def _new_scrapes(self) -> dict[Hashable, list[Scrape]]:
        """The scrapes that have no predecessor, both by their object and by their job."""
        by_key = defaultdict[Hashable, list[Scrape]](list)
        for scrape in self._change.after.scrapes:
            if self._change.predecessor(scrape) is None:
                by_key[scrape.object].append(scrape)
                by_key[scrape.labels.get("job")].append(scrape)
        return by_key

    @cached_property
    def _labels_read(self) -> set[str]:
        """The labels that `metricRelabelings` of the touched scrapes read after the change."""
        touched = self._change.touched.scrapes
        return observed.labels_read(new for old in touched for new in self._change.successors(old))


def _job_selector(scrape: Scrape) -> SeriesSelector | None:
    """Returns a selector for the series of the scrape's job, or None if the job is not known."""
    job, namespace = scrape.labels.get("job"), scrape.labels.get("namespace")
    if not isinstance(job, str):
        return None
    is_narrow = isinstance(namespace, str) and not (
        scrape.job.honor_labels or scrape.job.metric_rules
    )
    narrow = (Matcher("namespace", "=", str(namespace)),) if is_narrow else ()
    return SeriesSelector("", (Matcher("job", "=", job), *narrow))
