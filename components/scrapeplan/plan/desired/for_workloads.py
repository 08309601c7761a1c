"""A workload's objects: a headless Service and a ServiceMonitor, or else a PodMonitor."""

from dataclasses import replace
from functools import partial

from scrapeplan.intents import rules
from scrapeplan.intents.records import Intent, RequestedScrape
from scrapeplan.intents.rules import META
from scrapeplan.inventory import ownership
from scrapeplan.inventory.kubernetes import selectors, services, workloads
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.plan import names
from scrapeplan.plan.desired import drafts, endpoints, outgoing_pods, pod_selectors, shared_monitors
from scrapeplan.plan.desired.drafts import Draft
from scrapeplan.plan.desired.endpoints import PortRoute
from scrapeplan.plan.desired.outgoing_pods import NO_PODS, RunningPods
from scrapeplan.settings import EndpointDefaults


def draft(
    intent: Intent,
    name: str,
    defaults: EndpointDefaults,
    may_share: bool = False,
    running: RunningPods = NO_PODS,
) -> Draft:
    """Returns the objects that scrape the workload's next pods, and those that run now."""
    subject, own_pods = intent.subject.ref, pod_selectors.controller_rule(intent.subject)
    wanted_selector = pod_selectors.selector(intent.subject)
    selector = outgoing_pods.widened_selector(wanted_selector, subject, running)
    labels = selectors.equalities(selector)
    route_to = partial(_route_through_service if labels else _route_to_pod, intent)
    current = endpoints.routed(outgoing_pods.with_ports_by_number(intent, running), route_to)
    limited = outgoing_pods.scrapes_by_generation(
        intent, [scrape for scrape, _ in current], running
    )
    scrapes = [(scrape, _with_rules(route_to(scrape), only)) for scrape, only in limited]
    fields = endpoints.monitor_fields(intent, defaults)
    if labels:
        keep, link = (
            [own_pods, *pod_selectors.expression_rules(selector)],
            {ownership.MONITOR_LABEL: name},
        )
        listed = [endpoints.endpoint(scrape, route, keep, defaults) for scrape, route in scrapes]
        parts = [
            ("Service", link, drafts.headless_service(labels, _service_ports(intent, scrapes))),
            (
                "ServiceMonitor",
                {},
                {"selector": {"matchLabels": link}, "endpoints": listed} | fields,
            ),
        ]
    else:
        listed = [endpoints.endpoint(*routed, [own_pods], defaults) for routed in scrapes]
        parts = [("PodMonitor", {}, {"selector": selector, "podMetricsEndpoints": listed} | fields)]
    places = [scrape.place for scrape, _ in scrapes]
    objects = tuple(
        drafts.generated(Ref(kind, subject.namespace, name), subject, marks, spec, places)
        for kind, marks, spec in parts
    )
    outgoing, shared = limited[len(current) :], None
    # A shared monitor cannot tell generations apart, so the subject has its own meanwhile.
    if may_share and labels and not outgoing:
        expressed = pod_selectors.expression_rules(selector)
        shared = shared_monitors.objects(intent, scrapes, objects[0], expressed, defaults)
    findings = endpoints.same_label_findings(intent, current)
    if outgoing or selector != wanted_selector:
        findings.append(outgoing_pods.outgoing_pods_finding(intent, outgoing))
    return Draft(subject, objects, findings=tuple(findings), shared=shared)


def _with_rules(route: PortRoute, first: list[Json]) -> PortRoute:
    """Returns the route with the relabelings `first` before its own."""
    return replace(route, rules=[*first, *route.rules]) if first else route


def _port_number(intent: Intent, scrape: RequestedScrape) -> int:
    """Returns the scrape's port as a number. Raises UnbuildableError for an unknown name."""
    for member in intent.subject.members:
        if number := services.port_number_in(member, scrape.port):
            return number
    declared = [port for member in intent.subject.members for port in workloads.tcp_ports(member)]
    known = [port.name for port in declared if port.name]
    raise endpoints.unknown_port(intent, scrape, known, "the pod template")


def _route_through_service(intent: Intent, scrape: RequestedScrape) -> PortRoute:
    number = _port_number(intent, scrape)
    return PortRoute(number, names.port_name(number))


def _service_ports(intent: Intent, scrapes: list[tuple[RequestedScrape, PortRoute]]) -> list[Json]:
    """Returns the generated Service's ports.

    A port that is asked for only by name keeps that name as its target, and so follows a change of
    number.
    """
    targets: dict[int, int | str] = {}
    for scrape, _ in scrapes:
        number = _port_number(intent, scrape)
        targets[number] = scrape.port if targets.get(number, scrape.port) == scrape.port else number
    return [
        drafts.service_port(names.port_name(number), number, targets[number])
        for number in sorted(targets)
    ]


def _route_to_pod(intent: Intent, scrape: RequestedScrape) -> PortRoute:
    """Returns how a PodMonitor reaches the scrape's port, whether the pod declares it or not."""
    _refuse_file_fields(intent, scrape)
    number = _port_number(intent, scrape)
    label = rules.set_label("endpoint", names.port_name(number))
    if isinstance(scrape.port, str):
        return PortRoute(number, scrape.port, [label])
    # The port need not be declared, so every port and portless container of the pod is pointed
    # at it. With `container` made the same for all, Prometheus merges them into one target.
    declared = workloads.tcp_ports(intent.subject.members[0])
    container = next((port.container for port in declared if port.number == number), None)
    return PortRoute(
        number,
        None,
        [
            rules.set_address(f"{META}pod_ip", "([^:]+)", f"${{1}}:{number}"),
            rules.set_address(f"{META}pod_ip", "(.*:.*)", f"[${{1}}]:{number}"),
            rules.set_label("container", container)
            if container
            else rules.drop_labels("container"),
            label,
        ],
    )


def _refuse_file_fields(intent: Intent, scrape: RequestedScrape) -> None:
    """Raises UnbuildableError if the scrape names a file, which a PodMonitor cannot do."""
    for field in endpoints.file_fields(scrape):
        message = f"no Service can select these pods, and a PodMonitor has no field {field}"
        fix = "Give the pod template a label, or refer to a Secret instead."
        raise endpoints.unsupported(intent, scrape, message, fix)
