"""The planned and existing monitors, run through the target engine with no Prometheus object."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from scrapeplan.checks import silencing
from scrapeplan.features.sd import groups, jobs
from scrapeplan.features.sd.records import Discovery
from scrapeplan.findings import catalog
from scrapeplan.findings.records import Finding, in_order
from scrapeplan.inventory import kinds, ownership, sharing
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator import monitors
from scrapeplan.inventory.resources import Json, Ref, Resource
from scrapeplan.pipeline import analysis, forecast, planning
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.plan import names
from scrapeplan.plan.records import Plan
from scrapeplan.settings import Settings
from scrapeplan.sources.reading import KindsToList, require_objects
from scrapeplan.targets.engine import MonitorOutcome

_OVER_CAPACITY = "endpoints.kubernetes.io/over-capacity"
# A broken request does not say how many endpoints it had, and each may have a file.
_MAX_ENDPOINTS = 100


def lists(settings: Settings) -> KindsToList:
    """Returns the kinds to list. Those without which targets would go missing are required."""
    backends = ("Service", "Endpoints", "EndpointSlice", "ServiceEntry", "WorkloadEntry")
    monitors = (name for name in kinds.MONITORS if name != "Probe")
    optional = ("Ingress", "Node", "Probe", *kinds.CUSTOM_WORKLOADS)
    return KindsToList(
        (*kinds.BUILT_IN_WORKLOADS, *backends, *monitors), optional, settings.namespaces
    )


class TargetGroupBuilder:
    """Computes target groups. It keeps its last plan, so a broken request keeps its targets."""

    def __init__(self, namespace: str | None = None, utf8_labels: bool = False) -> None:
        self._namespace, self._utf8_labels = namespace, utf8_labels
        self._planned: Sequence[Resource] | None = None

    def discover(self, inputs: Inputs) -> Discovery:
        """Returns each monitor's target groups, the scrape jobs that they need, and findings."""
        settings = _unshared(_without_required_labels(inputs.settings))
        require_objects(inputs.cluster, settings)
        sources = _without_operator(inputs.sources)
        running = sources
        if inputs.cluster is not None:
            # Addresses are those of what runs now. Files add only their monitors.
            written = (monitor for monitor in sources.of_kind(*kinds.MONITORS) if monitor.origin)
            running = _without_operator(inputs.cluster).changed(written)
        unapplied = (
            planned for planned in self._planned or () if planned.ref not in running.objects
        )
        remembered = running.changed(unapplied)
        plan = planning.make_plan(Inputs(settings, sources, remembered))
        self._planned = plan.objects
        inventory = forecast.applied(running, _without_foreign_deletions(plan, settings))
        analysed = analysis.analyse_inventory(inventory, settings, plan)
        by_monitor: dict[Ref, Sequence[Json]] = {}
        needed, findings = dict(jobs.ALWAYS_PRINTED), list[Finding]()
        for outcome in analysed.prediction.outcomes:
            if self._is_in_scope(outcome.monitor.ref, settings):
                by_monitor[outcome.monitor.ref] = self._groups(outcome, needed, findings)
                findings += _incomplete_findings(outcome)
        findings = [*analysed.findings, *silencing.without_silenced(findings, inventory, settings)]
        shown = in_order(
            finding for finding in findings if self._is_in_scope(finding.object, settings)
        )
        return Discovery(
            by_monitor, needed, frozenset(_held_monitors(plan) - by_monitor.keys()), shown
        )

    def _is_in_scope(self, ref: Ref, settings: Settings) -> bool:
        is_read = settings.namespaces is None or ref.namespace in settings.namespaces
        return is_read and self._namespace in (None, ref.namespace)

    def _groups(
        self, outcome: MonitorOutcome, needed: dict[str, Json], findings: list[Finding]
    ) -> list[Json]:
        """Returns the monitor's target groups, and adds to `needed` and `findings`."""
        monitor, target_groups = outcome.monitor, []
        endpoints = monitor.endpoints if outcome.pools else ()
        for endpoint, pool in zip(endpoints, outcome.pools, strict=True):
            need = jobs.required_job(monitor, endpoint, pool.job, self._utf8_labels)
            needed[need.job] = need.settings
            if need.job not in jobs.ALWAYS_PRINTED:
                findings.append(_not_carried_finding(monitor, endpoint, need))
            is_timed = bool(endpoint.interval or endpoint.timeout)
            refused = set[str]()
            for target in pool.targets:
                if not target.url:
                    continue
                group, left_out = groups.target_group(target, need.job, is_timed, self._utf8_labels)
                target_groups.append(group)
                refused |= left_out
            in_job = {f"__param_{name}" for name in need.settings.get("params", ())}
            findings += (_label_name_finding(monitor, endpoint, name) for name in refused - in_job)
        return target_groups


def _without_operator(inventory: Inventory) -> Inventory:
    """Returns the inventory with no Prometheus objects, and with every CRD counted as installed.

    It also drops Endpoints that Kubernetes cut off at 1,000 addresses: the slices have them all.
    """
    truncated = [
        endpoints
        for endpoints in inventory.of_kind("Endpoints")
        if _OVER_CAPACITY in endpoints.annotations
    ]
    scrapers = inventory.of_kind(*kinds.SERVERS, *kinds.OTHER_SCRAPERS)
    gone = [resource.ref for resource in (*scrapers, *truncated)]
    # `sd` writes nothing to the cluster, so planning a Probe needs no right to list Probes.
    forbidden = inventory.forbidden - {"Probe"}
    return replace(inventory.changed(remove=gone), unserved=frozenset(), forbidden=forbidden)


def _unshared(settings: Settings) -> Settings:
    """Returns a stack's settings with a monitor for each subject, and so a file for each.

    Sharing would save Prometheus nothing here, since a monitor does not become a scrape job.
    """
    return settings.model_copy(update={"layout": "per-subject"}) if settings.owner else settings


def _without_required_labels(settings: Settings) -> Settings:
    """Returns the settings without the policy `required-labels`.

    A monitor's own labels reach no target, and there is no Prometheus object to infer them from.
    """
    if settings.policies is None:
        return settings
    policies = settings.policies.model_copy(update={"required_labels": ()})
    return settings.model_copy(update={"policies": policies})


def _without_foreign_deletions(plan: Plan, settings: Settings) -> Plan:
    """Without a stack, returns the plan less its deletions for subjects that it does not know.

    Those objects were rendered or released from sources that this run has not read.
    """
    if settings.owner:
        return plan
    planned = set(map(_subject_of, plan.objects))
    present = sharing.by_subject(plan.present)
    spared = {resource.ref for key in present.keys() - planned for resource in present[key]}
    spared &= plan.refs("delete")
    return replace(
        plan, changes=tuple(change for change in plan.changes if change.ref not in spared)
    )


def _subject_of(generated: Resource) -> tuple[str, str]:
    """Returns the namespace and the subject for which an object was generated."""
    return generated.ref.namespace, ownership.marked_subject(generated)


def _held_monitors(plan: Plan) -> set[Ref]:
    """Returns every monitor that a subject may have had, if it has an error and nothing planned."""
    planned = set(map(_subject_of, plan.objects))
    held = set[Ref]()
    for subject in {finding.object for finding in plan.findings if finding.severity == "error"}:
        if (subject.namespace, ownership.subject_mark(subject)) in planned:
            continue
        held |= {
            Ref(kind, subject.namespace, names.object_name(subject)) for kind in kinds.MONITORS
        }
        if subject.kind in kinds.EXTERNAL:
            for i in range(_MAX_ENDPOINTS):
                held.add(
                    Ref("ScrapeConfig", subject.namespace, names.scrape_config_name(subject, i))
                )
    return held


def _incomplete_findings(outcome: MonitorOutcome) -> Iterator[Finding]:
    """Yields a finding for each reason why the monitor's targets may not all be known."""
    reasons = dict.fromkeys(outcome.gaps, "Add that to the input, or write a job for it by hand.")
    for owner in {target.object for target in outcome.targets if not target.url}:
        reasons[f"only the cluster knows the addresses of {owner}"] = "Add --cluster."
    monitor = outcome.monitor
    for reason, fix in reasons.items():
        message = f"targets may be missing: {reason}"
        yield catalog.SD_INCOMPLETE.finding(monitor.ref, message, fix, monitor.locate())


def _not_carried_finding(
    monitor: Resource, endpoint: monitors.MonitorEndpoint, need: jobs.RequiredJob
) -> Finding:
    """Returns the finding that an endpoint has settings which need a scrape job of their own."""
    message = f"discovery cannot carry {', '.join(need.fields)}"
    fix = f"Give Prometheus the job {need.job}, as sd prints it."
    return catalog.SD_NOT_CARRIED.finding(monitor.ref, message, fix, monitor.locate(*endpoint.path))


def _label_name_finding(
    monitor: Resource, endpoint: monitors.MonitorEndpoint, name: str
) -> Finding:
    """Returns the finding that a label was left out, since Prometheus 2 refuses its name."""
    message = f'the label "{name}" is left out, or Prometheus 2 would refuse all the targets'
    fix = "Name it with letters, digits and underscores. For Prometheus 3, add --utf8-labels."
    return catalog.SD_LABEL_NAME.finding(monitor.ref, message, fix, monitor.locate(*endpoint.path))
