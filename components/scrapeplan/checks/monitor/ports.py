"""An endpoint whose port is not there, and the usual mix-ups behind that."""

from collections.abc import Iterable, Sequence

from scrapeplan.checks.faults import Fault, Route, editable, subject_of
from scrapeplan.errors import suggestion
from scrapeplan.findings.records import Check
from scrapeplan.findings.wording import some
from scrapeplan.inventory import workloads
from scrapeplan.inventory.resources import Json, Resource

NO_PORT = Check("monitor/no-port", "error")

_Advice = tuple[str, str]


def asked(route: Route) -> tuple[str, int | str] | None:
    """Returns the field that picks the port, and its value. The first that is set wins."""
    endpoint = route.endpoint
    written: dict[str, int | str] = {
        "port": endpoint.port,
        "portNumber": endpoint.port_number,
        "targetPort": endpoint.target_port,
    }
    return next(((f, written[f]) for f in route.monitor.kind.port_fields if written[f]), None)


def unknown_to_services(route: Route) -> Fault | None:
    """Returns a fault if `port` names a port that none of the Services has."""
    field, name = asked(route) or ("", "")
    services = route.pool.services
    ports = [port for each in services for port in each.spec.get("ports", ())]
    if field != "port" or not services or any(port.get("name") == name for port in ports):
        return None
    has = f"{_services(services)} {'has' if len(services) == 1 else 'have'}"
    listed = some(f"{port.get('name') or 'an unnamed port'} ({port['port']})" for port in ports)
    hint, fix = _instead_of_name(str(name), ports, route)
    why = f'no port is named "{name}": {has} {listed or "no ports"}{hint}'
    return _fault(route, field, why, fix)


def unknown_to_pods(route: Route) -> Fault:
    """Returns the fault of an endpoint whose Services or pods exist, and lack its port."""
    field, value = asked(route) or ("port", "")
    pods = route.pool.pods
    declared = {(p.name, p.number) for pod in pods for p in workloads.tcp_ports(pod.resource)}
    listed = some(f"{name} ({number})" if name else number for name, number in declared)
    theirs = f"the pods of {some(pod.owner for pod in pods)} declare {listed or 'no ports'}"
    if route.monitor.kind.selects == "Service" and (field == "port" or not value):
        why, fix = _broken_service_port(route, str(value), theirs)
    elif not pods:
        why = f"{field} {value} needs a pod that declares it, and {_services(route.pool.services)}"
        why, fix = f"{why} leads to no pods", "Use `port` with the name of the Service's port."
    else:
        hint, fix = _instead_of_container_port(route, field, value, declared)
        shown = f'named "{value}"' if isinstance(value, str) else value
        why = f"no container declares a port {shown}: {theirs}{hint}"
    return _fault(route, field, why, fix)


def _instead_of_name(name: str, ports: Sequence[Json], route: Route) -> _Advice:
    names = {port["name"] for port in ports if port.get("name")}
    declared = (p for pod in route.pool.pods for p in workloads.tcp_ports(pod.resource))
    number = next((each.number for each in declared if each.name == name), None)
    meant = _leading_to(ports, {name, str(number)})
    hint = "; `port` takes a name, not a number" if name.isdigit() else ""
    if number and not hint:
        hint = f"; \"{name}\" is the name of a container's port, and `port` means the Service's"
    if meant and meant.get("name"):
        return hint, f"Write `port: {meant['name']}`."
    if meant or (ports and not names):
        word = "metrics" if name.isdigit() else name
        return hint, f"Give the Service's port `name: {word}`, and write `port: {word}`."
    if number or not ports:
        return hint, f'Add a port named "{name}" to the Service.'
    return hint, suggestion(name, names)


def _instead_of_container_port(
    route: Route, field: str, value: int | str, declared: set[tuple[str, int]]
) -> _Advice:
    ports = [port for each in route.pool.services for port in each.spec.get("ports", ())]
    if str(value).isdigit() and isinstance(value, str) and int(value) in dict(declared).values():
        right = route.monitor.kind.port_fields[1]
        return "; digits in text count as a name", f"Write `{right}: {value}`, without quotes."
    if meant := _leading_to(ports, {str(value)}):
        hint = f"; `{field}` means a port that a container declares, not the Service's"
        if meant.get("name"):
            return hint, f"Write `port: {meant['name']}` instead."
        return hint, "Name the Service's port, and write that name as `port`."
    names = {name for name, _ in declared if name}
    if isinstance(value, str) and names:
        return "", suggestion(value, names)
    return "", "Declare the port in the pod template, or use one that is declared."


def _broken_service_port(route: Route, name: str, theirs: str) -> _Advice:
    for service in route.pool.services:
        for port in service.spec.get("ports", ()):
            target = port.get("targetPort")
            if name in ("", port.get("name")) and isinstance(target, str):
                why = f'the Service {service.ref.qualified} leads to the targetPort "{target}"'
                return f"{why}, and {theirs}", "Make the Service's targetPort one of the pods'."
    why = f'the endpoints of {_services(route.pool.services)} have no port named "{name}"'
    return why, "Give the ports of the Service and of its endpoints the same names."


def _leading_to(ports: Iterable[Json], spellings: set[str]) -> Json | None:
    fields = ("name", "port", "targetPort")
    return next((p for p in ports if spellings & {str(p.get(f, "")) for f in fields}), None)


def _services(services: Sequence[Resource]) -> str:
    names = some(each.ref.qualified for each in services)
    return f"the Service{'' if len(services) == 1 else 's'} {names}"


def _fault(route: Route, field: str, why: str, fix: str) -> Fault:
    if subject_of(route.monitor):
        fix = f"Make the port in {editable(route.monitor)} one that the pods have."
    return Fault("port", NO_PORT, why, fix, route.locate(field))
