"""The readers in the kinds of `inventory.readers.TYPES`, with their templates filled in."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from scrapeplan.findings.wording import some
from scrapeplan.inventory.dotted_fields import text_at, values_at
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.readers import TYPES, Outage, Reader
from scrapeplan.inventory.resources import Json, Ref, Resource, as_mapping, as_text
from scrapeplan.rules.readers import flagger
from scrapeplan.rules.readers.queries import ANY, SLOTH_VALUES, all_of, filled_in

# The fields of a Rollout's strategy that run templates, each with `args`.
_ROLLOUT_ANALYSES = (
    *("canary.analysis", "canary.steps.analysis", "canary.steps.experiment.analyses"),
    *("blueGreen.prePromotionAnalysis", "blueGreen.postPromotionAnalysis"),
)

# A field of a Rollout, as an argument's `fieldRef` names it: `metadata.labels['app']`.
_METADATA_FIELD = re.compile(r"metadata\.(\w+)(?:\['(.+)'\])?")
_ANY_METRIC = '__name__=~".+"'


class _TemplateUse(NamedTuple):
    """A Rollout or a Canary that runs a template, with its values for the placeholders."""

    user: Resource
    template: Ref
    values: Mapping[str, str]
    outage: Outage | None = None


def readers(inventory: Inventory) -> Iterator[Reader]:
    """Yields each reader. A template gives one for each object that uses it."""
    uses = [*_uses_by_rollouts(inventory), *_uses_by_canaries(inventory)]
    for use in uses:
        if template := inventory.get(use.template):
            yield from _readers_in(template, use)
        else:
            user = use.user
            yield Reader(_name(use), "analysis", user.ref, user.locate, (), is_fully_known=False)
    used = {use.template for use in uses}
    for resource in inventory.of_kind(*TYPES):
        if resource.ref not in used:
            yield from _readers_in(resource)
    yield from _readers_in_canaries(inventory)
    for slo in inventory.of_kind("PrometheusServiceLevel"):
        yield from _sloth_plugins(slo)


def _readers_in(resource: Resource, use: _TemplateUse | None = None) -> Iterator[Reader]:
    """Yields a reader for each item of the object that asks Prometheus."""
    row, user = TYPES[resource.ref.kind], use.user if use else resource
    values = {**SLOTH_VALUES, **_arguments(resource.spec, user), **(use.values if use else {})}
    for path, item in values_at(resource.spec, row.items, ("spec",)):
        fields = [field for field in row.queries if text_at(item, field)]
        if not fields or text_at(item, row.provider) not in ("", "prometheus"):
            continue
        name = _name(use) if use else f"{resource.ref.name}/{text_at(item, 'name')}".rstrip("/")
        query = all_of(filled_in(text_at(item, field), values) for field in fields)
        if labels := [
            as_text(label) for field in row.grouping for _, label in values_at(item, field)
        ]:
            query = f"sum by ({', '.join(labels)}) ({query})"
        locate = partial(resource.locate, *path, *fields[0].split("."))
        address = filled_in(text_at(item, row.address), values)
        outage = use.outage if use else None
        yield Reader(name, row.reader_kind, user.ref, locate, (query,), address, outage=outage)


def _readers_in_canaries(inventory: Inventory) -> Iterator[Reader]:
    """Yields a reader for each built-in metric and `query` of a Canary."""
    canaries = inventory.of_kind("Canary")
    flags = flagger.controller_flags(inventory) if canaries else {}
    for canary in canaries:
        address = text_at(canary.spec, "metricsServer") or flags.get("metrics-server", "")
        provider = text_at(canary.spec, "provider") or flags.get("mesh-provider", "")
        for path, metric in values_at(canary.spec, "analysis.metrics", ("spec",)):
            name, templates, is_known = text_at(metric, "name"), [text_at(metric, "query")], True
            if not templates[0]:
                if name not in flagger.BUILT_IN_METRICS:
                    continue
                # A mesh often has a Prometheus of its own, so no address is no sign of ours.
                templates = list(flagger.selectors(name, provider))
                is_known = bool(provider and address)
            queries = tuple(filled_in(text, _canary_values(canary, metric)) for text in templates)
            name, locate = f"{canary.ref.name}/{name}", partial(canary.locate, *path)
            url = filled_in(address, {})
            yield Reader(
                name, "analysis", canary.ref, locate, queries, url, is_fully_known=is_known
            )


def _sloth_plugins(slo: Resource) -> Iterator[Reader]:
    """Yields a reader for each SLO whose query a plugin writes, with a guess at its targets.

    Those are what its options `job` and `filter` say, or else the jobs named after its service
    or after a part of the plugin's id, such as `sloth-common/coredns/latency`.
    """
    for path, item in values_at(slo.spec, "slos", ("spec",)):
        if not (plugin := text_at(item, "sli.plugin.id")):
            continue
        job, matchers = (text_at(item, f"sli.plugin.options.{key}") for key in ("job", "filter"))
        words = re.findall(r"[\w-]+", f"{text_at(slo.spec, 'service')} {plugin}")
        jobs = [job] if job else [f".*{word}.*" for word in words]
        guesses = [*(f"job=~{json.dumps(pattern)}" for pattern in jobs), matchers.strip("{}, ")]
        queries = tuple(filled_in(f"{{{_ANY_METRIC},{guess}}}", {}) for guess in guesses if guess)
        name, locate = f"{slo.ref.name}/{text_at(item, 'name')}", partial(slo.locate, *path, "sli")
        yield Reader(name, "objective", slo.ref, locate, queries, is_fully_known=False)


def _name(use: _TemplateUse) -> str:
    return f"{use.user.ref.name}/{use.template.name}"


def _uses_by_rollouts(inventory: Inventory) -> Iterator[_TemplateUse]:
    """Yields each use of an AnalysisTemplate or a ClusterAnalysisTemplate by a Rollout."""
    for rollout in inventory.of_kind("Rollout"):
        for field in _ROLLOUT_ANALYSES:
            for path, analysis in values_at(rollout.spec, f"strategy.{field}", ("spec",)):
                values, outage = _arguments(analysis, rollout), None
                templates = _templates_of(analysis, rollout.ref.namespace, inventory)
                if missing := some(_unresolved_arguments(analysis, templates, inventory)):
                    reason = f"{rollout.ref} gives no value for the argument {missing}"
                    outage = Outage(reason, partial(rollout.locate, *path, "args"))
                for template in templates:
                    yield _TemplateUse(rollout, template, values, outage)


def _unresolved_arguments(analysis: Any, refs: Sequence[Ref], inventory: Inventory) -> set[str]:
    """Returns the arguments to which neither a Rollout's analysis nor its templates give a value.

    Argo Rollouts starts no such analysis. A template that the input lacks may give any value.
    """
    templates = [template for ref in refs if (template := inventory.get(ref))]
    declared = [item for template in templates for _, item in values_at(template.spec, "args")]
    given = [item for item in declared if as_mapping(item).keys() & {"value", "valueFrom"}]
    given += (item for _, item in values_at(analysis, "args"))
    wanted, resolved = ({text_at(item, "name") for item in items} for items in (declared, given))
    return wanted - resolved if len(templates) == len(refs) else set()


def _templates_of(analysis: Any, namespace: str, inventory: Inventory) -> list[Ref]:
    """Returns the templates that a Rollout's analysis runs, with those that they include."""
    # An experiment's analysis names its one template itself.
    entries = [entry for _, entry in values_at(analysis, "templates")] or [analysis]
    templates: list[Ref] = []
    while entries:
        entry = entries.pop(0)
        name = text_at(entry, "templateName")
        ref = Ref("AnalysisTemplate", namespace, name)
        if text_at(entry, "clusterScope") == "true":
            ref = Ref("ClusterAnalysisTemplate", "", name)
        if ref not in templates:
            templates.append(ref)
            if template := inventory.get(ref):
                entries += (included for _, included in values_at(template.spec, "templates"))
    return templates


def _arguments(parent: Any, rollout: Resource) -> dict[str, str]:
    """Returns Argo Rollouts' `args` by placeholder. A value that is not known may be anything."""
    values = {}
    for _, argument in values_at(parent, "args"):
        value = text_at(argument, "value")
        if field := _METADATA_FIELD.fullmatch(text_at(argument, "valueFrom.fieldRef.fieldPath")):
            found = rollout.metadata.get(field[1])
            value = as_text(as_mapping(found).get(field[2]) if field[2] else found)
        values[f"args.{text_at(argument, 'name')}"] = value or ANY
    return values


def _uses_by_canaries(inventory: Inventory) -> Iterator[_TemplateUse]:
    """Yields each use of a MetricTemplate by a Canary."""
    for canary in inventory.of_kind("Canary"):
        for _, metric in values_at(canary.spec, "analysis.metrics"):
            if name := text_at(metric, "templateRef.name"):
                namespace = text_at(metric, "templateRef.namespace") or canary.ref.namespace
                template = Ref("MetricTemplate", namespace, name)
                yield _TemplateUse(canary, template, _canary_values(canary, metric))


def _canary_values(canary: Resource, metric: Json) -> dict[str, str]:
    """Returns the values that Flagger's `toMetricModel` gives to the query of a Canary's metric."""
    target = text_at(canary.spec, "targetRef.name")
    variables = as_mapping(metric.get("templateVariables"))
    return {
        "name": canary.ref.name,
        "namespace": canary.ref.namespace,
        "target": target,
        "interval": text_at(metric, "interval") or "1m",
        "service": text_at(canary.spec, "service.name") or target,
        "ingress": text_at(canary.spec, "ingressRef.name") or target,
        **{f"variables.{name}": as_text(value) for name, value in variables.items()},
    }
