"""Finds a repository's entry points: the folders and charts that nothing else in it includes."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from scrapeplan.errors import InputError
from scrapeplan.inventory import kinds
from scrapeplan.parsing import documents
from scrapeplan.settings import Source
from scrapeplan.sources import manifests
from scrapeplan.sources.rendering import listing, outputs
from scrapeplan.sources.rendering.deployers import gitops
from scrapeplan.sources.rendering.deployers.context import BOOTSTRAP
from scrapeplan.sources.rendering.helm import charts
from scrapeplan.sources.rendering.kustomize import staging
from scrapeplan.sources.rendering.outputs import Output
from scrapeplan.sources.rendering.records import Rendered, RenderError, in_namespace
from scrapeplan.sources.rendering.repository import (
    MANIFEST_SUFFIXES,
    Repository,
    folders_above,
    is_within,
    objects_of,
    parent,
)
from scrapeplan.sources.rendering.session import Session, in_parallel
from scrapeplan.sources.trees import Tree

_DEPLOYS = re.compile(
    r"""(?m)^[^#\n]*(apiVersion\W+kustomize\.toolkit\.fluxcd\.io/|kind\W+Application(Set)?\b)"""
)
_RELEASES = re.compile(r"(?m)^[^#\n]*apiVersion\W+helm\.toolkit\.fluxcd\.io/")
_COMPONENT = re.compile(r"(?m)^kind: *\W?Component")
_CHART_PARTS = ("templates", "crds", "charts", "files", "ci")
_VALUES = re.compile(
    r"(?:values[-_.]([^/]+)|([^/]+)[-_.]values|(?:values|envs?|environments)/(?:values[-_.])?([^/]+?)(?:/values)?)\.ya?ml"
)
_SAMPLES = re.compile(
    r"(?:^|/)[_.]?(tests?|testdata|e2e|examples?|samples?|docs?|hack|fixtures|archived?|attic"
    r"|disabled|deprecated|unused)(?:$|/)"
)
# The kinds by which two entry points are told apart, or recognised as one.
_IDENTIFYING_KINDS = (
    *(*kinds.WORKLOADS, *kinds.MONITORS, *kinds.SERVERS),
    *("Service", "PrometheusRule", "HelmRelease"),
)


@dataclass(frozen=True, eq=False)
class EntryPoint:
    """A kustomization, chart, GitOps folder or set of manifests that is deployed by itself."""

    # Its paths are relative to the top of the repository.
    source: Source
    # The files that define it. Another entry point that reads them includes this one.
    own: frozenset[str]
    repository: Repository
    # For a chart: the environment that its values file is named after.
    variant: str = ""
    # None for plain manifests, which need no rendering.
    output: Output | None = None
    # For an entry point of the base: the path that the change moves it to.
    moved_to: str | None = None

    @property
    def key(self) -> tuple[str, str]:
        """The path and the variant, which are the same on both sides of a change."""
        return self.moved_to or self.source.target, self.variant

    @property
    def is_sample(self) -> bool:
        """Whether it lies in a folder of tests, examples or archived files."""
        return bool(_SAMPLES.search(self.source.target))

    @property
    def used(self) -> set[str]:
        """The files that were read to render it."""
        return self.output.repository.used if self.output else set(self.own)

    @cached_property
    def deploys(self) -> bool:
        """Whether Flux or Argo CD applies other folders because of it."""
        if self.output is None or self.source.gitops is None:
            return False
        objects = self.output.rendering.objects
        return any(gitops.is_deployer(obj) and obj.ref.kind != "HelmRelease" for obj in objects)

    @cached_property
    def objects(self) -> list[Rendered]:
        """Its workloads, Services, monitors, rules, servers and HelmReleases."""
        objects: list[Rendered] = []
        if self.output:
            objects += self.output.rendering.objects
        else:
            for path in sorted(self.own):
                with suppress(RenderError):
                    bodies = objects_of(self.repository.tracked().data(path))
                    objects += (Rendered(in_namespace(body, "default"), path) for body in bodies)
        return [obj for obj in objects if obj.ref.kind in _IDENTIFYING_KINDS]


def unreadable_manifests(repository: Repository) -> set[str]:
    """Returns the files that look like manifests, and that `-f` would refuse."""

    def is_refused(path: str) -> bool:
        try:
            parsed = documents.parse(listing.text_of(repository, path))
            manifests.inventory_of(manifests.objects_in(parsed, path), "default")
        except (InputError, documents.DocumentError):
            return True
        return False

    return set(filter(is_refused, _plain_manifests(repository, listing.files_in(repository))))


def find(
    session: Session, tree: Tree, left_out: Collection[str] = (), earlier: Collection[str] = ()
) -> list[EntryPoint]:
    """Returns the entry points, each rendered. Plain files in `left_out` do not count.

    In a cycle, one of the `earlier` folders is taken for the start.
    """
    repository, top = outputs.repository_at(session, Path.cwd(), tree)
    settings = session.settings
    paths = [path for path in listing.files_in(repository) if not settings.ignores(path)]
    declared = {folder for folders in settings.environments.values() for folder in folders}
    deploying = {
        path
        for path in paths
        if path.endswith(MANIFEST_SUFFIXES) and _DEPLOYS.search(listing.text_of(repository, path))
    }
    candidates = list(_candidates(repository, paths, deploying, left_out, earlier, declared))

    above_deployers = {
        *deploying,
        *(folder for path in deploying for folder in folders_above(path)),
    }

    def rendered(entry: EntryPoint) -> EntryPoint:
        source = entry.source
        if source.path is not None:
            return entry
        # A folder with Flux or Argo CD files most likely gives such objects, so it is built once.
        is_likely = source.kustomize in above_deployers
        if is_likely or (not (source.gitops or source.values) and gives_deployers(source)):
            followed = Source.model_construct(gitops=source.target)
            source = followed if not is_likely or gives_deployers(followed) else source
        return replace(entry, source=source, output=outputs.of(session, source, top, tree))

    def gives_deployers(source: Source) -> bool:
        return any(
            map(gitops.is_deployer, outputs.of(session, source, top, tree).rendering.objects)
        )

    def rank(entry: EntryPoint) -> tuple[bool, bool, int]:
        is_bootstrap = any(posixpath.basename(parent(file)) == BOOTSTRAP for file in entry.own)
        return not is_bootstrap, entry.source.gitops is None, entry.source.target.count("/")

    # Render folders with deployers first: what they deploy then need not be rendered alone.
    first = [
        entry
        for entry in candidates
        if entry.source.path is None and entry.source.target in above_deployers
    ]
    entries, used = list[EntryPoint](), set[str]()

    def is_wanted(entry: EntryPoint) -> bool:
        return entry.source.target in declared or not entry.own <= used

    for entry in sorted(first, key=rank):
        if entry.variant or is_wanted(entry):
            entries.append(rendered(entry))
            used |= entries[-1].used
    rest = [
        entry
        for entry in candidates
        if entry.source.path or entry.source.target not in above_deployers
    ]
    entries += in_parallel(rendered, filter(is_wanted, rest))
    kept = _without_used_files(_without_included(entries, declared))
    return sorted(kept, key=lambda entry: (entry.source.target, entry.variant))


def _without_included(entries: list[EntryPoint], declared: Collection[str]) -> list[EntryPoint]:
    """Leaves out each entry point whose files others read, unless the settings name its folder."""
    readers = defaultdict[str, Counter[str]](Counter)
    for entry in entries:
        for path in entry.used:
            readers[path][entry.source.target] += 1
    kept = []
    # From the last to the first, so that the first of two that read each other stays.
    for entry in reversed(entries):
        target = entry.source.target
        if target in declared or not all(set(+readers[path]) - {target} for path in entry.own):
            kept.append(entry)
        else:
            for path in entry.used:
                readers[path][target] -= 1
    return kept


def _without_used_files(entries: list[EntryPoint]) -> Iterator[EntryPoint]:
    """Drops from folders of plain manifests the patches and resources that others read."""
    used = set[str]().union(*(entry.used for entry in entries if entry.output))
    for entry in entries:
        if entry.source.path is None or entry.own.isdisjoint(used):
            yield entry
        else:
            for path in sorted(entry.own - used):
                yield replace(
                    entry, source=Source.model_construct(path=path), own=frozenset([path])
                )


def _candidates(
    repository: Repository,
    paths: list[str],
    deploying: set[str],
    left_out: Collection[str],
    earlier: Collection[str],
    declared: set[str],
) -> Iterator[EntryPoint]:
    """Yields all that may be an entry point, unrendered: Flux bootstraps, charts, and so on."""
    chart_folders, kustomizations = _chart_folders(paths), _kustomizations(paths)
    bootstraps = {
        parent(path) for path in paths if re.search(rf"(^|/){BOOTSTRAP}/gotk-\w+\.yaml$", path)
    }
    for folder in sorted(bootstraps):
        own = frozenset(path for path in paths if parent(path) == folder and "/gotk-" in path)
        yield EntryPoint(Source.model_construct(gitops=parent(folder)), own, repository)
    for folder in sorted(chart_folders):
        if not any(is_within(folder, repository.join(path, "charts")) for path in chart_folders):
            yield from _chart_entry_points(repository, folder, paths)
    for folder in sorted(
        (_roots(repository, kustomizations, earlier) | (declared & set(kustomizations)))
        - bootstraps
    ):
        if not _COMPONENT.search(listing.text_of(repository, kustomizations[folder])):
            yield EntryPoint(
                Source.model_construct(kustomize=folder),
                frozenset([kustomizations[folder]]),
                repository,
            )

    loose = _plain_manifests(repository, paths)
    deployer_files = {
        path
        for path in loose
        if path in deploying or _RELEASES.search(listing.text_of(repository, path))
    }
    # What lies beside a Flux or Argo CD object is read with it, since it may hold its values.
    homes = {parent(path) for path in deployer_files} - {"."}
    beside = deployer_files | {path for path in loose if parent(path) in homes}
    plain = loose - beside - set(left_out)
    # A folder is no entry point as a whole if it holds an ignored manifest, or an environment.
    ignored = set(listing.files_in(repository)).difference(paths)
    others = {*kustomizations.values(), *(f"{chart}/Chart.yaml" for chart in chart_folders), *plain}
    others |= {path for path in ignored if path.endswith(MANIFEST_SUFFIXES)} | declared - {"."}
    for path, own in _grouped(beside, others).items():
        yield EntryPoint(Source.model_construct(gitops=path), own, repository)
    # `-f` would follow a link in a folder, perhaps out of the repository.
    others |= {
        path for path in paths if path.endswith(MANIFEST_SUFFIXES) or repository.is_link(path)
    }
    for path, own in _grouped(plain, others - plain).items():
        yield EntryPoint(Source.model_construct(path=path), own, repository)


def _roots(repository: Repository, files: dict[str, str], earlier: Collection[str]) -> set[str]:
    """Returns the kustomizations that no other includes, and one for each cycle."""
    includes = {folder: set(_included(repository, folder, file)) for folder, file in files.items()}
    included = set[str]().union(*includes.values())
    roots, reached = set[str](), set[str]()
    for folder in sorted(files, key=lambda name: (name in included, name not in earlier, name)):
        if folder in reached:
            continue
        roots.add(folder)
        waiting = [folder]
        while waiting:
            current = waiting.pop()
            reached.add(current)
            waiting += includes.get(current, set()) - reached
    return roots


def _chart_folders(paths: list[str]) -> set[str]:
    return {parent(path) for path in paths if posixpath.basename(path) == "Chart.yaml"}


def _kustomizations(paths: list[str]) -> dict[str, str]:
    """Maps each folder with a kustomization to that file."""
    return {parent(path): path for path in paths if posixpath.basename(path) in staging.FILE_NAMES}


def _plain_manifests(repository: Repository, paths: list[str]) -> set[str]:
    """Returns the manifests that lie neither below a kustomization nor in a chart."""
    parts = (
        repository.join(path, inner) for path in _chart_folders(paths) for inner in _CHART_PARTS
    )
    claimed = {*_kustomizations(paths), *parts}
    return {
        path
        for path in paths
        if claimed.isdisjoint(folders_above(path)) and _is_manifest(repository, path)
    }


def _grouped(paths: set[str], others: set[str]) -> dict[str, frozenset[str]]:
    """Returns the files by their folder, or each by itself where the folder also holds others."""
    whole = (
        set(map(parent, paths))
        - {folder for other in others for folder in folders_above(other)}
        - {"."}
    )
    groups: dict[str, set[str]] = {}
    for path in sorted(paths):
        folders = [folder for folder in folders_above(path) if folder in whole]
        groups.setdefault(folders[-1] if folders else path, set()).add(path)
    return {path: frozenset(own) for path, own in groups.items()}


def _is_manifest(repository: Repository, path: str) -> bool:
    with suppress(RenderError):
        if posixpath.basename(path).startswith(".") or not repository.tracked().has_objects(path):
            return False
        text = listing.text_of(repository, path)
        try:
            bodies = objects_of(repository.tracked().data(path))
        except RenderError:
            # Invalid YAML counts as a manifest, so that its error is reported, unless it is a
            # template.
            return "{{" not in text and "{%" not in text
        return any(
            isinstance(body.get("metadata"), dict) and "apiVersion" in body for body in bodies
        )
    return False


def _included(repository: Repository, folder: str, file: str) -> Iterator[str]:
    """Yields the paths that a kustomization lists as resources, components or plugins."""
    with suppress(RenderError):
        data = repository.tracked().mapping(file)
        for field in ("resources", "bases", "components", "transformers", "generators"):
            entries = data.get(field)
            if not isinstance(entries, list):
                continue
            for entry in entries:
                with suppress(RenderError):
                    yield repository.join(folder, str(entry))


def _chart_entry_points(
    repository: Repository, folder: str, paths: list[str]
) -> Iterator[EntryPoint]:
    """Yields a chart once for each environment's values file, and once with its defaults."""
    file, name = repository.join(folder, "Chart.yaml"), None
    with suppress(RenderError):
        if repository.tracked().mapping(file).get("type") == "library":
            return
        name = charts.release_name(repository.tracked(), folder)
    source = Source.model_construct(helm=folder, release=name)
    for path in paths:
        match = is_within(path, folder) and _VALUES.fullmatch(posixpath.relpath(path, folder))
        if not match:
            continue
        variant = next(filter(None, match.groups()))
        yield EntryPoint(
            source.model_copy(update={"values": (path,)}), frozenset([file]), repository, variant
        )
    yield EntryPoint(source, frozenset([file]), repository)
