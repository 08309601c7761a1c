"""Runs the checks on monitors: each root cause once, on the monitor."""

from collections import defaultdict
from typing import NamedTuple

from scrapeplan.checks import faults, members, skipped
from scrapeplan.checks.faults import Fault, Route
from scrapeplan.checks.istio import strict_mtls
from scrapeplan.checks.monitor import limits, missing_label, no_targets, not_selected, rejected
from scrapeplan.checks.monitor.no_match import Selectables
from scrapeplan.checks.obstacles import JobKey, Obstacles
from scrapeplan.checks.scrape import dual_stack, duplicates
from scrapeplan.checks.scrape.network_policy import Network
from scrapeplan.checks.scrape.rbac import Rbac
from scrapeplan.checks.skipped import NotChecked
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory.resources import Ref
from scrapeplan.targets.engine import Outcome, Prediction

TOO_LARGE = Check("monitor/too-large", "warning")


class Examination(NamedTuple):
    findings: list[Finding]
    not_checked: tuple[NotChecked, ...]
    obstacles: Obstacles


class Examiner:
    """Holds the indexes that the checks share."""

    def __init__(self, prediction: Prediction) -> None:
        self._prediction, self.inventory = prediction, prediction.cluster.inventory
        self._selectables = Selectables(self.inventory)
        self._rbac = Rbac(self.inventory)
        self._network = Network(prediction.cluster)

    def of_monitor(self, outcome: Outcome) -> Fault | None:
        """Returns the fault that keeps a monitor or endpoint out, unless another server has it."""
        if outcome.rejection:
            what = "an endpoint" if outcome.pools else "the monitor"
            return rejected.rejected(outcome.monitor, outcome.rejection, outcome.server, what)
        if excess := outcome.excess:
            message = f"its targets are not predicted: {excess.reason}"
            location = outcome.monitor.locate(*excess.path)
            return Fault("monitor", TOO_LARGE, message, excess.fix, location)
        if outcome.status != "not-selected":
            return no_targets.without_endpoints(outcome.monitor)
        outcomes = self._prediction.outcomes_of(outcome.monitor.ref)
        if any(each.status != "not-selected" for each in outcomes):
            return None
        servers = [each.server for each in outcomes if each.server]
        return not_selected.not_selected(outcome.monitor, servers, self.inventory)

    def of_route(self, route: Route) -> list[Fault | NotChecked]:
        """Returns what keeps an endpoint's targets from being scraped, and what went unchecked."""
        found = [
            self._rbac.of(route),
            self._rbac.of_token(route),
            no_targets.cause(route, self._selectables),
        ]
        if route.pool.targets:
            found += [
                limits.over_target_limit(route, self.inventory),
                limits.over_label_limit(route),
                self._network.of(route),
            ]
        return [each for each in found if each]

    def of_discovery(self, route: Route) -> Fault | None:
        """Returns a fault that slows discovery down and loses no target."""
        return self._rbac.unwatched(route)


def examine(prediction: Prediction) -> Examination:
    """Returns the findings on every monitor, and the checks that the input did not allow."""
    examiner, inventory = Examiner(prediction), prediction.cluster.inventory
    findings: list[Finding] = []
    omitted = [*skipped.selection(prediction), *skipped.unanswered(inventory)]
    working = []
    blocking = defaultdict[JobKey, list[tuple[Ref, Fault]]](list)
    doubts = defaultdict[JobKey, list[NotChecked]](list)
    for outcome in (part for e in prediction.outcomes for part in members.split(e, inventory)):
        found: list[Fault | NotChecked | None] = [examiner.of_monitor(outcome)]
        for route in faults.routes(outcome):
            obstacles = [*examiner.of_route(route), *skipped.unseen_references(route, inventory)]
            found += [*obstacles, examiner.of_discovery(route)]
            for each in obstacles:
                job = (route.pool.server, route.pool.job.name)
                if isinstance(each, Fault):
                    blocking[job].append((members.about(outcome.monitor), each))
                elif each.is_about_the_job or each.evidence:
                    doubts[job].append(each)
            if route.pool.targets and not any(isinstance(each, Fault) for each in obstacles):
                working.append(route)
                found += [missing_label.refused(route), dual_stack.fault(route, prediction.cluster)]
                found += () if outcome.gaps else missing_label.missing_labels(route)
        omitted += [each for each in found if isinstance(each, NotChecked)]
        for fault in (each for each in found if isinstance(each, Fault)):
            findings += fault.findings(members.about(outcome.monitor))
    for about, fault in strict_mtls.faults(prediction):
        findings += fault.findings(about)
        for job in {(each.server, each.pool) for each in fault.failing}:
            blocking[job].append((about, fault))
    servers = not_selected.scaled_to_zero((*prediction.servers, *prediction.other_servers))
    findings += (each for ref, fault in servers.items() for each in fault.findings(ref))
    return Examination(
        [*findings, *duplicates.findings(working)],
        skipped.merged(omitted),
        Obstacles(dict(blocking), dict(doubts), servers),
    )
