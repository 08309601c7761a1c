"""Finds the edits that explain why a workload's targets were lost, gained or changed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property

from scrapeplan.checks.monitor import not_selected
from scrapeplan.features.diff import edits, flag_edits
from scrapeplan.features.diff.edits import ObjectEdit
from scrapeplan.features.diff.records import Cause, Impact
from scrapeplan.features.diff.retirement import Retirements
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.records import Finding, in_order
from scrapeplan.inventory import certificates, kinds, ownership, scrapers, sharing
from scrapeplan.inventory.istio import service_entries
from scrapeplan.inventory.kubernetes import replacements as kubernetes_replacements
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.operated import fields
from scrapeplan.inventory.resources import Location, Ref, Resource
from scrapeplan.pipeline import workload_monitors
from scrapeplan.plan.reconcile import reconciling
from scrapeplan.targets.changes import Effect, TargetChange
from scrapeplan.targets.engine import MonitorOutcome
from scrapeplan.targets.operator.rejections import Rejection
from scrapeplan.targets.prometheus.scraping import Target

_TIMING = frozenset({"scrapeInterval", "scrapeTimeout"})


class Explainer:
    """Gives changed targets their causes and, if they are lost, a fix.

    A target's route is the objects that lead to it: workload, Service, monitor and Monitor spec.
    """

    def __init__(self, before: Side, after: Side, new_findings: Sequence[Finding]) -> None:
        self._before, self._after = before, after
        self._renamed_servers = kubernetes_replacements.renamed_servers(
            before.inventory, after.inventory
        )
        self._retirements = Retirements(before, after)
        self._edits = cache(self._edits_to)
        self._workload_entries = cache(self._workload_entries_of)
        self._setting_edits = edits.of_settings(
            before.revision.stack_file, after.revision.stack_file
        )
        self._specs = {id(side): self._edited_specs(side) for side in (before, after)}
        self._findings = defaultdict[Ref, list[Finding]](list)
        self._new_findings = set(new_findings)
        errors = (finding for finding in after.analysis.findings if finding.severity == "error")
        for finding in {*new_findings, *errors}:
            if finding.severity != "info":
                self._findings[finding.object].append(finding)

    def impact(self, changes: Sequence[TargetChange]) -> Impact:
        """Returns one workload's changes of one effect, with their causes and the fix."""
        # Pods that are reached in the same way share their causes.
        routes = {_route(change.target): change for change in changes}
        all_causes = (cause for change in routes.values() for cause in self._causes_of(change))
        first, causes = changes[0], tuple(dict.fromkeys(all_causes))
        impact = Impact(first.effect, first.target.object, tuple(changes), causes)
        if first.effect != "lost":
            return impact
        is_retired = self._retirements.include(first.target)
        return self._with_fix(replace(impact, is_unscraped=not is_retired))

    def _with_fix(self, impact: Impact) -> Impact:
        """Returns the impact with the fix of the worst finding on the route to its targets."""
        target = impact.changes[0].target
        refs = {
            ref
            for change in impact.changes
            for ref in self._route_objects(change.target, self._before)
        }
        failure = self._after.analysis.obstacles.failure(target)
        if failure and failure.stage == "server" and target.server:
            refs = {target.server}
        findings = in_order(finding for ref in refs for finding in self._findings.get(ref, ()))
        worst = min(
            (finding for finding in findings if finding.check != reconciling.HELD.id),
            key=lambda finding: (finding.severity != "error", not finding.location.file),
            default=None,
        )
        if worst is None:
            return impact
        fix = f"{worst.location}: {worst.fix}" if worst.location.file else worst.fix
        if worst.check == not_selected.NOT_SELECTED.id and self._server_selector_edits(target):
            fix = "Undo this edit, or give those monitors the labels that it now selects."
        elif failure and (failure.is_unproved or self._causes_in(failure.evidence)):
            fix = f"Undo this edit. Or else: {failure.fix}"
        elif target.object in self._before.analysis.prediction.cluster.operated_by_ref:
            # The finding's fix may be an edit to a pod or a Service that only the operator writes.
            fix = f"Undo this edit. Or else: {fix}"
        repeating = (
            finding
            for finding in findings
            if finding in self._new_findings and finding.check in (worst.check, reconciling.HELD.id)
        )
        return replace(impact, fix=fix, findings=tuple(repeating))

    def _causes_of(self, change: TargetChange) -> list[Cause]:
        target, effect = change.target, change.effect
        if change.after and change.has_moved:
            return [self._move_cause(target.object, change.after.object)]
        if effect != "changed" and (sufficient := self._sufficient_causes(target, effect)):
            return sufficient
        side = self._after if effect == "lost" else self._before
        failure = side.analysis.obstacles.failure(target) if effect != "changed" else None
        consequences = []
        if failure and effect == "lost":
            consequences.append(Cause(failure.message, is_consequence=True))
        if failure and (edited := self._causes_in(failure.evidence)):
            return edited + consequences
        old, new = self._versions(target.object)
        is_contradicted = failure and failure.is_unproved
        if is_contradicted and old and new and (flags := [*flag_edits.between(old, new)]):
            return flags + consequences
        return self._causes_on_route(change) + consequences

    def _causes_on_route(self, change: TargetChange) -> list[Cause]:
        """Returns the edits to the workload, Service, monitor, spec, server and settings."""
        target, effect = change.target, change.effect
        refs: list[Ref] = []
        for version, side in ((change.before, self._before), (change.after, self._after)):
            if version:
                refs += self._route_objects(version, side)
        written, generated = list[ObjectEdit](), list[ObjectEdit]()
        for ref in dict.fromkeys(refs):
            on_port = [
                edit for edit in self._edits(ref) if not edit.ports or target.port in edit.ports
            ]
            (generated if self._is_generated(ref) else written).extend(on_port)
        # Edits to the settings and the server affect many targets, so the route's come first.
        general = list(self._setting_edits) if generated else []
        if target.server:
            general += [edit for edit in self._edits(target.server) if not _edits_a_selector(edit)]
        relevant = [*written, *general] if effect == "changed" else (written or general)
        return [edit.cause for edit in relevant] or self._indirect_causes(target, effect, generated)

    def _sufficient_causes(self, target: Target, effect: Effect) -> list[Cause]:
        """Returns causes that explain a lost or gained target, whatever else was edited."""
        successor = self._added_workloads.get((target.object.kind, target.object.name))
        if successor and self._after.inventory.was_deleted(target.object):
            return [self._move_cause(target.object, successor)]
        replacements = kubernetes_replacements.successors(
            target.object, self._before.inventory, self._after.inventory
        )
        if effect == "lost" and replacements:
            edited = edits.between(self._before.inventory.get(target.object), replacements[0])
            return [
                *(edit.cause for edit in edited),
                self._move_cause(target.object, replacements[0].ref),
            ]
        if effect == "lost" and (namespaces := self._after.deleted_namespaces(target)):
            return self._causes_in(namespaces)
        for ref in filter(None, (target.object, target.server)):
            if added_or_deleted := [edit.cause for edit in self._edits(ref) if not edit.path]:
                return added_or_deleted + [
                    edit.cause for edit in self._setting_edits if edit.path[1] == "sources"
                ]
            old, new = self._versions(ref)
            if old and new and workloads.is_scaled_to_zero(old) != workloads.is_scaled_to_zero(new):
                direction = "to" if effect == "lost" else "up from"
                return [
                    Cause(
                        f"{ref} was scaled {direction} 0 replicas", new.locate("spec", "replicas")
                    )
                ]
        outcome = self._outcome(target, effect)
        if outcome and outcome.status == "not-selected":
            verb = "no longer selects" if effect == "lost" else "now selects"
            reasons = (edit.cause for edit in self._selection_edits(target))
            return [
                *reasons,
                Cause(f"{target.server} {verb} {target.monitor}", is_consequence=True),
            ]
        if outcome and outcome.rejection and effect == "lost":
            return self._rejection_causes(target, outcome.monitor, outcome.rejection)
        return []

    def _rejection_causes(
        self, target: Target, monitor: Resource, rejection: Rejection
    ) -> list[Cause]:
        """Returns the rejection of a monitor, after the edit elsewhere that led to it, if any."""
        text = f"the operator rejects {target.monitor}: {rejection.reason}"
        if rejection.is_unloadable:
            text = rejection.consequence(str(target.monitor))
        if not self._edits(target.monitor):
            suspects = [rejection.missing_reference or target.server]
            if edited := self._causes_in(filter(None, suspects)):
                return [*edited, Cause(text, is_consequence=True)]
        return [Cause(text, monitor.locate(*rejection.path))]

    def _move_cause(self, old: Ref, new: Ref) -> Cause:
        """Describes an object's change of kind, name or namespace."""
        moved = self._after.inventory.get(new)
        if moved and old.kind != new.kind:
            return Cause(f"{new} takes the place of {old}", moved.locate("kind"))
        field = "name" if old.namespace == new.namespace else "namespace"
        location = moved.locate("metadata", field) if moved else Location()
        if field == "name":
            return Cause(f"{old} was renamed {new.name}", location)
        return Cause(f"{old} moved to the namespace {new.namespace}", location)

    @cached_property
    def _added_workloads(self) -> dict[tuple[str, str], Ref]:
        """By kind and name, to recognize a deleted workload that moved to another namespace."""
        current = self._after.inventory.of_kind(*kinds.WORKLOADS)
        added = (
            workload.ref for workload in current if not self._before.inventory.get(workload.ref)
        )
        return {(ref.kind, ref.name): ref for ref in added}

    def _causes_in(self, refs: Iterable[Ref]) -> list[Cause]:
        """Returns every edit to these objects as a cause."""
        return [edit.cause for ref in refs for edit in self._edits(ref)]

    def _server_selector_edits(self, target: Target) -> list[ObjectEdit]:
        """Returns the edits to the server that may change whether it selects the monitor."""
        kind = kinds.MONITOR_KINDS.get(target.monitor.kind)
        fields = (kind.selector_field, kind.namespace_selector_field) if kind else ()
        server_edits = self._edits(target.server) if target.server else []
        if target.server and target.server.kind in kinds.OTHER_SERVERS:
            return [edit for edit in server_edits if not _TIMING.intersection(edit.path)]
        return [edit for edit in server_edits if _edits_a_selector(edit) and edit.path[1] in fields]

    def _selection_edits(self, target: Target) -> list[ObjectEdit]:
        """Returns the selector, setting or label edits that changed the monitor's selection."""
        labels = [
            edit
            for ref in (target.monitor, Ref("Namespace", "", target.monitor.namespace))
            for edit in self._edits(ref)
            if edit.path[:2] == ("metadata", "labels")
        ]
        settings = [edit for edit in self._setting_edits if edit.path[1] == "monitorLabels"]
        # A chart's version label changes on every monitor, and is rarely what was selected on.
        return self._server_selector_edits(target) or (
            settings if settings and self._is_generated(target.monitor) else labels
        )

    def _indirect_causes(
        self, target: Target, effect: Effect, generated: list[ObjectEdit]
    ) -> list[Cause]:
        """Returns a cause where no edit on the route explains it, as when the cluster lags."""
        own = sharing.finding_object(target.monitor, target.service)
        old, new = self._versions(own)
        if old and not new and not workload_monitors.is_from_component(old):
            for finding in self._after.plan.findings:
                if finding.object == target.object:
                    return [Cause(finding.message, finding.location)]
            return [Cause(f"no source asks for {own} any more")]
        needed = (own, target.monitor) if effect == "gained" else (own,)
        if new and (missing := [ref for ref in needed if not self._before.inventory.get(ref)]):
            return [Cause(f"{missing[0]} is missing, and is asked for", new.locate())]
        if generated:
            return [edit.cause for edit in generated]
        if effect == "lost" and (creators := self._deleted_creators(target)):
            return creators
        verb = {"lost": "no longer reaches", "gained": "now reaches", "changed": "scrapes"}[effect]
        return [Cause(f"{target.monitor} {verb} it", new.locate() if new else Location())]

    def _deleted_creators(self, target: Target) -> list[Cause]:
        """Returns the deleted custom resources that may have made an unlisted job's pods."""
        remaining = {custom.ref for custom in self._after.inventory.custom}
        outcome = self._before.outcome(target.monitor, target.server)
        return [
            Cause(f"{custom.ref} was deleted", custom.locate(), is_in_base=True)
            for custom in self._before.inventory.custom
            if custom.ref not in remaining
            and outcome
            and any(str(custom.ref) in gap for gap in outcome.gaps)
        ]

    def _outcome(self, target: Target, effect: Effect) -> MonitorOutcome | None:
        """Returns what becomes of the monitor on the side that lacks the target."""
        side = self._after if effect == "lost" else self._before
        renamed = (
            self._renamed_servers.get(target.server) if target.server and effect == "lost" else None
        )
        return side.outcome(target.monitor, renamed.ref if renamed else target.server)

    def _route_objects(self, target: Target, side: Side) -> Iterator[Ref]:
        """Yields the objects that lead to a target, from its workload to its edited specs."""
        yield target.object
        if target.object.kind == "ServiceEntry":
            yield from self._workload_entries(target.object).get(target.host, ())
        if target.service:
            yield target.service
            if not target.pod:
                yield target.service._replace(kind="Endpoints")
        yield target.monitor
        monitor, specs = side.inventory.get(target.monitor), self._specs[id(side)]
        if monitor and specs and ownership.is_generated(monitor):
            service = side.inventory.get(target.service) if target.service else None
            locations = _endpoint_locations(monitor, service)
            yield from (specs[location] for location in locations if location in specs)

    def _workload_entries_of(self, service_entry: Ref) -> dict[str, list[Ref]]:
        """Returns the WorkloadEntries that a ServiceEntry selects on either side, by address."""
        by_address = defaultdict[str, list[Ref]](list)
        for inventory in (self._before.inventory, self._after.inventory):
            if resource := inventory.get(service_entry):
                for backend in service_entries.backends(resource, inventory).found:
                    if backend.behind:
                        by_address[backend.address].append(backend.behind)
        return by_address

    def _edited_specs(self, side: Side) -> dict[Location, Ref]:
        """Maps the location of each endpoint and probe of an edited Monitor spec to the spec.

        A generated endpoint has the location of the spec's endpoint that asked for it.
        """
        specs = {}
        for spec in side.inventory.of_kind("Monitor"):
            if not self._edits(spec.ref):
                continue
            for index in range(len(spec.spec.get("endpoints", ()))):
                specs[spec.locate("spec", "endpoints", index)] = spec.ref
            if "probe" in spec.spec:
                specs[spec.locate("spec", "probe")] = spec.ref
        return specs

    def _versions(self, ref: Ref) -> tuple[Resource | None, Resource | None]:
        return self._before.inventory.get(ref), self._after.inventory.get(ref)

    def _edits_to(self, ref: Ref) -> list[ObjectEdit]:
        """Returns an object's edits, including a rename or a refusal by the API server."""
        old, new = self._versions(ref)
        if custom_edits := self._custom_edits(ref):
            return custom_edits
        if renamed := self._renamed_servers.get(ref):
            moved = ObjectEdit(self._move_cause(ref, renamed.ref), ("metadata", "name"))
            return [*edits.between(old, renamed), moved]
        # The forecast drops the cluster's outdated Endpoints. No author made that edit.
        if ref.kind == "Endpoints" and not any(
            version and version.origin for version in (old, new)
        ):
            return []
        if not new:
            for refusal in self._after.inventory.refusals:
                if refusal.resource.ref == ref:
                    text = f"the API server would refuse {ref}: {refusal.reason}"
                    return [ObjectEdit(Cause(text, refusal.resource.locate(*refusal.path)))]
        return edits.between(old, new)

    def _custom_edits(self, ref: Ref) -> list[ObjectEdit]:
        """Returns the edits to a Certificate, or to the resources that an object is made of."""
        sides = (self._before, self._after)
        makers = (side.analysis.prediction.cluster.operated_by_ref.get(ref) for side in sides)
        read = dict.fromkeys(custom.ref for maker in makers if maker for custom in maker.inputs)
        old, new = self._custom_resources
        return [
            edit
            for custom in read or [ref]
            for edit in _edits_to_custom(old.get(custom), new.get(custom))
        ]

    @cached_property
    def _custom_resources(self) -> list[dict[Ref, Resource]]:
        """Returns each side's Certificates, and the resources that the table of operators reads."""
        return [
            {
                custom.ref: custom
                for custom in side.inventory.custom
                if fields.KEPT in custom.body or certificates.is_certificate(custom.body)
            }
            for side in (self._before, self._after)
        ]

    def _is_generated(self, ref: Ref) -> bool:
        return any(version and ownership.is_generated(version) for version in self._versions(ref))


def _edits_to_custom(old: Resource | None, new: Resource | None) -> list[ObjectEdit]:
    """Returns the edits to those fields of a custom resource that the inventory keeps."""
    if old is None or new is None or certificates.is_certificate(new.body):
        return edits.between(old, new, view=lambda certificate: {"spec": certificate.spec})
    located = []
    for edit in edits.between(old, new, view=lambda custom: custom.body[fields.KEPT]):
        # A kept field's key is its whole dotted path.
        path = (*fields.path_of(str(edit.path[0])), *edit.path[1:])
        located.append(ObjectEdit(edit.cause._replace(location=new.locate(*path)), path))
    return located


def _endpoint_locations(monitor: Resource, service: Resource | None) -> list[Location]:
    """Returns where a generated monitor's endpoints were asked for.

    For a shared monitor, these are the locations that the given member Service records.
    """
    endpoints = scrapers.monitor_of(monitor).endpoints
    if service and sharing.is_shared(monitor):
        count = max(len(endpoints), len(service.spec.get("ports", ())))
        return [service.locate("spec", "endpoints", i) for i in range(count)]
    return [monitor.locate(*endpoint.path) for endpoint in endpoints]


def _route(target: Target) -> tuple[object, ...]:
    """Returns a key that is equal for targets that are reached through the same objects."""
    machine = target.host if target.object.kind == "ServiceEntry" else None
    return target.server, target.monitor, target.service, target.port, machine


def _edits_a_selector(edit: ObjectEdit) -> bool:
    return bool(edit.path) and str(edit.path[1]).endswith("Selector")
