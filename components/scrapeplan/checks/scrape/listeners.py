"""Signs in a pod's own spec that nothing answers where a target points.

Only a running pod could prove it, so these are warnings, and the target is still predicted.
"""

import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from scrapeplan.checks import members
from scrapeplan.checks.faults import Fault, Route, editable, routes, subject_of
from scrapeplan.findings.records import Check, Finding
from scrapeplan.findings.wording import some
from scrapeplan.inventory import ownership, workloads
from scrapeplan.inventory.resources import Json, Ref, as_mapping, as_mappings, as_text, as_texts
from scrapeplan.inventory.workloads import ContainerPort
from scrapeplan.targets.engine import Prediction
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
# Istio's and Linkerd's proxies listen here, and manifests do not have them.
_PROXY_PORTS = frozenset({4191, 15020, 15090})


class _Setting(NamedTuple):
    """A flag or an environment variable."""

    container: str
    written: str
    # In lower case, with `-` between its words.
    name: str
    value: str


def findings(prediction: Prediction, only: Callable[[Ref], bool] = bool) -> Iterator[Finding]:
    """Yields the findings on the objects that `only` picks."""
    scraped = {(each.object, each.port) for each in prediction.targets}
    inventory = prediction.cluster.inventory
    outcomes = (part for each in prediction.distinct for part in members.split(each, inventory))
    picked = (each for each in outcomes if only(members.about(each.monitor)))
    for route in (route for outcome in picked for route in routes(outcome)):
        for fault in _faults(route, scraped):
            yield from fault.findings(members.about(route.monitor))


def _faults(route: Route, scraped: Collection[tuple[Ref, int]]) -> Iterator[Fault]:
    """Yields at most one fault for each workload and port. `scraped` has those of all targets."""
    if route.endpoint.has_proxy or not route.pool.targets:
        return
    has_stand_ins = any(each.pod is None for each in route.pool.targets)
    by_owner = {pod.owner: pod for pod in route.pool.pods} if has_stand_ins else {}
    for target in {(each.object, each.port): each for each in route.pool.targets}.values():
        pod = route.pool.cluster.pods.get(target.pod) if target.pod else by_owner.get(target.object)
        # Relabelling may have pointed the target at another host, such as a prober.
        if pod is None or pod.ip not in target.whole.authority:
            continue
        ports = workloads.tcp_ports(pod.resource)
        declared = [each for each in ports if each.number == target.port]
        fault = (
            _on_loopback(route, target, pod, declared)
            or (None if declared else _undeclared(route, target, pod, scraped))
            or _wrong_scheme(route, target, pod, [each.name for each in declared])
        )
        if fault:
            yield fault


def _on_loopback(
    route: Route, target: Target, pod: Pod, declared: list[ContainerPort]
) -> Fault | None:
    text = _invocations(pod)
    if not any(sign in text for sign in ("localhost", "127.", "::1")):
        return None
    binding = list(_listeners(list(_settings(pod)), target.port))
    # A proxy in the same pod often takes the same port on the pod's own address.
    if not binding or not all(_LOOPBACK.fullmatch(host) for _, host in binding):
        return None
    setting = binding[0][0]
    if any(each.container != setting.container for each in declared):
        return None
    message = (
        f"the container {setting.container} of {pod.owner} has {setting.written}={setting.value}, "
        f"so port {target.port} most likely answers only inside the pod"
    )
    fix = "Listen on all addresses, as with 0.0.0.0, or scrape the port of a proxy in front of it."
    return Fault("port", LOOPBACK, message, fix, route.locate("port"))


def _listeners(settings: list[_Setting], port: int) -> Iterator[tuple[_Setting, str]]:
    """Yields each setting that binds this port, with the host that it gives."""
    for each in settings:
        found = _LISTENS.search(each.name) and _ADDRESS.fullmatch(each.value)
        if not found:
            continue
        # As in `--telemetry-host=127.0.0.1 --telemetry-port=8081`.
        stem = re.sub(r"-?(bind-?)?(host|address|addr|ip)?$", "", each.name, count=1)
        partners = {f"{stem}-port".lstrip("-"), *(() if stem else ("secure-port", "bind-port"))}
        numbers = (
            [found["port"]]
            if found["port"]
            else [
                other.value
                for other in settings
                if other.container == each.container and other.name in partners
            ]
        )
        if str(port) in numbers:
            yield each, found["host"]


def _undeclared(
    route: Route, target: Target, pod: Pod, scraped: Collection[tuple[Ref, int]]
) -> Fault | None:
    if target.port in _PROXY_PORTS:
        return None
    likely = [
        f"{each.name} ({each.number})"
        for each in workloads.tcp_ports(pod.resource)
        if _METRICS.search(each.name)
        and each.number not in _PROXY_PORTS
        and (pod.owner, each.number) not in scraped
    ]
    # An Istio entry's port is meant for its machines as well, whatever its pods declare.
    if not likely or ownership.external_subject(route.monitor):
        return None
    # Nothing obliges a pod to declare a port, and its flags or probes may show that it is in use.
    if _probe_schemes(pod, {str(target.port)}):
        return None
    if re.search(rf"(?<!\d){target.port}(?!\d)", _invocations(pod)):
        return None
    message = (
        f"port {target.port} is scraped, and {pod.owner} does not declare it. "
        f"It declares {some(likely)}, which nothing scrapes"
    )
    is_ours = subject_of(route.monitor) or not route.pool.services
    where = editable(route.monitor) if is_ours else "the Service's targetPort"
    fix = f"If the port has moved, correct {where}. If not, declare it in the pod template."
    return Fault("port", UNDECLARED_PORT, message, fix, route.locate("port"))


def _wrong_scheme(route: Route, target: Target, pod: Pod, names: list[str]) -> Fault | None:
    """`names` are those that the pod gives the port."""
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
    also = ", with a tlsConfig" * (scheme == "https")
    fix = f"Set the scheme to {scheme} in {editable(route.monitor)}{also}."
    return Fault("port", SCHEME, message, fix, route.locate("scheme"))


def _scheme_signs(
    route: Route, target: Target, pod: Pod, on_pod: list[str]
) -> dict[str, tuple[str, bool]]:
    """Returns each scheme that the port seems to speak, the sign of it, and if that is a name."""
    if probed := _probe_schemes(pod, {str(target.port), *on_pod}):
        return {each: (f"its own probes use {each}", False) for each in probed}
    leading_there = {target.port, *on_pod}
    names, protocols = list(on_pod), []
    for service in route.pool.services:
        for port in service.spec.get("ports", ()) if service.ref == target.service else ():
            if (port.get("targetPort") or port["port"]) in leading_there:
                names.append(port.get("name", ""))
                protocols.append(port.get("appProtocol", "").lower())
    if stated := {"http", "https"}.intersection(protocols):
        return {each: (f"its appProtocol is {each}", True) for each in stated}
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
        as_text(each.get("scheme") or "http").lower()
        for each in requests
        if each and not each.get("host") and as_text(each.get("port")) in spellings
    }


def _settings(pod: Pod) -> Iterator[_Setting]:
    for container in _containers(pod):
        line = " ".join((*as_texts(container.get("command")), *as_texts(container.get("args"))))
        flags = [(f"--{name}", value) for name, value in _FLAG.findall(line)]
        variables = [
            (as_text(each.get("name")), as_text(each.get("value")))
            for each in as_mappings(container.get("env"))
        ]
        for written, value in (*flags, *variables):
            name = re.sub(r"[._]", "-", written.lstrip("-").lower())
            yield _Setting(container.get("name", ""), written, name, value)


def _invocations(pod: Pod) -> str:
    """Returns every container's command and environment as one text, to search in."""
    return str([c.get(field) for c in _containers(pod) for field in ("args", "command", "env")])


def _containers(pod: Pod) -> list[Json]:
    """Returns the containers and the native sidecars."""
    spec = pod.resource.spec
    sidecars = (e for e in spec.get("initContainers", ()) if e.get("restartPolicy") == "Always")
    return [*spec.get("containers", ()), *sidecars]
