"""The Flux and Argo CD objects in a folder, and all that they lead to."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from scrapeplan.inventory.resources import Ref, as_text
from scrapeplan.sources import progress
from scrapeplan.sources.rendering import (
    charts,
    helm,
    kustomize,
    listing,
    scope,
    secrets,
    slips,
    staging,
    unknowns,
)
from scrapeplan.sources.rendering.argocd import applications, applicationsets
from scrapeplan.sources.rendering.context import Context
from scrapeplan.sources.rendering.flux import kustomizations, releases
from scrapeplan.sources.rendering.records import (
    AbsentError,
    BrokenError,
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    digest,
    dumped,
    in_namespace,
    mapping,
)
from scrapeplan.sources.rendering.repository import Repository, objects_of, parent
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


def _not_rendered(context: Context) -> Rendering:
    raise RenderError(f"a {context.about.ref.kind} is not rendered")


def _misspelt(context: Context) -> Rendering:
    typed = f"{context.about.body.get('apiVersion')} {context.about.ref.kind}"
    group, kind = _meant(context.about) or ("", "")
    raise BrokenError(f"its type {typed} is unknown. Write the kind {kind}, in the group {group}")


RENDERERS: dict[tuple[str, str], Callable[[Context], Rendering]] = {
    ("kustomize.toolkit.fluxcd.io", "Kustomization"): kustomizations.render,
    ("helm.toolkit.fluxcd.io", "HelmRelease"): releases.render,
    ("argoproj.io", "Application"): applications.render,
    ("argoproj.io", "ApplicationSet"): applicationsets.render,
    ("fluxcd.controlplane.io", "ResourceSet"): _not_rendered,
}

# A cluster, and an object in it.
_Key = tuple[str, Ref]


class _Cluster(NamedTuple):
    """What one round knows of a cluster, as `Context` takes it."""

    objects: dict[Ref, Rendered]
    derived: dict[object, Any]


@dataclass(frozen=True, slots=True)
class _Outcome:
    context: Context
    rendering: Rendering
    # Set if only a dry run was made, so that `rendering` lacks what a program would give.
    skipped: scope.Part | None = None


@dataclass
class Progress:
    """What has been rendered of one source. A later call of `render` does only what is left."""

    # The source's flags.
    name: str = ""
    start: Rendering | None = None
    outcomes: dict[_Key, _Outcome] = field(default_factory=dict)

    @property
    def skipped(self) -> list[scope.Part]:
        return [outcome.skipped for outcome in self.outcomes.values() if outcome.skipped]

    @property
    def missing(self) -> set[Ref]:
        """The objects that a rendered part looked for, and did not find."""
        contexts = (outcome.context for outcome in self.outcomes.values() if not outcome.skipped)
        return {ref for context in contexts for ref, found in context.found.items() if not found}

    def without(self, path: str) -> "Progress":
        """Returns the progress that still holds if a file has other content."""
        kept = {
            key: outcome
            for key, outcome in self.outcomes.items()
            if path not in outcome.context.repository.used
        }
        return Progress(self.name, outcomes=kept)


def leads_on(each: Rendered) -> bool:
    return _meant(each) is not None


def _meant(each: Rendered) -> tuple[str, str] | None:
    return slips.meant(str(each.body.get("apiVersion")), each.ref.kind, tuple(RENDERERS))


def _name(part: Rendered) -> str:
    """Returns what a part is called, which a slip in its kind does not change."""
    _, kind = _meant(part) or ("", part.ref.kind)
    return str(part.ref._replace(kind=kind))


def render(
    session: Session, repository: Repository, path: str, namespace: str, done: Progress
) -> Rendering:
    """Returns the objects in a folder or file, and those that a controller would make of them.

    An object may need another that only a later one leads to, such as a ConfigMap with values.
    So this goes in rounds, and renders an object again when something that it read has changed.
    """
    if done.start is None:
        done.start = _start(session, repository, path, namespace)
        placed = (replace(e, body=in_namespace(e.body, namespace)) for e in done.start.objects)
        done.start.objects = list(placed)
    start, outcomes, in_scope = done.start, done.outcomes, scope.of(session)
    top = _top(repository, path, start.objects)
    for key, outcome in list(outcomes.items()):
        if outcome.skipped and not in_scope.skips(outcome.skipped):
            del outcomes[key]
    for rounds_left in reversed(range(3 * MAX_DEPTH)):
        whole, parts = _gathered(start, outcomes)
        clusters = defaultdict[str, _Cluster](lambda: _Cluster({}, {}))
        for each in whole.objects:
            clusters[each.destination].objects[each.ref] = each
        due = [e for e in parts if not _is_current(outcomes.get(_key(e)), e, clusters)]
        if not due or not rounds_left:
            break
        # Charts cost the most, so they wait until their values are all known.
        due = [each for each in due if each.ref.kind != "HelmRelease"] or due
        contexts = [
            Context(session, repository.tracked(), top, e, *clusters[e.destination]) for e in due
        ]
        for i, outcome in enumerate(_outcomes(done.name, contexts), 1):
            progress.retitle(f"Rendering {i} of {len(due)}: {outcome.context.about.ref}")
            outcomes[_key(outcome.context.about)] = outcome
    whole.unrendered += [
        _refused(each, "what it reads never settles, as in a cycle") for each in due
    ]
    done.outcomes = {key: outcomes[key] for key in map(_key, parts) if key in outcomes}
    for outcome in done.outcomes.values():
        repository.used.update(outcome.context.repository.used)
    return whole


def _start(session: Session, repository: Repository, path: str, namespace: str) -> Rendering:
    if not (repository.is_dir(path) or repository.is_file(path)):
        raise BrokenError("there is no such file or folder")
    if repository.is_dir(path) and charts.is_chart(repository, path):
        release = helm.Release(charts.release_name(repository, path), namespace)
        return Rendering(helm.render(session, charts.local(session, repository, path), release))

    def enters(folder: str) -> bool:
        is_whole = staging.kustomization_in(repository, folder) or charts.is_chart(
            repository, folder
        )
        return not (is_whole or posixpath.basename(folder).startswith("."))

    is_plain = repository.is_dir(path) and not staging.kustomization_in(repository, path)
    rendering = Rendering(unrendered=listing.missing_submodules(repository, path) * is_plain)
    built: dict[str, tuple[set[str], Rendering]] = {}
    for each in repository.walk(path, enters) if is_plain else [path]:
        tracked, found = repository.tracked(), Rendering()
        try:
            if repository.is_dir(each) and staging.kustomization_in(repository, each):
                found = kustomize.build(session, tracked, each)
            elif tracked.has_objects(each):
                bodies = objects_of(tracked.data(each))
                found.objects = [Rendered(body, repository.real(each)) for body in bodies]
        except RenderError as error:
            if each == path:
                repository.used.update(tracked.used)
                raise
            found.unrendered.append(failed(repository.name_of(each), error, tracked))
        built[each] = tracked.used, found.within(repository.name_of(each))
    for used, found in built.values():
        repository.used.update(used)
        # A base is rendered through the overlay that uses it. What could not even be read is none.
        if not (used and any(used < other for other, _ in built.values())):
            rendering.extend(found)
    return rendering


def failed(name: str, error: RenderError, tracked: Repository, *more: object) -> Unrendered:
    """Returns a part that gave no objects. An edit to a file that it has read touches it, unless
    that file is a chart's documentation or one of its tests."""
    files = tuple(sorted(tracked.used))
    inputs = [file for file in files if file == error.file or not _DOCS_OR_TESTS.search(file)]
    fingerprint = digest([tracked.contents[file] for file in inputs], more)
    return Unrendered(name, error, fingerprint, files=files)


def _top(repository: Repository, path: str, objects: list[Rendered]) -> str:
    """Returns the folder that paths start from. With no git repository, the paths show which."""
    if repository.is_git:
        return "."
    specs = [mapping(each.body, "spec") for each in objects if leads_on(each)]
    paths = {as_text(e.get("path") or mapping(e, "source").get("path")).strip("/") for e in specs}
    folders = [path if repository.is_dir(path) else parent(path)]
    while folders[-1] != ".":
        folders.append(parent(folders[-1]))

    def fit(folder: str) -> tuple[bool, int]:
        found = sum(
            (repository.folder / folder / each).is_dir() for each in paths if each.strip(".")
        )
        return (repository.folder / folder / ".sourceignore").exists(), found

    return max(reversed(folders), key=fit)


def _gathered(start: Rendering, outcomes: dict[_Key, _Outcome]) -> tuple[Rendering, list[Rendered]]:
    """Returns all that is known so far, and the objects in it that lead on."""
    whole = Rendering(unrendered=list(start.unrendered))
    parts: dict[_Key, Rendered] = {}
    made, superseded = list[Rendered](), set[object]()

    def visit(part: Rendered, above: tuple[_Key, ...]) -> None:
        key = _key(part)
        if key in above[:-1]:
            names = " -> ".join(str(ref) for _, ref in (*above[above.index(key) :], key))
            whole.unrendered.append(_refused(part, f"it is part of a cycle: {names}", BrokenError))
        if key in parts:
            return
        if len(above) >= MAX_DEPTH or len(parts) >= MAX_PARTS:
            limit = f"nested more than {MAX_DEPTH} deep, or more than {MAX_PARTS:,} in all"
            whole.unrendered.append(_refused(part, f"the parts are {limit}"))
            return
        parts[key] = part
        if (outcome := outcomes.get(key)) is None:
            return
        # One that applies itself, as flux-system does, is what its own patches make of it.
        own = (each for each in outcome.rendering.objects if _key(each) == key and leads_on(each))
        parts[key] = next(own, part)
        made.extend(outcome.rendering.objects)
        superseded.update(map(_written, outcome.rendering.objects))
        whole.unrendered += outcome.rendering.unrendered
        whole.revisions += outcome.rendering.revisions
        for each in filter(leads_on, outcome.rendering.objects):
            visit(each, (*above, key))

    # The folder may also hold files that one of its objects leads to, and shapes on the way.
    def reach(each: Rendered) -> int:
        outcome = outcomes.get(_key(each))
        files = {inner.file for inner in outcome.rendering.objects} if outcome else set()
        return -len(files & own_files)

    own_files = {each.file for each in start.objects if each.file}
    for each in sorted(filter(leads_on, start.objects), key=reach):
        if _written(each) not in superseded:
            visit(each, ())
    whole.objects = [*(e for e in start.objects if _written(e) not in superseded), *made]
    return whole, list(parts.values())


def _written(each: Rendered) -> object:
    """The same for an object as its file has it and as a controller applies it."""
    return (each.file, each.ref.kind, each.ref.name) if each.file and not each.template else each


def _key(each: Rendered) -> _Key:
    return each.destination, each.ref


def _is_current(outcome: _Outcome | None, part: Rendered, clusters: dict[str, _Cluster]) -> bool:
    if outcome is None or outcome.context.about.body != part.body:
        return False
    return outcome.context.is_current(*clusters[part.destination])


def _outcomes(source: str, contexts: list[Context]) -> Iterator[_Outcome]:
    """Yields the outcome of each part. Dry runs gain nothing from threads, so they go first."""
    due = []
    for context in contexts:
        if outcome := _dry_outcome(source, context):
            yield outcome
        else:
            due.append(context)
    yield from in_parallel(_outcome, due)


def _dry_outcome(source: str, context: Context) -> _Outcome | None:
    """Returns the outcome of a part's dry run, or None if the part has to be rendered."""
    session, about, in_scope = context.session, context.about, scope.of(context.session)
    if not in_scope.skips_parts:
        return None

    def run(view: Session) -> _Outcome:
        fresh = Context(
            view, context.repository.tracked(), context.top, about, context.objects, context.derived
        )
        return _outcome(fresh)

    dry_run = DryRun()
    outcome = run(session.with_dry_run(dry_run))
    if not dry_run.inputs:
        # No program was called. An unfetched chart may have stopped it short of that.
        return None if dry_run.lacks_chart else outcome
    seen = outcome.context
    read = [found for found in (*seen.found.values(), *chain(*seen.listed.values())) if found]
    answers = [answer for _, answer in seen.answers]
    options = {k: v for k, v in mapping(about.body, "spec").items() if k not in _REFERENCES}
    part = scope.Part(
        (source, _destination(seen), str(about.ref)),
        (about.body, [found.body for found in read], answers, scope.contents(seen.repository)),
        dry_run,
        partial(scope.with_fetching, session, lambda view: run(view).rendering),
        frozenset(seen.repository.used).union(*(found.files() for found in (about, *read))),
        dumped([options, [secrets.entries(found.body) for found in read]]),
    )
    return replace(outcome, skipped=part) if in_scope.skips(part) else None


def _outcome(context: Context) -> _Outcome:
    about, name = context.about, _name(context.about)
    errors = context.doubts
    try:
        rendering = RENDERERS.get((about.group, about.ref.kind), _misspelt)(context)
    except RenderError as error:
        is_sure = not (errors or unknowns.occur_in(about.body))
        failure = error if is_sure or isinstance(error, AbsentError) else RenderError(str(error))
        rendering, errors = Rendering(), [failure, *errors]
    read = [each for each in (*context.found.values(), *chain(*context.listed.values())) if each]
    if errors:
        reason = "; ".join(dict.fromkeys(map(str, errors[:3])))
        bodies = [_what_it_asks(each) for each in (about, *read)]
        rendering.unrendered.append(
            failed("", errors[0].reworded(reason), context.repository, bodies)
        )
    cluster = _destination(context)
    origin = replace(about, parents=(*about.parents, *read))
    parts = about.parts if name in about.parts else (*about.parts, name)
    rendering.objects = [
        replace(
            each,
            body=in_namespace(each.body, "default"),
            parents=(origin,),
            parts=parts,
            destination=cluster,
        )
        for each in rendering.objects
    ]
    for listed in (rendering.unrendered, rendering.revisions):
        listed[:] = [
            replace(
                each,
                name=each.name or name,
                about=origin,
                parts=parts,
                destination=cluster,
                is_partial=not each.name and bool(rendering.objects),
            )
            for each in listed
        ]
    return _Outcome(context, rendering)


def _destination(context: Context) -> str:
    if (part := context.about).ref.kind == "Application":
        return applications.cluster_of(context)
    remote = mapping(part.body, "spec", "kubeConfig")
    names: Iterator[object] = (mapping(each).get("name") for each in remote.values())
    return as_text(next(names, None)) or part.destination


def _what_it_asks(each: Rendered) -> object:
    spec = {k: v for k, v in mapping(each.body, "spec").items() if k not in _TIMING}
    return [each.ref, spec, each.body.get("data"), each.body.get("stringData")]


def _refused(part: Rendered, reason: str, kind: type[RenderError] = RenderError) -> Unrendered:
    name, fingerprint = _name(part), digest(_what_it_asks(part))
    return Unrendered(
        name, kind(reason), fingerprint, part, (), (*part.parts, name), part.destination
    )
