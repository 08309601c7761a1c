"""Another scraper's objects, as the monitors and servers that the engine runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from scrapeplan.inventory import kinds
from scrapeplan.inventory.operator import monitors, servers
from scrapeplan.inventory.operator.monitors import Monitor
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import FieldPath, Json, Labels, Ref, Resource


class Defect(NamedTuple):
    """Why a scraper rejects a monitor, or reads none.

    `reason` is a clause, with no capital or full stop. `fix` is a sentence.
    """

    reason: str
    fix: str
    path: FieldPath


@dataclass(frozen=True, slots=True, kw_only=True)
class OtherMonitor(Monitor):
    """A monitor as a scraper other than Prometheus reads it."""

    # Why the scraper's operator rejects the monitor, where prometheus-operator has no such rule.
    defect: Defect | None = None
    # The labels that its operator lets no metric relabeling drop.
    protected_labels: tuple[str, ...] = ()
    # Why nothing can be predicted for the monitor.
    doubt: str = ""
    # Its settings that the engine does not model.
    gaps: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class OtherServer(Server):
    """A collector, an allocator or a VMAgent.

    Without a namespace, it is assumed and was not read.
    """

    # The kinds of monitor that it may select.
    reads: tuple[str, ...]
    # Where each kind's selector is in its spec, such as `prometheusCR.podMonitorSelector`.
    selector_fields: Mapping[str, str] = field(default_factory=dict)
    # Why the server selects nothing, whatever its selectors say. The reason follows its name.
    defect: Defect | None = None
    # Why the monitors that it selects are not known.
    doubt: str = ""
    # Its settings that bear on every monitor, and that the engine does not model.
    gaps: tuple[str, ...] = ()
    # The field that holds scrape jobs that come from no monitor.
    jobs_field: str = ""
    replicas_field: str = "replicas"
    # The labels that its operator puts on every pod that scrapes. None if those are not known.
    pod_selector: Labels | None = None
    # The service account of the pods that scrape. An allocator discovers under another.
    pod_account: str = ""
    # Whether its operator or its cloud gives it the rights that discovery needs.
    has_own_rights: bool = False


def monitor_like(kind: str, spec: Json, resource: Resource, **changes: Any) -> OtherMonitor:
    """Returns the view of `resource`, given its spec as the operator's `kind` would spell it."""
    as_operators = monitors.of(Resource(resource.ref._replace(kind=kind), {"spec": spec}))
    own_kind = kinds.OTHER_MONITOR_KINDS[resource.ref.kind]
    endpoints = tuple(
        endpoint._replace(
            pool=f"{own_kind.prefix}/{resource.ref.qualified}/{i}",
            path=("spec", own_kind.endpoints_field or "", i),
        )
        for i, endpoint in enumerate(as_operators.endpoints)
    )
    view: dict[str, Any] = (
        values_of(as_operators) | values_of(resource) | {"kind": own_kind, "endpoints": endpoints}
    )
    return OtherMonitor(**view | changes)


def server_like(spec: Json, resource: Resource, **changes: Any) -> OtherServer:
    """Returns the view of `resource`, given its spec as a Prometheus would spell it."""
    like = servers.of(Resource(resource.ref, {"spec": spec}))
    return OtherServer(**values_of(like) | values_of(resource) | changes)


def implied_server(ref: Ref, reads: tuple[str, ...], spec: Json | None = None) -> OtherServer:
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
    """Returns a dataclass's constructor arguments by name."""
    return {
        attribute.name: getattr(record, attribute.name)
        for attribute in fields(record)
        if attribute.init
    }


def only_named_fields(value: Any, shape: Any) -> Any:
    """Returns a conformed value without the fields that its shape does not name."""
    if isinstance(shape, list):
        return [only_named_fields(item, shape[0]) for item in value]
    if not isinstance(shape, dict) or "*" in shape:
        return value
    named = {key.removesuffix("!"): inner for key, inner in shape.items()}
    return {key: only_named_fields(item, named[key]) for key, item in value.items() if key in named}
