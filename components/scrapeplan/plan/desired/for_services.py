"""An existing Service's ServiceMonitor, and its label patch under `attach: label`."""

from functools import partial

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import rules
from scrapeplan.intents.records import Attach, Intent, RequestedScrape
from scrapeplan.intents.rules import META
from scrapeplan.inventory import ownership
from scrapeplan.inventory.kubernetes import services
from scrapeplan.inventory.kubernetes.services import ServicePort
from scrapeplan.inventory.resources import Json, Ref, Resource
from scrapeplan.plan import names
from scrapeplan.plan.desired import drafts, endpoints
from scrapeplan.plan.desired.drafts import Draft, LabelPatch, UnbuildableError
from scrapeplan.plan.desired.endpoints import PortRoute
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
    """Returns the ServiceMonitor for an existing Service, whose workloads are `backends`."""
    subject = intent.subject.ref
    _refuse_without_endpoints(intent)
    name = names.object_name(subject)
    selector: Json = {}
    keep = [rules.keep([f"{META}service_name"], rules.literal(subject.name))]
    patches: tuple[LabelPatch, ...] = ()
    if attach == "label":
        link = {ownership.MONITOR_LABEL: name}
        selector, keep, patches = {"matchLabels": link}, [], (LabelPatch(subject, link),)
    scrapes = endpoints.routed(intent, partial(_route, intent, backends))
    listed = [endpoints.endpoint(scrape, route, keep, defaults) for scrape, route in scrapes]
    spec = {"selector": selector, "endpoints": listed} | endpoints.monitor_fields(intent, defaults)
    ref = Ref("ServiceMonitor", subject.namespace, name)
    places = [scrape.place for scrape, _ in scrapes]
    monitor = drafts.generated(ref, subject, {}, spec, places)
    findings = [
        *endpoints.same_label_findings(intent, scrapes),
        *_service_port_findings(intent, backends),
    ]
    return Draft(subject, (monitor,), patches, tuple(findings))


def _service_port_findings(intent: Intent, backends: list[Resource]) -> list[Finding]:
    """Returns a warning for each scraped port number that the Service has and its pods lack."""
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
        if (target := services.target_port_for(scrape.port, service, backends))
    ]


def _refuse_without_endpoints(intent: Intent) -> None:
    """Raises UnbuildableError for a Service that is an ExternalName or has no ports."""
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


def _route(intent: Intent, backends: list[Resource], scrape: RequestedScrape) -> PortRoute:
    """Returns how the monitor reaches the scrape's port, whether the Service exposes it or not."""
    ports = services.tcp_ports(intent.subject.members[0])
    if isinstance(scrape.port, str):
        port = next((exposed for exposed in ports if exposed.name == scrape.port), None)
        if port is None:
            known = [exposed.name for exposed in ports if exposed.name]
            raise endpoints.unknown_port(intent, scrape, known, "the Service")
    else:
        port = next(
            (exposed for exposed in ports if _leads_to(exposed, scrape.port, backends)), None
        )
    if port is not None:
        return PortRoute(port.target, port.name or None, [] if port.name else [_OWN_PORT_ONLY])
    # The Service does not expose this port, so each of its ports is pointed at it. With
    # `container` gone they are alike, and Prometheus merges them into one target for each pod.
    return PortRoute(
        scrape.port,
        None,
        [
            rules.set_address("__address__", "(.+):[0-9]+", f"${{1}}:{scrape.port}"),
            rules.drop_labels("container"),
            rules.set_label("endpoint", names.port_name(int(scrape.port))),
        ],
    )


def _leads_to(port: ServicePort, number: int, backends: list[Resource]) -> bool:
    """Returns whether the Service's port forwards to this port number on all of its workloads."""
    if port.target == number:
        return True
    return {services.port_number_in(workload, port.target) for workload in backends} == {number}
