"""An existing Service's ServiceMonitor, and its label patch under `attach: label`."""

from functools import partial

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import rules
from scrapeplan.intents.records import Attach, Intent, Scrape
from scrapeplan.intents.rules import META
from scrapeplan.inventory import ownership, services
from scrapeplan.inventory.resources import Json, Ref, Resource
from scrapeplan.inventory.services import ServicePort
from scrapeplan.plan import drafts, endpoints, names
from scrapeplan.plan.drafts import Draft, Patch, UnbuildableError
from scrapeplan.plan.endpoints import Route
from scrapeplan.settings import EndpointDefaults

SERVICE_PORT = Check("intent/service-port", "warning")

# Prometheus also offers the pods' other declared ports, which have no name here either, but
# lack a protocol. One of the two labels is set, depending on the discovery role.
_OWN_PORT_ONLY = rules.keep(
    [f"{META}endpoint_port_protocol", f"{META}endpointslice_port_protocol"], ";?TCP;?"
)


def draft(
    intent: Intent, backends: list[Resource], attach: Attach, defaults: EndpointDefaults
) -> Draft:
    subject = intent.subject.ref
    _refuse_without_endpoints(intent)
    name = names.object_name(subject)
    selector: Json = {}
    keep = [rules.keep([f"{META}service_name"], rules.literal(subject.name))]
    patches: tuple[Patch, ...] = ()
    if attach == "label":
        link = {ownership.MONITOR_LABEL: name}
        selector, keep, patches = {"matchLabels": link}, [], (Patch(subject, link),)
    scrapes = endpoints.routed(intent, partial(_route, intent, backends))
    listed = [endpoints.endpoint(*each, keep, defaults) for each in scrapes]
    spec = {"selector": selector, "endpoints": listed} | endpoints.monitor_fields(intent, defaults)
    ref, places = Ref("ServiceMonitor", subject.namespace, name), [s.place for s, _ in scrapes]
    monitor = drafts.generated(ref, subject, {}, spec, places)
    findings = [*endpoints.same_labels(intent, scrapes), *_service_ports(intent, backends)]
    return Draft(subject, (monitor,), patches, tuple(findings))


def _service_ports(intent: Intent, backends: list[Resource]) -> list[Finding]:
    """A number that the Service has and its pods do not was most likely meant as the Service's."""
    service = intent.subject.members[0]
    return [
        SERVICE_PORT.finding(
            service.ref,
            f"port {scrape.port} is scraped on the pods, but it is the Service's port, "
            f"which leads to {target}",
            "Give the pod's port number.",
            scrape.place.locate("port"),
        )
        for scrape in intent.scrapes
        if (target := services.target_meant_by(scrape.port, service, backends))
    ]


def _refuse_without_endpoints(intent: Intent) -> None:
    service = intent.subject.members[0]
    if service.spec.get("type") == "ExternalName":
        problem, fix = "is of type ExternalName", "Scrape a Service that has endpoints."
    elif not service.spec.get("ports"):
        problem, fix = "has no ports", "Give it a port, or ask for the scrape on its workload."
    else:
        return
    message = f"the Service {problem}, so Prometheus finds no endpoints for it"
    location = intent.scrapes[0].place.locate()
    raise UnbuildableError(catalog.UNSUPPORTED.finding(service.ref, message, fix, location))


def _route(intent: Intent, backends: list[Resource], scrape: Scrape) -> Route:
    ports = services.tcp_ports(intent.subject.members[0])
    if isinstance(scrape.port, str):
        port = next((each for each in ports if each.name == scrape.port), None)
        if port is None:
            known = [each.name for each in ports if each.name]
            raise endpoints.unknown_port(intent, scrape, known, "the Service")
    else:
        port = next((each for each in ports if _leads_to(each, scrape.port, backends)), None)
    if port is not None:
        return Route(port.target, port.name or None, [] if port.name else [_OWN_PORT_ONLY])
    # The Service does not expose this port, so each of its ports is pointed at it. With
    # `container` gone they are alike, and Prometheus merges them into one target for each pod.
    return Route(
        scrape.port,
        None,
        [
            rules.set_address("__address__", "(.+):[0-9]+", f"${{1}}:{scrape.port}"),
            rules.drop_labels("container"),
            rules.set_label("endpoint", names.port_name(int(scrape.port))),
        ],
    )


def _leads_to(port: ServicePort, number: int, backends: list[Resource]) -> bool:
    return port.target == number or {services.number_in(b, port.target) for b in backends} == {
        number
    }
