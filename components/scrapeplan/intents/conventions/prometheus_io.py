"""`prometheus.io/*`, with the labels that the prometheus chart's jobs give."""

import re
from difflib import get_close_matches

from pydantic_core import PydanticCustomError

from scrapeplan.catalog import planning as checks
from scrapeplan.findings import Finding
from scrapeplan.intents import annotation_values, rules, values
from scrapeplan.intents.annotation_values import BrokenAnnotationError
from scrapeplan.intents.records import Annotations, Convention, Reading, Scrape
from scrapeplan.intents.rules import META
from scrapeplan.inventory import ownership, services, workloads
from scrapeplan.inventory.resources import Json, as_text

_PREFIX = "prometheus_io_"
_KEYS = ("scrape", "scrape_slow", "port", "path", "scheme")


def read(annotations: Annotations) -> Reading | None:
    # Jobs see keys only after Prometheus has sanitised them, so `scrape_slow` is `scrape-slow`.
    keys = {
        rules.sanitised(key).removeprefix(_PREFIX): key
        for key in sorted(annotations.values)
        if key.startswith("prometheus") and rules.sanitised(key).startswith(_PREFIX)
    }
    switches = (keys[name] for name in ("scrape_slow", "scrape") if name in keys)
    opt_in = next((key for key in switches if annotation_values.switch(annotations, key)), None)
    misspelt = _misspelt(annotations, keys, _KEYS if opt_in else _KEYS[:2])
    if opt_in is None:
        is_unclear = misspelt and "scrape" not in keys
        return Reading(annotations.place, findings=tuple(misspelt)) if is_unclear else None
    is_slow = opt_in == keys.get("scrape_slow")
    # Charts leave blank what their values do not set, and jobs read blank as absent.
    given = {name: key for name, key in keys.items() if as_text(annotations.values[key]).strip()}
    fields, findings = _fields(annotations, given)
    if is_slow:
        fields |= {"interval": "5m", "scrapeTimeout": "30s"}
    if "port" in given:
        ports, port_findings = _given_ports(annotations, given["port"])
    else:
        ports, port_findings = _declared_ports(annotations, opt_in)
    findings += port_findings + misspelt + _inexact(annotations, opt_in, "true")
    labelling = _labelling(annotations.subject.kind == "Service", is_slow)
    place = annotations.at(given.get("port", opt_in))
    scrapes = tuple(Scrape(port, fields, labelling, place) for port in ports)
    return Reading(annotations.at(opt_in), scrapes, tuple(findings))


def _misspelt(
    annotations: Annotations, keys: dict[str, str], known: tuple[str, ...]
) -> list[Finding]:
    return [
        checks.MISSPELT.finding(
            annotations.subject,
            f"{key} is not read",
            f'Did you mean "prometheus.io/{close[0].replace("_", "-")}"?',
            annotations.at(key).locate(),
        )
        for name, key in keys.items()
        if name not in _KEYS and (close := get_close_matches(name.lower(), known, n=1, cutoff=0.8))
    ]


def _fields(annotations: Annotations, keys: dict[str, str]) -> tuple[Json, list[Finding]]:
    fields: Json = {}
    findings = []
    for name, key in keys.items():
        text = as_text(annotations.values[key])
        if name == "path":
            fields["path"] = values.url_path(text)
            findings += _inexact(annotations, key, text.strip())
            if fault := values.path_fault(text):
                raise BrokenAnnotationError(annotations.invalid(key, *fault))
        elif name == "scheme":
            fields["scheme"] = text.strip().lower()
            if fields["scheme"] not in ("http", "https"):
                problem, fix = f'"{text}" is not a scheme', 'Write "http" or "https".'
                raise BrokenAnnotationError(annotations.invalid(key, problem, fix))
            findings += _inexact(annotations, key, fields["scheme"])
        elif name.startswith("param_") and name != "param_":
            fields.setdefault("params", {})[name.removeprefix("param_")] = [text]
            findings += annotations.unquoted(key)
    return fields, findings


def _given_ports(annotations: Annotations, key: str) -> tuple[list[int | str], list[Finding]]:
    words = re.split(r"\s*,\s*", as_text(annotations.values[key]).strip(" \t\n[]"))
    try:
        ports = [values.port(word.strip("\"'")) for word in words]
    except PydanticCustomError as error:
        why = error.context or {}
        raise BrokenAnnotationError(annotations.invalid(key, why["problem"], why["fix"])) from error
    if len(ports) == 1 and isinstance(ports[0], int):
        return ports, _inexact(annotations, key, str(ports[0]))
    problem = "a name or a list, which annotation jobs ignore"
    return ports, [
        annotations.loose(key, problem, "Write one number, or use scrapeplan/endpoints.")
    ]


def _declared_ports(annotations: Annotations, key: str) -> tuple[list[int | str], list[Finding]]:
    carrier = annotations.place.resource
    ports: list[int | str]
    if carrier.ref.kind == "Service":
        # Two ports of a Service that lead to one port of the pod are one target.
        by_target = {port.target: port.name for port in reversed(services.tcp_ports(carrier))}
        ports = [*sorted(by_target.values())]
    else:
        ports = [*sorted({port.number for port in workloads.tcp_ports(carrier)})]
    if len(ports) == 1:
        return ports, []
    check, problem = checks.NO_PORT, "no TCP port is declared"
    if ports:
        check, problem = (
            checks.SEVERAL_PORTS,
            f"every port is scraped: {', '.join(map(str, ports))}",
        )
    fix = "Add prometheus.io/port with the number of the pod's metrics port."
    message, location = f"{key} has no port, and {problem}", annotations.at(key).locate()
    return ports, [check.finding(annotations.subject, message, fix, location)]


def _inexact(annotations: Annotations, key: str, meant: str) -> list[Finding]:
    written = annotations.values[key]
    if written == meant or not isinstance(written, str):
        return annotations.unquoted(key)
    problem = f'"{written}" is read as "{meant}", which annotation jobs do not do'
    return [annotations.loose(key, problem, f'Write "{meant}".')]


def _labelling(on_service: bool, is_slow: bool) -> Json:
    """The copied labels come after `job` and before the rest, as they do in the chart."""
    role, job = ("service", "service-endpoints") if on_service else ("pod", "pods")
    relabelings = [
        rules.drop_labels("container", "endpoint", "pod", "service"),
        rules.set_label("job", f"kubernetes-{job}{'-slow' if is_slow else ''}"),
        {"action": "labelmap", "regex": f"{META}{role}_label_(.+)"},
        rules.copy_label(f"{META}namespace", "namespace"),
        rules.copy_label(f"{META}{role}_name", role),
        rules.copy_label(f"{META}pod_node_name", "node"),
        rules.drop_labels(rules.sanitised(ownership.MONITOR_LABEL))
        if on_service
        else rules.drop([f"{META}pod_phase"], "Pending"),
    ]
    return {"honorLabels": True, "relabelings": relabelings}


CONVENTION = Convention("prometheus.io", read, on_services=True)
