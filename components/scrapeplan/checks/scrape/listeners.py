"""Signs in a pod's own spec that nothing answers where a target points.

Only a running pod could prove it, so these are warnings, and the target is still predicted.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from scrapeplan.checks import members
from scrapeplan.checks.faults import Route, routes, subject_of, where_to_edit
from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import some
from scrapeplan.inventory import ownership
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.kubernetes.workloads import ContainerPort
from scrapeplan.inventory.resources import Json, Ref, as_mapping, as_mappings, as_text, as_texts
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus.scraping import Target

LOOPBACK = Check("scrape/loopback", "warning")
SCHEME = Check("scrape/scheme", "warning")
UNDECLARED_PORT = Check("scrape/undeclared-port", "warning")

_FLAG = re.compile(r"(?<![\w.-])--?(\w[\w.-]*)(?:=|\s+(?!-))[\"']?([^\s\"']*)")
# A flag or variable that says where the program listens, and not where it connects to.
_LISTENS = re.compile(
    r"listen|bind|^(host|addr|address)$"
    r"|(metrics?|telemetry|prometheus|exporter|web|http)-?(addr|address|host)$"
)
_ADDRESS = re.compile(r"(?:\w+://)?(?P<host>\[[^]]*\]|[^:/]*|::1?)(?::(?P<port>\d{1,5}))?/?")
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1|\[::1\]")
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
def unanswered_ports(whole: WholeInput, context: CheckContext) -> Iterator[Finding]:
    """Yields a finding for each target whose pod seems not to listen on that port and scheme."""
    scraped = {(target.object, target.port) for target in context.prediction.targets}
    for outcome in members.split_all(context.prediction.distinct, context.inventory):
        if whole.is_wanted(members.reported_object(outcome.monitor)):
            for route in routes(outcome):
                yield from _of_route(route, scraped)


def _of_route(route: Route, scraped: Collection[tuple[Ref, int]]) -> Iterator[Finding]:
    """Yields at most one finding for each workload and port.

    `scraped` holds the workload and port of every target in the prediction.
    """
    if route.endpoint.has_proxy or not route.pool.targets:
        return
    has_stand_ins = any(target.pod is None for target in route.pool.targets)
    by_owner = {pod.owner: pod for pod in route.pool.pods} if has_stand_ins else {}
    one_per_port = {(target.object, target.port): target for target in route.pool.targets}
    for target in one_per_port.values():
        pod = route.pool.cluster.pods.get(target.pod) if target.pod else by_owner.get(target.object)
        # Relabelling may have pointed the target at another host, such as a prober.
        if pod is None or pod.ip not in target.whole.authority:
            continue
        ports = workloads.tcp_ports(pod.resource)
        declared = [port for port in ports if port.number == target.port]
        finding = _on_loopback(route, target, pod, declared)
        if not finding and not declared:
            finding = _on_undeclared_port(route, target, pod, scraped)
        if not finding:
            finding = _wrong_scheme(route, target, pod, [port.name for port in declared])
        if finding:
            yield finding


def _on_loopback(
    route: Route, target: Target, pod: Pod, declared: list[ContainerPort]
) -> Finding | None:
    """Returns a finding if the pod's flags bind the scraped port to loopback only."""
    text = _command_text(pod)
    if not any(sign in text for sign in ("localhost", "127.", "::1")):
        return None
    binding = list(_options_binding(list(_options(pod)), target.port))
    # A proxy in the same pod often takes the same port on the pod's own address.
    if not binding or not all(_LOOPBACK.fullmatch(host) for _, host in binding):
        return None
    option = binding[0][0]
    if any(port.container != option.container for port in declared):
        return None
    message = (
        f"the container {option.container} of {pod.owner} has {option.written}={option.value}, "
        f"so port {target.port} most likely answers only inside the pod"
    )
    fix = "Listen on all addresses, as with 0.0.0.0, or scrape the port of a proxy in front of it."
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
    if re.search(rf"(?<!\d){target.port}(?!\d)", _command_text(pod)):
        return None
    message = (
        f"port {target.port} is scraped, and {pod.owner} does not declare it. "
        f"It declares {some(likely)}, which nothing scrapes"
    )
    is_ours = subject_of(route.monitor) or not route.pool.services
    where = where_to_edit(route.monitor) if is_ours else "the Service's targetPort"
    fix = f"If the port has moved, correct {where}. If not, declare it in the pod template."
    return UNDECLARED_PORT.finding(route.about, message, fix, route.locate("port"))


def _wrong_scheme(route: Route, target: Target, pod: Pod, names: list[str]) -> Finding | None:
    """Returns a finding if the port seems to speak the other one of http and https.

    `names` are the names that the pod gives the port.
    """
    tls = as_mapping(target.job.credentials.get("tlsConfig"))
    signs = _scheme_signs(route, target, pod, names)
    if target.scheme in signs or len(signs) != 1:
        return None
    ((scheme, (sign, is_name)),) = signs.items()
    # Charts keep the name `http` on a port that they put behind TLS, and a mesh wraps plain ports.
    if scheme == "http" and ((is_name and tls) or "cert" in tls or "certFile" in tls):
        return None
    message = (
        f"port {target.port} of {pod.owner} is scraped with {target.scheme}, but {sign}, "
        "so the scrape most likely fails"
    )
    also = ", with a tlsConfig" if scheme == "https" else ""
    fix = f"Set the scheme to {scheme} in {where_to_edit(route.monitor)}{also}."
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
        for container in _containers(pod)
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
    for container in _containers(pod):
        line = " ".join((*as_texts(container.get("command")), *as_texts(container.get("args"))))
        flags = [(f"--{name}", value) for name, value in _FLAG.findall(line)]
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
    return str([container.get(field) for container in _containers(pod) for field in fields])


def _containers(pod: Pod) -> list[Json]:
    """Returns the containers and the native sidecars."""
    spec = pod.resource.spec
    init_containers = spec.get("initContainers", ())
    sidecars = (init for init in init_containers if init.get("restartPolicy") == "Always")
    return [*spec.get("containers", ()), *sidecars]
