"""`k8s.grafana.com/*`, with the `job` and `instance` that Grafana's k8s-monitoring chart gives."""

import re

from pydantic import ValidationError

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Finding
from scrapeplan.intents import annotation_values, rules
from scrapeplan.intents.annotation_values import BrokenAnnotationError
from scrapeplan.intents.endpoints import Endpoint
from scrapeplan.intents.records import Annotations, Convention, ParsedAnnotations, RequestedScrape
from scrapeplan.intents.rules import META
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.parsing import validation

_PREFIX = "k8s.grafana.com/"
_SCRAPE, _NAME, _NUMBER, _CONTAINER = (
    _PREFIX + key
    for key in ("scrape", "metrics.portName", "metrics.portNumber", "metrics.container")
)
_PARAM = f"{_PREFIX}metrics.param_"
_FIELDS = {
    f"{_PREFIX}metrics.path": "path",
    f"{_PREFIX}metrics.scheme": "scheme",
    f"{_PREFIX}metrics.scrapeInterval": "interval",
    f"{_PREFIX}metrics.scrapeTimeout": "scrapeTimeout",
}


def read(annotations: Annotations) -> ParsedAnnotations | None:
    """Returns the scrapes that the `k8s.grafana.com/*` annotations ask for, or None."""
    if _SCRAPE not in annotations.values or not annotation_values.parse_boolean(
        annotations, _SCRAPE
    ):
        return None
    given = {
        key: text
        for key, value in sorted(annotations.values.items())
        if key.startswith(_PREFIX) and (text := as_text(value).strip())
    }
    fields: Json = {
        field: _validated_field(annotations, key, field)
        for key, field in _FIELDS.items()
        if key in given
    }
    for key, text in given.items():
        if key.startswith(_PARAM) and key != _PARAM:
            fields.setdefault("params", {})[rules.sanitised(key.removeprefix(_PARAM))] = [text]
    ports = _ports(annotations, given)
    findings = [finding for key in given for finding in annotations.unquoted(key)]
    if isinstance(written := annotations.values[_SCRAPE], str) and written != "true":
        problem = f'"{written}" is read as "true", which Grafana\'s collector does not do'
        findings.append(annotations.loose(_SCRAPE, problem, 'Write "true".'))
    if len(ports) != 1:
        findings.append(_port_count_finding(annotations, ports))
    place, labelling = annotations.at(_SCRAPE), _labelling(annotations, given)
    scrapes = tuple(RequestedScrape(port, fields, labelling, place) for port in ports)
    return ParsedAnnotations(place, scrapes, tuple(findings))


def _validated_field(annotations: Annotations, key: str, field: str) -> object:
    """Returns an annotation's value as the endpoint field, or raises BrokenAnnotationError."""
    try:
        endpoint = Endpoint.model_validate({"port": 1, field: annotations.values[key]})
    except ValidationError as error:
        faults = validation.faults(error)
        raise BrokenAnnotationError(
            *(annotations.invalid(key, fault.problem, fault.fix) for fault in faults)
        ) from error
    return endpoint.given()[field]


def _ports(annotations: Annotations, given: dict[str, str]) -> list[int | str]:
    """Returns the ports to scrape. A Service must declare a given number, but a pod need not."""
    resource, name = annotations.place.resource, given.get(_NAME)
    number = _validated_field(annotations, _NUMBER, "port") if _NUMBER in given else None
    if not isinstance(number, int | None):
        problem, fix = f'"{number}" is not a number', f"Use {_NAME} for a name."
        raise BrokenAnnotationError(annotations.invalid(_NUMBER, problem, fix))
    if resource.ref.kind == "Service":
        by_target = {
            port.get("targetPort") or port["port"]: port.get("name", "")
            for port in reversed(resource.spec.get("ports", ()))
            if port.get("protocol", "TCP") == "TCP"
            and name in (None, port.get("name"))
            and number in (None, port["port"])
        }
        return [*sorted(by_target.values())]
    declared = {
        port.number
        for port in workloads.tcp_ports(resource)
        if name in (None, port.name) and given.get(_CONTAINER) in (None, port.container)
    }
    containers = workloads.template(resource).get("spec", {}).get("containers", ())
    has_container = given.get(_CONTAINER) in (
        None,
        *(container.get("name") for container in containers),
    )
    if number and (declared or (has_container and not name)):
        return [number]
    return [*sorted(declared)]


def _port_count_finding(annotations: Annotations, ports: list[int | str]) -> Finding:
    """Returns the finding that the annotations select no port, or several."""
    check, problem = catalog.ANNOTATION_WITHOUT_PORT, "no declared TCP port fits its annotations"
    if ports:
        check = catalog.SEVERAL_PORTS
        problem = f"it has no port, and every port is scraped: {', '.join(map(str, ports))}"
    fix = f"Set {_NAME} or {_NUMBER} to the metrics port."
    location = annotations.at(_SCRAPE).locate()
    return check.finding(annotations.subject, f"{_SCRAPE}: {problem}", fix, location)


def _labelling(annotations: Annotations, given: dict[str, str]) -> Json:
    """Returns the fields that give Grafana's labels. Each source of `job` overwrites the last."""
    on_service = annotations.subject.kind == "Service"
    role = "service" if on_service else "pod"
    sources = [] if on_service else ["pod_container_name"]
    sources += [f"{role}_label_app", f"{role}_label_app_kubernetes_io_name"]
    relabelings = [
        rules.drop_labels("endpoint") if on_service else rules.drop_labels("endpoint", "service"),
        rules.set_label("job", annotations.subject.name),
        *(rules.copy_label(META + source, "job") | {"regex": "(.+)"} for source in sources),
        *(
            rules.set_label(label, given[_PREFIX + label])
            for label in ("job", "instance")
            if _PREFIX + label in given
        ),
    ]
    return {"honorLabels": True, "relabelings": relabelings}


CONVENTION = Convention("k8s.grafana.com", f"{re.escape(_PREFIX)}.*", read, on_services=True)
