"""Derives the setting `annotationJobs`, which makes generated monitors match the old jobs."""

from collections.abc import Iterator, Sequence

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from scrapeplan.checks.no_targets import spelled
from scrapeplan.features.migrate import probers
from scrapeplan.intents import rules as monitor_rules
from scrapeplan.intents.conventions import prometheus_io
from scrapeplan.intents.endpoints import Tuning
from scrapeplan.intents.records import ChartJob
from scrapeplan.intents.rules import META
from scrapeplan.inventory import monitors
from scrapeplan.inventory.resources import Json
from scrapeplan.inventory.servers import Server
from scrapeplan.parsing import validation
from scrapeplan.settings import Settings
from scrapeplan.targets.operator import config_generator, relabel_configs
from scrapeplan.targets.plain_jobs import HIDDEN, PlainOutcome
from scrapeplan.targets.prometheus import relabel
from scrapeplan.targets.prometheus.jobs import Job, KubernetesDiscovery
from scrapeplan.targets.prometheus.relabel import Rule

_ROUTE = ("__address__", "__scheme__", "__metrics_path__", "__param_")
_ANNOTATION = "_annotation_prometheus_io_"
_DEFAULT = Rule()
_OWN_SPEC = "give its targets a Monitor spec"


def derived(
    retired: Sequence[PlainOutcome], settings: Settings, server: Server | None
) -> tuple[Json, list[str]]:
    """Returns the setting's value, and a sentence for each thing that it cannot express.

    `server` is the Prometheus that will run the generated monitors.
    """
    value, unmatched = settings.annotation_jobs.given(), []
    followed: dict[ChartJob, str] = {}
    for outcome in sorted(filter(_roles, retired), key=lambda each: -len(each.pool.targets)):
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
                problems += [f"a monitor refuses {e.message}" for e in validation.faults(error)]
        unmatched += [f"{name}: {each}." for each in problems]
    unmatched += [
        f"The stack's `annotationJobs.{key}` differs from {followed[kind]}. It holds for every "
        "namespace, so replacing it changes the series of those that have moved."
        for kind in followed
        if (own := settings.annotation_jobs.given().get(key := to_camel(kind)))
        and own != value[key]
    ]
    if value and settings.labels == "native":
        unmatched.append("The setting `labels: native` overrides every job's labels. Remove it.")
    return {key: value[key] for key in sorted(value) if value[key]}, sorted(unmatched)


def _roles(outcome: PlainOutcome) -> set[str]:
    found = outcome.pool.job.discoveries
    return {each.role for each in found if isinstance(each, KubernetesDiscovery)}


def _chart_job(outcome: PlainOutcome) -> ChartJob | None:
    """Returns which of the prometheus chart's jobs this job corresponds to, if any."""
    roles = _roles(outcome)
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
    ours = config_generator.additional(asked, server)
    tuning: Json = {}
    if (job.interval, job.timeout) != (ours.interval, ours.timeout):
        tuning |= {"interval": job.interval, "scrapeTimeout": job.timeout}
    if job.honor_labels != usual["honorLabels"] and kind != "probes":
        tuning["honorLabels"] = job.honor_labels
    chart = prometheus_io.chart_rules(kind)
    name, own = monitor_rules.set_label("job", job.name), list(filter(_labels, job.rules))
    charts = filter(_labels, relabel_configs.written(monitors.relabelings(chart[1:]), "relabeling"))
    if name != chart[0] or _writing(own) != _writing(list(charts)):
        tuning["relabelings"] = [*([name] if name != chart[0] else []), *map(_as_json, own)]
    if job.metric_rules:
        tuning["metricRelabelings"] = list(map(_as_json, job.metric_rules))
    return tuning


def _labels(rule: Rule) -> bool:
    """Returns whether to copy a rule: it sets labels, or filters on the pod's phase.

    The annotations already choose the targets and their URLs. Other filters are not copied, since
    one that drops a migrated namespace would drop the generated monitors' targets too.
    """
    if rule.action in relabel.FILTERS:
        return rule.source_labels == (f"{META}pod_phase",)
    return rule.step != "sharding" and not _routes(rule) and HIDDEN not in rule.replacement


def _routes(rule: Rule) -> bool:
    """Returns whether the rule sets a part of the target's URL."""
    return (rule.replacement if rule.action == "labelmap" else rule.target_label).startswith(_ROUTE)


def _writing(rules: Sequence[Rule]) -> list[Json]:
    return [_as_json(each) for each in rules if each.action not in relabel.FILTERS]


def _as_json(rule: Rule) -> Json:
    fields = ("source_labels", "separator", "regex", "modulus", "target_label", "replacement")
    own = {
        to_camel(e): getattr(rule, e) for e in fields if getattr(rule, e) != getattr(_DEFAULT, e)
    }
    return {"action": rule.action} | own


def _beyond_annotations(job: Job) -> Iterator[str]:
    """Yields a clause for each thing that the job does to its URLs and annotations cannot."""
    for rule in filter(_routes, job.rules):
        if not any(_ANNOTATION in text for text in (rule.regex, *rule.source_labels)):
            yield f"the rule `{spelled(rule)}` sets the URL without an annotation; {_OWN_SPEC}"
    defaults = {"scheme": job.scheme != "http", "metrics_path": job.path != "/metrics"}
    named = [name for name, differs in defaults.items() if differs] + ["params"] * bool(job.params)
    if named:
        yield f"no setting changes the default {' and '.join(named)}; {_OWN_SPEC}"


def _beyond_settings(outcome: PlainOutcome, kind: ChartJob) -> Iterator[str]:
    """Yields a clause for each thing that the job does and `annotationJobs` cannot."""
    job = outcome.pool.job
    if kind == "probes":
        yield from probers.beyond_settings(job, filter(_routes, job.rules))
    else:
        yield from _beyond_annotations(job)
    if job.credentials:
        yield f"annotations carry no credentials or TLS settings; where they matter, {_OWN_SPEC}"
    if outcome.written.options:
        yield f"no setting stands for {', '.join(outcome.written.options)}"
    if job.limits:
        limits = ", ".join(f"{name}: {count}" for name, count in job.limits.items())
        yield f"limits hold for the whole stack; put `{limits}` in `endpointDefaults`"
