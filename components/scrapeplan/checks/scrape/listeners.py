"""Signs in a pod's own spec that nothing answers where a target points.

Only a running pod could prove it, so these are warnings, and the target is still predicted.
Where the sign is a well-known flag, `diff` counts the target as lost if the change brings it.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from scrapeplan.checks import members
from scrapeplan.checks.faults import Fault, Route, routes, subject_of, where_to_edit
from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.checks.scrape import server_names, tokens
from scrapeplan.checks.scrape.rbac import Rbac
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import some
from scrapeplan.inventory import ownership
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.kubernetes.workloads import ContainerPort
from scrapeplan.inventory.resources import Ref, as_mapping, as_mappings, as_text
from scrapeplan.targets import metrics_flags
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.metrics_flags import MetricsServer
from scrapeplan.targets.prometheus.scraping import Target

LOOPBACK = Check("scrape/loopback", "warning")
NOT_SERVED = Check("scrape/not-served", "warning")
SCHEME = Check("scrape/scheme", "warning")
UNDECLARED_PORT = Check("scrape/undeclared-port", "warning")

# A flag or variable that says where the program listens, and not where it connects to.
_LISTENS = re.compile(
    r"listen|bind|^(host|addr|address)$"
    r"|(metrics?|telemetry|prometheus|exporter|web|http)-?(addr|address|host)$"
)
_ADDRESS = re.compile(r"(?:\w+://)?(?P<host>\[[^]]*\]|[^:/]*|::1?)(?::(?P<port>\d{1,5}))?/?")
_METRICS = re.compile(r"metric|prom|telemetry|monitor|exporter")
_TLS_NAME = re.compile(r"(?<!\bno-)(?<!\bnon-)\b(https|tls)\b")
_PLAIN_NAME = re.compile(r"\bhttp\b")
# Istio's and Linkerd's proxies listen on these ports, which manifests do not declare.
_PROXY_PORTS = frozenset({4191, 15020, 15090})


class _Option(NamedTuple):
    """A flag or an environment variable."""

    container: str
    written: str
    # The written name in lower case, with `-` between its words.
    name: str
    value: str


@checker(WholeInput, is_slow=True, runs_in_up=True)
def unanswered_ports(whole: WholeInput, context: CheckContext) -> Iterator[Finding | Fault]:
    """Yields a finding for each target whose pod seems not to answer that port, scheme or token."""
    scraped = {(target.object, target.port) for target in context.prediction.targets}
    for outcome in members.split_all(context.prediction.distinct, context.inventory):
        if whole.is_wanted(members.reported_object(outcome.monitor)):
            for route in routes(outcome):
                yield from _route_problems(route, scraped, context.index(Rbac, context.inventory))


def _route_problems(
    route: Route, scraped: Collection[tuple[Ref, int]], rbac: Rbac
) -> Iterator[Finding | Fault]:
    """Yields at most one finding for each workload and port.

    `scraped` holds the workload and port of every target in the prediction.
    """
    if route.endpoint.has_proxy:
        return
    by_port = defaultdict[tuple[Ref, int], list[Target]](list)
    for target in route.pool.targets:
        by_port[target.object, target.port].append(target)
    for targets in by_port.values():
        if pod := metrics_flags.pod_of(targets[-1], route.pool.cluster):
            result = _first_problem(route, targets[-1], pod, scraped, rbac)
            if isinstance(result, Fault):
                yield result._replace(failing=targets, about=route.about, is_unproved=True)
            elif result:
                yield result


def _first_problem(
    route: Route, target: Target, pod: Pod, scraped: Collection[tuple[Ref, int]], rbac: Rbac
) -> Finding | Fault | None:
    """Returns the first sign in the pod's spec that the scrape fails.

    A well-known flag gives a fault. A weaker sign, such as a port's name, gives a finding.
    """
    declared = [port for port in workloads.tcp_ports(pod.resource) if port.number == target.port]
    server = metrics_flags.server_on(target.port, pod)
    return (
        _on_loopback(route, target, pod, declared)
        or _not_served(route, target, pod, server, scraped)
        or (None if declared else _on_undeclared_port(route, target, pod, scraped))
        or _wrong_scheme(route, target, pod, server, [port.name for port in declared])
        or (tokens.refused_token(route, target, pod, server, rbac) if server else None)
    )


def _not_served(
    route: Route,
    target: Target,
    pod: Pod,
    answering: MetricsServer | None,
    scraped: Collection[tuple[Ref, int]],
) -> Fault | None:
    """Returns a fault if a flag turns the metrics off, or moves them from the port that is used.

    Where a proxy answers on the scraped port, the port that is used is that of its upstream.
    """
    port, usage = target.port, "is scraped"
    servers = [
        server for server in metrics_flags.servers(pod.resource) if server.program.has_no_other_port
    ]
    if answering:
        if answering.upstream_port is None:
            return None
        port = answering.upstream_port
        usage = f"is the upstream of {answering.container.get('name')}"
        servers = [server for server in servers if not server.program.upstream]
    if not servers or target.path != "/metrics" or _is_in_use(port, pod):
        return None
    for server in servers:
        # A program whose known port is scraped too has a second server that no flag shows.
        is_scraped = not answering and (pod.owner, server.port) in scraped
        if not is_scraped and _is_metrics_port_of(server, port, pod):
            effect = f"serves metrics on port {server.port}" if server.port else "serves no metrics"
            message = (
                f"port {port} of {pod.owner} {usage}, but the container "
                f"{server.container.get('name')} has {server.written(server.address)}, "
                f"so it {effect}"
            )
            fix = f"Give that flag the port {port}, or scrape the port that serves the metrics."
            return Fault("port", NOT_SERVED, message, fix, route.locate("port"))
    return None


def _is_in_use(port: int, pod: Pod) -> bool:
    """Returns whether a probe, a flag or a variable suggests that something listens on the port."""
    names = {
        declared.name for declared in workloads.tcp_ports(pod.resource) if declared.number == port
    }
    own = (option.value for option in _options(pod) if option.name != "upstream")
    return _mentions_port(" ".join(own), port) or bool(_probe_schemes(pod, {str(port), *names}))


def _mentions_port(text: str, port: int) -> bool:
    return re.search(rf"(?<!\d){port}(?!\d)", text) is not None


def _is_metrics_port_of(server: MetricsServer, port: int, pod: Pod) -> bool:
    """Returns whether the port can only be meant for this server, by who declares it and how."""
    ports, name = workloads.tcp_ports(pod.resource), server.container.get("name", "")
    declared = [other for other in ports if other.number == port]
    if not declared:
        # Any other container may listen on an undeclared port, unless it is a known proxy.
        containers = metrics_flags.containers(pod.resource)
        others = (container for container in containers if container is not server.container)
        proxies = [
            other.container
            for other in metrics_flags.servers(pod.resource)
            if other.program.upstream
        ]
        return port not in _PROXY_PORTS and all(container in proxies for container in others)
    own = [other for other in ports if other.container == name]
    return declared[0] in own and (len(own) == 1 or bool(_METRICS.search(declared[0].name)))


def _on_loopback(
    route: Route, target: Target, pod: Pod, declared: list[ContainerPort]
) -> Finding | Fault | None:
    """Returns a finding if the pod's flags bind the scraped port to loopback only."""
    text = _command_text(pod)
    if not any(sign in text for sign in ("localhost", "127.", "::1")):
        return None
    binding = list(_options_binding(list(_options(pod)), target.port))
    # A proxy in the same pod often takes the same port on the pod's own address.
    if not binding or not all(metrics_flags.is_loopback(host) for _, host in binding):
        return None
    option = binding[0][0]
    if any(port.container != option.container for port in declared):
        return None
    message = (
        f"the container {option.container} of {pod.owner} has {option.written}={option.value}, "
        f"so port {target.port} most likely answers only inside the pod"
    )
    fix = "Listen on all addresses, as with 0.0.0.0, or scrape the port of a proxy in front of it."
    if any(server.port == target.port for server in metrics_flags.servers(pod.resource)):
        return Fault("network", LOOPBACK, message, fix, route.locate("port"))
    return LOOPBACK.finding(route.about, message, fix, route.locate("port"))


def _options_binding(options: list[_Option], port: int) -> Iterator[tuple[_Option, str]]:
    """Yields each flag or variable that binds this port, with the host that it gives."""
    for option in options:
        address = _LISTENS.search(option.name) and _ADDRESS.fullmatch(option.value)
        if not address:
            continue
        numbers = [address["port"]] if address["port"] else _separate_ports(option, options)
        if str(port) in numbers:
            yield option, address["host"]


def _separate_ports(host: _Option, options: list[_Option]) -> list[str]:
    """Returns the ports that go with a host: `--telemetry-port` goes with `--telemetry-host`."""
    stem = re.sub(r"-?(bind-?)?(host|address|addr|ip)?$", "", host.name, count=1)
    names = {f"{stem}-port".lstrip("-")} if stem else {"port", "secure-port", "bind-port"}
    return [
        option.value
        for option in options
        if option.container == host.container and option.name in names
    ]


def _on_undeclared_port(
    route: Route, target: Target, pod: Pod, scraped: Collection[tuple[Ref, int]]
) -> Finding | None:
    """Returns a finding if the pod declares a metrics port that nothing scrapes.

    The caller has seen that the pod does not declare the port that is scraped.
    """
    if target.port in _PROXY_PORTS:
        return None
    likely = [
        f"{port.name} ({port.number})"
        for port in workloads.tcp_ports(pod.resource)
        if _METRICS.search(port.name)
        and port.number not in _PROXY_PORTS
        and (pod.owner, port.number) not in scraped
    ]
    # An Istio entry's port is meant for its machines as well, whatever its pods declare.
    if not likely or ownership.external_subject(route.monitor):
        return None
    # Nothing obliges a pod to declare a port, and its flags or probes may show that it is in use.
    if _probe_schemes(pod, {str(target.port)}):
        return None
    if _mentions_port(_command_text(pod), target.port):
        return None
    message = (
        f"port {target.port} is scraped, and {pod.owner} does not declare it. "
        f"It declares {some(likely)}, which nothing scrapes"
    )
    is_ours = subject_of(route.monitor) or not route.pool.services
    where = where_to_edit(route.monitor) if is_ours else "the Service's targetPort"
    fix = f"If the port has moved, correct {where}. If not, declare it in the pod template."
    return UNDECLARED_PORT.finding(route.about, message, fix, route.locate("port"))


def _wrong_scheme(
    route: Route, target: Target, pod: Pod, server: MetricsServer | None, names: list[str]
) -> Finding | Fault | None:
    """Returns a finding if the port seems to speak the other one of http and https.

    `names` are the names that the pod gives the port.
    """
    tls = as_mapping(target.job.credentials.get("tlsConfig"))
    if server and server.scheme:
        flag = server.address if server.program.scheme else server.program.tls_switch
        signs = {server.scheme: (f"it has {server.written(flag)}", False)}
    else:
        signs = _scheme_signs(route, target, pod, names)
    if target.scheme in signs or len(signs) != 1:
        return None
    ((scheme, (sign, is_name)),) = signs.items()
    # Charts keep the name `http` on a port that they put behind TLS, and a mesh wraps plain ports.
    may_be_mesh = tls.keys() & {"cert", "certFile"} and not server_names.served_certificates(
        target, route.pool.cluster
    )
    if scheme == "http" and ((is_name and tls) or may_be_mesh):
        return None
    message = (
        f"port {target.port} of {pod.owner} is scraped with {target.scheme}, but {sign}, "
        "so the scrape most likely fails"
    )
    also = ", with a tlsConfig" if scheme == "https" else ""
    fix = f"Set the scheme to {scheme} in {where_to_edit(route.monitor)}{also}."
    if server and server.scheme:
        return Fault("network", SCHEME, message, fix, route.locate("scheme"))
    return SCHEME.finding(route.about, message, fix, route.locate("scheme"))


def _scheme_signs(
    route: Route, target: Target, pod: Pod, on_pod: list[str]
) -> dict[str, tuple[str, bool]]:
    """Returns the schemes that the port seems to speak, by probes, appProtocol or its names.

    Each comes with its evidence as a clause, and with whether that evidence is only a name.
    """
    if probed := _probe_schemes(pod, {str(target.port), *on_pod}):
        return {scheme: (f"its own probes use {scheme}", False) for scheme in probed}
    leading_there = {target.port, *on_pod}
    names, protocols = list(on_pod), []
    for service in route.pool.services:
        if service.ref != target.service:
            continue
        for port in service.spec.get("ports", ()):
            if (port.get("targetPort") or port["port"]) in leading_there:
                names.append(port.get("name", ""))
                protocols.append(port.get("appProtocol", "").lower())
    if stated := {"http", "https"}.intersection(protocols):
        return {scheme: (f"its appProtocol is {scheme}", True) for scheme in stated}
    return {
        "https" if _TLS_NAME.search(name) else "http": (f'it is named "{name}"', True)
        for name in names
        if _TLS_NAME.search(name) or _PLAIN_NAME.search(name)
    }


def _probe_schemes(pod: Pod, spellings: Collection[str]) -> set[str]:
    """Returns the schemes of the pod's HTTP probes on a port, given by its number and names."""
    requests = (
        as_mapping(as_mapping(container[probe]).get("httpGet"))
        for container in metrics_flags.containers(pod.resource)
        for probe in ("livenessProbe", "readinessProbe", "startupProbe")
        if probe in container
    )
    return {
        as_text(request.get("scheme") or "http").lower()
        for request in requests
        if request and not request.get("host") and as_text(request.get("port")) in spellings
    }


def _options(pod: Pod) -> Iterator[_Option]:
    """Yields the command-line flags and environment variables of the pod's containers."""
    for container in metrics_flags.containers(pod.resource):
        flags = [(f"--{name}", value) for name, value in metrics_flags.flags_of(container)]
        variables = [
            (as_text(variable.get("name")), as_text(variable.get("value")))
            for variable in as_mappings(container.get("env"))
        ]
        for written, value in (*flags, *variables):
            name = re.sub(r"[._]", "-", written.lstrip("-").lower())
            yield _Option(container.get("name", ""), written, name, value)


def _command_text(pod: Pod) -> str:
    """Returns every container's command and environment as one text, to search in."""
    fields = ("args", "command", "env")
    return str(
        [
            container.get(field)
            for container in metrics_flags.containers(pod.resource)
            for field in fields
        ]
    )
