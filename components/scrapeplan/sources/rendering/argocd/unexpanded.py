"""What an ApplicationSet may deploy besides the Applications that could be generated.

A folder that only such an Application deploys is reviewed alone, without the Prometheus and the
monitors of its cluster. So an edit to that folder must also make the ApplicationSet unknown.
"""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from scrapeplan.findings.wording import some
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.inventory.resources import Json, as_mappings, as_text, as_texts
from scrapeplan.sources.rendering import listing
from scrapeplan.sources.rendering.argocd import globs
from scrapeplan.sources.rendering.argocd.generators import Certainty, Expansion, Parameters
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.kustomize import remote_bases, staging
from scrapeplan.sources.rendering.records import (
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    digest,
    mapping,
    with_value,
)
from scrapeplan.sources.rendering.repository import MANIFEST_SUFFIXES, Repository, is_within, parent

# A repoURL or targetRevision from one of these generators is another repository or branch.
_DEPLOY_ELSEWHERE = {"scmProvider", "pullRequest"}
CLUSTERS_SETTING = "clusters: [{name: NAME, server: URL, labels: {KEY: VALUE}}]"
_ENVIRONMENTS_SETTING = "environments: {NAME: [FOLDER, FOLDER]}"
# The kinds that a Prometheus or a monitor in another folder selects, or that select.
_SELECTED_KIND = re.compile(r"kind\W+(\w*Monitor|Prometheus\w*|Probe|ScrapeConfig|Service)\b")
_SELECTORS = "scrapeplan/assumed-selectors"
_PATCH_LISTS = ("patches", "patchesStrategicMerge", "patchesJson6902", "replacements")
_RELABELLING_FIELDS = ("namespace", "labels", "commonLabels")


class ApplicationOutline(NamedTuple):
    """An Application that is not rendered: its sources and destination, with UNKNOWN in gaps."""

    body: Json
    parameters: Parameters


def account_for(
    expansion: Expansion, applications: list[Rendered], outlines: list[ApplicationOutline]
) -> Rendering:
    """Returns the Applications to render, and the part that stands for all the others."""
    names = Counter(application.ref.name for application in applications)
    # Two generators may give a stand-in the same Application, where the real clusters differ.
    clashing = [app for app in applications if names[app.ref.name] > 1]
    applications = [app for app in applications if names[app.ref.name] == 1]
    incomplete = Parameters({}, certainty=Certainty.INCOMPLETE)
    outlines = [*outlines, *(ApplicationOutline(app.body, incomplete) for app in clashing)]
    part = _unexpanded_part(expansion, applications, outlines, bool(clashing))
    rendered_sources = [_sources(application.body) for application in applications]
    if any(_sources(outline.body) not in rendered_sources for outline in outlines):
        # Real clusters get other sources than the stand-in, whose faults may not be theirs. An
        # unknown value in an Application makes each of its errors an unknown.
        applications = _annotated(applications, "scrapeplan/cluster", UNKNOWN)
    if assumed := _selectors_digest(expansion):
        applications = _annotated(applications, _SELECTORS, assumed)
    return Rendering(applications, [part])


def clash_in_stand_in(first: Rendered, second: Rendered) -> bool:
    """Returns whether two definitions of an object may meet only in a stand-in cluster.

    That is so if different selectors put them there: the real clusters may each get one.
    """
    if first is second or first.body == second.body or first.ref.kind == "Namespace":
        return False
    return _assumed_selectors(first) != _assumed_selectors(second)


def _assumed_selectors(resource: Rendered) -> str:
    """Returns a digest of the selectors that put an object into a stand-in cluster, or ""."""
    for ancestor in resource.lineage()[1:]:
        if assumed := mapping(ancestor.body, "metadata", "annotations").get(_SELECTORS):
            return str(assumed)
    return ""


def _annotated(applications: list[Rendered], key: str, value: str) -> list[Rendered]:
    path = ("metadata", "annotations", key)
    return [replace(app, body=with_value(app.body, path, value)) for app in applications]


def _unexpanded_part(
    expansion: Expansion,
    applications: list[Rendered],
    outlines: list[ApplicationOutline],
    has_clash: bool,
) -> Unrendered:
    """Returns the record of the Applications that are not rendered.

    Its fingerprint changes with any edit that may change what those Applications deploy.
    """
    context = expansion.context
    rendered = {path for app in applications for path in _source_paths(expansion, app.body)}
    declared = {path for paths in context.session.settings.environments.values() for path in paths}
    incomplete = [
        outline.body for outline in outlines if outline.parameters.certainty == Certainty.INCOMPLETE
    ]
    patterns = {path for body in incomplete for path in _source_paths(expansion, body)}
    files = _files(context, patterns, rendered | declared)
    texts = {file: listing.text_of(context.repository, file) for file in files}

    # A merge generator names its clusters, and their folders change daily. So in those folders only
    # objects that are selected across folders count, and adding a cluster loses nothing.
    overrides = [
        outline for outline in outlines if outline.parameters.certainty == Certainty.OVERRIDE
    ]
    default = _selected_objects(context, rendered) if overrides else {}
    entries, with_less = set[str](), set[str]()
    for outline in overrides:
        paths = set(_source_paths(expansion, outline.body))
        if paths and all(_is_below_any(path, declared) for path in paths):
            continue
        # Overlays share one list of clusters, and only the cluster's own has its folder.
        if paths and not _files(context, paths, ()):
            continue
        objects = _selected_objects(context, paths)
        files += objects.values()
        entry = digest(_identity(outline), sorted(objects))
        entries.add(entry)
        # A new cluster does lose something if its folder lacks an object of the default folder.
        if not default.keys() <= objects.keys():
            with_less.add(entry)

    is_unjudged = bool(expansion.failures or texts or has_clash or not applications)
    fingerprint = digest(
        _selectors_digest(expansion),
        [generator for _, generator in expansion.failures],
        incomplete if is_unjudged else None,
        texts,
        sorted(with_less),
    )
    return Unrendered(
        "",
        _error(expansion, bool(files)),
        fingerprint,
        files=tuple(dict.fromkeys(files)),
        entries=None if is_unjudged else frozenset(entries),
    )


def _selectors_digest(expansion: Expansion) -> str:
    """Returns a digest of the selectors that a stand-in was taken to meet, or "" for none."""
    assumed = filter(selectors.requirements, expansion.assumed_selectors)
    digests = sorted(set(map(digest, assumed)))
    return digest(digests) if digests else ""


def _identity(outline: ApplicationOutline) -> object:
    """Returns the cluster that an override is for, and what it says besides paths."""
    cluster = [outline.parameters.values.get(key) for key in ("name", "nameNormalized", "server")]
    sources = [source | {"path": None} for source in _sources(outline.body)]
    return [cluster, sources, mapping(outline.body, "spec", "destination")]


def _error(expansion: Expansion, may_deploy_files: bool) -> RenderError:
    """Returns why an ApplicationSet was not expanded in full, with the setting that helps."""
    reasons = list(dict.fromkeys(str(error) for error, _ in expansion.failures))[:3]
    setting = _ENVIRONMENTS_SETTING if may_deploy_files else None
    if expansion.stand_ins or not reasons:
        names = some(expansion.stand_ins)
        stand_in = f", so it was rendered for the stand-in cluster {names}" if names else ""
        reasons.append(f"no Secret or setting says which clusters it selects{stand_in}")
        setting = CLUSTERS_SETTING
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


def _selected_objects(context: DeployerContext, paths: set[str]) -> dict[str, str]:
    """Returns the text of each monitor, rule and Service that the paths deploy, with its file.

    A kustomization's patches of those kinds count too, and so do its labels and its namespace.
    """
    repository = context.repository.tracked()

    def texts_in(file: str) -> list[str]:
        if posixpath.basename(file) not in staging.FILE_NAMES:
            documents = listing.text_of(repository, file).split("\n---")
            return list(filter(_SELECTED_KIND.search, documents))
        with suppress(RenderError):
            data = repository.mapping(file)
            patches = (patch for key in _PATCH_LISTS for patch in as_texts(data.get(key)))
            relabelling = (
                json.dumps([key, data[key]]) for key in _RELABELLING_FIELDS if key in data
            )
            return [*filter(_SELECTED_KIND.search, patches), *relabelling]
        return []

    objects = {text: file for file in _files(context, paths, ()) for text in texts_in(file)}
    return objects if any(map(_SELECTED_KIND.search, objects)) else {}


def _files(context: DeployerContext, patterns: set[str], judged: Collection[str]) -> list[str]:
    """Returns the files that paths with UNKNOWN in them may deploy, but none below `judged`."""
    repository, files = context.repository.tracked(), set[str]()
    for pattern in patterns:
        glob = pattern.replace(UNKNOWN, "*")
        with suppress(RenderError):
            starts = [context.path(repository, glob)]
            if "*" in glob:
                below = _files_below(repository, context.path(repository, globs.fixed_folder(glob)))
                starts = [path for path in below if _is_match(context, path, glob)]
            starts = [path for path in starts if not _is_below_any(path, judged)]
            files.update(_with_bases(repository, starts))
    return sorted(files)


def _is_match(context: DeployerContext, path: str, glob: str) -> bool:
    name = posixpath.relpath(path, context.top)
    return globs.matches_pathspec(name, glob) or globs.matches_pathspec(name, f"{glob}/*")


def _is_below_any(path: str, folders: Collection[str]) -> bool:
    return any(is_within(path, folder) for folder in folders)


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
                if not remote_bases.is_remote(entry):
                    yield repository.join(parent(kustomization), entry)
