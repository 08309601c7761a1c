"""Renders a folder's Flux and Argo CD objects, and recursively everything that they deploy."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

from scrapeplan.inventory.resources import Ref, as_text
from scrapeplan.sources import progress
from scrapeplan.sources.rendering import listing, scope, secrets, unknown_values
from scrapeplan.sources.rendering.argocd import applications, applicationsets
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.flux import kustomizations, releases
from scrapeplan.sources.rendering.helm import charts, helm_template
from scrapeplan.sources.rendering.kustomize import kustomize_build, staging
from scrapeplan.sources.rendering.records import (
    AbsentError,
    BrokenError,
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    digest,
    in_namespace,
    json_bytes,
    mapping,
)
from scrapeplan.sources.rendering.repository import Repository, folders_above, objects_of
from scrapeplan.sources.rendering.session import DryRun, Session, in_parallel

MAX_DEPTH = 20
MAX_PARTS = 5000

# Fields that say when and how a controller applies, and not what.
_TIMING = {
    *("dependsOn", "driftDetection", "healthChecks", "install", "interval", "maxHistory"),
    *("retryInterval", "rollback", "test", "timeout", "uninstall", "upgrade", "wait"),
    *("ignoreDifferences", "info", "revisionHistoryLimit", "syncPolicy"),
}
# Fields that name other objects, and shape none.
_REFERENCES = {"chart", "chartRef", "dependsOn", "sourceRef"}
_DOCS_OR_TESTS = re.compile(
    r"(?i)\.(md|md\.gotmpl|rst|png|svg|snap)$|(^|/)(NOTES\.txt|LICENSE|OWNERS)$|_test\.ya?ml$"
    r"|(^|/)templates/tests/"
)
_MIN_SIMILARITY = 0.85
# API groups that can only be meant as Flux's or Argo CD's. Flux 1 is left out.
_GROUP_FAMILIES = (
    r"(?!helm\.fluxcd\.io/v1$)([^/]*\.)?flux(cd)?\.io(/.*)?",
    r"argo\w*(\.io)?(/.*)?",
)


def _reject_unsupported_kind(context: DeployerContext) -> Rendering:
    raise RenderError(f"a {context.about.ref.kind} is not rendered")


def _reject_misspelt_type(context: DeployerContext) -> Rendering:
    typed = f"{context.about.body.get('apiVersion')} {context.about.ref.kind}"
    group, kind = _deployer_type(context.about) or ("", "")
    raise BrokenError(f"its type {typed} is unknown. Write the kind {kind}, in the group {group}")


RENDERERS: dict[tuple[str, str], Callable[[DeployerContext], Rendering]] = {
    ("kustomize.toolkit.fluxcd.io", "Kustomization"): kustomizations.render,
    ("helm.toolkit.fluxcd.io", "HelmRelease"): releases.render,
    ("argoproj.io", "Application"): applications.render,
    ("argoproj.io", "ApplicationSet"): applicationsets.render,
    ("fluxcd.controlplane.io", "ResourceSet"): _reject_unsupported_kind,
}

# A cluster, and an object in it.
_Key = tuple[str, Ref]


class _ClusterObjects(NamedTuple):
    """A cluster's objects as one round knows them, and the results derived from them."""

    objects: dict[Ref, Rendered]
    derived: dict[object, Any]


@dataclass(frozen=True, slots=True)
class _PartResult:
    """What one deployer rendered to, and what it looked up on the way."""

    context: DeployerContext
    rendering: Rendering
    # Set if only a dry run was made, so that `rendering` lacks what a program would give.
    skipped: scope.Part | None = None


@dataclass
class RenderProgress:
    """What has been rendered of one source. A later call of `render` does only what is left."""

    # The source's flags.
    name: str = ""
    start: Rendering | None = None
    outcomes: dict[_Key, _PartResult] = field(default_factory=dict)

    @property
    def skipped(self) -> list[scope.Part]:
        """The parts that the review's scope left out after a dry run."""
        return [outcome.skipped for outcome in self.outcomes.values() if outcome.skipped]

    @property
    def missing(self) -> set[Ref]:
        """The objects that a rendered part looked for, and did not find."""
        contexts = (outcome.context for outcome in self.outcomes.values() if not outcome.skipped)
        return {ref for context in contexts for ref, result in context.found.items() if not result}

    def without(self, path: str) -> "RenderProgress":
        """Returns the progress without the parts that read a file, so they are rendered again."""
        kept = {
            key: outcome
            for key, outcome in self.outcomes.items()
            if path not in outcome.context.repository.used
        }
        return RenderProgress(self.name, outcomes=kept)


def is_deployer(obj: Rendered) -> bool:
    """Whether an object is a Flux or Argo CD object that deploys others, even if misspelt."""
    return _deployer_type(obj) is not None


def _deployer_type(obj: Rendered) -> tuple[str, str] | None:
    """Returns the deployer group and kind that an object has or misspells, or None."""
    return _closest_type(str(obj.body.get("apiVersion")), obj.ref.kind)


@cache
def _closest_type(api_version: str, kind: str) -> tuple[str, str] | None:
    """Returns the key of RENDERERS that a type equals or misspells, or None.

    A controller refuses a misspelt object and keeps what it has deployed, so nothing is removed.
    """
    group, closest = max(RENDERERS, key=lambda known: _similarity(kind, known[1]))
    is_related = _similarity(api_version.partition("/")[0], group) >= _MIN_SIMILARITY or any(
        re.fullmatch(family, api_version) and re.fullmatch(family, group)
        for family in _GROUP_FAMILIES
    )
    is_match = is_related and _similarity(kind, closest) >= _MIN_SIMILARITY
    return (group, closest) if is_match else None


def _similarity(typed: str, known: str) -> float:
    """Returns how alike two names are, from 0 to 1, whatever their case."""
    normalized = unicodedata.normalize("NFKC", typed).lower()
    return SequenceMatcher(None, normalized, known.lower()).ratio()


def _part_name(part: Rendered) -> str:
    """Returns a deployer's name in reports, with any typo in its kind corrected."""
    _, kind = _deployer_type(part) or ("", part.ref.kind)
    return str(part.ref._replace(kind=kind))


def render(
    session: Session, repository: Repository, path: str, namespace: str, done: RenderProgress
) -> Rendering:
    """Returns the objects in a folder or file, and those that a controller would make of them.

    An object may need another that only a later one leads to, such as a ConfigMap with values.
    So this goes in rounds, and renders an object again when something that it read has changed.
    """
    if done.start is None:
        done.start = _initial_objects(session, repository, path, namespace)
        done.start.objects = [
            replace(obj, body=in_namespace(obj.body, namespace)) for obj in done.start.objects
        ]
    start, outcomes, in_scope = done.start, done.outcomes, scope.of(session)
    top = _root_folder(repository, path, start.objects)
    for key, outcome in list(outcomes.items()):
        if outcome.skipped and not in_scope.skips(outcome.skipped):
            del outcomes[key]
    for rounds_left in reversed(range(3 * MAX_DEPTH)):
        whole, parts = _collect(start, outcomes)
        clusters = defaultdict[str, _ClusterObjects](lambda: _ClusterObjects({}, {}))
        for obj in whole.objects:
            clusters[obj.destination].objects[obj.ref] = obj
        due = [part for part in parts if not _is_current(outcomes.get(_key(part)), part, clusters)]
        if not due or not rounds_left:
            break
        # Charts cost the most, so they wait until their values are all known.
        due = [part for part in due if part.ref.kind != "HelmRelease"] or due
        contexts = [
            DeployerContext(session, repository.tracked(), top, part, *clusters[part.destination])
            for part in due
        ]
        for i, outcome in enumerate(_render_parts(done.name, contexts), 1):
            progress.retitle(f"Rendering {i} of {len(due)}: {outcome.context.about.ref}")
            outcomes[_key(outcome.context.about)] = outcome
    whole.unrendered += [
        _failed_deployer(part, "what it reads never settles, as in a cycle") for part in due
    ]
    done.outcomes = {key: outcomes[key] for key in map(_key, parts) if key in outcomes}
    for outcome in done.outcomes.values():
        repository.used.update(outcome.context.repository.used)
    return whole


def _initial_objects(
    session: Session, repository: Repository, path: str, namespace: str
) -> Rendering:
    """Returns the objects that a path itself holds: a chart, kustomizations or manifests."""
    if not (repository.is_dir(path) or repository.is_file(path)):
        raise BrokenError("there is no such file or folder")
    if repository.is_dir(path) and charts.is_chart(repository, path):
        release = helm_template.Release(charts.release_name(repository, path), namespace)
        return Rendering(
            helm_template.render(session, charts.local(session, repository, path), release)
        )

    def enters(folder: str) -> bool:
        is_whole = staging.kustomization_in(repository, folder) or charts.is_chart(
            repository, folder
        )
        return not (is_whole or posixpath.basename(folder).startswith("."))

    is_plain = repository.is_dir(path) and not staging.kustomization_in(repository, path)
    submodules = listing.missing_submodules(repository, path)
    rendering = Rendering(unrendered=submodules if is_plain else [])
    built: dict[str, tuple[set[str], Rendering]] = {}
    for child in repository.walk(path, enters) if is_plain else [path]:
        tracked, result = repository.tracked(), Rendering()
        try:
            if repository.is_dir(child) and staging.kustomization_in(repository, child):
                result = kustomize_build.build(session, tracked, child)
            elif tracked.has_objects(child):
                bodies = objects_of(tracked.data(child))
                result.objects = [Rendered(body, repository.real(child)) for body in bodies]
        except RenderError as error:
            if child == path:
                repository.used.update(tracked.used)
                raise
            result.unrendered.append(failed_part(repository.name_of(child), error, tracked))
        built[child] = tracked.used, result.within(repository.name_of(child))
    for used, result in built.values():
        repository.used.update(used)
        # Skip a base: an overlay has read all of its files, and renders it. An entry that read no
        # file at all is not a base.
        if not (used and any(used < other for other, _ in built.values())):
            rendering.extend(result)
    return rendering


def failed_part(name: str, error: RenderError, tracked: Repository, *more: object) -> Unrendered:
    """Returns the record of a part that failed, with a fingerprint of the files that it read.

    A chart's documentation and tests are left out, so editing them does not touch the part.
    """
    files = tuple(sorted(tracked.used))
    inputs = [file for file in files if file == error.file or not _DOCS_OR_TESTS.search(file)]
    fingerprint = digest([tracked.contents[file] for file in inputs], more)
    return Unrendered(name, error, fingerprint, files=files)


def _root_folder(repository: Repository, path: str, objects: list[Rendered]) -> str:
    """Returns the folder that the deployers' paths are relative to.

    Outside git, that is the folder with a .sourceignore, or the one in which most paths exist.
    """
    if repository.is_git:
        return "."
    specs = [mapping(obj.body, "spec") for obj in objects if is_deployer(obj)]
    deployed_paths = {
        as_text(spec.get("path") or mapping(spec, "source").get("path")).strip("/")
        for spec in specs
    }
    folders = folders_above(path)
    if repository.is_dir(path):
        folders.insert(0, path)

    def fit(folder: str) -> tuple[bool, int]:
        on_disk = repository.folder / folder
        existing = sum((on_disk / inner).is_dir() for inner in deployed_paths if inner.strip("."))
        return (on_disk / ".sourceignore").exists(), existing

    return max(reversed(folders), key=fit)


def _collect(
    start: Rendering, outcomes: dict[_Key, _PartResult]
) -> tuple[Rendering, list[Rendered]]:
    """Returns everything that is rendered so far, and the deployers among it."""
    whole = Rendering(unrendered=list(start.unrendered))
    parts: dict[_Key, Rendered] = {}
    deployed, superseded = list[Rendered](), set[object]()

    def visit(part: Rendered, above: tuple[_Key, ...]) -> None:
        key = _key(part)
        if key in above[:-1]:
            names = " -> ".join(str(ref) for _, ref in (*above[above.index(key) :], key))
            whole.unrendered.append(
                _failed_deployer(part, f"it is part of a cycle: {names}", BrokenError)
            )
        if key in parts:
            return
        if len(above) >= MAX_DEPTH or len(parts) >= MAX_PARTS:
            limit = f"nested more than {MAX_DEPTH} deep, or more than {MAX_PARTS:,} in all"
            whole.unrendered.append(_failed_deployer(part, f"the parts are {limit}"))
            return
        parts[key] = part
        if (outcome := outcomes.get(key)) is None:
            return
        # A deployer that applies itself, as flux-system does, is used with its own patches applied.
        own = (obj for obj in outcome.rendering.objects if _key(obj) == key and is_deployer(obj))
        parts[key] = next(own, part)
        deployed.extend(outcome.rendering.objects)
        superseded.update(map(_source_identity, outcome.rendering.objects))
        whole.unrendered += outcome.rendering.unrendered
        whole.revisions += outcome.rendering.revisions
        for obj in filter(is_deployer, outcome.rendering.objects):
            visit(obj, (*above, key))

    # The folder may also hold files that one of its deployers applies, with patches. Visit first
    # the deployers that apply most of those files, so that their versions win.
    def by_files_applied(obj: Rendered) -> int:
        outcome = outcomes.get(_key(obj))
        files = {inner.file for inner in outcome.rendering.objects} if outcome else set()
        return -len(files & own_files)

    own_files = {obj.file for obj in start.objects if obj.file}
    for obj in sorted(filter(is_deployer, start.objects), key=by_files_applied):
        if _source_identity(obj) not in superseded:
            visit(obj, ())
    whole.objects = [
        *(obj for obj in start.objects if _source_identity(obj) not in superseded),
        *deployed,
    ]
    return whole, list(parts.values())


def _source_identity(obj: Rendered) -> object:
    """Returns a key that is equal for an object in its file and as a controller applies it."""
    return (obj.file, obj.ref.kind, obj.ref.name) if obj.file and not obj.template else obj


def _key(obj: Rendered) -> _Key:
    return obj.destination, obj.ref


def _is_current(
    outcome: _PartResult | None, part: Rendered, clusters: dict[str, _ClusterObjects]
) -> bool:
    """Whether a deployer's result still holds: neither it nor what it looked up has changed."""
    if outcome is None or outcome.context.about.body != part.body:
        return False
    return outcome.context.is_current(*clusters[part.destination])


def _render_parts(source: str, contexts: list[DeployerContext]) -> Iterator[_PartResult]:
    """Yields the result of each deployer. Dry runs gain nothing from threads, so they go first."""
    due = []
    for context in contexts:
        if outcome := _result_of_dry_run(source, context):
            yield outcome
        else:
            due.append(context)
    yield from in_parallel(_render_part, due)


def _result_of_dry_run(source: str, context: DeployerContext) -> _PartResult | None:
    """Returns the outcome of a part's dry run, or None if the part has to be rendered."""
    session, about, in_scope = context.session, context.about, scope.of(context.session)
    if not in_scope.skips_parts:
        return None

    def run(view: Session) -> _PartResult:
        fresh = DeployerContext(
            view, context.repository.tracked(), context.top, about, context.objects, context.derived
        )
        return _render_part(fresh)

    dry_run = DryRun()
    outcome = run(session.with_dry_run(dry_run))
    if not dry_run.inputs:
        # No program was called. An unfetched chart may have stopped it short of that.
        return None if dry_run.lacks_chart else outcome
    seen = outcome.context
    read = [obj for obj in (*seen.found.values(), *chain(*seen.listed.values())) if obj]
    answers = [answer for _, answer in seen.answers]
    options = {k: v for k, v in mapping(about.body, "spec").items() if k not in _REFERENCES}
    part = scope.Part(
        (source, _destination(seen), str(about.ref)),
        (about.body, [obj.body for obj in read], answers, scope.contents(seen.repository)),
        dry_run,
        partial(scope.with_fetching, session, lambda view: run(view).rendering),
        frozenset(seen.repository.used).union(*(obj.files() for obj in (about, *read))),
        json_bytes([options, [secrets.entries(obj.body) for obj in read]]),
    )
    return replace(outcome, skipped=part) if in_scope.skips(part) else None


def _render_part(context: DeployerContext) -> _PartResult:
    """Renders one deployer, and marks the results with their parent, part and cluster."""
    about, name = context.about, _part_name(context.about)
    errors = context.doubts
    try:
        rendering = RENDERERS.get((about.group, about.ref.kind), _reject_misspelt_type)(context)
    except RenderError as error:
        is_sure = not (errors or unknown_values.occur_in(about.body))
        failure = error if is_sure or isinstance(error, AbsentError) else RenderError(str(error))
        rendering, errors = Rendering(), [failure, *errors]
    read = [obj for obj in (*context.found.values(), *chain(*context.listed.values())) if obj]
    if errors:
        reason = "; ".join(dict.fromkeys(map(str, errors[:3])))
        bodies = [_rendering_inputs(obj) for obj in (about, *read)]
        rendering.unrendered.append(
            failed_part("", errors[0].reworded(reason), context.repository, bodies)
        )
    cluster = _destination(context)
    origin = replace(about, parents=(*about.parents, *read))
    parts = about.parts if name in about.parts else (*about.parts, name)
    rendering.objects = [
        replace(
            obj,
            body=in_namespace(obj.body, "default"),
            parents=(origin,),
            parts=parts,
            destination=cluster,
        )
        for obj in rendering.objects
    ]
    for failures in (rendering.unrendered, rendering.revisions):
        failures[:] = [
            replace(
                part,
                name=part.name or name,
                about=origin,
                parts=parts,
                destination=cluster,
                is_partial=not part.name and bool(rendering.objects),
            )
            for part in failures
        ]
    return _PartResult(context, rendering)


def _destination(context: DeployerContext) -> str:
    """Returns the name of the cluster that a deployer applies to. Empty for the source's own."""
    if (part := context.about).ref.kind == "Application":
        return applications.cluster_of(context)
    remote = mapping(part.body, "spec", "kubeConfig")
    names: Iterator[object] = (mapping(reference).get("name") for reference in remote.values())
    return as_text(next(names, None)) or part.destination


def _rendering_inputs(obj: Rendered) -> object:
    """Returns the fields of an object that can affect what is rendered from it."""
    spec = {k: v for k, v in mapping(obj.body, "spec").items() if k not in _TIMING}
    return [obj.ref, spec, obj.body.get("data"), obj.body.get("stringData")]


def _failed_deployer(
    part: Rendered, reason: str, kind: type[RenderError] = RenderError
) -> Unrendered:
    name, fingerprint = _part_name(part), digest(_rendering_inputs(part))
    return Unrendered(
        name, kind(reason), fingerprint, part, (), (*part.parts, name), part.destination
    )
