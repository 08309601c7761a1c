"""`prometheus.io/*`, with the labels that the prometheus chart's jobs give."""

import re
from difflib import get_close_matches
from functools import cache

from pydantic_core import PydanticCustomError

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents import annotation_values, rules, values
from scrapeplan.intents.annotation_values import BrokenAnnotationError
from scrapeplan.intents.records import (
    Annotations,
    ChartJob,
    Convention,
    ParsedAnnotations,
    RequestedScrape,
)
from scrapeplan.intents.rules import META
from scrapeplan.inventory import ownership
from scrapeplan.inventory.istio import injection
from scrapeplan.inventory.kubernetes import services, workloads
from scrapeplan.inventory.resources import Json, as_text

MISSPELT = Check("annotation/misspelt", "warning")

_PREFIX = "prometheus_io_"
_KEYS = ("scrape", "scrape_slow", "port", "path", "scheme")
OPT_INS = (f"{_PREFIX}scrape", f"{_PREFIX}scrape_slow")
PROBE_JOB = "kubernetes-services"
SLOW_TIMING = {"interval": "5m", "scrapeTimeout": "30s"}


def read(annotations: Annotations) -> ParsedAnnotations | None:
    """Returns the scrapes that the `prometheus.io/*` annotations ask for, or None."""
    # Jobs see keys only after Prometheus has sanitised them, so `scrape_slow` is `scrape-slow`.
    keys = {
        rules.sanitised(key).removeprefix(_PREFIX): key
        for key in sorted(annotations.values)
        if key.startswith("prometheus") and rules.sanitised(key).startswith(_PREFIX)
    }
    switches = (keys[name] for name in ("scrape_slow", "scrape") if name in keys)
    opt_in = next(
        (key for key in switches if annotation_values.parse_boolean(annotations, key)), None
    )
    misspelt = _misspelt_key_findings(annotations, keys, _KEYS if opt_in else _KEYS[:2])
    if opt_in is None:
        if misspelt and "scrape" not in keys:
            return ParsedAnnotations(annotations.place, findings=tuple(misspelt))
        return None
    is_slow = opt_in == keys.get("scrape_slow")
    # Charts leave blank what their values do not set, and jobs read blank as absent.
    given = {name: key for name, key in keys.items() if as_text(annotations.values[key]).strip()}
    fields, findings = _endpoint_fields(annotations, given)
    if is_slow:
        fields |= SLOW_TIMING
    if injection.is_merged(annotations.values):
        fields["relabelings"] = _port_and_path_from_pod_rules()
    if "port" in given:
        ports, port_findings = _given_ports(annotations, given["port"])
    else:
        ports, port_findings = _declared_ports(annotations, opt_in)
    findings += port_findings + misspelt + _spelling_warnings(annotations, opt_in, "true")
    job = chart_job(annotations.subject.kind == "Service", is_slow)
    place = annotations.at(given.get("port", opt_in))
    scrapes = tuple(
        RequestedScrape(port, fields, _chart_labelling(job), place, chart_job=job) for port in ports
    )
    return ParsedAnnotations(annotations.at(opt_in), scrapes, tuple(findings))


def _misspelt_key_findings(
    annotations: Annotations, keys: dict[str, str], known: tuple[str, ...]
) -> list[Finding]:
    return [
        MISSPELT.finding(
            annotations.subject,
            f"{key} is not read",
            f'Did you mean "prometheus.io/{close[0].replace("_", "-")}"?',
            annotations.at(key).locate(),
        )
        for name, key in keys.items()
        if name not in _KEYS and (close := get_close_matches(name.lower(), known, n=1, cutoff=0.8))
    ]


def _endpoint_fields(annotations: Annotations, keys: dict[str, str]) -> tuple[Json, list[Finding]]:
    """Returns the endpoint's path, scheme and params from the annotations, with any warnings."""
    fields: Json = {}
    findings = []
    for name, key in keys.items():
        text = as_text(annotations.values[key])
        if name == "path":
            fields["path"] = values.url_path(text)
            findings += _spelling_warnings(annotations, key, text.strip())
            if fault := values.path_fault(text):
                raise BrokenAnnotationError(annotations.invalid(key, *fault))
        elif name == "scheme":
            fields["scheme"] = text.strip().lower()
            if fields["scheme"] not in ("http", "https"):
                problem, fix = f'"{text}" is not a scheme', 'Write "http" or "https".'
                raise BrokenAnnotationError(annotations.invalid(key, problem, fix))
            findings += _spelling_warnings(annotations, key, fields["scheme"])
        elif name.startswith("param_") and name != "param_":
            fields.setdefault("params", {})[name.removeprefix("param_")] = [text]
            findings += annotations.unquoted(key)
    return fields, findings


def _given_ports(annotations: Annotations, key: str) -> tuple[list[int | str], list[Finding]]:
    """Returns the ports that `prometheus.io/port` lists, with any warnings."""
    words = re.split(r"\s*,\s*", as_text(annotations.values[key]).strip(" \t\n[]"))
    try:
        ports = [values.port(word.strip("\"'")) for word in words]
    except PydanticCustomError as error:
        why = error.context or {}
        raise BrokenAnnotationError(annotations.invalid(key, why["problem"], why["fix"])) from error
    if len(ports) == 1 and isinstance(ports[0], int):
        return ports, _spelling_warnings(annotations, key, str(ports[0]))
    problem = "a name or a list, which annotation jobs ignore"
    return ports, [
        annotations.loose(key, problem, "Write one number, or use scrapeplan/endpoints.")
    ]


def _declared_ports(annotations: Annotations, key: str) -> tuple[list[int | str], list[Finding]]:
    """Returns every declared TCP port, for a request with no port. Warns unless there is one."""
    resource = annotations.place.resource
    ports: list[int | str]
    if resource.ref.kind == "Service":
        # Two ports of a Service that lead to one port of the pod are one target.
        by_target = {port.target: port.name for port in reversed(services.tcp_ports(resource))}
        ports = [*sorted(by_target.values())]
    else:
        ports = [*sorted({port.number for port in workloads.tcp_ports(resource)})]
    if len(ports) == 1:
        return ports, []
    check, problem = catalog.ANNOTATION_WITHOUT_PORT, "no TCP port is declared"
    if ports:
        check, problem = (
            catalog.SEVERAL_PORTS,
            f"every port is scraped: {', '.join(map(str, ports))}",
        )
    fix = "Add prometheus.io/port with the number of the pod's metrics port."
    message, location = f"{key} has no port, and {problem}", annotations.at(key).locate()
    return ports, [check.finding(annotations.subject, message, fix, location)]


def _spelling_warnings(annotations: Annotations, key: str, meant: str) -> list[Finding]:
    """Returns a warning if the value is unquoted, or is not written exactly as `meant`."""
    written = annotations.values[key]
    if written == meant or not isinstance(written, str):
        return annotations.unquoted(key)
    problem = f'"{written}" is read as "{meant}", which annotation jobs do not do'
    return [annotations.loose(key, problem, f'Write "{meant}".')]


def chart_job(on_service: bool, is_slow: bool) -> ChartJob:
    """Returns which of the prometheus chart's jobs would scrape such a Service or pod."""
    if on_service:
        return "services_slow" if is_slow else "services"
    return "pods_slow" if is_slow else "pods"


def chart_rules(job: ChartJob) -> list[Json]:
    """Returns the relabelings of one of the chart's jobs, in the chart's order."""
    if job == "probes":
        return [
            rules.set_label("job", PROBE_JOB),
            rules.copy_label("__param_target", "instance"),
            {"action": "labelmap", "regex": f"{META}service_label_(.+)"},
            rules.copy_label(f"{META}namespace", "namespace"),
            rules.copy_label(f"{META}service_name", "service"),
        ]
    role = "service" if job.startswith("services") else "pod"
    name = job.replace("services", "service-endpoints").replace("_", "-")
    return [
        rules.set_label("job", f"kubernetes-{name}"),
        {"action": "labelmap", "regex": f"{META}{role}_label_(.+)"},
        rules.copy_label(f"{META}namespace", "namespace"),
        rules.copy_label(f"{META}{role}_name", role),
        rules.copy_label(f"{META}pod_node_name", "node"),
        *([rules.drop([f"{META}pod_phase"], "Pending")] if role == "pod" else []),
    ]


def labelling(job: ChartJob, own: list[Json] | None = None) -> Json:
    """Returns the fields that give a chart job's labels. `own` replaces the chart's rules."""
    of_operator = ["container", "endpoint", "pod", "service"]
    if own is None:
        relabelings = [rules.drop_labels(*of_operator), *chart_rules(job)]
    else:
        blank = rules.drop_labels(*of_operator, "namespace", "node")
        relabelings = [blank, chart_rules(job)[0], *own]
    if job.startswith("services"):
        relabelings.append(rules.drop_labels(rules.sanitised(ownership.MONITOR_LABEL)))
    return {"honorLabels": True, "relabelings": relabelings}


_chart_labelling = cache(labelling)


def _port_and_path_from_pod_rules() -> list[Json]:
    """Returns rules that take the port and path from each pod's own annotations.

    While Istio's sidecar comes or goes, only some of the pods have the merged endpoint.
    """
    scrape, port, path = (
        f"{META}pod_annotation_{_PREFIX}{name}" for name in ("scrape", "port", "path")
    )
    address = rules.set_address("__address__", "(.+):[0-9]+;([0-9]+)", "${1}:${2}")
    return [
        rules.keep([scrape, port], "true;[0-9]+"),
        address | {"sourceLabels": ["__address__", port]},
        rules.set_label("__metrics_path__", "/metrics"),
        rules.copy_label(path, "__metrics_path__") | {"regex": "(.+)"},
    ]


def _read_unless_added_by_istio(annotations: Annotations) -> ParsedAnnotations | None:
    return None if injection.is_scraped_only_by_injection(annotations.values) else read(annotations)


# Any spelling that Prometheus sanitises to `prometheus_io_`.
_SPELLINGS = "prometheus[^a-zA-Z0-9]io[^a-zA-Z0-9].*"

CONVENTION = Convention("prometheus.io", _SPELLINGS, _read_unless_added_by_istio, on_services=True)
