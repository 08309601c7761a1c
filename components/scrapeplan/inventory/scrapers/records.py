"""Another scraper's objects, as the monitors and servers that the engine runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from scrapeplan.inventory import kinds, monitors, servers
from scrapeplan.inventory.monitors import Monitor
from scrapeplan.inventory.resources import FieldPath, Json, Labels, Ref, Resource
from scrapeplan.inventory.servers import Server


class Defect(NamedTuple):
    """`reason` is a clause, with no capital or full stop. `fix` is a sentence."""

    reason: str
    fix: str
    path: FieldPath


@dataclass(frozen=True, slots=True, kw_only=True)
class OtherMonitor(Monitor):
    """A monitor as a scraper other than Prometheus reads it."""

    # Why its own operator rejects it, where prometheus-operator has no such rule.
    defect: Defect | None = None
    # The labels that its operator lets no metric relabeling drop.
    protected_labels: tuple[str, ...] = ()
    # Why nothing can be said of it.
    doubt: str = ""
    # Its settings that the engine does not model.
    gaps: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class OtherServer(Server):
    """A collector, an allocator or a VMAgent. One with no namespace is no object of the input."""

    # The kinds of monitor that it may select.
    reads: tuple[str, ...]
    # Where each kind's selector is in its spec, such as `prometheusCR.podMonitorSelector`.
    selector_fields: Mapping[str, str] = field(default_factory=dict)
    # Why it selects nothing, whatever its selectors say. The reason follows its name.
    defect: Defect | None = None
    # Why the monitors that it selects are not known.
    doubt: str = ""
    # Its settings that bear on every monitor, and that the engine does not model.
    gaps: tuple[str, ...] = ()
    # Where it has scrape jobs that come from no monitor.
    jobs_field: str = ""
    replicas_field: str = "replicas"
    # The labels that its operator puts on every pod that scrapes. None if those are not known.
    pod_selector: Labels | None = None
    # Their service account. An allocator discovers under another.
    pod_account: str = ""
    # Whether its operator or its cloud gives it the rights that discovery needs.
    has_own_rights: bool = False


def monitor_like(kind: str, spec: Json, resource: Resource, **changes: Any) -> OtherMonitor:
    """Returns the view of `resource`, given its spec as the operator's `kind` would spell it."""
    like = monitors.of(Resource(resource.ref._replace(kind=kind), {"spec": spec}))
    own = kinds.OTHER_MONITOR_KINDS[resource.ref.kind]
    endpoints = tuple(
        each._replace(
            pool=f"{own.prefix}/{resource.ref.qualified}/{i}",
            path=("spec", own.endpoints_field or "", i),
        )
        for i, each in enumerate(like.endpoints)
    )
    view: dict[str, Any] = (
        values_of(like) | values_of(resource) | {"kind": own, "endpoints": endpoints}
    )
    return OtherMonitor(**view | changes)


def server_like(spec: Json, resource: Resource, **changes: Any) -> OtherServer:
    """Returns the view of `resource`, given its spec as a Prometheus would spell it."""
    like = servers.of(Resource(resource.ref, {"spec": spec}))
    return OtherServer(**values_of(like) | values_of(resource) | changes)


def implied(ref: Ref, reads: tuple[str, ...], spec: Json | None = None) -> OtherServer:
    """Returns a server that is not in the input, and that selects all monitors of these kinds."""
    everything: dict[str, Json] = {kind: {} for kind in reads}
    return server_like(
        spec or {},
        Resource(ref, {"metadata": {}}),
        reads=reads,
        selectors=everything,
        namespace_selectors=everything,
        has_own_rights=True,
    )


def values_of(record: Resource) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in fields(record) if each.init}


def only(value: Any, shape: Any) -> Any:
    """Returns a conformed value without the fields that its shape does not name."""
    if isinstance(shape, list):
        return [only(each, shape[0]) for each in value]
    if not isinstance(shape, dict) or "*" in shape:
        return value
    named = {key.removesuffix("!"): inner for key, inner in shape.items()}
    return {key: only(each, named[key]) for key, each in value.items() if key in named}
