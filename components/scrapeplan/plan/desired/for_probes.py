"""Drafts a subject's Probe, beside whatever scrapes the subject.

A Service's Probe gives the same labels as the probe job of the Prometheus chart.
"""

from collections.abc import Sequence
from dataclasses import replace

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Check
from scrapeplan.intents import probes, rules
from scrapeplan.intents.addresses import SpecAddress
from scrapeplan.intents.conventions import prometheus_io
from scrapeplan.intents.probing import Prober
from scrapeplan.intents.records import ProbeIntent, RequestedScrape
from scrapeplan.intents.rules import META
from scrapeplan.inventory import ownership, stack_objects
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operator.monitor_fields import LEVELS
from scrapeplan.inventory.resources import Json, Labels, Ref, Resource
from scrapeplan.plan import names
from scrapeplan.plan.desired import drafts, endpoints
from scrapeplan.plan.desired.drafts import Draft, UnbuildableError
from scrapeplan.plan.desired.endpoints import PortRoute
from scrapeplan.policy import privileges
from scrapeplan.settings import Settings

ASSUMED_PROBER = Check("intent/assumed-prober", "warning")

# With no stack, a spec's probes are still predicted, so that a lost one shows.
_ASSUMED_PROBER_URL = "blackbox:9115"
_SETTING = "`prober: {url: HOST:PORT, module: http_2xx}`"


def add_probes(
    wanted: Sequence[Draft], inventory: Inventory, cluster: Inventory, settings: Settings
) -> list[Draft]:
    """Returns the drafts, with a Probe for each subject that asks to be probed."""
    reads_annotation = settings.prober is not None and "prometheus.io" in settings.conventions
    by_subject = {draft.subject: draft for draft in wanted}
    for intent in probes.read(inventory, reads_annotation):
        if settings.manages((subject := intent.subject.ref).namespace):
            draft = by_subject.get(subject, Draft(subject))
            by_subject[subject] = _with_probe(draft, intent, cluster, settings)
    return list(by_subject.values())


def _with_probe(draft: Draft, intent: ProbeIntent, cluster: Inventory, settings: Settings) -> Draft:
    """Returns the draft with a Probe added, or its subject held if none can be built."""
    findings = [
        *draft.findings,
        *(finding for finding in intent.findings if finding not in draft.findings),
    ]
    if draft.is_held or any(finding.severity == "error" for finding in intent.findings):
        return drafts.held(draft.subject, findings)
    if overreach := privileges.probe_finding(intent, settings.annotation_privileges):
        return drafts.held(draft.subject, [*findings, overreach])
    try:
        _require_prober_and_rights(intent, cluster, settings)
        probe = _probe(intent, settings)
    except UnbuildableError as error:
        return drafts.held(draft.subject, [*findings, error.finding])
    if settings.prober is None:
        message = f"no stack gives the setting `prober`, so {_ASSUMED_PROBER_URL} is assumed"
        fix = "Give the stack with -s, to see the Probe that `pulumi up` writes."
        location = intent.place.locate()
        findings.append(ASSUMED_PROBER.finding(draft.subject, message, fix, location))
    return replace(draft, objects=(*draft.objects, probe), findings=tuple(findings))


def _require_prober_and_rights(intent: ProbeIntent, cluster: Inventory, settings: Settings) -> None:
    """Raises UnbuildableError if the stack has no prober, or may not list Probes."""
    if settings.prober is None and settings.owner:
        problem, fix = "a probe is asked for, and the stack has no prober", f"Set {_SETTING}."
        raise _error(catalog.UNSUPPORTED, intent, problem, fix)
    if "Probe" in cluster.forbidden:
        problem = "it needs a Probe, and the cluster does not let us list those"
        fix = "Grant the rights in the rbac.yaml that `scrapeplan init` writes."
        raise _error(catalog.REFUSED, intent, problem, fix)


def _probe(intent: ProbeIntent, settings: Settings) -> Resource:
    """Builds the Probe from the request, the prober's settings and the stack's defaults."""
    subject, asked = intent.subject.ref, dict(intent.fields)
    prober = settings.prober or Prober(url=_ASSUMED_PROBER_URL)
    tuning = settings.annotation_jobs.probes if intent.is_annotation else None
    own = tuning.given() if tuning else {}
    labels, labelling = _labels(intent, own.pop("relabelings", None))
    timed = ("interval", "scrapeTimeout", "relabelings", "metricRelabelings")
    own |= {key: asked[key] for key in timed if key in asked}
    scrape = RequestedScrape("", own, {"relabelings": labelling}, intent.place)
    merged = endpoints.endpoint(scrape, PortRoute("", None), [], settings.endpoint_defaults)
    relabelings = merged.pop("relabelings", [])
    job = labels.pop("job")
    if subject.kind == "Service":
        labels |= _meta_labels(intent.subject, relabelings)
    static = {"static": _targets(intent), "labels": dict(sorted(labels.items()))}
    static["relabelingConfigs"] = relabelings
    general = settings.endpoint_defaults.for_monitors | intent.monitor_fields | merged
    spec = {
        # The operator uses it as a rule's replacement.
        "jobName": job.replace("$", "$$"),
        # The path is always written: the API server fills it in, which would look like drift.
        "prober": {"path": "/probe"} | prober.given("url", "scheme", "path"),
        "module": asked.get("module", prober.module),
        "targets": {"staticConfig": {key: value for key, value in static.items() if value}},
    }
    known = LEVELS["Probe"]["spec",]
    spec |= {key: general[key] for key in sorted(general) if key in known and general[key] != []}
    ref = Ref("Probe", subject.namespace, names.object_name(subject))
    return drafts.generated(ref, subject, {}, spec, [intent.place])


def _labels(intent: ProbeIntent, own: list[Json] | None) -> tuple[dict[str, str], list[Json]]:
    """Returns the Probe's fixed labels, and the relabelings that complete them.

    `own` are the relabelings from `annotationJobs`, which replace those of the chart's job.
    """
    kind, namespace, name = intent.subject.ref
    if own is not None:
        return {"job": prometheus_io.PROBE_JOB}, [rules.drop_labels("namespace"), *own]
    labels = {"job": f"{name}-probe"}
    if kind == "Service":
        copied = {
            rules.sanitised(key): value
            for key, value in _own_labels(intent.subject).items()
            if value
        }
        labels = {"job": prometheus_io.PROBE_JOB} | copied
        labels |= {"namespace": namespace, "service": name}
    labels |= {"job": intent.fields["job"]} if "job" in intent.fields else {}
    labels |= intent.labels
    # The operator sets `instance` after the fixed labels.
    instance = labels.pop("instance", None)
    return labels, [] if instance is None else [rules.set_label("instance", instance)]


def _own_labels(service: Resource) -> Labels:
    """Returns the Service's labels, without those that a run of ours puts there."""
    ours = {ownership.MONITOR_LABEL, *stack_objects.patched_labels(service)}
    return {key: value for key, value in sorted(service.labels.items()) if key not in ours}


def _meta_labels(service: Resource, relabelings: Sequence[Json]) -> dict[str, str]:
    """Returns the Service's meta labels that the rules read. A static target has none itself."""
    available = {f"{META}namespace": service.ref.namespace, f"{META}service_name": service.ref.name}
    for group, given in (("label", _own_labels(service)), ("annotation", service.annotations)):
        available |= {
            f"{META}service_{group}_{rules.sanitised(key)}": value
            for key, value in given.items()
            if value
        }
    read = {name for rule in relabelings for name in rule.get("sourceLabels", ())}
    if any(rule["action"] == "labelmap" for rule in relabelings):
        read |= {name for name in available if name.startswith(f"{META}service_label_")}
    return {name: value for name, value in available.items() if name in read}


def _targets(intent: ProbeIntent) -> list[str]:
    """Returns what the prober is to probe: URLs, or else hosts and ports."""
    asked = intent.fields
    if "targets" in asked:
        return sorted(set(asked["targets"]))
    addresses = [
        address._replace(port=address.port or asked.get("port")) for address in intent.addresses
    ]
    places = sorted({str(address) for address in addresses or _service_addresses(intent)})
    if "scheme" not in asked and "path" not in asked:
        return places
    # An IPv6 address has its brackets only with a port.
    hosts = (
        f"[{place}]" if place.count(":") > 1 and place[0] != "[" else place for place in places
    )
    return [f"{asked.get('scheme', 'http')}://{host}{asked.get('path', '')}" for host in hosts]


def _service_addresses(intent: ProbeIntent) -> list[SpecAddress]:
    """Returns the Service's addresses, as the discovery role `service` gives them."""
    service, wanted = intent.subject, intent.fields.get("port")
    ports = service.spec.get("ports", ())
    if not ports:
        problem = "the Service has no ports, so there is nothing to probe"
        raise _error(catalog.UNSUPPORTED, intent, problem, "Give it a port.")
    chosen = [
        port for port in ports if wanted is None or wanted in (port["port"], port.get("name"))
    ]
    if chosen:
        host = f"{service.ref.name}.{service.ref.namespace}.svc"
        return [SpecAddress(host, port["port"]) for port in chosen]
    known = ", ".join(f"{port.get('name', '')} {port['port']}".strip() for port in ports)
    problem = f'the Service has no port "{wanted}" to probe: it has only {known}'
    fix = "Use the Service's own port, and not the pod's."
    raise _error(catalog.UNKNOWN_PORT, intent, problem, fix, "port")


def _error(
    check: Check, intent: ProbeIntent, problem: str, fix: str, *path: str
) -> UnbuildableError:
    """Returns the error that holds the subject, with a finding at this path of its request."""
    location = intent.place.locate(*path)
    return UnbuildableError(check.finding(intent.subject.ref, problem, fix, location))
