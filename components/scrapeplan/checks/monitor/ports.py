"""An endpoint whose port is not there, and the usual mix-ups behind that."""

from collections.abc import Iterable, Iterator, Sequence

from scrapeplan.checks.faults import Fault, Route, subject_of, where_to_edit
from scrapeplan.checks.interface import CheckContext, checker
from scrapeplan.errors import suggestion
from scrapeplan.findings.records import Check
from scrapeplan.findings.wording import some
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Json, Resource
from scrapeplan.targets.engine import MonitorOutcome

NO_PORT = Check("monitor/no-port", "error")

# A clause for the message, and the fix.
_Advice = tuple[str, str]


@checker(MonitorOutcome)
def monitor_without_endpoints(outcome: MonitorOutcome, _context: CheckContext) -> Iterator[Fault]:
    """Yields a fault if a monitor that the server accepts lists no endpoints."""
    if outcome.status == "not-selected" or outcome.rejection or outcome.excess:
        return
    monitor, field = outcome.monitor, outcome.monitor.kind.endpoints_field
    if field is not None and not monitor.endpoints:
        message, fix = f"the monitor has no {field}", f"List a port under spec.{field}."
        yield Fault("port", NO_PORT, message, fix, monitor.locate("spec", field))


def port_field(route: Route) -> tuple[str, int | str] | None:
    """Returns the endpoint's field that picks the port, and its value. The first one set wins."""
    endpoint = route.endpoint
    written: dict[str, int | str] = {
        "port": endpoint.port,
        "portNumber": endpoint.port_number,
        "targetPort": endpoint.target_port,
    }
    for field in route.monitor.kind.port_fields:
        if written[field]:
            return field, written[field]
    return None


def missing_service_port(route: Route) -> Fault | None:
    """Returns a fault if `port` names a port that none of the Services has."""
    field, name = port_field(route) or ("", "")
    services = route.pool.services
    ports = [port for service in services for port in service.spec.get("ports", ())]
    if field != "port" or not services or any(port.get("name") == name for port in ports):
        return None
    has = f"{_services_text(services)} {'has' if len(services) == 1 else 'have'}"
    listed = some(f"{port.get('name') or 'an unnamed port'} ({port['port']})" for port in ports)
    hint, fix = _advice_on_service_port(str(name), ports, route)
    why = f'no port is named "{name}": {has} {listed or "no ports"}{hint}'
    return _port_fault(route, field, why, fix)


def missing_pod_port(route: Route) -> Fault:
    """Returns the fault of an endpoint whose Services or pods exist, and lack its port."""
    field, value = port_field(route) or ("port", "")
    pods = route.pool.pods
    declared = {
        (port.name, port.number) for pod in pods for port in workloads.tcp_ports(pod.resource)
    }
    listed = some(f"{name} ({number})" if name else number for name, number in declared)
    pod_ports_text = f"the pods of {some(pod.owner for pod in pods)} declare {listed or 'no ports'}"
    if route.monitor.kind.selects == "Service" and (field == "port" or not value):
        why, fix = _broken_service_port(route, str(value), pod_ports_text)
    elif not pods:
        services = _services_text(route.pool.services)
        why = f"{field} {value} needs a pod that declares it, and {services} leads to no pods"
        fix = "Use `port` with the name of the Service's port."
    else:
        hint, fix = _advice_on_container_port(route, field, value, declared)
        shown = f'named "{value}"' if isinstance(value, str) else value
        why = f"no container declares a port {shown}: {pod_ports_text}{hint}"
    return _port_fault(route, field, why, fix)


def _advice_on_service_port(name: str, ports: Sequence[Json], route: Route) -> _Advice:
    """Guesses what was meant by a `port` that is not the name of a Service's port."""
    names = {port["name"] for port in ports if port.get("name")}
    declared = (port for pod in route.pool.pods for port in workloads.tcp_ports(pod.resource))
    number = next((port.number for port in declared if port.name == name), None)
    meant = _service_port_known_as(ports, {name, str(number)})
    hint = "; `port` takes a name, not a number" if name.isdigit() else ""
    if number and not hint:
        hint = f"; \"{name}\" is the name of a container's port, and `port` means the Service's"
    if meant and meant.get("name"):
        return hint, f"Write `port: {meant['name']}`."
    if meant or (ports and not names):
        word = "metrics" if name.isdigit() else name
        return hint, f"Give the Service's port `name: {word}`, and write `port: {word}`."
    made = route.pool.cluster.operated_by_ref
    if number and all(service.ref in made for service in route.pool.services):
        return hint, "Use a PodMonitor, since the operator decides the Service's ports."
    if number or not ports:
        return hint, f'Add a port named "{name}" to the Service.'
    return hint, suggestion(name, names)


def _advice_on_container_port(
    route: Route, field: str, value: int | str, declared: set[tuple[str, int]]
) -> _Advice:
    """Guesses what was meant by a port that no container declares."""
    ports = [port for service in route.pool.services for port in service.spec.get("ports", ())]
    if str(value).isdigit() and isinstance(value, str) and int(value) in dict(declared).values():
        right = route.monitor.kind.port_fields[1]
        return "; digits in text count as a name", f"Write `{right}: {value}`, without quotes."
    if meant := _service_port_known_as(ports, {str(value)}):
        hint = f"; `{field}` means a port that a container declares, not the Service's"
        if meant.get("name"):
            return hint, f"Write `port: {meant['name']}` instead."
        return hint, "Name the Service's port, and write that name as `port`."
    names = {name for name, _ in declared if name}
    if isinstance(value, str) and names:
        return "", suggestion(value, names)
    return "", "Declare the port in the pod template, or use one that is declared."


def _broken_service_port(route: Route, name: str, pod_ports_text: str) -> _Advice:
    """Returns why a Service's port leads to no port of its pods or endpoints, and the fix."""
    for service in route.pool.services:
        for port in service.spec.get("ports", ()):
            target = port.get("targetPort")
            if name in ("", port.get("name")) and isinstance(target, str):
                why = f'the Service {service.ref.qualified} leads to the targetPort "{target}"'
                return (
                    f"{why}, and {pod_ports_text}",
                    "Make the Service's targetPort one of the pods'.",
                )
    why = f'the endpoints of {_services_text(route.pool.services)} have no port named "{name}"'
    return why, "Give the ports of the Service and of its endpoints the same names."


def _service_port_known_as(ports: Iterable[Json], spellings: set[str]) -> Json | None:
    """Returns the first Service port whose name, number or targetPort is among `spellings`."""
    for port in ports:
        if any(str(port.get(field, "")) in spellings for field in ("name", "port", "targetPort")):
            return port
    return None


def _services_text(services: Sequence[Resource]) -> str:
    names = some(service.ref.qualified for service in services)
    return f"the Service{'' if len(services) == 1 else 's'} {names}"


def _port_fault(route: Route, field: str, why: str, fix: str) -> Fault:
    """Returns the fault. The fix for a generated monitor points to its annotation or spec."""
    if subject_of(route.monitor):
        fix = f"Make the port in {where_to_edit(route.monitor)} one that the pods have."
    return Fault("port", NO_PORT, why, fix, route.locate(field))
