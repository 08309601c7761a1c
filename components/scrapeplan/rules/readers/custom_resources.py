"""The readers in the kinds of `inventory.readers.TYPES`, with their templates filled in."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.readers import TYPES, Reader, text_at, values_at
from scrapeplan.inventory.resources import Json, Ref, Resource, as_mapping, as_text
from scrapeplan.rules.readers.queries import ANY, all_of, filled_in

# The fields of a Rollout's strategy that run templates, each with `args`.
_ROLLOUT_ANALYSES = (
    *("canary.analysis", "canary.steps.analysis", "canary.steps.experiment.analyses"),
    *("blueGreen.prePromotionAnalysis", "blueGreen.postPromotionAnalysis"),
)


class _TemplateUse(NamedTuple):
    """A Rollout or a Canary that runs a template, with its values for the placeholders."""

    user: Resource
    template: Ref
    values: Mapping[str, str]


def readers(inventory: Inventory) -> Iterator[tuple[Reader, str]]:
    """Yields each reader with its address. A template gives one for each object that uses it."""
    uses = [*_uses_by_rollouts(inventory), *_uses_by_canaries(inventory)]
    for use in uses:
        if template := inventory.get(use.template):
            yield from _readers_in(template, use)
        else:
            user = use.user
            yield Reader(_name(use), "analysis", user.ref, user.locate, (), None, False), ""
    used = {use.template for use in uses}
    for resource in inventory.of_kind(*TYPES):
        if resource.ref not in used:
            yield from _readers_in(resource)


def _readers_in(
    resource: Resource, use: _TemplateUse | None = None
) -> Iterator[tuple[Reader, str]]:
    """Yields a reader, with its address, for each item of the object that asks Prometheus."""
    row = TYPES[resource.ref.kind]
    for path, item in values_at(resource.spec, row.items, ("spec",)):
        fields = [field for field in row.queries if text_at(item, field)]
        if not fields or text_at(item, row.provider) not in ("", "prometheus"):
            continue
        values = _arguments(resource.spec)
        if resource.ref.kind == "Canary":
            values = _canary_values(resource, item)
        name = _name(use) if use else f"{resource.ref.name}/{text_at(item, 'name')}".rstrip("/")
        if use:
            values |= use.values
        query = all_of(filled_in(text_at(item, field), values) for field in fields)
        locate = partial(resource.locate, *path, *fields[0].split("."))
        address = text_at(item, row.address) or text_at(resource.spec, row.address)
        user = use.user if use else resource
        yield Reader(name, row.reader_kind, user.ref, locate, (query,)), filled_in(address, values)


def _name(use: _TemplateUse) -> str:
    return f"{use.user.ref.name}/{use.template.name}"


def _uses_by_rollouts(inventory: Inventory) -> Iterator[_TemplateUse]:
    """Yields each use of an AnalysisTemplate or a ClusterAnalysisTemplate by a Rollout."""
    for rollout in inventory.of_kind("Rollout"):
        for field in _ROLLOUT_ANALYSES:
            for _, analysis in values_at(rollout.spec, f"strategy.{field}"):
                # An experiment's analysis names its one template itself.
                for _, entry in list(values_at(analysis, "templates")) or [((), analysis)]:
                    name = text_at(entry, "templateName")
                    template = Ref("AnalysisTemplate", rollout.ref.namespace, name)
                    if text_at(entry, "clusterScope") == "true":
                        template = Ref("ClusterAnalysisTemplate", "", name)
                    yield _TemplateUse(rollout, template, _arguments(analysis))


def _arguments(parent: Json) -> dict[str, str]:
    """Returns Argo Rollouts' `args` by placeholder. One with `valueFrom` may be anything."""
    arguments = (argument for _, argument in values_at(parent, "args"))
    return {f"args.{text_at(arg, 'name')}": text_at(arg, "value") or ANY for arg in arguments}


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
        "service": text_at(canary.spec, "service.name") or target,
        "ingress": text_at(canary.spec, "ingressRef.name") or target,
        **{f"variables.{name}": as_text(value) for name, value in variables.items()},
    }
