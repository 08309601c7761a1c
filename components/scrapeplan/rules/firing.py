"""Queries whose series exist, and that still give no result, or a wrong one.

A range may hold too few samples, a sample may go stale before the next one, Prometheus 3 may store
a bucket under another number, and a shard sees only its own targets.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cache, cached_property
from itertools import islice
from operator import attrgetter
from typing import Literal, NamedTuple

from scrapeplan.inventory import kinds, scrapers
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator import server_flags
from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.parsing import durations
from scrapeplan.rules.loading.groups import PromqlRule
from scrapeplan.rules.loading.selection import Loading
from scrapeplan.rules.promql.expressions import (
    LabelFlow,
    PromqlExpression,
    Result,
    SelectorUse,
    Window,
)
from scrapeplan.rules.promql.selectors import NAME, SeriesSelector
from scrapeplan.rules.series import exporters, number_labels, recording_rules
from scrapeplan.rules.series.exporters import Exporter
from scrapeplan.rules.series.index import ScrapeIndex
from scrapeplan.rules.series.matching import Match
from scrapeplan.rules.series.number_labels import Misspelling
from scrapeplan.rules.series.scrapes import Scope, Scrape
from scrapeplan.targets.prometheus import versions

DEFAULT_LOOKBACK_MS = 300_000
# A longer chain of recording rules is not followed.
_MAX_DEPTH = 20
# `anchored` and `smoothed` let a range use samples from outside it.
_EXTENDED_RANGES = "promql-extended-range-selectors"
_NO_LABELS = LabelFlow(only=frozenset())


class Certainty(IntEnum):
    """How surely a fault makes its query fail."""

    # The input does not tell whether the selector reads the fault's sources.
    POSSIBLY = 1
    # The query fails at times, or for some of its series.
    PARTLY = 2
    ALWAYS = 3


class FiringFault(NamedTuple):
    """Why one selector of a query does not give what its author expects."""

    # "range": too few samples in the range. "lookback": an instant selector finds none.
    # "number": Prometheus 3 stores another `le` or `quantile`. "shards": the series are split.
    kind: Literal["range", "lookback", "number", "shards"]
    certainty: Certainty
    selector: SeriesSelector
    window: Window
    # The scrapes or recording rules that give the series. Empty for the range of a subquery.
    sources: Sequence[Scrape] | Sequence[PromqlRule]
    # The shortest time between two samples of a source, and the window's range or the lookback.
    interval_ms: int = 0
    span_ms: int = 0
    # What the query gives while the selector has no data.
    result: Result = "empty"
    # The recording rules between the query and the selector, the outermost first.
    recorders: tuple[PromqlRule, ...] = ()

    @property
    def present_ms(self) -> int:
        """For how long in each interval the selector has data."""
        return self.present_at(self.interval_ms)

    def present_at(self, interval_ms: int) -> int:
        """Returns for how long in each such interval the selector would have data."""
        return max(0, self.span_ms - (self.window.samples_needed - 1) * interval_ms)

    def at_most(self, certainty: Certainty) -> "FiringFault":
        """Returns the fault with no more than this certainty."""
        return self._replace(certainty=min(self.certainty, certainty))

    @property
    def is_lasting(self) -> bool:
        """Whether the selector lacks data all the time, and not only between two samples."""
        return self.kind != "shards" and not self.present_ms


class Evaluator(NamedTuple):
    """How a query is evaluated. Of several servers, the most lenient settings count."""

    scope: Scope
    namespace: str
    lookback_ms: int = DEFAULT_LOOKBACK_MS
    # 0 if it is not known.
    interval_ms: int = 0
    # An alert's `for`.
    pending_ms: int = 0
    shards: int = 1
    # The server's `evaluationInterval`, which a subquery without a step takes. 0 if not known.
    subquery_step_ms: int = 0


class FiringJudge:
    """Finds the faults of queries, going by the scrapes and loaded rules of one input."""

    def __init__(self, loading: Loading, index: ScrapeIndex, inventory: Inventory) -> None:
        self._loading, self._index, self._inventory = loading, index, inventory
        self.all_of_rule = cache(self._all_of_rule)
        self._evaluator_of = cache(self._evaluator_of_object)
        self._slower_than = cache(self._scrapes_slower_than)
        self._recorded: dict[tuple[SeriesSelector, Scope, bool], list[FiringFault]] = {}
        self._depth = 0

    @cached_property
    def longest_lookback_ms(self) -> int:
        """The lookback for a query whose server is not known."""
        servers = self._inventory.of_kind("Prometheus")
        return max(map(_lookback_ms, servers), default=DEFAULT_LOOKBACK_MS)

    @cached_property
    def releases(self) -> dict[Ref | None, versions.Version]:
        """The release of Prometheus that each server runs."""
        servers = self._inventory.of_kind(*kinds.SERVERS)
        return {server.ref: versions.parsed(server_flags.release(server)) for server in servers}

    def of_rule(self, rule: PromqlRule) -> list[FiringFault]:
        """Returns the gravest fault of each kind that a loaded rule has."""
        return gravest(self.all_of_rule(rule))

    def _all_of_rule(self, rule: PromqlRule) -> list[FiringFault]:
        """Returns every fault of a loaded rule."""
        faults = self.of_query(rule.expression, self.evaluator(rule))
        # Recording each shard's part is right where a querier adds the parts up.
        return [fault for fault in faults if rule.kind == "alert" or fault.kind != "shards"]

    def evaluator(self, rule: PromqlRule) -> Evaluator:
        """Returns how the servers that load the rule evaluate it."""
        server = self._evaluator_of(rule.resource.ref)
        interval_ms = durations.milliseconds_or_zero(rule.interval) or server.interval_ms
        return server._replace(
            interval_ms=interval_ms, pending_ms=durations.milliseconds_or_zero(rule.pending)
        )

    def of_query(self, expression: PromqlExpression, evaluator: Evaluator) -> list[FiringFault]:
        """Returns the faults of all the query's selectors."""
        uses = expression.uses
        by_use = [
            list(self._of_use(use, window, evaluator))
            for use, window in zip(uses, expression.windows, strict=True)
        ]
        if not any(by_use) or any(flag == _EXTENDED_RANGES for _, flag in expression.features):
            return []
        is_empty = [
            any(fault.is_lasting and fault.certainty is Certainty.ALWAYS for fault in own)
            for own in by_use
        ]
        sound = {use.selector.metric for use, own in zip(uses, by_use, strict=True) if not own}
        faults = []
        for position, (use, own) in enumerate(zip(uses, by_use, strict=True)):
            result = expression.result([empty or i == position for i, empty in enumerate(is_empty)])
            # As in `x{le="1"} or x{le="1.0"}`, another selector stands in for this one.
            if result == "data" and use.selector.metric in sound:
                continue
            for fault in own:
                faults.append(self._in_query(fault._replace(result=result), use, evaluator))
        return list(filter(None, faults))

    def _in_query(
        self, fault: FiringFault, use: SelectorUse, evaluator: Evaluator
    ) -> FiringFault | None:
        """Returns a selector's fault with the certainty that it has for its query, or None."""
        if fault.recorders or fault.is_lasting:
            cap = Certainty.PARTLY if fault.result == "data" else Certainty.ALWAYS
            return fault.at_most(cap)
        is_per_target = _keeps_targets_apart(use.flow, fault.sources)
        if fault.kind == "shards":
            is_split = not is_per_target and self._are_several(fault.sources)
            return fault if is_split or fault.result == "absent" else None
        gap_ms, step_ms = fault.interval_ms - fault.present_ms, evaluator.interval_ms
        if fault.result == "absent" and evaluator.pending_ms >= gap_ms:
            return None
        # Each gap holds an evaluation, which starts `for` again before it has run out.
        is_reset = 0 < step_ms <= gap_ms and (
            math.ceil(evaluator.pending_ms / step_ms) * step_ms >= fault.present_ms
        )
        # Targets are scraped at different moments, so an aggregate of them may have no gap.
        if is_reset and is_per_target and fault.result == "empty" and evaluator.scope is not None:
            return fault
        return fault.at_most(Certainty.PARTLY)

    def _of_use(
        self, use: SelectorUse, window: Window, evaluator: Evaluator
    ) -> Iterator[FiringFault]:
        """Yields the faults of one selector. Each kind is first ruled out by a cheap test."""
        selector, scope = use.selector, evaluator.scope
        # An inner subquery runs on round times, at which Prometheus 2 finds one sample more.
        for subquery, step_ms in window.subqueries[:1]:
            step_ms = step_ms or evaluator.subquery_step_ms
            yield from _too_few_samples(
                selector, subquery, evaluator, (), step_ms, Certainty.ALWAYS
            )
        if self._loading.records(selector.metric) and (
            recorders := self._loading.recorders(selector, scope)
        ):
            is_combined = not (use.flow.keeps("instance") or use.flow.keeps("pod"))
            yield from self._of_recorders(selector, recorders, scope, is_combined)
            intervals = [self.evaluator(rule).interval_ms for rule in recorders]
            yield from _too_few_samples(
                selector, window, evaluator, recorders, min(intervals), Certainty.ALWAYS
            )
            return
        yield from self._of_intervals(selector, window, evaluator)
        if misspelt := number_labels.misspelling(selector):
            yield from self._of_number(selector, window, scope, misspelt)
        if evaluator.shards > 1:
            yield from self._of_shards(selector, window, evaluator)

    def _of_recorders(
        self,
        selector: SeriesSelector,
        recorders: Sequence[PromqlRule],
        scope: Scope,
        is_combined: bool,
    ) -> list[FiringFault]:
        """Returns the faults that recording rules hand on: no series at all, or a shard's part.

        `is_combined` says that the reader merges the series of several targets.
        """
        key = selector, scope, is_combined
        if key in self._recorded or self._depth >= _MAX_DEPTH:
            return self._recorded.get(key, [])
        # Stored first, so that a rule which reads its own result ends the recursion.
        self._recorded[key] = []
        self._depth += 1
        faults, has_data = list[FiringFault](), False
        for rule in recorders:
            is_remote = self._loading.is_remote(rule, scope)
            inputs = recording_rules.inputs_of(rule, selector, is_remote)
            flows = (_NO_LABELS if is_combined else use.flow for use in rule.expression.uses)
            uses = map(SelectorUse, inputs, flows)
            narrowed = rule.expression._replace(uses=tuple(uses))
            own = gravest(self.of_query(narrowed, self.evaluator(rule)))
            empty = [
                fault
                for fault in own
                if fault.certainty is Certainty.ALWAYS and fault.result == "empty"
            ]
            has_data |= not empty
            split = [fault for fault in own if fault.kind == "shards" and scope and not is_remote]
            faults += (
                fault._replace(recorders=(rule, *fault.recorders)) for fault in (*empty, *split)
            )
        self._depth -= 1
        cap = Certainty.PARTLY if has_data else Certainty.ALWAYS
        self._recorded[key] = [fault.at_most(cap) for fault in faults]
        return self._recorded[key]

    def _of_intervals(
        self, selector: SeriesSelector, window: Window, evaluator: Evaluator
    ) -> Iterator[FiringFault]:
        """Yields the fault of a selector whose targets are scraped too seldom for its window."""
        limit_ms = (window.range_ms or evaluator.lookback_ms) // window.samples_needed
        slow, scope = self._slower_than(limit_ms), evaluator.scope
        if not slow.scrapes or (
            selector.job and not slow.open_ended and not any(slow.named_by(selector, scope))
        ):
            return
        if matches := self._index.best(selector, scope):
            scrapes, certainty = _faulty_scrapes(
                matches, selector, lambda s: s.interval_ms > limit_ms
            )
        else:
            scrapes, certainty = (
                self._possible_slow_scrapes(selector, window, evaluator, slow),
                Certainty.POSSIBLY,
            )
        if scrapes:
            if not all(map(self._has_known_interval, scrapes)):
                certainty = Certainty.POSSIBLY
            shortest = min(scrape.interval_ms for scrape in scrapes)
            yield from _too_few_samples(selector, window, evaluator, scrapes, shortest, certainty)

    def _possible_slow_scrapes(
        self, selector: SeriesSelector, window: Window, evaluator: Evaluator, slow: ScrapeIndex
    ) -> list[Scrape]:
        """Returns the slow scrapes that may give the series of a selector which names no target.

        Short ranges are common. So a rule in a team's namespace is compared only with the scrapes
        in that namespace, and with those of workloads that are named after its metric.
        """

        def is_near(scrape: Scrape) -> bool:
            namespaces = scrape.monitor.namespace, scrape.object.namespace
            return evaluator.namespace in namespaces or _is_named_after(selector, scrape)

        if exporter := exporters.of_metric(selector.metric):
            # The exporter may run under a name that does not give it away.
            wanted = exporter if exporter in self._exporters else None
            candidates = slow.open_ended if selector.job else slow.scrapes
            alike = (s for s in candidates if s.exporter == wanted and s.is_in(evaluator.scope))
            return list(alike if wanted else filter(is_near, alike))
        scrapes = _possible_scrapes(slow, selector, evaluator.scope)
        is_of_any_team = (
            evaluator.namespace not in self._team_namespaces
            and _first_word(selector) not in self._words_of_names
        )
        if selector.job or not window.range_ms or is_of_any_team:
            return list(scrapes)
        return list(filter(is_near, scrapes))

    @cached_property
    def _exporters(self) -> set[Exporter | None]:
        return {scrape.exporter for scrape in self._index.scrapes}

    @cached_property
    def _team_namespaces(self) -> set[str]:
        """The namespaces that have scraped objects, and no server."""
        servers = {server.ref.namespace for server in self._inventory.of_kind(*kinds.RULERS)}
        return {scrape.object.namespace for scrape in self._index.scrapes} - servers

    @cached_property
    def _words_of_names(self) -> set[str]:
        return {word for scrape in self._index.scrapes for word in scrape.object.name.split("-")}

    def _of_number(
        self, selector: SeriesSelector, window: Window, scope: Scope, misspelt: Misspelling
    ) -> Iterator[FiringFault]:
        """Yields the fault of a selector that asks Prometheus 3 for `le="1"` or its like."""

        def rewrites(scrape: Scrape) -> bool:
            release = self.releases.get(scrape.server)
            written = (rule.target_label for rule in scrape.relabelings)
            is_kept = misspelt.matcher.label not in written
            return release is not None and release >= versions.THREE and is_kept

        if matches := self._index.best(selector, scope):
            scrapes, certainty = _faulty_scrapes(matches, selector, rewrites)
        else:
            candidates = list(_possible_scrapes(self._index, selector, scope))
            scrapes = list(filter(rewrites, candidates))
            # If the servers rewrite all that they hold, it does not matter which target it is.
            is_closed = scope and scope.isdisjoint(self._loading.writes.open_servers)
            is_all = is_closed and not selector.job and len(scrapes) == len(candidates)
            certainty = Certainty.PARTLY if is_all else Certainty.POSSIBLY
        is_version_assumed = any(self.releases[s.server] == versions.CURRENT for s in scrapes)
        if is_version_assumed or not misspelt.is_whole:
            certainty = min(certainty, Certainty.PARTLY)
        if scrapes:
            yield FiringFault("number", certainty, selector, window, scrapes)

    def _of_shards(
        self, selector: SeriesSelector, window: Window, evaluator: Evaluator
    ) -> Iterator[FiringFault]:
        """Yields a fault for a selector whose targets are not all on every shard."""

        def is_split(scrape: Scrape) -> bool:
            return not scrape.target or len(scrape.target.shards) < evaluator.shards

        if matches := self._index.best(selector, evaluator.scope):
            scrapes, certainty = _faulty_scrapes(matches, selector, is_split)
        else:
            candidates = filter(is_split, _possible_scrapes(self._index, selector, evaluator.scope))
            scrapes, certainty = list(islice(candidates, 2)), Certainty.POSSIBLY
        if scrapes:
            yield FiringFault("shards", min(certainty, Certainty.PARTLY), selector, window, scrapes)

    def _evaluator_of_object(self, ref: Ref) -> Evaluator:
        """Returns the settings of the servers that load a PrometheusRule."""
        scope = self._loading.scopes[ref]
        loaders = [outcome.server for outcome in self._loading.outcomes[ref] if outcome.is_loaded]
        known = list(filter(None, loaders))
        if len(known) < len(loaders):
            return Evaluator(scope, ref.namespace)
        lookback = max(_lookback_ms(ruler.resource) for ruler in known)
        interval = max(durations.milliseconds_or_zero(ruler.evaluation_interval) for ruler in known)
        shards = min(ruler.resource.spec.get("shards", 1) for ruler in known) if scope else 1
        step = interval if scope else 0
        return Evaluator(
            scope, ref.namespace, lookback, interval, shards=shards, subquery_step_ms=step
        )

    def _scrapes_slower_than(self, interval_ms: int) -> ScrapeIndex:
        scrapes = self._index.scrapes
        return ScrapeIndex([scrape for scrape in scrapes if scrape.interval_ms > interval_ms])

    def _has_known_interval(self, scrape: Scrape) -> bool:
        """Returns False for another scraper's, and for the default of a server not in the input."""
        if scrape.server:
            return scrape.server.kind in kinds.SERVERS
        monitor = self._inventory.get(scrape.monitor)
        endpoints = scrapers.monitor_of(monitor).endpoints if monitor else ()
        return any(endpoint.interval for endpoint in endpoints if endpoint.pool == scrape.job.name)

    def _are_several(self, sources: Sequence[Scrape | PromqlRule]) -> bool:
        """Returns whether the sources may stand for more than one target."""
        source = sources[0]
        if len(sources) > 1 or not isinstance(source, Scrape) or not source.target:
            return True
        workload = None if source.target.url else self._inventory.get(source.object)
        return workload is not None and (
            workload.ref.kind == "DaemonSet" or workload.spec.get("replicas", 1) > 1
        )


def gravest(faults: Iterable[FiringFault]) -> list[FiringFault]:
    """Returns the gravest fault of each kind, and of equal ones the first."""
    by_kind: dict[str, FiringFault] = {}
    for fault in sorted(faults, key=attrgetter("certainty", "is_lasting"), reverse=True):
        by_kind.setdefault(fault.kind, fault)
    return list(by_kind.values())


def _too_few_samples(
    selector: SeriesSelector,
    window: Window,
    evaluator: Evaluator,
    sources: Sequence[Scrape] | Sequence[PromqlRule],
    interval_ms: int,
    certainty: Certainty,
) -> Iterator[FiringFault]:
    """Yields a fault if samples at this interval leave the window without those that it needs."""
    span_ms = window.range_ms or evaluator.lookback_ms
    if span_ms >= window.samples_needed * interval_ms:
        return
    kind: Literal["range", "lookback"] = "range" if window.range_ms else "lookback"
    fault = FiringFault(kind, certainty, selector, window, sources, interval_ms, span_ms)
    present_ms = fault.present_ms
    for subquery, step_ms in window.subqueries if present_ms else ():
        # A subquery bridges the gaps if it is longer than one, and cannot step over the data.
        step_ms = step_ms or evaluator.subquery_step_ms
        if step_ms <= present_ms and subquery.range_ms >= interval_ms - present_ms + step_ms:
            return
    if window.gives_zero or (present_ms and window.subqueries):
        certainty = min(certainty, Certainty.PARTLY)
    yield fault._replace(certainty=certainty)


def _keeps_targets_apart(flow: LabelFlow, sources: Sequence[Scrape | PromqlRule]) -> bool:
    """Returns whether each result of the query comes from one target."""
    have_pods = all("pod" in source.labels for source in sources)
    return flow.keeps("instance") or (flow.keeps("pod") and have_pods)


def _faulty_scrapes(
    matches: Sequence[Match], selector: SeriesSelector, is_faulty: Callable[[Scrape], bool]
) -> tuple[list[Scrape], Certainty]:
    """Returns the faulty ones among a selector's scrapes, and whether all its series are theirs."""
    faulty = [match.scrape for match in matches if is_faulty(match.scrape)]
    # Many exporters give a `namespace` or a `service` that names other pods than their own.
    if not all(
        match.ties & {"job", NAME} or _is_named_after(selector, match.scrape) for match in matches
    ):
        return faulty, Certainty.POSSIBLY
    if len(faulty) == len(matches):
        return faulty, Certainty.ALWAYS
    # Of a job with two endpoints, either may give the metric.
    sound_jobs = {m.scrape.labels.get("job") for m in matches if not is_faulty(m.scrape)}
    of_whole_jobs = [scrape for scrape in faulty if scrape.labels.get("job") not in sound_jobs]
    return (of_whole_jobs, Certainty.PARTLY) if of_whole_jobs else (faulty, Certainty.POSSIBLY)


def _possible_scrapes(
    index: ScrapeIndex, selector: SeriesSelector, scope: Scope
) -> Iterator[Scrape]:
    """Yields the scrapes that may give the series of a selector which names none of them."""
    metric = selector.metric
    if ":" in metric or metric.startswith("ALERTS") or exporters.of_metric(metric):
        return iter(())
    candidates = index.open_ended if selector.job else index.scrapes
    return (scrape for scrape in candidates if scrape.is_in(scope))


def _is_named_after(selector: SeriesSelector, scrape: Scrape) -> bool:
    """Returns whether the metric's first word is one of the scraped object's name."""
    return _first_word(selector) in scrape.object.name.split("-")


def _first_word(selector: SeriesSelector) -> str:
    return selector.metric.partition("_")[0]


def _lookback_ms(server: Resource) -> int:
    return durations.milliseconds_or_zero(server_flags.lookback(server)) or DEFAULT_LOOKBACK_MS
