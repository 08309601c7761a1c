"""Selectors that can match no series. One counts as dead only on evidence in the input."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, partial
from typing import Literal, NamedTuple

from scrapeplan.inventory import kinds, rulers
from scrapeplan.inventory.resources import Labels
from scrapeplan.rules import exporters, matching, near_misses, series
from scrapeplan.rules.evaluation import Evaluation
from scrapeplan.rules.following import Follower, Judgement
from scrapeplan.rules.groups import Rule
from scrapeplan.rules.matching import REPORT_SERIES, Match, Miss
from scrapeplan.rules.near_misses import Distance, Home, NearMiss
from scrapeplan.rules.scrapes import Scope, Scrape
from scrapeplan.rules.selectors import NAME, Matcher, Selector
from scrapeplan.rules.series import Owners, Question, Series
from scrapeplan.targets.prometheus import relabel

_GATEWAYS = ("pushgateway", "federat")


class Dead(NamedTuple):
    """Why a selector matches nothing."""

    # "elsewhere": only a server that does not load the rule has the job.
    kind: Literal["no-target", "elsewhere", "relabelled", "overridden"]
    metric: str
    matcher: Matcher | None
    # The nearest scrape, or the one that is to blame, and its value of the matcher's label.
    scrape: Scrape | None = None
    found: str = ""
    relabeling: relabel.Rule | None = None


# None means that the input does not tell, and () that the selector has targets.
Answer = tuple[Dead, ...] | None


class Judge:
    def __init__(
        self,
        evaluation: Evaluation,
        external_jobs: Collection[str] = (),
        today: Series | None = None,
    ) -> None:
        self._evaluation, self._index = evaluation, evaluation.index
        self._external, self._today = external_jobs, today or {}
        self._owners = Owners(self._index)
        self._answers: dict[tuple[Selector, Scope, Home], Answer] = {}
        self._followers: dict[tuple[Scope, Home], tuple[Follower[Dead], Follower[bool]]] = {}

    def of_rule(self, rule: Rule, scope: Scope) -> Judgement[Dead]:
        return self._following(scope, Home.of(rule.resource))[0].judge(rule.expression)

    def is_unchecked(self, rule: Rule, scope: Scope) -> bool:
        """Returns whether it has a selector of which the input tells nothing."""
        follower = self._following(scope, Home.of(rule.resource))[1]
        return not rule.expression.is_read or bool(follower.judge(rule.expression).empty)

    def of_selector(self, selector: Selector, scope: Scope, home: Home) -> Answer:
        """Returns why the selector is dead. `home` is that of the rule that has it."""
        key = selector, scope, home
        if key not in self._answers:
            offline = self._offline(selector, scope, home)
            is_asked = selector in self._today
            self._answers[key] = self._by_today(selector, scope, offline) if is_asked else offline
        return self._answers[key]

    def questions(self) -> list[Question]:
        """Returns what a running Prometheus could add to the answers."""
        for rule, scope in self._evaluation.loading.loaded:
            self.of_rule(rule, scope)
        open_ = {key[0] for key, answer in self._answers.items() if answer != ()}
        jobs = {Selector("up", (each.job,)) for each in open_ if each.job}
        read = series.labels_read(self._index.relabelling)
        # A selector with no name could touch every series that the server has.
        return [series.question(each, read) for each in sorted(open_ | jobs) if each.names]

    def _following(self, scope: Scope, home: Home) -> tuple[Follower[Dead], Follower[bool]]:
        if (scope, home) not in self._followers:
            recorders = partial(self._evaluation.loading.recorders, scope=scope)
            self._followers[scope, home] = (
                Follower(recorders, lambda s: self.of_selector(s, scope, home) or ()),
                Follower(recorders, lambda s: (True,) * (self.of_selector(s, scope, home) is None)),
            )
        return self._followers[scope, home]

    def _offline(self, selector: Selector, scope: Scope, home: Home) -> Answer:
        job, exporter = selector.job, exporters.of_metric(selector.metric)
        named = self._index.named_by(selector, scope)
        if exporter:
            every = list(named)
            own = (matching.by_target_labels(e, selector) for e in every if e.exporter == exporter)
            named = iter([e.scrape for e in own if isinstance(e, Match)] or every)
        misses = []
        for scrape in named:
            found = matching.match(scrape, selector)
            if isinstance(found, Miss):
                misses.append(found)
            elif found.ties:
                return ()
        is_external = job and any(map(job.accepts, self._external))
        if is_external or selector.metric.startswith("ALERTS"):
            return None
        if any(self._evaluation.idle.tied(selector, scope)):
            return None
        if relabelled := tuple(self._relabelled(selector, misses)):
            return relabelled
        misses = [each for each in misses if _is_named(each.scrape, selector)]
        if misses:
            return self._of_label(selector, misses, scope, home)
        return self._of_job(selector, job, scope, home) if job else None

    def _relabelled(self, selector: Selector, misses: Sequence[Miss]) -> Iterator[Dead]:
        for scrape, matcher, _, rule in misses:
            before = matching.by_target_labels(scrape, selector)
            # A name with colons that no rule here records is most likely recorded elsewhere.
            is_scraped = ":" not in selector.metric or (rule and rule.action == "drop")
            if rule and is_scraped and isinstance(before, Match) and before.ties & {"job", NAME}:
                yield Dead("relabelled", selector.metric, matcher, scrape, relabeling=rule)

    def _of_label(
        self, selector: Selector, misses: Sequence[Miss], scope: Scope, home: Home
    ) -> Answer:
        """The job exists, and another matcher fits none of its targets."""
        miss = max(misses, key=lambda each: _progress(each, selector))
        scrape, matcher, found, rule = miss
        if rule or matcher is None or ":" in selector.metric or not matcher.is_specific:
            return None
        text = found if isinstance(found, str) else f"{scrape.object.name}-..."
        if matcher.label in exporters.own_labels(selector.metric):
            return (Dead("overridden", selector.metric, matcher, scrape, text),)
        # Only a Prometheus in the input shows that nothing adds the label later.
        is_open = scrape.server is None or scrape.server.kind not in kinds.SERVERS
        if (not found and is_open) or (matcher.label != "pod" and text != found):
            return None
        is_near = bool(found) and any(near_misses.is_near(e, text) for e in matcher.choices or ())
        if not (is_near or self._is_whole(scope) or home.namespace == scrape.object.namespace):
            return None
        is_own = selector.metric not in REPORT_SERIES and not is_near
        return (
            Dead("overridden" if is_own else "no-target", selector.metric, matcher, scrape, text),
        )

    def _of_job(self, selector: Selector, job: Matcher, scope: Scope, home: Home) -> Answer:
        if any(self._evaluation.idle.named_by(selector, scope)):
            return None
        metric, is_report = selector.metric, selector.metric in REPORT_SERIES
        open_ended = [each for each in self._index.open_ended if each.is_in(scope)]
        others = [each.scrape for each in matching.matches(open_ended, Selector(metric, (job,)))]
        if self._has_unseen_jobs(scope) or any(_may_bring(each, job) for each in others):
            return None
        if scrape := next(self._index.named_by(selector, None), None):
            is_sure = _is_named(scrape, selector) and not self._may_receive(scrape, scope)
            return (Dead("elsewhere", metric, job, scrape),) if is_sure else None
        exporter = exporters.of_metric(metric)
        for near in self._jobs.near(job, scope):
            is_likely = near.distance == Distance.CLOSE or self._is_beside(near, home)
            if exporter and exporter == near.scrape.exporter and near.distance < Distance.LAST_WORD:
                is_likely = True
            elif exporter and exporter.own_labels:
                continue
            # Under honorLabels its series may bring any job, unless one chart holds both.
            if is_likely and (is_report or near.scrape not in others or self._is_in(near, home)):
                return (Dead("no-target", metric, job, near.scrape, near.job),)
        return (Dead("no-target", metric, job),) if not others and self._is_whole(scope) else None

    def _by_today(self, selector: Selector, scope: Scope, offline: Answer) -> Answer:
        groups, job = self._today[selector], selector.job
        if not groups:
            is_unknown = job and offline is None and self._today.get(Selector("up", (job,))) == ()
            if not (job and is_unknown and scope is not None) or any(
                map(job.accepts, self._external)
            ):
                return offline
            indexes = self._index, self._evaluation.idle
            is_coming = any(any(each.named_by(selector, scope)) for each in indexes)
            return None if is_coming else (Dead("no-target", selector.metric, job),)
        dead = []
        for group in groups:
            found = [series.match(each, selector, group, each) for each in self._owners.of(group)]
            if not found and offline and _is_renamed(group.labels, offline[0].scrape):
                return offline
            for each in found:
                if isinstance(each, Match):
                    return ()
                if each.rule:
                    dead.append(
                        Dead(
                            "relabelled", selector.metric, each.matcher, each.scrape, "", each.rule
                        )
                    )
            if not found:
                return ()
        return tuple(dict.fromkeys(dead)) or offline

    def _is_whole(self, scope: Scope) -> bool:
        """Returns whether a cluster was read whole, and its servers have only what they scrape."""
        inventory = self._evaluation.inventory
        is_read = inventory.scope is None and inventory.listed >= {
            *kinds.MONITORS,
            "Pod",
            "Service",
        }
        if scope is None or not is_read:
            return False
        return not any(e.has_other_series for e in self._rulers if e.ref in scope)

    def _may_receive(self, scrape: Scrape, scope: Scope) -> bool:
        """Returns whether another scraper may push these series to a server in the scope."""
        is_pushed = scrape.server is not None and scrape.server.kind not in kinds.SERVERS
        return is_pushed and any(e.has_other_series for e in self._rulers if e.ref in (scope or ()))

    def _has_unseen_jobs(self, scope: Scope) -> bool:
        """Returns whether a server has `additionalScrapeConfigs` that were not given."""
        unpredicted = self._evaluation.prediction.unpredicted
        servers = (*kinds.SERVERS, *kinds.OTHER_SERVERS)
        return any(
            ref.kind in servers and (scope is None or ref in scope) for ref, _ in unpredicted
        )

    def _is_beside(self, near: NearMiss, home: Home) -> bool:
        """Returns whether the job comes with the rule, and no rule asks for it by its real name."""
        if near.distance == Distance.LAST_WORD:
            is_beside = self._is_in(near, home)
        else:
            is_beside = home.namespace in (
                near.scrape.object.namespace,
                near.scrape.monitor.namespace,
            )
        return is_beside and not any(each.accepts(near.job) for each in self._job_matchers)

    def _is_in(self, near: NearMiss, home: Home) -> bool:
        """Returns whether the job's monitor is in the rule's Helm release."""
        monitor = self._evaluation.inventory.get(near.scrape.monitor)
        return bool(home.release and monitor and Home.of(monitor).release == home.release)

    @cached_property
    def _job_matchers(self) -> set[Matcher]:
        uses = (use for rule in self._evaluation.loading.rules for use in rule.expression.uses)
        return {job for use in uses if (job := use.selector.job)}

    @cached_property
    def _rulers(self) -> list[rulers.Ruler]:
        return rulers.in_inventory(self._evaluation.inventory)

    @cached_property
    def _jobs(self) -> near_misses.Jobs:
        return near_misses.Jobs(self._index, self._evaluation.inventory)


def _is_named(scrape: Scrape, selector: Selector) -> bool:
    """Returns whether the selector means this scrape for sure: by its job, or by its exporter."""
    value, job = scrape.labels.get("job"), selector.job
    if job:
        return isinstance(value, str) and job.accepts(value)
    return scrape.exporter is not None and scrape.exporter == exporters.of_metric(selector.metric)


def _progress(miss: Miss, selector: Selector) -> int:
    return selector.matchers.index(miss.matcher) if miss.matcher else len(selector.matchers)


def _may_bring(scrape: Scrape, job: Matcher) -> bool:
    """Returns whether a scrape whose jobs are not known is likely to have this one."""
    names = f"{scrape.monitor.name} {scrape.object.name} {scrape.job.path}"
    if isinstance(scrape.labels.get("job"), str):
        return any(each in names for each in _GATEWAYS) or not scrape.job.honor_labels
    return any(near_misses.is_near(each, scrape.monitor.name) for each in job.choices or ())


def _is_renamed(labels: Labels, nearest: Scrape | None) -> bool:
    """Returns whether today's series are those of the nearest scrape, under its former job."""
    shared = ("namespace", "service")
    return nearest is not None and all(labels.get(e) == nearest.labels.get(e, 0) for e in shared)
