"""Why a workload's targets differ: the edits to the objects that lead to them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from scrapeplan.features.diff import edits
from scrapeplan.features.diff.edits import Edit
from scrapeplan.features.diff.records import Cause
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.catalog import plan_checks
from scrapeplan.findings.records import Finding, in_order
from scrapeplan.inventory import kinds, monitors, ownership, service_entries
from scrapeplan.inventory.resources import Location, Ref, Resource
from scrapeplan.targets.changes import Effect, TargetChange
from scrapeplan.targets.engine import Outcome
from scrapeplan.targets.prometheus.scraping import Target

# Settings that no target depends on.
_BYSTANDERS = ("checks", "clusterUid", "deletionGuard", "owner", "release")


class Explainer:
    def __init__(self, before: Side, after: Side, new_findings: Sequence[Finding]) -> None:
        self._before, self._after = before, after
        self._edits = cache(self._edits_to)
        self._machines = cache(self._machines_behind)
        stack_files = (before.revision.stack_file, after.revision.stack_file)
        self._settings = [
            each
            for each in edits.between(*stack_files, view=lambda file: file.body)
            if each.path and each.path[1] not in _BYSTANDERS
        ]
        self._specs = {id(side): self._edited_specs(side) for side in (before, after)}
        self._findings = defaultdict[Ref, list[Finding]](list)
        errors = (each for each in after.analysis.findings if each.severity == "error")
        for each in {*new_findings, *errors}:
            if each.severity != "info" and each.check != plan_checks.HELD.id:
                self._findings[each.object].append(each)

    def causes(self, changes: Sequence[TargetChange]) -> tuple[Cause, ...]:
        # Pods that are reached in the same way share their causes.
        routes = {_route(each.target): each for each in changes}
        found = (cause for change in routes.values() for cause in self._of_change(change))
        return tuple(dict.fromkeys(found))

    def fix(self, changes: Sequence[TargetChange]) -> str | None:
        """That of the worst finding on the way to a lost target."""
        refs = {ref for each in changes for ref in self._route_objects(each.target, self._before)}
        found = in_order(each for ref in refs for each in self._findings.get(ref, ()))
        for finding in sorted(found, key=lambda e: (e.severity != "error", not e.location.file)):
            return f"{finding.location}: {finding.fix}" if finding.location.file else finding.fix
        return None

    def _of_change(self, change: TargetChange) -> list[Cause]:
        target, effect = change.target, change.effect
        if effect != "changed" and (decisive := self._decisive(target, effect)):
            return decisive
        sides = ((change.before, self._before), (change.after, self._after))
        refs = [ref for each, side in sides if each for ref in self._route_objects(each, side)]
        written, generated = list[Edit](), list[Edit]()
        for ref in dict.fromkeys(refs):
            found = [e for e in self._edits(ref) if not e.ports or target.port in e.ports]
            (generated if self._is_generated(ref) else written).extend(found)
        server = self._edits(target.server) if target.server else []
        wider = [each for each in server if not _is_selector(each)]
        wider = [*(self._settings if generated else ()), *wider]
        found = [*written, *wider] if effect == "changed" else written or wider
        return [each.cause for each in found] or self._indirect(target, effect, generated)

    def _decisive(self, target: Target, effect: Effect) -> list[Cause]:
        """A cause that is enough by itself, whatever else was edited."""
        for ref in filter(None, (target.object, target.server)):
            if whole := [each.cause for each in self._edits(ref) if not each.path]:
                return whole + [each.cause for each in self._settings if each.path[1] == "sources"]
        was, now = self._versions(target.object)
        if was and now and (was.spec.get("replicas") == 0) != (now.spec.get("replicas") == 0):
            way = "to" if effect == "lost" else "up from"
            return [Cause(f"it was scaled {way} 0 replicas", now.locate("spec", "replicas"))]
        outcome = self._outcome(target, effect)
        if outcome and outcome.status == "not-selected":
            verb = "no longer selects" if effect == "lost" else "now selects"
            reasons = (each.cause for each in self._selection_edits(target))
            return [*reasons, Cause(f"{target.server} {verb} {target.monitor}")]
        if outcome and outcome.rejection and effect == "lost":
            text = f"the operator rejects {target.monitor}: {outcome.rejection.reason}"
            return [Cause(text, outcome.monitor.locate(*outcome.rejection.path))]
        return []

    def _selection_edits(self, target: Target) -> list[Edit]:
        assert target.server is not None
        kind = kinds.MONITOR_KINDS[target.monitor.kind]
        labels = [
            each
            for ref in (target.monitor, Ref("Namespace", "", target.monitor.namespace))
            for each in self._edits(ref)
            if each.path[:2] == ("metadata", "labels")
        ]
        selectors = [
            each
            for each in self._edits(target.server)
            if _is_selector(each)
            and each.path[1] in (kind.selector_field, kind.namespace_selector_field)
        ]
        settings = [each for each in self._settings if each.path[1] == "monitorLabels"]
        return [
            *selectors,
            *(settings if settings and self._is_generated(target.monitor) else labels),
        ]

    def _indirect(self, target: Target, effect: Effect, generated: list[Edit]) -> list[Cause]:
        """No edit to a source explains it: the cluster is behind them, or a check intervened."""
        was, now = self._versions(target.monitor)
        if was and not now:
            subject = (each for each in self._after.plan.findings if each.object == target.object)
            reason = next((Cause(each.message, each.location) for each in subject), None)
            return [reason or Cause(f"no source asks for {target.monitor} any more")]
        if now and not was:
            return [Cause(f"{target.monitor} is missing, and is asked for", now.locate())]
        if generated:
            return [each.cause for each in generated]
        if (outcome := self._outcome(target, effect)) and outcome.gaps and effect == "lost":
            return [Cause(f"it can no longer be predicted: {outcome.gaps[0]}")]
        verb = {"lost": "no longer reaches", "gained": "now reaches", "changed": "scrapes"}[effect]
        return [Cause(f"{target.monitor} {verb} it", now.locate() if now else Location())]

    def _outcome(self, target: Target, effect: Effect) -> Outcome | None:
        """What becomes of the monitor on the side that lacks the target."""
        side = self._after if effect == "lost" else self._before
        outcomes = side.analysis.prediction.outcomes_of(target.monitor)
        return next(
            (e for e in outcomes if (e.server.ref if e.server else None) == target.server), None
        )

    def _route_objects(self, target: Target, side: Side) -> Iterator[Ref]:
        yield target.object
        if target.object.kind == "ServiceEntry":
            yield from self._machines(target.object).get(target.host, ())
        if service := target.service:
            yield from (service, service._replace(kind="Endpoints"))[: 1 if target.pod else 2]
        yield target.monitor
        monitor, specs = side.analysis.inventory.get(target.monitor), self._specs[id(side)]
        if monitor and specs and ownership.owner_of(monitor):
            places = (monitor.locate(*each.path) for each in monitors.of(monitor).endpoints)
            yield from (specs[place] for place in places if place in specs)

    def _machines_behind(self, entry: Ref) -> dict[str, list[Ref]]:
        """The WorkloadEntries that a ServiceEntry selects on either side, by their addresses."""
        machines = defaultdict[str, list[Ref]](list)
        for inventory in (self._before.analysis.inventory, self._after.analysis.inventory):
            found = inventory.get(entry)
            for each in service_entries.backends(found, inventory).found if found else ():
                machines[each.address] += [each.behind] if each.behind else []
        return machines

    def _edited_specs(self, side: Side) -> dict[Location, Ref]:
        """A generated endpoint is located at the endpoint of the spec that asked for it."""
        return {
            spec.locate("spec", "endpoints", i): spec.ref
            for spec in side.analysis.inventory.of_kind("Monitor")
            if self._edits(spec.ref)
            for i in range(len(spec.spec.get("endpoints", ())))
        }

    def _versions(self, ref: Ref) -> tuple[Resource | None, Resource | None]:
        return self._before.analysis.inventory.get(ref), self._after.analysis.inventory.get(ref)

    def _edits_to(self, ref: Ref) -> list[Edit]:
        was, now = self._versions(ref)
        # Endpoints that no longer hold are dropped from a forecast, which is nobody's edit.
        if ref.kind == "Endpoints" and not any(each and each.origin for each in (was, now)):
            return []
        return edits.between(was, now)

    def _is_generated(self, ref: Ref) -> bool:
        return any(each and ownership.owner_of(each) for each in self._versions(ref))


def _route(target: Target) -> tuple[object, ...]:
    machine = target.host if target.object.kind == "ServiceEntry" else None
    return target.server, target.monitor, target.service, target.port, machine


def _is_selector(edit: Edit) -> bool:
    return bool(edit.path) and str(edit.path[1]).endswith("Selector")
