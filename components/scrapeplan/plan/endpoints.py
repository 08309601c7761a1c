"""A monitor's endpoints: the route to a port, then labels, the stack's defaults and the intent."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents.addresses import Address
from scrapeplan.intents.records import Intent, Scrape
from scrapeplan.inventory.resources import Json
from scrapeplan.parsing import durations
from scrapeplan.plan.drafts import UnbuildableError
from scrapeplan.settings import EndpointDefaults

SAME_LABELS = Check("intent/same-labels", "warning")

_RULE_LISTS = ("relabelings", "metricRelabelings")


@dataclass(frozen=True, slots=True)
class Route:
    """How a monitor reaches one port of each pod."""

    # What tells this port from the subject's others.
    key: int | str
    # The endpoint's `port`, if the operator can find it by name.
    name: str | None
    rules: list[Json] = field(default_factory=list)


def routed(intent: Intent, route_to: Callable[[Scrape], Route]) -> list[tuple[Scrape, Route]]:
    """Each scrape with its route. One that is asked for twice counts once, if both agree."""
    asked: dict[tuple[object, ...], Scrape] = {}
    routes = ((scrape, route_to(scrape)) for scrape in intent.scrapes)
    return [(each, route) for each, route in routes if is_first(intent, each, route.key, asked)]


def is_first(
    intent: Intent, scrape: Scrape, where: Hashable, asked: dict[tuple[object, ...], Scrape]
) -> bool:
    """Notes the scrape in `asked`, unless one for the same URL is there, which must agree."""
    key = (where, scrape.path, repr(sorted(scrape.fields.get("params", {}).items())))
    if (first := asked.get(key)) is None:
        asked[key] = scrape
    elif _substance(first) != _substance(scrape):
        what = where if isinstance(where, Address) else _port(scrape)
        message = (
            f"{what}, path {scrape.path} is asked for in two different ways; "
            f"the other is at {first.place}"
        )
        fix = "Make them agree, or remove one."
        finding = catalog.CONFLICT.finding(intent.subject.ref, message, fix, scrape.place.locate())
        raise UnbuildableError(finding)
    return first is None


def endpoint(scrape: Scrape, route: Route, keep: list[Json], defaults: EndpointDefaults) -> Json:
    stack = defaults.for_endpoints
    layers = [{"relabelings": keep + route.rules}, scrape.labelling, stack, scrape.fields]
    merged = {key: value for layer in layers for key, value in layer.items()}
    merged |= {
        key: [rule for layer in layers for rule in layer.get(key, ())] for key in _RULE_LISTS
    }
    # The operator would reject the monitor; Prometheus caps its own default in the same way.
    if "scrapeTimeout" not in scrape.fields and _outlasts(merged, "scrapeTimeout", "interval"):
        merged["scrapeTimeout"] = merged["interval"]
    port = {"port": route.name} if route.name else {}
    rest = {key: merged[key] for key in sorted(merged, key=lambda k: (k in _RULE_LISTS, k))}
    # Pulumi would report an empty list or mapping as a difference on every run.
    return port | {key: value for key, value in rest.items() if value not in ([], {})}


def monitor_fields(intent: Intent, defaults: EndpointDefaults) -> Json:
    fields = defaults.for_monitors | intent.fields
    return {key: fields[key] for key in sorted(fields) if fields[key] != []}


def same_labels(intent: Intent, scrapes: list[tuple[Scrape, Route]]) -> list[Finding]:
    if len(scrapes) < 2:
        return []
    seen: dict[tuple[object, ...], Scrape] = {}
    return [
        SAME_LABELS.finding(
            intent.subject.ref,
            f"two endpoints on {_port(scrape)} give targets with the same labels, "
            "so one's `up` series overwrites the other's",
            "Give one a relabeling, such as {sourceLabels: [__metrics_path__], targetLabel: path}.",
            scrape.place.locate(),
        )
        for scrape, route in scrapes
        for key in [(route.key, repr(scrape.labelling), repr(scrape.fields.get("relabelings")))]
        if seen.setdefault(key, scrape) is not scrape and not scrape.fields.get("relabelings")
    ]


def unknown_port(intent: Intent, scrape: Scrape, names: list[str], whose: str) -> UnbuildableError:
    known = f"has only {', '.join(sorted(set(names)))}" if names else "names no TCP port"
    message = f'no port is named "{scrape.port}": {whose} {known}'
    fix = "Use a name that exists, or the pod's port number."
    location = scrape.place.locate("port")
    return UnbuildableError(
        catalog.UNKNOWN_PORT.finding(intent.subject.ref, message, fix, location)
    )


def unsupported(intent: Intent, scrape: Scrape, message: str, fix: str) -> UnbuildableError:
    location = scrape.place.locate()
    return UnbuildableError(catalog.UNSUPPORTED.finding(intent.subject.ref, message, fix, location))


def file_fields(scrape: Scrape) -> list[str]:
    """Those that name a file of Prometheus's. Only a ServiceMonitor has them."""
    given = [*scrape.fields, *scrape.fields.get("tlsConfig", ())]
    return [key for key in given if key.endswith("File")]


def _port(scrape: Scrape) -> str:
    return f"port {scrape.port}" if scrape.port else "one port"


def _substance(scrape: Scrape) -> tuple[Json, Json]:
    return {"scheme": "http"} | scrape.fields | {"path": scrape.path}, scrape.labelling


def _outlasts(fields: Json, one: str, other: str) -> bool:
    first, second = (durations.milliseconds(fields.get(key, "")) for key in (one, other))
    return first is not None and second is not None and first > second
