"""The Applications that an ApplicationSet generates."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.inventory.resources import Json
from scrapeplan.sources.rendering.argocd import generators, templates, unexpanded
from scrapeplan.sources.rendering.argocd.generators import Certainty, Expansion, Parameters
from scrapeplan.sources.rendering.argocd.unexpanded import ApplicationOutline
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.deployers.specs import Spec
from scrapeplan.sources.rendering.records import (
    BrokenError,
    Rendered,
    RenderError,
    Rendering,
    mapping,
    merged,
    with_texts,
    with_value,
)

# A label or an annotation that a stand-in cluster does not have.
_MISSING_METADATA = re.compile(rf"\{{\{{ *metadata\.[^}}]*\}}\}}|{templates.NO_VALUE}")


class _ApplicationSet(Spec):
    generators: tuple[Json, ...]
    template: Json
    template_patch: str = ""
    go_template: bool = False
    go_template_options: tuple[str, ...] = ()


def render(context: DeployerContext) -> Rendering:
    """Returns the Applications of an ApplicationSet, and a record of those that are unknown."""
    spec = _ApplicationSet.of(context.about.body.get("spec"))
    is_strict = "missingkey=error" in spec.go_template_options
    expansion = Expansion(context, templates.Engine(context.session, spec.go_template, is_strict))
    applications = list[Rendered]()
    outlines = list[ApplicationOutline]()
    for generator in spec.generators:
        template = spec.template
        for generator_spec in generator.values():
            template = merged(template, _without_blanks(mapping(generator_spec, "template")))
        sets = expansion.generate(generator)
        unrendered = [
            parameters for parameters in sets if parameters.certainty > Certainty.STAND_IN
        ]
        for certainty in (Certainty.SURE, Certainty.STAND_IN):
            batch = [parameters for parameters in sets if parameters.certainty == certainty]
            try:
                applications += _applications(expansion, template, spec.template_patch, batch)
            except BrokenError:
                raise
            except RenderError as error:
                expansion.failures.append((error, generator))
                unrendered += (
                    replace(parameters, certainty=Certainty.INCOMPLETE) for parameters in batch
                )
        outlines += _outlines(expansion, template, spec.template_patch, unrendered)
    if not expansion.assumed_selectors:
        _require_unique_names(applications)
    rendering = (
        context.following(sorted(expansion.revisions)) if expansion.revisions else Rendering()
    )
    if expansion.failures or expansion.assumed_selectors:
        rendering.extend(unexpanded.account_for(expansion, applications, outlines))
    else:
        rendering.objects = applications
    return rendering


def _applications(
    expansion: Expansion, template: Json, patch: str, sets: list[Parameters]
) -> list[Rendered]:
    """Returns one Application for each parameter set. All sets have the same certainty."""
    is_stand_in = any(parameters.certainty for parameters in sets)
    engine = replace(expansion.engine, is_strict=False) if is_stand_in else expansion.engine
    filled = engine.fill([template, patch], [parameters.values for parameters in sets])
    applications = []
    for (body, patch_text), parameters in zip(filled, sets, strict=True):
        body = _patched(body, patch_text)
        if is_stand_in:
            body["spec"] = with_texts(
                body.get("spec"), lambda text: _MISSING_METADATA.sub(UNKNOWN, text)
            )
        body |= {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"}
        body = with_value(body, ("metadata", "namespace"), expansion.context.about.ref.namespace)
        applications.append(Rendered(body, inputs=parameters.files))
    return applications


def _patched(application: Json, patch_text: str) -> Json:
    patch = mapping(generators.parse_yaml(patch_text, "templatePatch"))
    return templates.merge_patch(application, patch)


def _outlines(
    expansion: Expansion, template: Json, patch: str, sets: list[Parameters]
) -> Iterator[ApplicationOutline]:
    """Yields the sources and destination of each Application that cannot be rendered."""
    fields = ("source", "sources", "destination")
    spec = {field: value for field, value in mapping(template, "spec").items() if field in fields}
    filled = expansion.engine.fill_partly(
        [{"spec": spec}, patch], [parameters.values for parameters in sets]
    )
    for (body, patch_text), parameters in zip(filled, sets, strict=True):
        try:
            yield ApplicationOutline(_patched(body, patch_text), parameters)
        except BrokenError:
            yield ApplicationOutline(body | {"templatePatch": patch}, parameters)


def _require_unique_names(applications: list[Rendered]) -> None:
    for name, count in Counter(application.ref.name for application in applications).items():
        if count > 1:
            raise BrokenError(f"it generates {count} Applications named {name}")


def _without_blanks(data: Json) -> Json:
    """Returns a mapping without its empty strings, nulls and empty mappings, at any depth."""
    inner = {k: _without_blanks(v) if isinstance(v, dict) else v for k, v in data.items()}
    return {key: value for key, value in inner.items() if value not in ("", None, {})}
