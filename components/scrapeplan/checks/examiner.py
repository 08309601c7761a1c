"""Finds the checks, runs them, and sorts what they yield into findings and obstacles."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, get_args

from scrapeplan.checks import discovery, faults, members, skipped
from scrapeplan.checks.faults import Fault, Route, Stage
from scrapeplan.checks.interface import AnyChecker, CheckContext, Checker, Result, WholeInput
from scrapeplan.checks.obstacles import JobKey, Obstacles
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings.records import Finding
from scrapeplan.inventory.resources import Ref
from scrapeplan.targets.engine import MonitorOutcome, Prediction


class Examination(NamedTuple):
    """What the checks found, before any finding is silenced."""

    findings: list[Finding]
    not_checked: tuple[NotChecked, ...]
    obstacles: Obstacles


def examine(
    prediction: Prediction,
    whole: WholeInput | None = None,
    only: Callable[[AnyChecker], bool] = lambda _: True,
) -> Examination:
    """Runs the checks that `only` picks: on each monitor and route, and then on `whole`."""
    context, collector = CheckContext(prediction), _ResultCollector()
    on_monitors, on_routes, on_whole = (
        list(filter(only, _checkers(subject_type)))
        for subject_type in (MonitorOutcome, Route, WholeInput)
    )
    if on_monitors or on_routes:
        for outcome in members.split_all(prediction.outcomes, context.inventory):
            collector.add(
                _run(on_monitors, outcome, context), members.reported_object(outcome.monitor)
            )
            for route in faults.routes(outcome):
                collector.add_route(_run(on_routes, route, context), route)
    assumptions = [
        *skipped.selection(prediction),
        *skipped.unlisted_scraper_kinds(context.inventory),
    ]
    not_checked = skipped.merged([*assumptions, *collector.not_checked])
    findings = collector.findings
    if whole:
        findings = [finding for finding in findings if not whole.follows_from_plan(finding)]
        whole = replace(whole, working_routes=collector.working_routes)
        for checker in on_whole:
            results = _run([checker], whole, context)
            reported = collector.add_whole(results)
            # The plan's findings are about generated monitors, as are those of these checks.
            if checker.runs_in_up:
                reported = [finding for finding in reported if not whole.follows_from_plan(finding)]
            findings += reported
            not_checked += skipped.merged(r for r in results if isinstance(r, NotChecked))
    return Examination(findings, not_checked, collector.obstacles())


class Examiner:
    """Runs the same checks as `examine` on one monitor or route at a time, for `explain`."""

    def __init__(self, prediction: Prediction) -> None:
        self._context = CheckContext(prediction)
        self.inventory = self._context.inventory

    def of_monitor(self, outcome: MonitorOutcome) -> Fault | None:
        """Returns the fault that keeps a monitor, or an endpoint, out of the configuration."""
        results = _run(_checkers(MonitorOutcome), outcome, self._context)
        return next((result for result in results if isinstance(result, Fault)), None)

    def of_route(self, route: Route) -> list[Fault | NotChecked]:
        """Returns what keeps an endpoint's targets from being scraped, and what went unchecked."""
        results = _run(_checkers(Route), route, self._context)
        return [result for result in results if not isinstance(result, Finding)]


@cache
def _checkers(subject_type: type) -> list[AnyChecker]:
    """Returns the checks on one type of subject, by stage. Those without a stage come last."""
    stages = [*get_args(Stage), None]
    declared: list[AnyChecker] = discovery.declared_in("checks", Checker)
    matching = [checker for checker in declared if checker.subject_type is subject_type]
    return sorted(matching, key=lambda checker: stages.index(checker.stage))


def _run(checkers: Iterable[AnyChecker], subject: object, context: CheckContext) -> list[Result]:
    return [result for checker in checkers for result in checker.run(subject, context)]


class _ResultCollector:
    """Turns the results of checks into findings, and files faults and doubts by scrape job."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.not_checked: list[NotChecked] = []
        self.working_routes: list[Route] = []
        self._faults = defaultdict[JobKey, list[tuple[Ref, Fault]]](list)
        self._doubts = defaultdict[JobKey, list[NotChecked]](list)
        self._stopped_servers: dict[Ref, Fault] = {}
        self._unproved: list[Fault] = []

    def add(self, results: Iterable[Result], about: Ref) -> None:
        """Records the results for one monitor. Its faults become findings on `about`."""
        for result in results:
            if isinstance(result, NotChecked):
                self.not_checked.append(result)
            elif isinstance(result, Fault):
                self.findings += result.findings(about)
            else:
                self.findings.append(result)

    def add_route(self, results: Sequence[Result], route: Route) -> None:
        """Records the results for one route, and whether the route works."""
        self.add(results, route.about)
        job, has_fault = (route.pool.server, route.pool.job.name), False
        for result in results:
            if isinstance(result, Fault):
                self._faults[job].append((route.about, result))
                has_fault = True
            elif isinstance(result, NotChecked) and (result.is_about_the_job or result.evidence):
                self._doubts[job].append(result)
        if route.pool.targets and not has_fault:
            self.working_routes.append(route)

    def add_whole(self, results: Iterable[Result]) -> list[Finding]:
        """Records the faults of a check on the whole input, and returns all of its findings."""
        findings = []
        for result in results:
            if isinstance(result, Finding):
                findings.append(result)
            elif isinstance(result, Fault):
                assert result.about, "a fault of the whole input must name its object"
                findings += result.findings(result.about)
                if result.is_unproved:
                    self._unproved.append(result)
                    continue
                if result.stage == "server":
                    self._stopped_servers[result.about] = result
                for job in {(target.server, target.pool) for target in result.failing}:
                    self._faults[job].append((result.about, result))
        return findings

    def obstacles(self) -> Obstacles:
        return Obstacles(
            dict(self._faults), dict(self._doubts), self._stopped_servers, self._unproved
        )
