"""Why a workload's targets differ: the edits to the objects that lead to them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property

from scrapeplan.checks.monitor import not_selected
from scrapeplan.features.diff import edits
from scrapeplan.features.diff.edits import Edit
from scrapeplan.features.diff.records import Cause, Impact
from scrapeplan.features.diff.retirement import Retirements
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.records import Finding, in_order
from scrapeplan.inventory import (
    conversions,
    kinds,
    ownership,
    scrapers,
    service_entries,
    sharing,
    workloads,
)
from scrapeplan.inventory.resources import Location, Ref, Resource
from scrapeplan.plan import reconciling
from scrapeplan.targets.changes import Effect, TargetChange
from scrapeplan.targets.engine import Outcome
from scrapeplan.targets.operator.rejections import Rejection
from scrapeplan.targets.prometheus.scraping import Target

_TIMING = frozenset({"scrapeInterval", "scrapeTimeout"})


class Explainer:
    def __init__(self, before: Side, after: Side, new_findings: Sequence[Finding]) -> None:
        self._before, self._after = before, after
        self._renamed = conversions.renamed_servers(before.inventory, after.inventory)
        self._retirements = Retirements(before, after)
        self._edits = cache(self._edits_to)
        self._machines = cache(self._machines_behind)
        self._settings = edits.of_settings(before.revision.stack_file, after.revision.stack_file)
        self._specs = {id(side): self._edited_specs(side) for side in (before, after)}
        self._findings = defaultdict[Ref, list[Finding]](list)
        self._new = set(new_findings)
        errors = (each for each in after.analysis.findings if each.severity == "error")
        for each in {*new_findings, *errors}:
            if each.severity != "info":
                self._findings[each.object].append(each)

    def impact(self, changes: Sequence[TargetChange]) -> Impact:
        """Returns one workload's changes of one effect, with their causes and the fix."""
        # Pods that are reached in the same way share their causes.
        routes = {_route(each.target): each for each in changes}
        found = (cause for change in routes.values() for cause in self._of_change(change))
        first, causes = changes[0], tuple(dict.fromkeys(found))
        impact = Impact(first.effect, first.target.object, tuple(changes), causes)
        if first.effect != "lost":
            return impact
        is_retired = self._retirements.include(first.target)
        return self._with_fix(replace(impact, is_unscraped=not is_retired))

    def _with_fix(self, impact: Impact) -> Impact:
        """Returns the impact with the fix of the worst finding on the way to its targets."""
        target = impact.changes[0].target
        refs = {r for e in impact.changes for r in self._route_objects(e.target, self._before)}
        failure = self._after.analysis.obstacles.failure(target)
        if failure and failure.stage == "server" and target.server:
            refs = {target.server}
        found = in_order(each for ref in refs for each in self._findings.get(ref, ()))
        telling = (each for each in found if each.check != reconciling.HELD.id)
        worst = min(
            telling, key=lambda e: (e.severity != "error", not e.location.file), default=None
        )
        if worst is None:
            return impact
        fix = f"{worst.location}: {worst.fix}" if worst.location.file else worst.fix
        if worst.check == not_selected.NOT_SELECTED.id and self._selector_edits(target):
            fix = "Undo this edit, or give those monitors the labels that it now selects."
        elif failure and self._edits_to_any(failure.evidence):
            fix = f"Undo this edit. Or else: {failure.fix}"
        same = (
            e for e in found if e in self._new and e.check in (worst.check, reconciling.HELD.id)
        )
        return replace(impact, fix=fix, findings=tuple(same))

    def _of_change(self, change: TargetChange) -> list[Cause]:
        target, effect = change.target, change.effect
        if change.after and change.has_moved:
            return [self._move(target.object, change.after.object)]
        if effect != "changed" and (decisive := self._decisive(target, effect)):
            return decisive
        side = self._after if effect == "lost" else self._before
        failure = side.analysis.obstacles.failure(target) if effect != "changed" else None
        told = [Cause(failure.message, is_consequence=True)] if failure and effect == "lost" else []
        if failure and (edited := self._edits_to_any(failure.evidence)):
            return edited + told
        return self._on_the_route(change) + told

    def _on_the_route(self, change: TargetChange) -> list[Cause]:
        """Returns the edits to the workload, Service, monitor, spec, server and settings."""
        target, effect = change.target, change.effect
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
        """Returns a cause that is enough by itself, whatever else was edited."""
        successor = self._moved.get((target.object.kind, target.object.name))
        if successor and self._after.inventory.was_deleted(target.object):
            return [self._move(target.object, successor)]
        heirs = conversions.heirs(target.object, self._before.inventory, self._after.inventory)
        if effect == "lost" and heirs:
            edited = edits.between(self._before.inventory.get(target.object), heirs[0])
            return [*(each.cause for each in edited), self._move(target.object, heirs[0].ref)]
        if effect == "lost" and (namespaces := self._after.deleted_namespaces(target)):
            return self._edits_to_any(namespaces)
        for ref in filter(None, (target.object, target.server)):
            if whole := [each.cause for each in self._edits(ref) if not each.path]:
                return whole + [each.cause for each in self._settings if each.path[1] == "sources"]
            was, now = self._versions(ref)
            if was and now and workloads.is_off(was) != workloads.is_off(now):
                way = "to" if effect == "lost" else "up from"
                return [Cause(f"{ref} was scaled {way} 0 replicas", now.locate("spec", "replicas"))]
        outcome = self._outcome(target, effect)
        if outcome and outcome.status == "not-selected":
            verb = "no longer selects" if effect == "lost" else "now selects"
            reasons = (each.cause for each in self._selection_edits(target))
            return [
                *reasons,
                Cause(f"{target.server} {verb} {target.monitor}", is_consequence=True),
            ]
        if outcome and outcome.rejection and effect == "lost":
            return self._of_rejection(target, outcome.monitor, outcome.rejection)
        return []

    def _of_rejection(self, target: Target, monitor: Resource, rejection: Rejection) -> list[Cause]:
        text = f"the operator rejects {target.monitor}: {rejection.reason}"
        if rejection.is_unloadable:
            text = rejection.consequence(str(target.monitor))
        if not self._edits(target.monitor):
            suspects = [rejection.missing_reference or target.server]
            if edited := self._edits_to_any(filter(None, suspects)):
                return [*edited, Cause(text, is_consequence=True)]
        return [Cause(text, monitor.locate(*rejection.path))]

    def _move(self, old: Ref, new: Ref) -> Cause:
        now = self._after.inventory.get(new)
        if now and old.kind != new.kind:
            return Cause(f"{new} takes the place of {old}", now.locate("kind"))
        field = "name" if old.namespace == new.namespace else "namespace"
        location = now.locate("metadata", field) if now else Location()
        if field == "name":
            return Cause(f"{old} was renamed {new.name}", location)
        return Cause(f"{old} moved to the namespace {new.namespace}", location)

    @cached_property
    def _moved(self) -> dict[tuple[str, str], Ref]:
        """Returns the added workloads by kind and name. A deleted namesake has moved there."""
        workloads_now = self._after.inventory.of_kind(*kinds.WORKLOADS)
        added = (each.ref for each in workloads_now if not self._before.inventory.get(each.ref))
        return {(ref.kind, ref.name): ref for ref in added}

    def _edits_to_any(self, refs: Iterable[Ref]) -> list[Cause]:
        return [each.cause for ref in refs for each in self._edits(ref)]

    def _selector_edits(self, target: Target) -> list[Edit]:
        kind = kinds.MONITOR_KINDS.get(target.monitor.kind)
        fields = (kind.selector_field, kind.namespace_selector_field) if kind else ()
        found = self._edits(target.server) if target.server else []
        if target.server and target.server.kind in kinds.OTHER_SERVERS:
            return [each for each in found if not _TIMING.intersection(each.path)]
        return [each for each in found if _is_selector(each) and each.path[1] in fields]

    def _selection_edits(self, target: Target) -> list[Edit]:
        labels = [
            each
            for ref in (target.monitor, Ref("Namespace", "", target.monitor.namespace))
            for each in self._edits(ref)
            if each.path[:2] == ("metadata", "labels")
        ]
        settings = [each for each in self._settings if each.path[1] == "monitorLabels"]
        # A chart's version label changes on every monitor, and is rarely what was selected on.
        return self._selector_edits(target) or (
            settings if settings and self._is_generated(target.monitor) else labels
        )

    def _indirect(self, target: Target, effect: Effect, generated: list[Edit]) -> list[Cause]:
        """Returns a cause where no edit on the route explains it, as when the cluster lags."""
        own = sharing.stands_for(target.monitor, target.service)
        was, now = self._versions(own)
        if was and not now:
            subject = (each for each in self._after.plan.findings if each.object == target.object)
            reason = next((Cause(each.message, each.location) for each in subject), None)
            return [reason or Cause(f"no source asks for {own} any more")]
        needed = (own, target.monitor) if effect == "gained" else (own,)
        if now and (missing := [ref for ref in needed if not self._before.inventory.get(ref)]):
            return [Cause(f"{missing[0]} is missing, and is asked for", now.locate())]
        if generated:
            return [each.cause for each in generated]
        if effect == "lost" and (creators := self._deleted_creators(target)):
            return creators
        verb = {"lost": "no longer reaches", "gained": "now reaches", "changed": "scrapes"}[effect]
        return [Cause(f"{target.monitor} {verb} it", now.locate() if now else Location())]

    def _deleted_creators(self, target: Target) -> list[Cause]:
        """Returns the deleted custom resources that may have made an unlisted job's pods."""
        remaining = {each.ref for each in self._after.inventory.custom}
        outcome = self._before.outcome(target.monitor, target.server)
        return [
            Cause(f"{each.ref} was deleted", each.locate(), is_in_base=True)
            for each in self._before.inventory.custom
            if each.ref not in remaining
            and outcome
            and any(str(each.ref) in e for e in outcome.gaps)
        ]

    def _outcome(self, target: Target, effect: Effect) -> Outcome | None:
        """Returns what becomes of the monitor on the side that lacks the target."""
        side = self._after if effect == "lost" else self._before
        renamed = self._renamed.get(target.server) if target.server and effect == "lost" else None
        return side.outcome(target.monitor, renamed.ref if renamed else target.server)

    def _route_objects(self, target: Target, side: Side) -> Iterator[Ref]:
        yield target.object
        if target.object.kind == "ServiceEntry":
            yield from self._machines(target.object).get(target.host, ())
        if service := target.service:
            yield from (service, service._replace(kind="Endpoints"))[: 1 if target.pod else 2]
        yield target.monitor
        monitor, specs = side.inventory.get(target.monitor), self._specs[id(side)]
        if monitor and specs and ownership.is_generated(monitor):
            places = _endpoint_places(
                monitor, target.service and side.inventory.get(target.service)
            )
            yield from (specs[place] for place in places if place in specs)

    def _machines_behind(self, entry: Ref) -> dict[str, list[Ref]]:
        """Returns the WorkloadEntries that a ServiceEntry selects on either side, by address."""
        machines = defaultdict[str, list[Ref]](list)
        for inventory in (self._before.inventory, self._after.inventory):
            found = inventory.get(entry)
            for each in service_entries.backends(found, inventory).found if found else ():
                machines[each.address] += [each.behind] if each.behind else []
        return machines

    def _edited_specs(self, side: Side) -> dict[Location, Ref]:
        """Returns the edited specs by their endpoints' places, which generated endpoints share."""
        return {
            spec.locate("spec", *path): spec.ref
            for spec in side.inventory.of_kind("Monitor")
            if self._edits(spec.ref)
            for path in (
                *(("endpoints", i) for i in range(len(spec.spec.get("endpoints", ())))),
                *([("probe",)] if "probe" in spec.spec else []),
            )
        }

    def _versions(self, ref: Ref) -> tuple[Resource | None, Resource | None]:
        return self._before.inventory.get(ref), self._after.inventory.get(ref)

    def _edits_to(self, ref: Ref) -> list[Edit]:
        was, now = self._versions(ref)
        if renamed := self._renamed.get(ref):
            moved = Edit(self._move(ref, renamed.ref), ("metadata", "name"))
            return [*edits.between(was, renamed), moved]
        # Endpoints that no longer hold are dropped from a forecast, which is nobody's edit.
        if ref.kind == "Endpoints" and not any(each and each.origin for each in (was, now)):
            return []
        refusals = () if now else self._after.inventory.refusals
        if refused := next((each for each in refusals if each.resource.ref == ref), None):
            text = f"the API server would refuse {ref}: {refused.reason}"
            return [Edit(Cause(text, refused.resource.locate(*refused.path)))]
        return edits.between(was, now)

    def _is_generated(self, ref: Ref) -> bool:
        return any(each and ownership.is_generated(each) for each in self._versions(ref))


def _endpoint_places(monitor: Resource, service: Resource | None) -> list[Location]:
    """Returns where a generated monitor's endpoints were asked for, or else a member's."""
    endpoints = scrapers.monitor_of(monitor).endpoints
    if service and sharing.is_shared(monitor):
        count = max(len(endpoints), len(service.spec.get("ports", ())))
        return [service.locate("spec", "endpoints", i) for i in range(count)]
    return [monitor.locate(*each.path) for each in endpoints]


def _route(target: Target) -> tuple[object, ...]:
    machine = target.host if target.object.kind == "ServiceEntry" else None
    return target.server, target.monitor, target.service, target.port, machine


def _is_selector(edit: Edit) -> bool:
    return bool(edit.path) and str(edit.path[1]).endswith("Selector")
