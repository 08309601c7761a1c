"""Decides which subjects share a monitor. A subject that cannot share safely keeps its own."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents.rules import META
from scrapeplan.inventory import ownership, sharing, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator import monitors, selection, servers
from scrapeplan.inventory.operator.monitors import RelabelConfig
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import Json, Ref, Resource
from scrapeplan.parsing import regexes
from scrapeplan.plan import names
from scrapeplan.plan.desired import drafts, shared_monitors
from scrapeplan.plan.desired.drafts import Draft, Shared
from scrapeplan.plan.desired.monitor_labels import Labeller
from scrapeplan.plan.reconcile import live_objects
from scrapeplan.settings import Settings
from scrapeplan.targets.operator import config_generator
from scrapeplan.targets.operator.rejections import rejection

NOT_SHARED = Check("plan/not-shared", "info")


def keeps_shared_monitor(cluster: Inventory, settings: Settings, subject: Ref) -> bool:
    """Returns whether the subject keeps its shared monitor because no layout is set.

    A command with no stack must not predict that the stack's shared monitors are replaced.
    """
    if settings.owner or "layout" in settings.model_fields_set:
        return False
    service = cluster.get(Ref("Service", subject.namespace, names.object_name(subject)))
    return service is not None and bool(sharing.memberships(service))


def apply_layout(
    wanted: Sequence[Draft],
    ours: Sequence[Resource],
    labeller: Labeller,
    known: Inventory,
    cluster: Inventory,
    settings: Settings,
    may_delete: bool,
) -> tuple[list[Draft], list[Finding]]:
    """Returns the drafts under the stack's layout, and notes on groups that cannot share.

    The draft of a group's member gets the shared monitor in place of its own.
    """
    if settings.layout == "shared":
        return _grouped(wanted, {live.ref for live in ours}, labeller, known, cluster, may_delete)
    return [_as_in_cluster(draft, cluster) for draft in wanted], []


def _grouped(
    wanted: Sequence[Draft],
    ours: Collection[Ref],
    labeller: Labeller,
    known: Inventory,
    cluster: Inventory,
    may_delete: bool,
) -> tuple[list[Draft], list[Finding]]:
    """Moves each subject that can share onto its group's monitor, for `layout: shared`."""
    groups = defaultdict[Ref, list[tuple[Draft, Shared]]](list)
    for draft in wanted:
        if draft.shared and not _must_keep_own(draft, ours if may_delete else (), cluster):
            groups[draft.shared.monitor.ref].append((draft, draft.shared))
    members, findings = dict[Ref, Draft](), []
    for ref, group in groups.items():
        live = cluster.get(ref)
        if live and ref not in ours and ownership.owner_of(live) not in (None, ownership.UNCLAIMED):
            continue  # Another stack has such a group in this namespace.
        live_monitors = [
            stack_objects.serving_monitor(_own_monitor(draft).ref, cluster) for draft, _ in group
        ]
        predecessor = live or next(filter(None, live_monitors), None)
        monitor, _ = labeller.label_monitor(group[0][1].monitor, predecessor)
        selecting = {
            server.ref: servers.of(server)
            for inventory in (cluster, known)
            for server in selection.servers_selecting(monitor, inventory)
        }
        notes = (_why_not_shared(monitor, server, known) for server in selecting.values())
        if obstacles := list(filter(None, notes)):
            findings += obstacles
            continue
        for (draft, shared), live_monitor in zip(group, live_monitors, strict=True):
            # If its monitor's labels changed, the subject could pass from one server to another.
            if live_monitor is None or _own_monitor(draft).labels == monitor.labels:
                members[draft.subject] = replace(draft, objects=(shared.service, monitor))
    return [members.get(draft.subject, draft) for draft in wanted], findings


def _as_in_cluster(draft: Draft, cluster: Inventory) -> Draft:
    """Returns the draft as a member of the shared monitor that it has now, if that still fits."""
    if draft.shared is None or (live := cluster.get(draft.shared.service.ref)) is None:
        return draft
    service, wanted = draft.shared
    for monitor in sharing.monitors_of(live, cluster):
        # The stack's defaults are unknown here, so the cluster's monitor may have more fields.
        parts = zip(_comparable_fields(wanted), _comparable_fields(monitor), strict=False)
        is_alike = all(asked.items() <= actual.items() for asked, actual in parts)
        if is_alike and _member_values(service, wanted) == _member_values(live, monitor):
            member = drafts.with_spec(live_objects.as_planned(live), service.spec)
            member = replace(member, origin=service.origin)
            return replace(draft, objects=(member, live_objects.as_planned(monitor)))
    return draft


def _member_values(service: Resource, monitor: Resource) -> dict[str, str]:
    """Returns the values that the Service's annotations give to this shared monitor."""
    name = monitor.ref.name
    annotations = service.annotations.items()
    return {
        key.removeprefix(name): value
        for key, value in annotations
        if sharing.monitor_in_key(key) == name
    }


def _comparable_fields(monitor: Resource) -> list[Json]:
    """Returns the monitor's fields and each endpoint's, less those that hold the monitor's name."""
    endpoints = (
        endpoint.fields | {"relabelings": None} for endpoint in monitors.of(monitor).endpoints
    )
    return [monitor.spec | {"selector": None, "endpoints": None}, *endpoints]


def _own_monitor(draft: Draft) -> Resource:
    """Returns the ServiceMonitor that the subject has if it does not share."""
    return next(planned for planned in draft.objects if planned.ref.kind == "ServiceMonitor")


def _must_keep_own(draft: Draft, deletable: Collection[Ref], cluster: Inventory) -> bool:
    """Returns whether the subject's own monitor is in the cluster, and cannot be deleted now."""
    own = _own_monitor(draft).ref
    return own not in deletable and cluster.get(own) is not None


def _why_not_shared(monitor: Resource, server: Server, known: Inventory) -> Finding | None:
    """Returns a note if the server would not scrape the members as it does under own monitors."""
    scrape_class = config_generator.scrape_class_of(monitors.of(monitor), server)
    whom = "that it scrapes"
    if server.limits.get("targetLimit") or server.enforced_limits.get("targetLimit"):
        why, fix = "its target limit would count all the members together", "Remove that limit"
    elif any(map(_tells_layouts_apart, scrape_class.relabelings)):
        which = "its default scrape class"
        if not scrape_class.is_default:
            whom, which = f'in its scrape class "{scrape_class.name}"', "that class"
        why = f"{which} has a relabeling that would give other labels"
        fix = "Move that rule to the setting endpointDefaults"
    elif fault := rejection(monitor, server, known):
        why, fix = f"the operator would reject a shared one: {fault.reason}", "Upgrade Prometheus"
    else:
        return None
    return NOT_SHARED.finding(
        server.ref,
        f"the workloads {whom} keep their own monitors, because {why}",
        f"{fix}, or set `layout: per-subject`.",
        server.locate("spec"),
    )


def _tells_layouts_apart(rule: RelabelConfig) -> bool:
    """Returns whether a scrape class's relabeling would act differently on a shared monitor.

    Such a rule runs before the monitor's own, and some labels are not yet set at that point.
    """
    if not rule.action.lower().startswith("label"):
        return not {*rule.source_labels, rule.target_label}.isdisjoint(shared_monitors.SET_LATE)
    marks = [f"{META}service_{group}_shared_0" for group in ("label", "annotation")]
    matches = [
        bool(regexes.matcher(rule.regex)(label)) for label in (*shared_monitors.SET_LATE, *marks)
    ]
    return not all(matches) if rule.action.lower() == "labelkeep" else any(matches)
