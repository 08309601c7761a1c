"""The scrape jobs that the operator generates for a monitor that it has accepted."""

from dataclasses import replace

from scrapeplan.inventory import kinds, monitors, shapes
from scrapeplan.inventory.monitors import Endpoint
from scrapeplan.inventory.resources import Json, Resource, dig
from scrapeplan.parsing import durations
from scrapeplan.targets.operator import relabel_configs
from scrapeplan.targets.prometheus import versions
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery, Role, StaticGroup
from scrapeplan.targets.prometheus.relabel import Rule

_DEFAULT_TIMEOUT_MS = 10_000
_CREDENTIALS = (
    "authorization",
    "basicAuth",
    "bearerTokenFile",
    "bearerTokenSecret",
    "oauth2",
    "tlsConfig",
)
_TLS_FILES = {"caFile": "ca", "certFile": "cert", "keyFile": "keySecret"}
_ENFORCED = {limit: f"enforced{limit[0].upper()}{limit[1:]}" for limit in shapes.LIMITS}
# Each shard runs the rules again. No server has this many, and a typo should not hang us.
_MOST_SHARDS = 1024


def jobs_of(monitor: Resource, server: Resource | None) -> list[Job]:
    """One for each endpoint. With no server, those of a current one with default settings."""
    return [_job(monitor, endpoint, server) for endpoint in monitors.endpoints(monitor)]


def additional(job: Job, server: Resource | None) -> Job:
    """A plain job as the operator passes it on: sharded, and with the server's defaults."""
    shards = _shards(server.spec if server else {})
    interval, timeout = _timing(job.interval, job.timeout, server)
    rules = (*job.rules, *(relabel_configs.sharding(shards) if shards > 1 else ()))
    version = versions.of(server)
    return replace(
        job, rules=rules, interval=interval, timeout=timeout, shards=shards, version=version
    )


def _shards(settings: Json) -> int:
    return int(min(max(settings.get("shards", 1), 1), _MOST_SHARDS))


def _job(monitor: Resource, endpoint: Endpoint, server: Resource | None) -> Job:
    fields, settings = endpoint.fields, server.spec if server else {}
    scrape_class = _scrape_class(monitor, settings)
    shards = _shards(settings)
    asked = fields.get(endpoint.interval_field), fields.get("scrapeTimeout")
    interval, timeout = _timing(*asked, server)
    discoveries: tuple[KubernetesDiscovery | StaticGroup, ...]
    if monitor.ref.kind == "ScrapeConfig":
        discoveries = tuple(
            StaticGroup(tuple(each.get("targets", ())), each.get("labels", {}))
            for each in fields.get("staticConfigs", ())
        )
        rules = _static_rules(monitor, scrape_class, settings, shards)
    else:
        discovery = _discovery(monitor, scrape_class, server)
        discoveries = (discovery,)
        rules = [
            *_selecting_rules(monitor, fields, discovery.role, settings),
            *_written("relabelings", fields, scrape_class),
            *_enforced(monitor, settings),
            *relabel_configs.sharding(shards),
        ]
    metric_rules = _written("metricRelabelings", fields, scrape_class) + _enforced(
        monitor, settings
    )
    return Job(
        name=endpoint.pool,
        discoveries=discoveries,
        rules=tuple(rules),
        interval=interval,
        timeout=timeout,
        scheme=fields.get("scheme", "").lower() or "http",
        path=fields.get(endpoint.path_field) or "/metrics",
        params=fields.get("params", {}),
        honor_labels=fields.get("honorLabels", False) and not settings.get("overrideHonorLabels"),
        metric_rules=tuple(metric_rules),
        credentials=_credentials(fields, scrape_class),
        limits=_limits(monitor.spec, settings),
        shards=shards,
        version=versions.of(server),
    )


def _scrape_class(monitor: Resource, settings: Json) -> Json:
    classes, name = settings.get("scrapeClasses", ()), monitor.spec.get("scrapeClass")
    return next((c for c in classes if (c["name"] == name if name else c.get("default"))), {})


def _discovery(
    monitor: Resource, scrape_class: Json, server: Resource | None
) -> KubernetesDiscovery:
    spec, settings = monitor.spec, server.spec if server else {}
    asked = spec.get("serviceDiscoveryRole", settings.get("serviceDiscoveryRole"))
    role: Role = "endpoints"
    if monitor.ref.kind == "PodMonitor":
        role = "pod"
    elif asked == "EndpointSlice" and versions.of(server) >= versions.SLICE_ROLE:
        role = "endpointslice"
    wanted = {} if settings.get("ignoreNamespaceSelectors") else dig(spec, "namespaceSelector")
    named = tuple(wanted.get("matchNames") or [monitor.ref.namespace])
    attached = dig(spec if "attachMetadata" in spec else scrape_class, "attachMetadata")
    return KubernetesDiscovery(
        role=role,
        # To the API server, an empty name means every namespace.
        namespaces=None if wanted.get("any") or "" in named else named,
        selector=spec["selector"] if spec.get("selectorMechanism") == "RoleSelector" else None,
        attach_node=attached.get("node", False),
    )


def _selecting_rules(monitor: Resource, fields: Json, role: Role, settings: Json) -> list[Rule]:
    if role == "pod":
        return list(relabel_configs.for_pod_monitor(monitor, fields, settings))
    return list(relabel_configs.for_service_monitor(monitor, fields, role, settings))


def _static_rules(monitor: Resource, scrape_class: Json, settings: Json, shards: int) -> list[Rule]:
    class_rules = relabel_configs.written(scrape_class.get("relabelings", ()), "scrape-class")
    rules = list(relabel_configs.for_scrape_config(monitor, class_rules))
    # The operator enforces the namespace label on a ScrapeConfig only if it has relabelings.
    if own := relabel_configs.written(monitor.spec.get("relabelings", ()), "relabeling"):
        rules += own + _enforced(monitor, settings)
    if shards > 1 and not any(rule.action == "hashmod" for rule in rules):
        rules += relabel_configs.sharding(shards)
    return rules


def _written(field: str, fields: Json, scrape_class: Json) -> list[Rule]:
    inherited = relabel_configs.written(scrape_class.get(field, ()), "scrape-class")
    return inherited + relabel_configs.written(fields.get(field, ()), "relabeling")


def _enforced(monitor: Resource, settings: Json) -> list[Rule]:
    label, (kind, namespace, name) = settings.get("enforcedNamespaceLabel"), monitor.ref
    is_exempt = any(
        (each.get("resource"), each.get("namespace")) == (kinds.KINDS[kind].plural, namespace)
        and each.get("name", "") in ("", name)
        for each in settings.get("excludedFromEnforcement", ())
    )
    return [relabel_configs.fixed(label, namespace)] if label and not is_exempt else []


def _timing(
    asked: str | None, asked_timeout: str | None, server: Resource | None
) -> tuple[str, str]:
    """A duration of 0 counts as unset. An unset timeout shrinks to fit the interval."""
    own_interval, own_timeout, usual_interval, usual_timeout = (
        durations.milliseconds(text or "0")
        for text in (
            asked,
            asked_timeout,
            monitors.default_interval(server),
            server and server.spec.get("scrapeTimeout"),
        )
    )
    usual_interval = usual_interval or 60_000
    usual_timeout = usual_timeout or min(_DEFAULT_TIMEOUT_MS, usual_interval)
    # A server that we know nothing of is taken to allow the monitor's timeout.
    interval = own_interval or max(usual_interval, own_timeout or 0)
    return durations.spelled(interval), durations.spelled(
        own_timeout or min(usual_timeout, interval)
    )


def _credentials(fields: Json, scrape_class: Json) -> Json:
    inherited = {key: scrape_class.get(key) for key in ("authorization", "tlsConfig")}
    found = {key: value for key in _CREDENTIALS if (value := fields.get(key) or inherited.get(key))}
    if own := fields.get("tlsConfig"):
        files = {
            file: path
            for file, reference in _TLS_FILES.items()
            if (path := dig(scrape_class, "tlsConfig").get(file)) and not own.get(reference)
        }
        found["tlsConfig"] = files | own
    if not dig(found, "bearerTokenSecret").get("name"):
        found.pop("bearerTokenSecret", None)
    return found


def _limits(spec: Json, settings: Json) -> dict[str, int]:
    """The monitor's limit, else the server's, capped by the enforced one. 0 means none."""
    limits = {}
    for limit, enforced in _ENFORCED.items():
        asked, cap = spec.get(limit) or settings.get(limit), settings.get(enforced)
        if asked or cap:
            limits[limit] = min(each for each in (asked, cap) if each)
    return limits
