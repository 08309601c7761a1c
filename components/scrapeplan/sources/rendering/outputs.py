"""What one source renders to in one tree."""

import json
import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.parsing import documents
from scrapeplan.settings import Source
from scrapeplan.sources import git, progress
from scrapeplan.sources.rendering import programs, scope
from scrapeplan.sources.rendering.argocd import applications
from scrapeplan.sources.rendering.blame.locating import Locator
from scrapeplan.sources.rendering.deployers import gitops
from scrapeplan.sources.rendering.helm import chart_repositories, charts, helm_template
from scrapeplan.sources.rendering.helm.chart_repositories import Remote
from scrapeplan.sources.rendering.kustomize import kustomize_build
from scrapeplan.sources.rendering.records import (
    BrokenError,
    Rendered,
    RenderError,
    Rendering,
    Unrendered,
    in_namespace,
    json_bytes,
)
from scrapeplan.sources.rendering.repository import Repository, objects_of, url_key
from scrapeplan.sources.rendering.session import DryRun, Session
from scrapeplan.sources.trees import Tree


class ChartVariant(Source):
    """A chart with values that `diff` chose, to review what is off by default."""

    # Values as JSON. They win over the files.
    overrides: str = "{}"


@dataclass(frozen=True, slots=True)
class Output:
    """One source's rendering in one tree, with what is needed to locate and redo it."""

    source: Source
    rendering: Rendering
    # Its `used` are the files that the source read.
    repository: Repository
    locator: Locator
    # Renders the source again from a repository in which the file at the given path differs.
    _render: Callable[[Repository, str], Rendering]
    # The tree lacks the source's folder.
    is_missing: bool = False
    # The source's file or folder, from the repository's root.
    path: str = "."
    # The parts that the review's scope leaves out, whose objects `rendering` lacks.
    skipped: tuple[scope.Part, ...] = ()
    # The objects that a Flux or Argo CD object looked for, and did not find.
    missing: frozenset[Ref] = frozenset()

    @property
    def supports_with_file(self) -> bool:
        """Whether `with_file` works. A command reads the files for itself."""
        return self.source.command is None

    def with_file(self, path: str, content: bytes) -> Rendering:
        """Returns the rendering as it would be if a file had this content."""
        contents = self.repository.contents | {path: content}
        with progress.shown(False):
            tried = self._render(replace(self.repository, contents=contents, used=set()), path)
        return _for_destination(tried, self.source.destination)


def of(session: Session, source: Source, root: Path, tree: Tree) -> Output:
    """Returns the output of a source whose paths are relative to `root`."""
    whole = source.model_copy(update={"destination": None, "skip": (), "allow_empty": False})
    key = f"source {whole.model_dump()} {root.absolute()} {tree.folder} {tree.keeps_names}"
    done = session.once(f"progress of {key}", lambda: gitops.RenderProgress(whole.flags))
    outputs = session.once(key, lambda: [_output(session, whole, root, tree, done)])
    if not all(map(scope.of(session).skips, outputs[-1].skipped)):
        outputs.append(_output(session, whole, root, tree, done, outputs[-1].repository.used))
    output, destination = outputs[-1], source.destination
    cluster = destination and applications.cluster_named(output.rendering, destination)
    return replace(
        output,
        source=source,
        rendering=_for_destination(output.rendering, source.destination),
        skipped=tuple(part for part in output.skipped if cluster in (None, part.destination)),
    )


def chart_setting(chart: str) -> str:
    """Returns the line of `.scrapeplan.yaml` that gives values to the chart in a folder."""
    return f"charts: {{{json.dumps(chart)}: {{values: {{KEY: VALUE}}}}}}"


def empty(session: Session, source: Source, root: Path, tree: Tree) -> Output:
    """Returns the output of a source that a tree does not have."""
    repository = repository_at(session, Path(os.path.normpath(root.absolute())), tree)[0]
    return Output(
        source, Rendering(), repository, Locator(repository, Location()), lambda *_: Rendering()
    )


def repository_at(session: Session, path: Path, tree: Tree) -> tuple[Repository, Path]:
    """Returns the repository that a path lies in, and its top folder in the working tree."""
    current = Path.cwd()
    here = session.once(f"top {current}", git.root)
    top, is_git = here or current, here is not None
    if not path.is_relative_to(top):
        other = git.root(next(folder for folder in (path, *path.parents) if folder.is_dir()))
        is_git = other is not None and path.is_relative_to(other)
        top = other if other and is_git else Path(path.anchor)

    @cache
    def name_of(file: str) -> str:
        whole = top / file
        is_near = tree.keeps_names and whole.is_relative_to(here or current)
        return tree.name(os.path.relpath(whole) if is_near else whole)

    def opened() -> Repository:
        folder = (tree.find(top) if tree.holds(top) else top).resolve()
        remotes = frozenset(map(url_key, git.remotes(top))) if is_git else frozenset()
        return Repository(folder, name_of, remotes, is_git)

    return session.once(f"repository {top} {tree.folder} {tree.keeps_names}", opened).tracked(), top


def _output(
    session: Session,
    source: Source,
    root: Path,
    tree: Tree,
    done: gitops.RenderProgress,
    used: Collection[str] = (),
) -> Output:
    """Renders a source. `done` and `used` are what an earlier call has rendered and read."""

    def absolute(path: str) -> Path:
        return Path(os.path.normpath(root.absolute() / path))

    given = source.kustomize or source.gitops or source.helm or "."
    is_remote = source.helm is not None and _is_remote(given, absolute(given), tree)
    start = absolute("." if is_remote else given)
    repository, top = repository_at(session, start, tree)
    values = [absolute(file) for file in source.values]
    outside = frozenset(str(file) for file in values if not file.is_relative_to(top))
    repository = replace(repository, outside=outside, used=set(used))
    path = start.relative_to(top).as_posix()
    paths = [
        str(file) if str(file) in outside else file.relative_to(top).as_posix() for file in values
    ]
    name = source.target if is_remote or source.command else repository.name_of(path)

    def render(session: Session, repository: Repository, done: gitops.RenderProgress) -> Rendering:
        try:
            if session.is_untrusted and (
                outside or top != repository_at(session, Path.cwd(), tree)[1]
            ):
                raise RenderError("it lies outside the repository, so it is not read")
            result = _render_by_kind(
                session, source, repository, given if is_remote else path, is_remote, paths, done
            )
        except RenderError as error:
            result = Rendering(unrendered=[gitops.failed_part(name, error, repository, given)])
        namespace = source.default_namespace
        result.objects = [
            replace(obj, body=in_namespace(obj.body, namespace)) for obj in result.objects
        ]
        return result.within(name)

    def render_with(changed: Repository, path: str) -> Rendering:
        return render(session, changed, done.without(path))

    with progress.step(f"Rendering {name}"):
        dry = _dry_run(session, source, repository, partial(render, done=done))
        rendering, skipped = dry or (render(session, repository, done), done.skipped)
    is_missing = not is_remote and not os.path.lexists(repository.folder / path)
    fallback = Location() if is_remote or source.command else Location(repository.name_of(path))
    locator = Locator(repository, fallback)
    return Output(
        *(source, rendering, repository, locator, render_with, is_missing, path),
        skipped=tuple(skipped),
        missing=frozenset(done.missing),
    )


def _dry_run(
    session: Session,
    source: Source,
    repository: Repository,
    render: Callable[[Session, Repository], Rendering],
) -> tuple[Rendering, list[scope.Part]] | None:
    """Returns what the dry run of a kustomization or chart shows, unless it has to be rendered."""
    in_scope = scope.of(session)
    if not (in_scope.skips_parts and (source.kustomize or source.helm)):
        return None
    run = DryRun()
    rendering = render(session.with_dry_run(run), repository)
    part = scope.Part(
        (source.flags, "", ""),
        scope.contents(repository),
        run,
        partial(scope.with_fetching, session, lambda view: render(view, repository.tracked())),
        frozenset(repository.used),
    )
    # Output with HelmReleases is always rendered: it decides whether the source is GitOps.
    is_needed = part.has_releases or not run.inputs or isinstance(source, ChartVariant)
    return (rendering, [part]) if in_scope.skips(part) and not is_needed else None


def _render_by_kind(
    session: Session,
    source: Source,
    repository: Repository,
    path: str,
    is_remote: bool,
    values: list[str],
    done: gitops.RenderProgress,
) -> Rendering:
    """Renders a source with Kustomize, Flux and Argo CD, Helm or its own command."""
    if source.kustomize is not None:
        return kustomize_build.build(session, repository, path, root_only=True)
    if source.gitops is not None:
        return gitops.render(session, repository, path, source.default_namespace, done)
    if source.helm is None:
        return _run_command(session, source, repository.folder / path)
    configured = None if is_remote else session.settings.charts.get(path)
    values = [*(configured.value_files if configured else ()), *values]
    contents = [repository.read(file) for file in values]
    for file in values:
        repository.mapping(file)  # Helm would name our copy of a broken file.
    if configured:
        contents.insert(len(configured.value_files), json_bytes(configured.values))
    if isinstance(source, ChartVariant):
        contents.append(source.overrides.encode())
    chart = (
        charts.remote(session, parse_remote_chart(session, path))
        if is_remote
        else charts.local(session, repository, path)
    )
    release = helm_template.Release(
        source.release or "release-name", source.default_namespace, contents
    )
    return Rendering(
        helm_template.render(session, chart, release, [*map(repository.real, values[::-1])])
    )


def _is_remote(chart: str, path: Path, tree: Tree) -> bool:
    """Whether a chart is a URL or REPOSITORY/CHART. As for Helm, an existing path wins."""
    is_named = bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@.+)?", chart))
    return "://" in chart or (
        is_named and not (path.parent.exists() or tree.find(path.parent).exists())
    )


def parse_remote_chart(session: Session, chart: str) -> Remote:
    """Returns the address of a chart that is given as a URL or as REPOSITORY/CHART[@VERSION]."""
    if match := re.fullmatch(r"(oci://[^/]+/[^:@]+)(:[^@]+|@sha256:\w+)", chart):
        return Remote(match[1], pin=match[2])
    address, version = re.fullmatch(r"(?s)(.*?)(?:@([^/@]+))?", chart).groups("")  # type: ignore[union-attr]
    url, _, name = address.rpartition("/")
    if address.endswith(".tgz"):
        return Remote(address)
    return Remote(
        url if "://" in url else chart_repositories.repository_url(session, url), name, version
    )


def _run_command(session: Session, source: Source, folder: Path) -> Rendering:
    if session.is_untrusted:
        raise RenderError("a command is never run for a stranger's pull request")
    if not session.runs_commands:
        raise RenderError("a command is run only with --allow-commands")
    command = (
        source.command if isinstance(source.command, tuple) else ("sh", "-c", str(source.command))
    )
    try:
        printed = programs.run(session, command, cwd=folder)
        parsed = documents.parse(printed, last_key_wins=True)
    except BrokenError as error:
        # The command's error output may quote a Secret.
        raise BrokenError("the command failed. Run it yourself to see why") from error
    except documents.DocumentError as error:
        raise BrokenError(
            f"line {error.line} of the command's output is {error.problem}"
        ) from error
    return Rendering(
        [Rendered(body) for body in objects_of([document.data for document in parsed])]
    )


def _for_destination(whole: Rendering, destination: str | None) -> Rendering:
    """Returns the part of a rendering that goes to one cluster, or all of it for None."""
    if destination is None:
        return whole
    wanted = applications.cluster_named(whole, destination)
    return Rendering(
        [obj for obj in whole.objects if obj.destination == wanted],
        [
            part
            for part in whole.unrendered
            if part.destination == wanted or _may_deploy_elsewhere(part)
        ],
        [part for part in whole.revisions if part.destination == wanted],
    )


def _may_deploy_elsewhere(part: Unrendered) -> bool:
    """Whether a failed part of the source's own cluster may hold Applications for others."""
    return not part.destination and (part.about is None or gitops.is_deployer(part.about))
