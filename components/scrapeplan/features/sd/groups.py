"""Converts a predicted target to a target group of Prometheus's file_sd and http_sd."""

import json
from collections.abc import Sequence
from urllib.parse import parse_qsl, unquote

from scrapeplan.inventory.resources import Json
from scrapeplan.targets.prometheus import versions
from scrapeplan.targets.prometheus.scraping import Target

# Says which scrape job a target is for. Prometheus drops it after relabelling.
JOB_LABEL = "__meta_scrapeplan_job"


def target_group(
    target: Target, job: str, is_timed: bool, utf8_labels: bool
) -> tuple[Json, set[str]]:
    """Returns the target's group, and the label names left out because Prometheus refuses them.

    `is_timed` says that the monitor sets an interval or timeout, which the group then carries.
    """
    host_and_path, _, query = (target.url or "").partition("//")[2].partition("?")
    labels = {
        **target.labels,
        JOB_LABEL: job,
        "__scheme__": target.scheme,
        "__metrics_path__": target.path or "/",
    }
    # A label holds a parameter's first value. Any others are in the job.
    for name, value in parse_qsl(query, keep_blank_values=True):
        labels.setdefault(f"__param_{name}", value)
    if is_timed or (target.interval, target.timeout) != (target.job.interval, target.job.timeout):
        # Both or neither: the job's own timeout may be longer than this interval.
        labels |= {"__scrape_interval__": target.interval, "__scrape_timeout__": target.timeout}
    refused = {name for name in labels if not is_label_name(name, utf8_labels)}
    kept = {name: value for name, value in sorted(labels.items()) if value and name not in refused}
    return {"targets": [unquote(host_and_path.partition("/")[0])], "labels": kept}, refused


def is_label_name(name: str, utf8_labels: bool) -> bool:
    """Returns whether Prometheus accepts the label name: version 3 if `utf8_labels`, else 2."""
    return versions.is_label_name(name, versions.THREE if utf8_labels else (2, 0))


def as_json(groups: Sequence[Json]) -> str:
    return json.dumps(groups, indent=2) + "\n"
