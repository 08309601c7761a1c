"""The scrape jobs that the operator generates for a monitor that it has accepted."""

from dataclasses import replace

from scrapeplan.inventory import shapes
from scrapeplan.inventory.operator import servers
from scrapeplan.inventory.operator.monitors import Monitor, MonitorEndpoint
from scrapeplan.inventory.operator.servers import ScrapeClass, Server
from scrapeplan.inventory.resources import Json, dig
from scrapeplan.parsing import durations
from scrapeplan.targets.operator import relabel_configs
from scrapeplan.targets.prometheus import versions
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery, Role, StaticGroup
from scrapeplan.targets.prometheus.relabel import RelabelRule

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
# Each shard runs the rules again. No server has this many, and a typo should not hang us.
_MOST_SHARDS = 1024


def jobs_of(monitor: Monitor, server: Server | None) -> list[Job]:
    """Returns a job for each endpoint. With no server, default settings are assumed.

    Models `generateServiceMonitorConfig` and its likes for the other kinds.
    """
    return [_job(monitor, endpoint, server or servers.DEFAULT) for endpoint in monitor.endpoints]


def as_additional_config(job: Job, server: Server | None) -> Job:
    """Returns a plain job with sharding, as `generateAdditionalScrapeConfigs` adds it.

    The server's interval and timeout are filled in too.
    """
    server = server or servers.DEFAULT
    shards = _shards(server)
    interval, timeout = _interval_and_timeout(job.interval, job.timeout, server)
    rules = (*job.rules, *(relabel_configs.sharding(shards) if shards > 1 else ()))
    version = versions.of(server)
    return replace(
        job, rules=rules, interval=interval, timeout=timeout, shards=shards, version=version
    )


def _shards(server: Server) -> int:
    return min(max(server.shards, 1), _MOST_SHARDS)


def _job(monitor: Monitor, endpoint: MonitorEndpoint, server: Server) -> Job:
    scrape_class, shards = scrape_class_of(monitor, server), _shards(server)
    interval, timeout = _interval_and_timeout(endpoint.interval, endpoint.timeout, server)
    enforced = _enforced_namespace_rules(monitor, server)
    discoveries: tuple[KubernetesDiscovery | StaticGroup, ...]
    if monitor.probes_ingresses:
        discovery = _discovery(monitor, "ingress", scrape_class, server)
        discoveries = (discovery._replace(attach_node=False),)
        rules = _probe_rules(monitor, endpoint, scrape_class, server)
    elif monitor.kind.role is None:
        discoveries = tuple(
            StaticGroup(group.targets, group.labels) for group in monitor.static_configs
        )
        rules_of = _probe_rules if monitor.kind.has_prober else _static_rules
        rules = rules_of(monitor, endpoint, scrape_class, server)
    else:
        discovery = _discovery(monitor, monitor.kind.role, scrape_class, server)
        discoveries = (discovery,)
        rules = [
            *_selecting_rules(monitor, endpoint, discovery.role, server),
            *relabel_configs.from_relabelings(scrape_class.relabelings, "scrape-class"),
            *relabel_configs.from_relabelings(endpoint.relabelings, "relabeling"),
            *enforced,
            *relabel_configs.sharding(shards),
        ]
    return Job(
        name=endpoint.pool,
        discoveries=discoveries,
        rules=tuple(rules),
        interval=interval,
        timeout=timeout,
        scheme=endpoint.scheme.lower() or "http",
        path=endpoint.metrics_path or "/metrics",
        params=endpoint.params,
        honor_labels=endpoint.honor_labels and not server.overrides_honor_labels,
        metric_rules=(
            *relabel_configs.from_relabelings(scrape_class.metric_relabelings, "scrape-class"),
            *relabel_configs.from_relabelings(endpoint.metric_relabelings, "relabeling"),
            *enforced,
        ),
        credentials=_credentials(endpoint.fields, scrape_class),
        limits=_limits(monitor, server),
        shards=shards,
        version=versions.of(server),
    )


def scrape_class_of(monitor: Monitor, server: Server) -> ScrapeClass:
    """Returns the named class, or the default, or an empty one. See `getScrapeClassOrDefault`."""
    name = monitor.scrape_class
    matching = (
        scrape_class
        for scrape_class in server.scrape_classes
        if (scrape_class.name == name if name else scrape_class.is_default)
    )
    return next(matching, ScrapeClass())


def _discovery(
    monitor: Monitor, role: Role, scrape_class: ScrapeClass, server: Server
) -> KubernetesDiscovery:
    """Returns the job's `kubernetes_sd_config`.

    Models `generateK8SSDConfig` and `getNamespacesFromNamespaceSelector`.
    """
    asked = server.discovery_role if monitor.discovery_role is None else monitor.discovery_role
    wants_slices = role == "endpoints" and asked == "EndpointSlice"
    if wants_slices and versions.of(server) >= versions.SLICE_ROLE:
        role = "endpointslice"
    if (monitor.ref.kind, asked) == ("VMServiceScrape", "Service"):
        role = "service"
    namespaces: tuple[str, ...] | None = (monitor.ref.namespace,)
    if not server.ignores_namespace_selectors:
        # To the API server, an empty name means every namespace.
        is_all = monitor.any_namespace or "" in monitor.match_names
        namespaces = None if is_all else monitor.match_names or namespaces
    attach_node = monitor.attach_node
    return KubernetesDiscovery(
        role=role,
        namespaces=namespaces,
        selector=monitor.selector if monitor.uses_role_selector else None,
        attach_node=scrape_class.attach_node if attach_node is None else attach_node,
    )


def _selecting_rules(
    monitor: Monitor, endpoint: MonitorEndpoint, role: Role, server: Server
) -> list[RelabelRule]:
    """Returns the operator's own rules for an endpoint of a PodMonitor or ServiceMonitor."""
    if role == "pod":
        return list(relabel_configs.for_pod_monitor(monitor, endpoint, server))
    return list(relabel_configs.for_service_monitor(monitor, endpoint, role, server))


def _static_rules(
    monitor: Monitor, endpoint: MonitorEndpoint, scrape_class: ScrapeClass, server: Server
) -> list[RelabelRule]:
    """Returns all the relabel rules of a ScrapeConfig's job."""
    class_rules = relabel_configs.from_relabelings(scrape_class.relabelings, "scrape-class")
    rules, shards = list(relabel_configs.for_scrape_config(monitor, class_rules)), _shards(server)
    # The operator enforces the namespace label on a ScrapeConfig only if it has relabelings.
    if own := relabel_configs.from_relabelings(endpoint.relabelings, "relabeling"):
        rules += own + _enforced_namespace_rules(monitor, server)
    if shards > 1 and not any(rule.action == "hashmod" for rule in rules):
        rules += relabel_configs.sharding(shards)
    return rules


def _probe_rules(
    monitor: Monitor, endpoint: MonitorEndpoint, scrape_class: ScrapeClass, server: Server
) -> list[RelabelRule]:
    """Returns all the relabel rules of a Probe's job."""
    return [
        *relabel_configs.for_probe(monitor),
        *relabel_configs.from_relabelings(scrape_class.relabelings, "scrape-class"),
        *relabel_configs.from_relabelings(endpoint.relabelings, "relabeling"),
        *_enforced_namespace_rules(monitor, server),
        *relabel_configs.sharding(_shards(server), "__param_target"),
    ]


def _enforced_namespace_rules(monitor: Monitor, server: Server) -> list[RelabelRule]:
    """Returns the rule for `enforcedNamespaceLabel`, unless the monitor is excluded from it."""
    label, (_, namespace, name) = server.enforced_namespace_label, monitor.ref
    is_excluded = any(
        (exclusion.resource, exclusion.namespace) == (monitor.kind.plural, namespace)
        and exclusion.name in ("", name)
        for exclusion in server.excluded_from_enforcement
    )
    return [relabel_configs.set_label(label, namespace)] if label and not is_excluded else []


def _interval_and_timeout(asked: str, asked_timeout: str, server: Server) -> tuple[str, str]:
    """Returns the interval and timeout in force. 0 is unset; an unset timeout shrinks to fit."""
    own_interval, own_timeout, server_interval, server_timeout = (
        durations.milliseconds(text or "0")
        for text in (asked, asked_timeout, server.interval, server.timeout)
    )
    server_interval = server_interval or 60_000
    server_timeout = server_timeout or min(_DEFAULT_TIMEOUT_MS, server_interval)
    # A server that we know nothing of is taken to allow the monitor's timeout.
    interval = own_interval or max(server_interval, own_timeout or 0)
    timeout = own_timeout or min(server_timeout, interval)
    return durations.spelled(interval), durations.spelled(timeout)


def _credentials(fields: Json, scrape_class: ScrapeClass) -> Json:
    """Returns the endpoint's credentials and TLS settings, with the class's where it has none.

    Models `mergeAuthorizationWithScrapeClass` and `mergeTLSConfigWithScrapeClass`.
    """
    inherited = {"authorization": scrape_class.authorization, "tlsConfig": scrape_class.tls_config}
    merged = {
        key: value for key in _CREDENTIALS if (value := fields.get(key) or inherited.get(key))
    }
    if own := fields.get("tlsConfig"):
        files = {
            file: path
            for file, reference in _TLS_FILES.items()
            if (path := (scrape_class.tls_config or {}).get(file)) and not own.get(reference)
        }
        merged["tlsConfig"] = files | own
    if not dig(merged, "bearerTokenSecret").get("name"):
        merged.pop("bearerTokenSecret", None)
    return merged


def _limits(monitor: Monitor, server: Server) -> dict[str, int]:
    """Returns the monitor's limits, else the server's, capped by the enforced. See `getLimit`."""
    limits = {}
    for limit in shapes.LIMITS:
        # A limit of 0 is no limit.
        asked = monitor.limits.get(limit) or server.limits.get(limit)
        cap = server.enforced_limits.get(limit)
        if asked or cap:
            limits[limit] = min(value for value in (asked, cap) if value)
    return limits
