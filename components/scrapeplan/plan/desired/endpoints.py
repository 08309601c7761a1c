"""Builds a monitor's endpoints from the route to a port, the stack's defaults and the intent."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents.addresses import SpecAddress
from scrapeplan.intents.records import Intent, RequestedScrape
from scrapeplan.inventory.resources import Json
from scrapeplan.parsing import durations
from scrapeplan.plan.desired.drafts import UnbuildableError
from scrapeplan.settings import EndpointDefaults

SAME_LABELS = Check("intent/same-labels", "warning")

_RULE_LISTS = ("relabelings", "metricRelabelings")


@dataclass(frozen=True, slots=True)
class PortRoute:
    """How a monitor reaches one port of each pod."""

    # Identifies the port among the subject's ports.
    key: int | str
    # The endpoint's `port`, if the operator can find it by name.
    name: str | None
    rules: list[Json] = field(default_factory=list)


def routed(
    intent: Intent, route_to: Callable[[RequestedScrape], PortRoute]
) -> list[tuple[RequestedScrape, PortRoute]]:
    """Returns each scrape with its route. A scrape that is asked for twice counts once."""
    asked: dict[tuple[object, ...], RequestedScrape] = {}
    routes = ((scrape, route_to(scrape)) for scrape in intent.scrapes)
    return [
        (scrape, route)
        for scrape, route in routes
        if record_if_new(intent, scrape, route.key, asked)
    ]


def record_if_new(
    intent: Intent,
    scrape: RequestedScrape,
    where: Hashable,
    asked: dict[tuple[object, ...], RequestedScrape],
) -> bool:
    """Returns whether no earlier scrape in `asked` has the same URL, and records this one.

    Raises UnbuildableError if an earlier scrape has the same URL and other settings.
    """
    key = (where, scrape.path, repr(sorted(scrape.fields.get("params", {}).items())))
    if (first := asked.get(key)) is None:
        asked[key] = scrape
    elif _comparable(first) != _comparable(scrape):
        what = where if isinstance(where, SpecAddress) else _port_phrase(scrape)
        message = (
            f"{what}, path {scrape.path} is asked for in two different ways; "
            f"the other is at {first.place}"
        )
        fix = "Make them agree, or remove one."
        finding = catalog.CONFLICT.finding(intent.subject.ref, message, fix, scrape.place.locate())
        raise UnbuildableError(finding)
    return first is None


def endpoint(
    scrape: RequestedScrape, route: PortRoute, keep: list[Json], defaults: EndpointDefaults
) -> Json:
    """Returns a monitor's endpoint for one scrape. `keep` are the relabelings that run first."""
    stack = defaults.for_endpoints
    layers = [{"relabelings": keep + route.rules}, scrape.labelling, stack, scrape.fields]
    merged = {key: value for layer in layers for key, value in layer.items()}
    merged |= {
        key: [rule for layer in layers for rule in layer.get(key, ())] for key in _RULE_LISTS
    }
    # The operator would reject the monitor; Prometheus caps its own default in the same way.
    if "scrapeTimeout" not in scrape.fields and _is_longer(merged, "scrapeTimeout", "interval"):
        merged["scrapeTimeout"] = merged["interval"]
    port = {"port": route.name} if route.name else {}
    rules_last = sorted(merged, key=lambda key: (key in _RULE_LISTS, key))
    rest = {key: merged[key] for key in rules_last}
    # Pulumi would report an empty list or mapping as a difference on every run.
    return port | {key: value for key, value in rest.items() if value not in ([], {})}


def monitor_fields(intent: Intent, defaults: EndpointDefaults) -> Json:
    """Returns the monitor-wide fields of the spec: the stack's defaults, then the intent's."""
    fields = defaults.for_monitors | intent.fields
    return {key: fields[key] for key in sorted(fields) if fields[key] != []}


def same_label_findings(
    intent: Intent, scrapes: list[tuple[RequestedScrape, PortRoute]]
) -> list[Finding]:
    """Returns a warning for each scrape whose targets get the labels of an earlier scrape's."""
    if len(scrapes) < 2:
        return []
    seen: dict[tuple[object, ...], RequestedScrape] = {}
    findings = []
    for scrape, route in scrapes:
        relabelings = scrape.fields.get("relabelings")
        first = seen.setdefault((route.key, repr(scrape.labelling), repr(relabelings)), scrape)
        if first is scrape or relabelings:
            continue
        message = (
            f"two endpoints on {_port_phrase(scrape)} give targets with the same labels, "
            "so one's `up` series overwrites the other's"
        )
        fix = (
            "Give one a relabeling, such as {sourceLabels: [__metrics_path__], targetLabel: path}."
        )
        findings.append(
            SAME_LABELS.finding(intent.subject.ref, message, fix, scrape.place.locate())
        )
    return findings


def unknown_port(
    intent: Intent, scrape: RequestedScrape, names: list[str], whose: str
) -> UnbuildableError:
    """Returns the error for a port name that `whose`, with these port `names`, does not have."""
    known = f"has only {', '.join(sorted(set(names)))}" if names else "names no TCP port"
    message = f'no port is named "{scrape.port}": {whose} {known}'
    fix = "Use a name that exists, or the pod's port number."
    location = scrape.place.locate("port")
    return UnbuildableError(
        catalog.UNKNOWN_PORT.finding(intent.subject.ref, message, fix, location)
    )


def unsupported(
    intent: Intent, scrape: RequestedScrape, message: str, fix: str
) -> UnbuildableError:
    """Returns the error for a scrape that no generated object can express."""
    location = scrape.place.locate()
    return UnbuildableError(catalog.UNSUPPORTED.finding(intent.subject.ref, message, fix, location))


def file_fields(scrape: RequestedScrape) -> list[str]:
    """Returns the scrape's fields that name a file, which only a ServiceMonitor can have."""
    given = [*scrape.fields, *scrape.fields.get("tlsConfig", ())]
    return [key for key in given if key.endswith("File")]


def _port_phrase(scrape: RequestedScrape) -> str:
    return f"port {scrape.port}" if scrape.port else "one port"


def _comparable(scrape: RequestedScrape) -> tuple[Json, Json]:
    """Returns the scrape's settings with defaults filled in, to tell whether two agree."""
    return {"scheme": "http"} | scrape.fields | {"path": scrape.path}, scrape.labelling


def _is_longer(fields: Json, one: str, other: str) -> bool:
    """Returns whether the duration in the field `one` exceeds that in the field `other`."""
    first, second = (durations.milliseconds(fields.get(key, "")) for key in (one, other))
    return first is not None and second is not None and first > second
