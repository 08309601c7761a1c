"""Dead selectors: those that can match no series. Only evidence in the input makes one dead."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

from scrapeplan.inventory import kinds
from scrapeplan.inventory.operator import rulers
from scrapeplan.inventory.resources import Labels
from scrapeplan.rules import misspelt_jobs
from scrapeplan.rules.evaluation import Evaluation
from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.misspelt_jobs import Distance, Home, NearMiss
from scrapeplan.rules.promql.expressions import PromqlExpression
from scrapeplan.rules.promql.selectors import NAME, Matcher, SeriesSelector
from scrapeplan.rules.series import exporters, matching, observed
from scrapeplan.rules.series.matching import REPORT_SERIES, Match, Miss
from scrapeplan.rules.series.observed import CountQuery, Series, SeriesOwners
from scrapeplan.rules.series.recording_rules import Follower, Judgement
from scrapeplan.rules.series.scrapes import Scope, Scrape
from scrapeplan.targets.prometheus import relabel

_GATEWAYS = ("pushgateway", "federat")


class DeadSelector(NamedTuple):
    """Why a selector matches nothing."""

    # "elsewhere": only a server that does not load the rule has the job.
    kind: Literal["no-target", "elsewhere", "relabelled", "overridden"]
    metric: str
    matcher: Matcher | None
    # The nearest scrape, or the one that is to blame, and its value of the matcher's label.
    scrape: Scrape | None = None
    found: str = ""
    relabeling: relabel.RelabelRule | None = None


# None means that the input does not tell, and () that the selector has targets.
Answer = tuple[DeadSelector, ...] | None


class DeadSelectorJudge:
    """Decides whether the selectors of rules are dead, and remembers the answers.

    `external_jobs` are scraped outside the input. `today` holds a running Prometheus's series.
    """

    def __init__(
        self,
        evaluation: Evaluation,
        external_jobs: Collection[str] = (),
        today: Series | None = None,
    ) -> None:
        self._evaluation, self._index = evaluation, evaluation.index
        self._external, self._today = external_jobs, today or {}
        self._owners = SeriesOwners(self._index)
        self._answers: dict[tuple[SeriesSelector, Scope, Home], Answer] = {}
        self._followers: dict[
            tuple[Scope, Home], tuple[Follower[DeadSelector], Follower[bool]]
        ] = {}

    def of_rule(self, rule: PromqlRule, scope: Scope) -> Judgement[DeadSelector]:
        """Returns what the rule gives, and which of its selectors are dead and why."""
        return self.of_expression(rule.expression, scope, Home.of(rule.resource))

    def of_expression(
        self, expression: PromqlExpression, scope: Scope, home: Home
    ) -> Judgement[DeadSelector]:
        """As `of_rule`, for any query. `home` is that of the object that needs the answer."""
        return self._followers_for(scope, home)[0].judge(expression)

    def is_unchecked(self, rule: PromqlRule, scope: Scope) -> bool:
        """Returns whether the rule is unparsed, or has a selector that the input cannot judge."""
        follower = self._followers_for(scope, Home.of(rule.resource))[1]
        return not rule.expression.is_read or bool(follower.judge(rule.expression).empty)

    def of_selector(self, selector: SeriesSelector, scope: Scope, home: Home) -> Answer:
        """Returns why the selector is dead. `home` is its rule's namespace and Helm release."""
        key = selector, scope, home
        if key not in self._answers:
            offline = self._judge_offline(selector, scope, home)
            is_asked = selector in self._today
            self._answers[key] = (
                self._judge_by_series(selector, scope, offline) if is_asked else offline
            )
        return self._answers[key]

    def questions(self) -> list[CountQuery]:
        """Returns the queries by which a running Prometheus could confirm or settle the answers."""
        for rule, scope in self._evaluation.loading.loaded:
            self.of_rule(rule, scope)
        unsettled = {key[0] for key, answer in self._answers.items() if answer != ()}
        jobs = {SeriesSelector("up", (selector.job,)) for selector in unsettled if selector.job}
        read = observed.labels_read(self._index.relabelling)
        # A selector with no name could touch every series that the server has.
        return [
            observed.question(selector, read)
            for selector in sorted(unsettled | jobs)
            if selector.names
        ]

    def _followers_for(
        self, scope: Scope, home: Home
    ) -> tuple[Follower[DeadSelector], Follower[bool]]:
        """Returns two followers: the first finds dead selectors, the second unchecked ones."""
        if (scope, home) not in self._followers:
            loading = self._evaluation.loading

            def why_dead(selector: SeriesSelector) -> tuple[DeadSelector, ...]:
                return self.of_selector(selector, scope, home) or ()

            def why_unchecked(selector: SeriesSelector) -> tuple[bool, ...]:
                return (True,) if self.of_selector(selector, scope, home) is None else ()

            def on_sender(which: int, rule: PromqlRule) -> Follower[Any] | None:
                if not loading.is_remote(rule, scope):
                    return None
                return self._followers_for(loading.scopes[rule.resource.ref], home)[which]

            recorders = partial(loading.recorders, scope=scope)
            self._followers[scope, home] = (
                Follower(recorders, why_dead, partial(on_sender, 0)),
                Follower(recorders, why_unchecked, partial(on_sender, 1)),
            )
        return self._followers[scope, home]

    def _judge_offline(self, selector: SeriesSelector, scope: Scope, home: Home) -> Answer:
        """Returns why the selector is dead, going by the input and no running Prometheus."""
        job, exporter = selector.job, exporters.of_metric(selector.metric)
        named = self._index.named_by(selector, scope)
        if exporter:
            # Prefer the scrapes of the exporter that gives this metric, if any of them match.
            candidates = list(named)
            of_exporter = [
                scrape
                for scrape in candidates
                if scrape.exporter == exporter
                and isinstance(matching.by_target_labels(scrape, selector), Match)
            ]
            named = iter(of_exporter or candidates)
        misses = []
        for scrape in named:
            result = matching.match(scrape, selector)
            if isinstance(result, Miss):
                misses.append(result)
            elif result.ties:
                return ()
        is_external = job and any(map(job.accepts, self._external))
        if is_external or selector.metric.startswith("ALERTS"):
            return None
        if any(self._evaluation.idle.tied(selector, scope)):
            return None
        if relabelled := tuple(self._dead_by_relabeling(selector, misses)):
            return relabelled
        misses = [miss for miss in misses if _is_surely_meant(miss.scrape, selector)]
        if any(miss.scrape.write_chain for miss in misses):
            return None  # Senders outside the input may have the same job with other labels.
        if misses:
            return self._judge_label(selector, misses, scope, home)
        return self._judge_job(selector, job, scope, home) if job else None

    def _dead_by_relabeling(
        self, selector: SeriesSelector, misses: Sequence[Miss]
    ) -> Iterator[DeadSelector]:
        """Yields a reason for each scrape that would match, but for a relabeling."""
        for scrape, matcher, _, rule in misses:
            before = matching.by_target_labels(scrape, selector)
            # A name with colons that no rule here records is most likely recorded elsewhere.
            is_scraped = ":" not in selector.metric or (rule and rule.action == "drop")
            if rule and is_scraped and isinstance(before, Match) and before.ties & {"job", NAME}:
                yield DeadSelector("relabelled", selector.metric, matcher, scrape, relabeling=rule)

    def _judge_label(
        self, selector: SeriesSelector, misses: Sequence[Miss], scope: Scope, home: Home
    ) -> Answer:
        """Judges a selector whose job exists, while another of its matchers fits no target."""
        miss = max(misses, key=lambda candidate: _matchers_passed(candidate, selector))
        scrape, matcher, value, rule = miss
        if rule or matcher is None or ":" in selector.metric or not matcher.is_specific:
            return None
        text = value if isinstance(value, str) else f"{scrape.object.name}-..."
        if matcher.label in exporters.own_labels(selector.metric):
            return (DeadSelector("overridden", selector.metric, matcher, scrape, text),)
        # Only a Prometheus in the input shows that nothing adds the label later.
        is_open = scrape.server is None or scrape.server.kind not in kinds.SERVERS
        if (not value and is_open) or (matcher.label != "pod" and text != value):
            return None
        is_near = bool(value) and any(
            misspelt_jobs.is_near(choice, text) for choice in matcher.choices or ()
        )
        if not (
            is_near or self._sees_every_series(scope) or home.namespace == scrape.object.namespace
        ):
            return None
        is_own = selector.metric not in REPORT_SERIES and not is_near
        return (
            DeadSelector(
                "overridden" if is_own else "no-target", selector.metric, matcher, scrape, text
            ),
        )

    def _judge_job(
        self, selector: SeriesSelector, job: Matcher, scope: Scope, home: Home
    ) -> Answer:
        """Judges a selector whose job no target in the scope has."""
        if any(self._evaluation.idle.named_by(selector, scope)):
            return None
        metric, is_report = selector.metric, selector.metric in REPORT_SERIES
        open_ended = [scrape for scrape in self._index.open_ended if scrape.is_in(scope)]
        others = [
            match.scrape for match in matching.matches(open_ended, SeriesSelector(metric, (job,)))
        ]
        if self._has_unseen_jobs(scope) or any(_may_have_job(other, job) for other in others):
            return None
        if scrape := next(self._index.named_by(selector, None), None):
            is_sure = _is_surely_meant(scrape, selector) and not self._receives_series(scope)
            return (DeadSelector("elsewhere", metric, job, scrape),) if is_sure else None
        exporter = exporters.of_metric(metric)
        for near in self._jobs.near(job, scope):
            if near.scrape.write_chain:
                continue  # Senders outside the input may have the wanted job.
            is_likely = near.distance == Distance.CLOSE or self._comes_with_rule(near, home)
            if exporter and exporter == near.scrape.exporter and near.distance < Distance.LAST_WORD:
                is_likely = True
            elif exporter and exporter.own_labels:
                continue
            # Under honorLabels the scrape's series may have any job. That is unlikely if its
            # monitor and the rule come from one Helm release.
            if is_likely and (
                is_report or near.scrape not in others or self._is_in_same_release(near, home)
            ):
                return (DeadSelector("no-target", metric, job, near.scrape, near.job),)
        return (
            (DeadSelector("no-target", metric, job),)
            if not others and self._sees_every_series(scope)
            else None
        )

    def _judge_by_series(self, selector: SeriesSelector, scope: Scope, offline: Answer) -> Answer:
        """Confirms or corrects the offline answer by the series that Prometheus has today."""
        groups, job = self._today[selector], selector.job
        if not groups:
            if not job or offline is not None or scope is None:
                return offline
            is_job_absent = self._today.get(SeriesSelector("up", (job,))) == ()
            if not is_job_absent or any(map(job.accepts, self._external)):
                return offline
            indexes = self._index, self._evaluation.idle
            is_coming = any(any(index.named_by(selector, scope)) for index in indexes)
            return None if is_coming else (DeadSelector("no-target", selector.metric, job),)
        dead = []
        for group in groups:
            results = [
                observed.match(owner, selector, group, owner) for owner in self._owners.of(group)
            ]
            if not results and offline and _is_renamed(group.labels, offline[0].scrape):
                return offline
            for result in results:
                if isinstance(result, Match):
                    return ()
                if result.rule:
                    dead.append(
                        DeadSelector(
                            "relabelled",
                            selector.metric,
                            result.matcher,
                            result.scrape,
                            "",
                            result.rule,
                        )
                    )
            if not results:
                return ()
        return tuple(dict.fromkeys(dead)) or offline

    def _sees_every_series(self, scope: Scope) -> bool:
        """Returns whether the whole cluster was read, and no server gets series from elsewhere."""
        inventory = self._evaluation.inventory
        needed = {*kinds.MONITORS, "Pod", "Service"}
        is_read = inventory.scope is None and inventory.listed >= needed
        return scope is not None and is_read and not self._receives_series(scope)

    def _receives_series(self, scope: Scope) -> bool:
        """Returns whether a server in the scope may get series from outside the input."""
        return any(ruler.has_other_series for ruler in self._rulers if ruler.ref in (scope or ()))

    def _has_unseen_jobs(self, scope: Scope) -> bool:
        """Returns whether a server has `additionalScrapeConfigs` that were not given."""
        unpredicted = self._evaluation.prediction.unpredicted
        servers = (*kinds.SERVERS, *kinds.OTHER_SERVERS)
        return any(
            ref.kind in servers and (scope is None or ref in scope) for ref, _ in unpredicted
        )

    def _comes_with_rule(self, near: NearMiss, home: Home) -> bool:
        """Returns whether the job comes with the rule, and no rule asks for it by its real name."""
        if near.distance == Distance.LAST_WORD:
            is_beside = self._is_in_same_release(near, home)
        else:
            is_beside = home.namespace in (
                near.scrape.object.namespace,
                near.scrape.monitor.namespace,
            )
        return is_beside and not any(matcher.accepts(near.job) for matcher in self._job_matchers)

    def _is_in_same_release(self, near: NearMiss, home: Home) -> bool:
        """Returns whether the job's monitor is in the rule's Helm release."""
        monitor = self._evaluation.inventory.get(near.scrape.monitor)
        return bool(home.release and monitor and Home.of(monitor).release == home.release)

    @cached_property
    def _job_matchers(self) -> set[Matcher]:
        """Every matcher by which a rule names a job."""
        uses = (use for rule in self._evaluation.loading.rules for use in rule.expression.uses)
        return {job for use in uses if (job := use.selector.job)}

    @cached_property
    def _rulers(self) -> list[rulers.Ruler]:
        return rulers.in_inventory(self._evaluation.inventory)

    @cached_property
    def _jobs(self) -> misspelt_jobs.JobNames:
        return misspelt_jobs.JobNames(self._index, self._evaluation.inventory)


def _is_surely_meant(scrape: Scrape, selector: SeriesSelector) -> bool:
    """Returns whether the selector means this scrape for sure: by its job, or by its exporter."""
    value, job = scrape.labels.get("job"), selector.job
    if job:
        return isinstance(value, str) and job.accepts(value)
    return scrape.exporter is not None and scrape.exporter == exporters.of_metric(selector.metric)


def _matchers_passed(miss: Miss, selector: SeriesSelector) -> int:
    """Returns how many of the selector's matchers come before the one that failed."""
    return selector.matchers.index(miss.matcher) if miss.matcher else len(selector.matchers)


def _may_have_job(scrape: Scrape, job: Matcher) -> bool:
    """Returns whether a scrape whose series may have any job is likely to have the wanted one."""
    names = f"{scrape.monitor.name} {scrape.object.name} {scrape.job.path}"
    if isinstance(scrape.labels.get("job"), str):
        return any(gateway in names for gateway in _GATEWAYS) or not scrape.job.honor_labels
    return any(misspelt_jobs.is_near(wanted, scrape.monitor.name) for wanted in job.choices or ())


def _is_renamed(labels: Labels, nearest: Scrape | None) -> bool:
    """Returns whether today's series are those of the nearest scrape, under its former job."""
    shared = ("namespace", "service")
    return nearest is not None and all(
        labels.get(name) == nearest.labels.get(name, 0) for name in shared
    )
