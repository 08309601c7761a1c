"""Derives the setting `annotationJobs`, which makes generated monitors match the old jobs."""

from collections.abc import Iterator, Sequence

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from scrapeplan.checks.relabeling.relabelings import describe_relabeling
from scrapeplan.features.migrate import probers
from scrapeplan.intents import rules as monitor_rules
from scrapeplan.intents.conventions import prometheus_io
from scrapeplan.intents.endpoints import Tuning
from scrapeplan.intents.records import ChartJob
from scrapeplan.intents.rules import META
from scrapeplan.inventory.credentials import HIDDEN
from scrapeplan.inventory.operator import monitors
from scrapeplan.inventory.operator.servers import Server
from scrapeplan.inventory.resources import Json
from scrapeplan.parsing import validation
from scrapeplan.settings import Settings
from scrapeplan.targets.operator import config_generator, relabel_configs
from scrapeplan.targets.plain_jobs import PlainOutcome
from scrapeplan.targets.prometheus import relabel
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery
from scrapeplan.targets.prometheus.relabel import RelabelRule

_URL_LABELS = ("__address__", "__scheme__", "__metrics_path__", "__param_")
_ANNOTATION = "_annotation_prometheus_io_"
_DEFAULT = RelabelRule()
_OWN_SPEC = "give its targets a Monitor spec"


def annotation_jobs_setting(
    retired: Sequence[PlainOutcome], settings: Settings, server: Server | None
) -> tuple[Json, list[str]]:
    """Returns the setting's value, and a sentence for each thing that it cannot express.

    `server` is the Prometheus that will run the generated monitors.
    """
    value, unmatched = settings.annotation_jobs.given(), []
    followed: dict[ChartJob, str] = {}
    for outcome in sorted(
        filter(_discovery_roles, retired), key=lambda plain: -len(plain.pool.targets)
    ):
        name, kind = outcome.pool.job.name, _chart_job(outcome)
        if kind is None:
            problems = ["it does not keep pods or endpoints by prometheus.io/scrape"]
        elif followed.setdefault(kind, name) != name:
            problems = [f"it reads the same annotations as {followed[kind]}, which was followed"]
        else:
            problems = list(_beyond_settings(outcome, kind))
            try:
                tuning = _tuning(outcome.pool.job, kind, settings, server)
                value[to_camel(kind)] = Tuning.model_validate(tuning).given()
            except ValidationError as error:
                problems += [
                    f"a monitor refuses {fault.message}" for fault in validation.faults(error)
                ]
        unmatched += [f"{name}: {problem}." for problem in problems]
    in_stack = settings.annotation_jobs.given()
    for kind, name in followed.items():
        key = to_camel(kind)
        if in_stack.get(key) and in_stack[key] != value[key]:
            unmatched.append(
                f"The stack's `annotationJobs.{key}` differs from {name}. It holds for every "
                "namespace, so replacing it changes the series of those that have moved."
            )
    if value and settings.labels == "native":
        unmatched.append("The setting `labels: native` overrides every job's labels. Remove it.")
    return {key: value[key] for key in sorted(value) if value[key]}, sorted(unmatched)


def _discovery_roles(outcome: PlainOutcome) -> set[str]:
    """Returns the roles of the job's `kubernetes_sd_configs`."""
    discoveries = outcome.pool.job.discoveries
    return {config.role for config in discoveries if isinstance(config, KubernetesDiscovery)}


def _chart_job(outcome: PlainOutcome) -> ChartJob | None:
    """Returns which of the prometheus chart's jobs this job corresponds to, if any."""
    roles = _discovery_roles(outcome)
    if outcome.written.probes_services and roles == {"service"}:
        return "probes"
    for carrier, fitting in (("pod", {"pod"}), ("service", {"endpoints", "endpointslice"})):
        for is_slow in (False, True):
            label = f"{META}{carrier}{_ANNOTATION}scrape{'_slow' if is_slow else ''}"
            if roles & fitting and label in outcome.written.opt_ins:
                return prometheus_io.chart_job(carrier == "service", is_slow)
    return None


def _tuning(job: Job, kind: ChartJob, settings: Settings, server: Server | None) -> Json:
    """Returns the fields in which the job differs from a generated monitor's defaults."""
    usual: Json = {"honorLabels": True} | settings.endpoint_defaults.given()
    usual |= prometheus_io.SLOW_TIMING if kind.endswith("slow") else {}
    asked = Job("", (), (), usual.get("interval", ""), usual.get("scrapeTimeout", ""))
    ours = config_generator.as_additional_config(asked, server)
    tuning: Json = {}
    if (job.interval, job.timeout) != (ours.interval, ours.timeout):
        tuning |= {"interval": job.interval, "scrapeTimeout": job.timeout}
    if job.honor_labels != usual["honorLabels"] and kind != "probes":
        tuning["honorLabels"] = job.honor_labels
    # The first of the chart's rules sets the label `job`.
    chart = prometheus_io.chart_rules(kind)
    chart_rules = relabel_configs.from_relabelings(monitors.relabelings(chart[1:]), "relabeling")
    chart_writers = _label_writers(list(filter(_should_copy, chart_rules)))
    job_rule = monitor_rules.set_label("job", job.name)
    own_rules = list(filter(_should_copy, job.rules))
    is_renamed = job_rule != chart[0]
    if is_renamed or _label_writers(own_rules) != chart_writers:
        tuning["relabelings"] = [*([job_rule] if is_renamed else []), *map(_as_json, own_rules)]
    if job.metric_rules:
        tuning["metricRelabelings"] = list(map(_as_json, job.metric_rules))
    return tuning


def _should_copy(rule: RelabelRule) -> bool:
    """Returns whether to copy a rule: it sets labels, or filters on the pod's phase.

    The annotations already choose the targets and their URLs. Other filters are not copied, since
    one that drops a migrated namespace would drop the generated monitors' targets too.
    """
    if rule.action in relabel.FILTERS:
        return rule.source_labels == (f"{META}pod_phase",)
    return rule.step != "sharding" and not _sets_url(rule) and HIDDEN not in rule.replacement


def _sets_url(rule: RelabelRule) -> bool:
    """Returns whether the rule sets a part of the target's URL."""
    return (rule.replacement if rule.action == "labelmap" else rule.target_label).startswith(
        _URL_LABELS
    )


def _label_writers(rules: Sequence[RelabelRule]) -> list[Json]:
    """Returns the rules that are not keep or drop filters, as a monitor spells them."""
    return [_as_json(rule) for rule in rules if rule.action not in relabel.FILTERS]


def _as_json(rule: RelabelRule) -> Json:
    """Returns a relabel rule as a monitor spells it, without the fields at their defaults."""
    fields = ("source_labels", "separator", "regex", "modulus", "target_label", "replacement")
    own = {
        to_camel(name): getattr(rule, name)
        for name in fields
        if getattr(rule, name) != getattr(_DEFAULT, name)
    }
    return {"action": rule.action} | own


def _beyond_annotations(job: Job) -> Iterator[str]:
    """Yields a clause for each thing that the job does to its URLs and annotations cannot."""
    for rule in filter(_sets_url, job.rules):
        if not any(_ANNOTATION in text for text in (rule.regex, *rule.source_labels)):
            rule_text = describe_relabeling(rule)
            yield f"the rule `{rule_text}` sets the URL without an annotation; {_OWN_SPEC}"
    defaults = {"scheme": job.scheme != "http", "metrics_path": job.path != "/metrics"}
    named = [name for name, differs in defaults.items() if differs]
    if job.params:
        named.append("params")
    if named:
        yield f"no setting changes the default {' and '.join(named)}; {_OWN_SPEC}"


def _beyond_settings(outcome: PlainOutcome, kind: ChartJob) -> Iterator[str]:
    """Yields a clause for each thing that the job does and `annotationJobs` cannot."""
    job = outcome.pool.job
    if kind == "probes":
        yield from probers.beyond_settings(job, filter(_sets_url, job.rules))
    else:
        yield from _beyond_annotations(job)
    if job.credentials:
        yield f"annotations carry no credentials or TLS settings; where they matter, {_OWN_SPEC}"
    if outcome.written.options:
        yield f"no setting stands for {', '.join(outcome.written.options)}"
    if job.limits:
        limits = ", ".join(f"{name}: {count}" for name, count in job.limits.items())
        yield f"limits hold for the whole stack; put `{limits}` in `endpointDefaults`"
