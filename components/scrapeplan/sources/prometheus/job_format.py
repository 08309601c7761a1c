"""Parses Prometheus's format for scrape jobs, and hides their credentials while doing so."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel, to_snake

from scrapeplan.errors import InputError
from scrapeplan.intents.values import Count, Word
from scrapeplan.inventory import shapes
from scrapeplan.inventory.credentials import Redactor
from scrapeplan.inventory.operator import monitors
from scrapeplan.inventory.resources import FieldPath, Json, Origin, dotted
from scrapeplan.parsing import durations, validation
from scrapeplan.parsing.validation import Text
from scrapeplan.sources.prometheus.redaction import credentials_of, redacted_group, redacted_rule
from scrapeplan.targets.operator import relabel_configs
from scrapeplan.targets.operator.rejections import relabelings
from scrapeplan.targets.plain_jobs import PlainJob
from scrapeplan.targets.prometheus import versions
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery, Role, StaticGroup
from scrapeplan.targets.prometheus.relabel import RelabelRule

_LIMITS = {to_snake(limit): limit for limit in shapes.LIMITS}
_CREDENTIALS = (
    "authorization",
    "basic_auth",
    "bearer_token",
    "bearer_token_file",
    "oauth2",
    "tls_config",
)
# Prometheus spells these out when it shows its configuration. They are a monitor's defaults too.
_ON_BY_DEFAULT = ("enable_compression", "enable_http2", "follow_redirects", "honor_timestamps")
_IRRELEVANT_FIELDS = ("keep_dropped_targets", "scrape_failure_log_file", "scrape_protocols")
_REQUIREMENT = re.compile(r"\s*([\w./-]+)\s*(==|!=|=)\s*([\w.-]*)\s*")


def _duration(text: str) -> str:
    """Validates a duration and spells it as Prometheus does. Zero becomes "", for the default."""
    if (length := durations.milliseconds(text or "0")) is None:
        raise validation.refuse("not a duration", "Write it as 30s or 1m30s.")
    return durations.spelled(length) if length else ""


class _ConfigBlock(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class _RelabelConfig(_ConfigBlock):
    model_config = ConfigDict(extra="forbid")

    action: Text = "replace"
    source_labels: list[Text] = []
    separator: Text = ";"
    regex: Text = "(.*)"
    modulus: Count = 0
    target_label: Text = ""
    replacement: Text = "$1"


class _Namespaces(_ConfigBlock):
    names: list[Text] = []
    own_namespace: bool = False


class _SdSelector(_ConfigBlock):
    role: Text
    label: Text = ""
    field: Text = ""


class _KubernetesSdConfig(_ConfigBlock):
    role: Literal["endpoints", "endpointslice", "pod", "service", "node", "ingress"]
    namespaces: _Namespaces | None = None
    selectors: list[_SdSelector] = []
    attach_metadata: dict[str, bool] = {}
    api_server: Text = ""
    kubeconfig_file: Text = ""


class _StaticConfig(_ConfigBlock):
    targets: list[Text] = []
    labels: dict[str, Text] = {}


class _GlobalDefaults(_ConfigBlock):
    scrape_interval: Annotated[Text, AfterValidator(_duration)] = ""
    scrape_timeout: Annotated[Text, AfterValidator(_duration)] = ""
    sample_limit: Count = 0
    target_limit: Count = 0
    label_limit: Count = 0
    label_name_length_limit: Count = 0
    label_value_length_limit: Count = 0


class _ScrapeConfig(_GlobalDefaults):
    job_name: Word
    scheme: Literal["http", "https"] = "http"
    metrics_path: Text = "/metrics"
    params: dict[str, list[Text]] = {}
    honor_labels: bool = False
    kubernetes_sd_configs: list[_KubernetesSdConfig] = []
    static_configs: list[_StaticConfig] = []
    relabel_configs: list[_RelabelConfig] = []
    metric_relabel_configs: list[_RelabelConfig] = []


def jobs_in(config: Any, origin: Origin, secret: str | None) -> Iterator[PlainJob]:
    """Yields the jobs of a whole configuration or a bare list, with credentials redacted.

    `secret` is the name of the Secret that holds the configuration, if one does.
    """
    inherited = _GlobalDefaults()
    if isinstance(config, dict):
        # A whole configuration has its own defaults, while a list takes those of its server.
        given = _validated(_GlobalDefaults, config.get("global") or {}, origin.inside("global"))
        interval = given.scrape_interval or "1m"
        timeout = min(given.scrape_timeout or "10s", interval, key=durations.milliseconds_or_zero)
        update = {"scrape_interval": interval, "scrape_timeout": timeout}
        inherited = given.model_copy(update=update)
        if config.get("scrape_config_files"):
            gap = "the jobs in these files count only if each is given as a scrape config too"
            job = Job("scrape_config_files", (), (), "", "")
            yield PlainJob(job, origin.locate("scrape_config_files"), secret, (gap,))
        config, origin = config.get("scrape_configs") or [], origin.inside("scrape_configs")
    if not isinstance(config, list):
        raise InputError(f"{origin.locate()}: scrape_configs must be a list. Correct it.")
    for i, entry in enumerate(config):
        yield _job(
            _validated(_ScrapeConfig, entry, origin.inside(i)), inherited, origin.inside(i), secret
        )


def _validated(model: Any, data: Any, origin: Origin) -> Any:
    """Returns the data as a pydantic model. Raises InputError with the line of each fault."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = validation.faults(error)
    lines = []
    for fault in faults:
        named = fault if fault.path else fault._replace(path=origin.prefix)
        lines.append(f"{origin.locate(*fault.path)}: {named.message}. {fault.fix}")
    raise InputError("\n".join(lines))


def _job(
    given: _ScrapeConfig, inherited: _GlobalDefaults, origin: Origin, secret: str | None
) -> PlainJob:
    """Converts a scrape config to a job, with defaults filled in and credentials hidden."""
    redactor, extra = Redactor(is_secret=secret is not None), given.model_extra or {}

    def redacted_rules(field: str) -> tuple[RelabelRule, ...]:
        return tuple(redacted_rule(rule, redactor) for rule in _rules(given, field, origin, secret))

    gaps = []
    discoveries: list[KubernetesDiscovery | StaticGroup] = []
    for discovery in map(_discovery, given.kubernetes_sd_configs):
        if isinstance(discovery, str):
            gaps.append(discovery)
        else:
            discoveries.append(discovery)
    for static in given.static_configs:
        group = StaticGroup(tuple(static.targets), static.labels)
        discoveries.append(redacted_group(group, redactor))
    others = sorted(key for key, value in extra.items() if key.endswith("_sd_configs") and value)
    interval = given.scrape_interval or inherited.scrape_interval
    timeout = given.scrape_timeout or min(
        inherited.scrape_timeout, interval, key=durations.milliseconds_or_zero
    )
    if interval and durations.milliseconds_or_zero(timeout) > durations.milliseconds_or_zero(
        interval
    ):
        problem = "scrape_timeout is longer than the interval. Shorten it."
        raise InputError(f"{origin.locate('scrape_timeout')}: {problem}")
    limits = {
        limit: count
        for key, limit in _LIMITS.items()
        if (count := getattr(given, key) or getattr(inherited, key))
    }
    job = Job(
        name=given.job_name,
        discoveries=tuple(discoveries),
        rules=redacted_rules("relabel_configs"),
        interval=interval,
        timeout=timeout,
        scheme=given.scheme,
        path=redactor.text(given.metrics_path or "/metrics"),
        params={
            key: [redactor.param(key, value) for value in values]
            for key, values in given.params.items()
        },
        honor_labels=given.honor_labels,
        metric_rules=redacted_rules("metric_relabel_configs"),
        credentials=credentials_of(extra),
        limits=limits,
    )
    options = [
        key
        for key, value in sorted(extra.items())
        if key not in (*_CREDENTIALS, *_IRRELEVANT_FIELDS, *others)
        and bool(value) != (key in _ON_BY_DEFAULT)
    ]
    if redactor.has_hidden:
        options.append("a hidden part of the URL")
    gaps += [f"only Prometheus knows what {key} discovers" for key in others]
    return PlainJob(job, origin.locate(), secret, tuple(gaps), tuple(options), redactor.has_hidden)


def _rules(
    given: _ScrapeConfig, field: str, origin: Origin, secret: str | None
) -> list[RelabelRule]:
    """Returns the relabel rules in a job's field. Raises InputError if Prometheus refuses one."""
    in_camel_case: list[Json] = [
        {to_camel(key): value for key, value in rule.model_dump().items()}
        # In a monitor an empty regex means the default. Here it matches empty text.
        | ({} if rule.regex else {"regex": "(?:)"})
        for rule in getattr(given, field)
    ]
    rules = monitors.relabelings(in_camel_case)
    for fault in relabelings.faults_of_rules(rules, ("relabelings",), versions.CURRENT):
        path: FieldPath = (field, fault.path[1], *(to_snake(str(step)) for step in fault.path[2:]))
        reason = "Prometheus refuses it" if secret else fault.reason
        problem = f"{dotted(path)} of the job {given.job_name}: {reason}. {fault.fix}"
        raise InputError(
            f"{origin.locate(*path)}: {problem.replace('targetLabel', 'target_label')}"
        )
    return relabel_configs.from_relabelings(rules, "relabeling")


def _discovery(config: _KubernetesSdConfig) -> KubernetesDiscovery | str:
    """Returns the discovery, or the reason why its targets cannot be predicted."""
    role: Any = config.role
    namespaces = config.namespaces or _Namespaces()
    if role not in get_args(Role):
        return f"the targets of the role {role} are not worked out"
    if config.api_server or config.kubeconfig_file:
        return "it names its own API server, which may be another cluster's"
    if namespaces.own_namespace:
        return "own_namespace depends on where it runs; list that namespace under `names`"
    terms = [term for selector in config.selectors for term in selector.label.split(",") if term]
    matches = [match for term in terms if (match := _REQUIREMENT.fullmatch(term))]
    if len(matches) < len(terms) or any(
        selector.field or (selector.role, role) != ("pod", "pod") for selector in config.selectors
    ):
        return "of its selectors, only = and != on labels under the pod role are worked out"
    wanted = [
        {"key": key, "operator": "NotIn" if operator == "!=" else "In", "values": [value]}
        for key, operator, value in (match.groups() for match in matches)
    ]
    return KubernetesDiscovery(
        role,
        namespaces=tuple(namespaces.names) if namespaces.names and all(namespaces.names) else None,
        selector={"matchExpressions": wanted} if wanted else None,
        attach_node=config.attach_metadata.get("node", False),
    )
