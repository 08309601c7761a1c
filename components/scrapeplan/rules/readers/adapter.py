"""The queries that prometheus-adapter sends for each metric of a HorizontalPodAutoscaler.

It follows kubernetes-sigs/prometheus-adapter v0.12: pkg/config/config.go and pkg/naming/.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from scrapeplan.inventory.dotted_fields import text_at, values_at
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import volumes, workloads
from scrapeplan.inventory.readers import ADAPTER_CONFIG, Outage, Reader
from scrapeplan.inventory.resources import Json, Location, Ref, Resource, as_mapping, as_text
from scrapeplan.parsing import regexes
from scrapeplan.rules.promql import expressions
from scrapeplan.rules.promql.selectors import NAME, Matcher, SeriesSelector, is_metric_name
from scrapeplan.rules.readers.queries import ANY, all_of, filled_in
from scrapeplan.targets import metrics_flags

_AUTOSCALER = "HorizontalPodAutoscaler"
# From the first reference to a group, such as `${1}`, to the last.
_REFERENCES = re.compile(r"\$.*(?<=[\d}])|\$\w+")
# How the names of cAdvisor's metrics start, with or without their prefix.
_OF_CADVISOR = re.compile(
    r"container|accelerator|blkio|cpu|file_desc|fs_|last_seen|memory|network|oom_|pressure"
    r"|processes|sockets|spec_|start_time|tasks_state|threads|ulimits"
)


class _Adapter(NamedTuple):
    config_map: Ref
    config: Json
    locate: Callable[[], Location]
    address: str
    outage: Outage | None


def readers(inventory: Inventory) -> Iterator[Reader]:
    """Yields a reader for each metric that an autoscaler asks for.

    Where the input has no autoscaler at all, they are elsewhere, and the rules stand for them.
    """
    adapters, autoscalers = list(_adapters(inventory)), inventory.of_kind(_AUTOSCALER)
    for autoscaler in autoscalers:
        for _, metric in values_at(autoscaler.spec, "metrics"):
            yield from _of_metric(autoscaler, metric, adapters)
    if not (autoscalers or (inventory.base or inventory).of_kind(_AUTOSCALER)):
        yield from (reader for adapter in adapters for reader in _of_rules(adapter))


def _adapters(inventory: Inventory) -> Iterator[_Adapter]:
    """Yields each configuration, with the `--prometheus-url` of the Deployment that mounts it."""
    for config_map in inventory.of_kind("ConfigMap"):
        for key, config in config_map.body.get(ADAPTER_CONFIG, {}).items():
            mounting = _mounting(config_map.ref, inventory)
            flags = dict(
                flag
                for workload in mounting
                for container in metrics_flags.containers(workload)
                for flag in metrics_flags.flags_of(container)
            )
            address = filled_in(flags.get("prometheus-url", ""), {})
            locate = partial(config_map.locate, "data", key)
            outage = _outage(config_map.ref, mounting, inventory)
            yield _Adapter(config_map.ref, config, locate, address, outage)


def _mounting(config_map: Ref, inventory: Inventory) -> list[Resource]:
    """Returns the workloads that mount a ConfigMap."""
    neighbours = inventory.of_kind(
        "Deployment", "DaemonSet", "StatefulSet", namespace=config_map.namespace
    )
    return [workload for workload in neighbours if config_map in volumes.config_maps(workload)]


def _outage(config_map: Ref, mounting: Sequence[Resource], inventory: Inventory) -> Outage | None:
    """Returns why no adapter runs with a ConfigMap's rules, if the input shows that."""
    if not all(map(workloads.is_scaled_to_zero, mounting)):
        return None
    if mounting:
        reason = f"the adapter {mounting[0].ref} was scaled to 0 replicas"
        return Outage(reason, partial(mounting[0].locate, "spec", "replicas"))
    for former in _mounting(config_map, inventory.base) if inventory.base else ():
        if inventory.was_deleted(former.ref):
            return Outage(f"the adapter {former.ref} was deleted", former.locate, is_in_base=True)
    return None


def _of_rules(adapter: _Adapter) -> Iterator[Reader]:
    """Yields a reader for each rule whose `seriesQuery` names its metrics or their job."""
    for field in ("rules", "externalRules"):
        for _, rule in values_at(adapter.config, field):
            selector = _series_selector(rule)
            if selector and (selector.names or selector.job):
                name = f"{adapter.config_map.name}/{selector.metric or selector}"
                queries = (filled_in(str(selector), {}),)
                yield Reader(
                    name, "autoscaler", adapter.config_map, adapter.locate, queries, adapter.address
                )


def _of_metric(autoscaler: Resource, metric: Any, adapters: Sequence[_Adapter]) -> Iterator[Reader]:
    """Yields a reader for each adapter that serves the metric, or else one with no queries."""
    metric_type = text_at(metric, "type")
    source = as_mapping(as_mapping(metric).get(metric_type[:1].lower() + metric_type[1:]))
    name = f"{autoscaler.ref.name}/{text_at(source, 'metric.name') or text_at(source, 'name')}"
    serving = [
        Reader(name, "autoscaler", autoscaler.ref, locate, queries, address, outage=outage)
        for _, config, locate, address, outage in adapters
        if (queries := tuple(_queries(autoscaler, metric_type, source, config)))
    ]
    yield from [reader for reader in serving if not reader.outage] or serving
    # CPU and memory come from metrics-server where no adapter gives them.
    if not serving and "metric" in source:
        # One provider serves all the custom metrics, and another may serve the external ones.
        has_rules = any(as_mapping(adapter.config).get("rules") for adapter in adapters)
        is_ours = has_rules and metric_type != "External"
        locate = partial(autoscaler.locate, "spec", "metrics")
        yield Reader(name, "autoscaler", autoscaler.ref, locate, (), is_fully_known=is_ours)


def _queries(autoscaler: Resource, metric_type: str, source: Json, config: Json) -> Iterator[str]:
    """Yields the query of each rule that may give the metric. `source` is the metric's details."""
    of_resource = f"resourceRules.{text_at(source, 'name')}"
    field = {"Pods": "rules", "Object": "rules", "External": "externalRules"}.get(metric_type)
    for _, rule in values_at(config, field or of_resource):
        matchers = _label_matchers(autoscaler, metric_type, source, rule)
        if not all(matcher.label for matcher in matchers):
            continue
        values = {
            "LabelMatchers": ",".join(map(str, matchers)) or ANY,
            "GroupBy": "" if metric_type == "External" else matchers[-1].label,
        }
        if not field:
            yield filled_in(text_at(rule, "containerQuery"), values)
        elif selector := _series_selector(rule):
            # The adapter serves only what `seriesQuery` finds. Without a job, the object's own
            # labels tell which targets that is.
            found = selector if selector.job else selector.narrowed(matchers)
            others = tuple(matcher for matcher in found.matchers if matcher.label != NAME)
            for series in _series_behind(text_at(source, "metric.name"), rule, selector):
                discovery = found if series == ANY else SeriesSelector(series, others)
                templates = (str(discovery), text_at(rule, "metricsQuery"))
                yield all_of(filled_in(text, values | {"Series": series}) for text in templates)


def _label_matchers(
    autoscaler: Resource, metric_type: str, source: Json, rule: Any
) -> list[Matcher]:
    """Returns a rule's `.LabelMatchers`, the object's last. A label that it lacks is empty."""
    matchers = [
        Matcher(str(label), "=", as_text(value))
        for _, labels in values_at(source, "metric.selector.matchLabels")
        for label, value in as_mapping(labels).items()
    ]
    if metric_type != "External" or text_at(rule, "resources.namespaced") != "false":
        matchers.append(Matcher(_label_for("Namespace", rule), "=", autoscaler.ref.namespace))
    if metric_type == "Object":
        label = _label_for(text_at(source, "describedObject.kind"), rule)
        matchers.append(Matcher(label, "=", text_at(source, "describedObject.name")))
    elif metric_type != "External":
        workload = text_at(autoscaler.spec, "scaleTargetRef.name")
        matchers.append(Matcher(_label_for("Pod", rule), "=~", f"{workload}-.+"))
    return matchers


def _label_for(kind: str, rule: Any) -> str:
    """Returns the label that names an object of this kind under a rule's `resources`, or ""."""
    singular, resources = kind.lower(), as_mapping(as_mapping(rule).get("resources"))
    for label, override in as_mapping(resources.get("overrides")).items():
        if text_at(override, "resource").lower() in (singular, f"{singular}s", f"{singular}es"):
            return str(label)
    # A label with the API group in it becomes a wildcard, except for the core group.
    group = {"Group": ""} if kind in ("Namespace", "Pod", "Service") else {}
    return filled_in(text_at(resources, "template"), {"Resource": singular, **group})


def _series_selector(rule: Any) -> SeriesSelector | None:
    uses = expressions.parse(text_at(rule, "seriesQuery")).uses
    return uses[0].selector if uses else None


def _series_behind(metric: str, rule: Any, selector: SeriesSelector) -> list[str]:
    """Returns the series that a rule serves under this name. `ANY` stands for an unknown one."""
    pattern, template = text_at(rule, "name.matches") or "(.*)", text_at(rule, "name.as")
    candidates = sorted(selector.names or ()) or _before_renaming(metric, pattern, template)
    if candidates == [ANY]:
        return candidates
    filters = [entry for _, entry in values_at(rule, "seriesFilters")]
    return [
        series
        for series in candidates
        if _renamed(series, pattern, template) == metric and selector.accepts_name(series)
        if all(_passes(series, entry) for entry in filters)
    ]


def _before_renaming(metric: str, pattern: str, template: str) -> list[str]:
    """Undoes a renaming: with `^(.*)_total$` as `${1}_rate`, `a_rate` comes from `a_total`."""
    if not template and "(" not in pattern:
        return [metric]
    before, *after = _REFERENCES.split(template or "$1", maxsplit=1)
    stem = metric.removeprefix(before).removesuffix("".join(after))
    if metric != stem.join([before, *after]):
        return []
    series = re.sub(r"\(.*\)", lambda _: stem, pattern).strip("^$")
    is_exact = pattern.count("(") < 2 and is_metric_name(series)
    if not is_exact and _renamed(series, pattern, template) != metric:
        return [ANY]
    # The default rules strip `container_`, so they would give every metric such a series.
    return [] if series.startswith("container_") and not _OF_CADVISOR.match(metric) else [series]


def _renamed(series: str, pattern: str, template: str) -> str | None:
    """Returns the name that a rule's `name.matches` and `name.as` give a series, if they match."""
    groups = _search(pattern, series)
    if groups is None:
        return None
    return regexes.expander(template or f"${min(len(groups) - 1, 1)}", pattern)(groups)


def _passes(series: str, series_filter: Any) -> bool:
    wanted, unwanted = text_at(series_filter, "is"), text_at(series_filter, "isNot")
    return bool(_search(wanted, series)) if wanted else not _search(unwanted, series)


def _search(pattern: str, text: str) -> regexes.Groups | None:
    """Returns the groups of an unanchored match, or None for no match or an invalid regex."""
    anywhere = f".*?(?:{pattern}).*"
    return None if regexes.syntax_error(anywhere) else regexes.capturer(anywhere)(text)
