"""The `scrape_configs` that `sd` prints.

Service discovery can give a target only labels. Other settings, such as credentials and limits,
belong to a scrape job, so an endpoint that has them needs a job of its own.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from scrapeplan.features.sd import credentials, groups
from scrapeplan.inventory.operator.monitors import MonitorEndpoint
from scrapeplan.inventory.resources import Json, Resource
from scrapeplan.targets.prometheus.jobs import Job
from scrapeplan.targets.prometheus.relabel import RelabelRule

PLAIN = "scrapeplan"
# These jobs are always printed, since a `prometheus.io/scrape` annotation needs the second.
ALWAYS_PRINTED: Mapping[str, Json] = {PLAIN: {}, f"{PLAIN}/honor_labels": {"honor_labels": True}}

# Endpoints that agree on these and need nothing else share a job.
_SHAREABLE_FIELDS = {
    "honorLabels",
    "sampleLimit",
    "labelLimit",
    "labelNameLengthLimit",
    "labelValueLengthLimit",
}
# Prometheus spells these in snake case, and takes their values as they are.
_COPIED_FIELDS = (
    *("bodySizeLimit", "enableCompression", "enableHttp2", "enableHTTP2", "followRedirects"),
    *("fallbackScrapeProtocol", "scrapeProtocols", "honorTimestamps", "trackTimestampsStaleness"),
    *("nativeHistogramBucketLimit", "scrapeNativeHistograms", "convertClassicHistogramsToNHCB"),
)


class RequiredJob(NamedTuple):
    """The name and the settings of the scrape job that an endpoint needs."""

    job: str
    settings: Json
    # The monitor's fields that the settings stand for.
    fields: list[str]


def required_job(
    monitor: Resource, endpoint: MonitorEndpoint, job: Job, utf8_labels: bool
) -> RequiredJob:
    """Returns the scrape job for an endpoint, which is PLAIN if labels can hold its settings."""
    written = monitor.spec | endpoint.fields
    by_field: dict[str, Json] = {
        **({"honorLabels": {"honor_labels": True}} if job.honor_labels else {}),
        **{
            name: {credentials.snake_case(name): limit}
            for name, limit in sorted(job.limits.items())
        },
        **{
            field: {credentials.snake_case(field): written[field]}
            for field in _COPIED_FIELDS
            if field in written
        },
        **credentials.settings(job.credentials, monitor.ref.namespace),
        **credentials.proxy_settings(written),
    }
    if (classic := written.get("scrapeClassicHistograms")) is not None:
        by_field["scrapeClassicHistograms"] = {"always_scrape_classic_histograms": classic}
    if factor := str(written.get("nativeHistogramMinBucketFactor", "")):
        by_field["nativeHistogramMinBucketFactor"] = {
            "native_histogram_min_bucket_factor": _quantity(factor)
        }
    if job.metric_rules:
        rules = list(map(_relabel_config, job.metric_rules))
        by_field["metricRelabelings"] = {"metric_relabel_configs": rules}
    # A label can carry a URL parameter only if it has one non-empty value and a valid name.
    params = {
        name: list(values)
        for name, values in sorted(job.params.items())
        if values[1:] or "" in values or not groups.is_label_name(f"_{name}", utf8_labels)
    }
    if params:
        by_field["params"] = {"params": params}
    settings = {name: value for setting in by_field.values() for name, value in setting.items()}
    parts = [name if value is True else f"{name}={value}" for name, value in settings.items()]
    name = "/".join([PLAIN, *(parts if by_field.keys() <= _SHAREABLE_FIELDS else [job.name])])
    return RequiredJob(name, settings, sorted(by_field))


def scrape_configs(jobs: Mapping[str, Json], source: Json) -> list[Json]:
    """Returns a scrape config for each job, which keeps the targets that are labelled for it.

    The plain job keeps all other targets, so a monitor that is added later is still scraped.
    """
    patterns = {name: re.sub(r"[^\w/=-]", lambda match: re.escape(match[0]), name) for name in jobs}
    others = "|".join(patterns[name] for name in sorted(jobs) if name != PLAIN)
    configs = []
    for name, settings in sorted(jobs.items()):
        action, regex = ("drop", others) if name == PLAIN else ("keep", patterns[name])
        rule = {"source_labels": [groups.JOB_LABEL], "regex": regex, "action": action}
        configs.append({"job_name": name, **source, "relabel_configs": [rule], **settings})
    return configs


def _relabel_config(rule: RelabelRule) -> Json:
    """Returns a relabel config as Prometheus spells it, without the fields at their defaults."""
    fields = ("source_labels", "separator", "regex", "modulus", "target_label", "replacement")
    usual = RelabelRule()._asdict()
    given = {name: getattr(rule, name) for name in fields if getattr(rule, name) != usual[name]}
    listed = {"source_labels": list(rule.source_labels)} if rule.source_labels else {}
    return given | listed | {"action": rule.action}


def _quantity(text: str) -> float | str:
    """Returns a Kubernetes quantity as a number: the API server spells 1.1 as 1100m."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)(m?)", text)
    return float(match[1]) / (1000 if match[2] else 1) if match else text
