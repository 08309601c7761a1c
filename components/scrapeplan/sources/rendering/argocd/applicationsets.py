"""The Applications that an ApplicationSet generates, and the files that it may deploy besides."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from scrapeplan.inventory.names import UNKNOWN
from scrapeplan.inventory.resources import Json, as_mappings, as_text, as_texts
from scrapeplan.sources.rendering import listing, staging
from scrapeplan.sources.rendering.argocd import generators, globs, templates
from scrapeplan.sources.rendering.argocd.generators import Certainty, Expansion, Parameters
from scrapeplan.sources.rendering.context import Context
from scrapeplan.sources.rendering.records import (
    BrokenError,
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    digest,
    mapping,
    merged,
    with_texts,
    with_value,
)
from scrapeplan.sources.rendering.repository import MANIFEST_SUFFIXES, Repository, is_within
from scrapeplan.sources.rendering.specs import Spec

# A repoURL or targetRevision from one of these generators is another repository or branch.
_DEPLOY_ELSEWHERE = {"scmProvider", "pullRequest"}
_CLUSTERS_SETTING = "clusters: [{name: NAME, server: URL, labels: {KEY: VALUE}}]"
_ENVIRONMENTS_SETTING = "environments: {NAME: [FOLDER, FOLDER]}"
# A label or an annotation that a stand-in cluster does not have.
_MISSING_METADATA = re.compile(rf"\{{\{{ *metadata\.[^}}]*\}}\}}|{templates.NO_VALUE}")
# The kinds that a Prometheus or a monitor in another folder selects.
_SELECTED_KIND = re.compile(r"kind\W+(\w*Monitor|Prometheus\w*|Probe|ScrapeConfig|Service)\b")


class _ApplicationSet(Spec):
    generators: tuple[Json, ...]
    template: Json
    template_patch: str = ""
    go_template: bool = False
    go_template_options: tuple[str, ...] = ()


def render(context: Context) -> Rendering:
    spec = _ApplicationSet.of(context.about.body.get("spec"))
    is_strict = "missingkey=error" in spec.go_template_options
    expansion = Expansion(context, templates.Engine(context.session, spec.go_template, is_strict))
    applications = list[Rendered]()
    # What the Applications that were not rendered would look like, with UNKNOWN in the gaps.
    outlines = list[tuple[Json, Certainty]]()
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
                unrendered += (replace(p, certainty=Certainty.INCOMPLETE) for p in batch)
        outlines += _outlines(expansion, template, spec.template_patch, unrendered)
    if not expansion.assumed_selectors:
        _require_unique_names(applications)
    rendering = (
        context.following(sorted(expansion.revisions)) if expansion.revisions else Rendering()
    )
    rendering.objects = applications
    if expansion.failures or expansion.assumed_selectors:
        _add_unexpanded_part(rendering, expansion, outlines)
    return rendering


def _applications(
    expansion: Expansion, template: Json, patch: str, sets: list[Parameters]
) -> list[Rendered]:
    """Returns one Application for each set. All sets have the same certainty."""
    is_stand_in = any(parameters.certainty for parameters in sets)
    engine = replace(expansion.engine, is_strict=False) if is_stand_in else expansion.engine
    filled = engine.fill([template, patch], [parameters.values for parameters in sets])
    applications = []
    for (body, patch_text), parameters in zip(filled, sets, strict=True):
        body = _patched(body, patch_text)
        if is_stand_in:
            body["spec"] = with_texts(body.get("spec"), lambda t: _MISSING_METADATA.sub(UNKNOWN, t))
        body |= {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"}
        body = with_value(body, ("metadata", "namespace"), expansion.context.about.ref.namespace)
        applications.append(Rendered(body, inputs=parameters.files))
    return applications


def _patched(application: Json, patch_text: str) -> Json:
    patch = mapping(generators.parse_yaml(patch_text, "templatePatch"))
    return templates.merge_patch(application, patch)


def _outlines(
    expansion: Expansion, template: Json, patch: str, sets: list[Parameters]
) -> Iterator[tuple[Json, Certainty]]:
    fields = ("source", "sources", "destination")
    spec = {field: value for field, value in mapping(template, "spec").items() if field in fields}
    filled = expansion.engine.fill_partly([{"spec": spec}, patch], [p.values for p in sets])
    for (body, patch_text), parameters in zip(filled, sets, strict=True):
        try:
            yield _patched(body, patch_text), parameters.certainty
        except BrokenError:
            yield body | {"templatePatch": patch}, parameters.certainty


def _require_unique_names(applications: list[Rendered]) -> None:
    for name, count in Counter(application.ref.name for application in applications).items():
        if count > 1:
            raise BrokenError(f"it generates {count} Applications named {name}")


def _add_unexpanded_part(
    rendering: Rendering, expansion: Expansion, outlines: list[tuple[Json, Certainty]]
) -> None:
    """Adds the part that says what was not expanded, and that any edit to it touches.

    A folder that only this part deploys is reviewed alone, without the Prometheus and the monitors
    of its cluster. So its files are in the part's fingerprint, and an edit to them is unknown.
    """
    context = expansion.context
    names = Counter(application.ref.name for application in rendering.objects)
    # Two generators gave one stand-in the same Application, where the real clusters differ.
    outlines += ((a.body, Certainty.INCOMPLETE) for a in rendering.objects if names[a.ref.name] > 1)
    rendering.objects = [a for a in rendering.objects if names[a.ref.name] == 1]
    rendered = {path for a in rendering.objects for path in _source_paths(expansion, a.body)}
    texts: dict[str, str] = {}
    for body, certainty in sorted(outlines, key=lambda outline: outline[1]):
        for pattern in set(_source_paths(expansion, body)) - rendered:
            texts |= _deployable_texts(context, pattern, rendered, certainty == Certainty.OVERRIDE)
    rendered_sources = [_sources(application.body) for application in rendering.objects]
    if any(_sources(body) not in rendered_sources for body, _ in outlines):
        # The real clusters get other sources, so a fault of the stand-in's may not be theirs.
        mark = ("metadata", "annotations", "scrapeplan/cluster")
        rendering.objects = [
            replace(a, body=with_value(a.body, mark, UNKNOWN)) for a in rendering.objects
        ]
    unjudged = [
        body
        for body, certainty in outlines
        if expansion.failures or certainty == Certainty.OVERRIDE or not rendering.objects
    ]
    failed_generators = [generator for _, generator in expansion.failures]
    assumed = sorted({digest(selector) for selector in expansion.assumed_selectors})
    fingerprint = digest(assumed, failed_generators, unjudged, texts)
    error = _unexpanded_error(expansion, bool(texts))
    rendering.unrendered.append(Unrendered("", error, fingerprint, files=tuple(texts)))


def _unexpanded_error(expansion: Expansion, may_deploy_files: bool) -> RenderError:
    reasons = list(dict.fromkeys(str(error) for error, _ in expansion.failures))[:3]
    setting = _ENVIRONMENTS_SETTING if may_deploy_files else None
    if expansion.assumed_selectors and not (reasons and not expansion.stand_ins):
        names = " and ".join(sorted(expansion.stand_ins))
        stand_in = f", so it was rendered for the stand-in cluster {names}" if names else ""
        reasons.append(f"no Secret or setting says which clusters it selects{stand_in}")
        setting = _CLUSTERS_SETTING
    if may_deploy_files:
        reasons.append("other folders that it may deploy are reviewed alone")
    return RenderError("; ".join(reasons), setting=setting)


def _sources(application: Json) -> list[Json]:
    spec = mapping(application, "spec")
    return as_mappings(spec.get("sources")) or [mapping(spec, "source")]


def _source_paths(expansion: Expansion, application: Json) -> Iterator[str]:
    """Yields the folders and values files of this repository that an Application may name."""
    kinds = {kind for _, generator in expansion.failures for kind in generator}
    for source in _sources(application):
        url, folder = as_text(source.get("repoURL")), as_text(source.get("path"))
        if kinds & _DEPLOY_ELSEWHERE and UNKNOWN in url + as_text(source.get("targetRevision")):
            continue
        is_ours = UNKNOWN in url or expansion.context.is_ours(url)
        paths = [folder] if is_ours and folder else []
        for name in as_texts(mapping(source, "helm").get("valueFiles")):
            if name.startswith("$"):
                paths.append(name.partition("/")[2])
            elif is_ours:
                paths.append(posixpath.join(folder, name))
        yield from (posixpath.normpath(path.lstrip("/")) for path in paths)


def _deployable_texts(
    context: Context, pattern: str, rendered: set[str], only_selected_kinds: bool
) -> dict[str, str]:
    """Returns the text of each file that a path with UNKNOWN in it may deploy.

    The paths in `rendered` are judged anyway, and so are folders that the settings put into an
    environment. With `only_selected_kinds`, the text is that of the monitors, rules and Services.
    """
    repository, texts = context.repository.tracked(), {}
    environments = context.session.settings.environments.values()
    judged = [*rendered, *(folder for folders in environments for folder in folders)]
    glob = pattern.replace(UNKNOWN, "*")
    with suppress(RenderError):
        if glob == pattern and "*" not in glob:
            starts = [context.path(repository, pattern)]
        else:
            starts = [
                path
                for path in _files_below(
                    repository, context.path(repository, globs.fixed_folder(glob))
                )
                for name in [posixpath.relpath(path, context.top)]
                if globs.matches_pathspec(name, glob) or globs.matches_pathspec(name, f"{glob}/*")
            ]
        starts = [path for path in starts if not any(is_within(path, folder) for folder in judged)]
        for path in _with_bases(repository, starts):
            text = listing.text_of(repository, path)
            if only_selected_kinds:
                text = "".join(filter(_SELECTED_KIND.search, text.split("\n---")))
            if text:
                texts[path] = text
    return texts


def _with_bases(repository: Repository, starts: list[str]) -> list[str]:
    """Returns the files at these paths, and those that their kustomizations include."""
    waiting, seen, files = list(starts), set[str](), []
    while waiting:
        path = waiting.pop()
        if path in seen:
            continue
        seen.add(path)
        if repository.is_dir(path):
            waiting += _files_below(repository, path)
        elif path.endswith((*MANIFEST_SUFFIXES, ".tpl", *staging.FILE_NAMES)):
            files.append(path)
            if posixpath.basename(path) in staging.FILE_NAMES:
                waiting += _included(repository, path)
    return sorted(files)


def _files_below(repository: Repository, folder: str) -> list[str]:
    def is_visible(path: str) -> bool:
        return not posixpath.basename(path).startswith(".")

    return (
        list(filter(is_visible, repository.walk(folder, is_visible)))
        if repository.is_dir(folder)
        else []
    )


def _included(repository: Repository, kustomization: str) -> Iterator[str]:
    with suppress(RenderError):
        for field in ("resources", "bases", "components"):
            for entry in as_texts(repository.mapping(kustomization).get(field)):
                if not staging.is_remote(entry):
                    yield repository.join(posixpath.dirname(kustomization) or ".", entry)


def _without_blanks(data: Json) -> Json:
    inner = {k: _without_blanks(v) if isinstance(v, dict) else v for k, v in data.items()}
    return {key: value for key, value in inner.items() if value not in ("", None, {})}
