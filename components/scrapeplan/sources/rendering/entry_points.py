"""The folders that a repository is deployed from: what nothing else in it leads to."""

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
from scrapeplan.sources.rendering import charts, gitops, listing, outputs, staging
from scrapeplan.sources.rendering.context import BOOTSTRAP
from scrapeplan.sources.rendering.outputs import Output
from scrapeplan.sources.rendering.records import Rendered, RenderError, in_namespace
from scrapeplan.sources.rendering.repository import (
    MANIFEST_SUFFIXES,
    Repository,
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
_TELLING_KINDS = (
    *(*kinds.WORKLOADS, *kinds.MONITORS, *kinds.SERVERS),
    *("Service", "PrometheusRule", "HelmRelease"),
)


@dataclass(frozen=True, eq=False)
class EntryPoint:
    # Its paths are relative to the top of the repository.
    source: Source
    # The files that it consists of. Whatever reads one of them leads to this entry point.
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
        return bool(_SAMPLES.search(self.source.target))

    @property
    def used(self) -> set[str]:
        return self.output.repository.used if self.output else set(self.own)

    @cached_property
    def deploys(self) -> bool:
        """Whether Flux or Argo CD applies other folders because of it."""
        if self.output is None or self.source.gitops is None:
            return False
        objects = self.output.rendering.objects
        return any(gitops.leads_on(found) and found.ref.kind != "HelmRelease" for found in objects)

    @cached_property
    def objects(self) -> list[Rendered]:
        """Its workloads, Services, monitors, rules, servers and HelmReleases."""
        objects = list(self.output.rendering.objects) if self.output else []
        for path in () if self.output else sorted(self.own):
            with suppress(RenderError):
                bodies = objects_of(self.repository.tracked().data(path))
                objects += (Rendered(in_namespace(body, "default"), path) for body in bodies)
        return [found for found in objects if found.ref.kind in _TELLING_KINDS]


def unreadable(repository: Repository) -> set[str]:
    """Returns the files that look like manifests, and that `-f` would refuse."""

    def is_refused(path: str) -> bool:
        try:
            parsed = documents.parse(listing.text_of(repository, path))
            manifests.inventory_of(manifests.objects_in(parsed, path), "default")
        except (InputError, documents.DocumentError):
            return True
        return False

    return set(filter(is_refused, _loose(repository, listing.files_in(repository))))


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
        e
        for e in paths
        if e.endswith(MANIFEST_SUFFIXES) and _DEPLOYS.search(listing.text_of(repository, e))
    }
    candidates = list(_candidates(repository, paths, deploying, left_out, earlier, declared))

    above_deployers = {*deploying, *(folder for path in deploying for folder in _folders(path))}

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
        return any(map(gitops.leads_on, outputs.of(session, source, top, tree).rendering.objects))

    def rank(entry: EntryPoint) -> tuple[bool, bool, int]:
        is_bootstrap = any(posixpath.basename(parent(each)) == BOOTSTRAP for each in entry.own)
        return not is_bootstrap, entry.source.gitops is None, entry.source.target.count("/")

    # Those that may lead to others go first, so that the others need not be rendered alone.
    first = [e for e in candidates if e.source.path is None and e.source.target in above_deployers]
    found, used = list[EntryPoint](), set[str]()

    def is_wanted(entry: EntryPoint) -> bool:
        return entry.source.target in declared or not entry.own <= used

    for entry in sorted(first, key=rank):
        if entry.variant or is_wanted(entry):
            found.append(rendered(entry))
            used |= found[-1].used
    rest = [e for e in candidates if e.source.path or e.source.target not in above_deployers]
    found += in_parallel(rendered, filter(is_wanted, rest))
    kept = _without_used_files(_without_included(found, declared))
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
    """A folder of plain files may also hold a patch or a resource that something else reads."""
    used = set[str]().union(*(each.used for each in entries if each.output))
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
    chart_folders, built = _chart_folders(paths), _kustomizations(paths)
    bootstraps = {parent(e) for e in paths if re.search(rf"(^|/){BOOTSTRAP}/gotk-\w+\.yaml$", e)}
    for folder in sorted(bootstraps):
        own = frozenset(e for e in paths if parent(e) == folder and "/gotk-" in e)
        yield EntryPoint(Source.model_construct(gitops=parent(folder)), own, repository)
    for folder in sorted(chart_folders):
        if not any(is_within(folder, repository.join(e, "charts")) for e in chart_folders):
            yield from _of_chart(repository, folder, paths)
    for folder in sorted(
        (_roots(repository, built, earlier) | (declared & set(built))) - bootstraps
    ):
        if not _COMPONENT.search(listing.text_of(repository, built[folder])):
            yield EntryPoint(
                Source.model_construct(kustomize=folder), frozenset([built[folder]]), repository
            )

    loose = _loose(repository, paths)
    leading = {
        e for e in loose if e in deploying or _RELEASES.search(listing.text_of(repository, e))
    }
    # What lies beside a Flux or Argo CD object is read with it, since it may hold its values.
    homes = {parent(each) for each in leading} - {"."}
    beside = leading | {each for each in loose if parent(each) in homes}
    plain = loose - beside - set(left_out)
    # A folder is no entry point as a whole if it holds an ignored manifest, or an environment.
    ignored = set(listing.files_in(repository)).difference(paths)
    others = {*built.values(), *(f"{each}/Chart.yaml" for each in chart_folders), *plain}
    others |= {path for path in ignored if path.endswith(MANIFEST_SUFFIXES)} | declared - {"."}
    for path, own in _grouped(beside, others).items():
        yield EntryPoint(Source.model_construct(gitops=path), own, repository)
    # `-f` would follow a link in a folder, perhaps out of the repository.
    others |= {e for e in paths if e.endswith(MANIFEST_SUFFIXES) or repository.is_link(e)}
    for path, own in _grouped(plain, others - plain).items():
        yield EntryPoint(Source.model_construct(path=path), own, repository)


def _roots(repository: Repository, built: dict[str, str], earlier: Collection[str]) -> set[str]:
    """Returns the kustomizations that no other includes, and one for each cycle."""
    includes = {folder: set(_included(repository, folder, file)) for folder, file in built.items()}
    included = set[str]().union(*includes.values())
    roots, reached = set[str](), set[str]()
    for folder in sorted(built, key=lambda each: (each in included, each not in earlier, each)):
        waiting = [] if folder in reached else [folder]
        roots.update(waiting)
        while waiting:
            reached.add(each := waiting.pop())
            waiting += includes.get(each, set()) - reached
    return roots


def _chart_folders(paths: list[str]) -> set[str]:
    return {parent(each) for each in paths if posixpath.basename(each) == "Chart.yaml"}


def _kustomizations(paths: list[str]) -> dict[str, str]:
    return {parent(each): each for each in paths if posixpath.basename(each) in staging.FILE_NAMES}


def _loose(repository: Repository, paths: list[str]) -> set[str]:
    """Returns the manifests that lie neither below a kustomization nor in a chart."""
    parts = (repository.join(e, inner) for e in _chart_folders(paths) for inner in _CHART_PARTS)
    claimed = {*_kustomizations(paths), *parts}
    return {e for e in paths if claimed.isdisjoint(_folders(e)) and _is_manifest(repository, e)}


def _grouped(paths: set[str], others: set[str]) -> dict[str, frozenset[str]]:
    """Returns the files by their folder, or each by itself where the folder also holds others."""
    whole = set(map(parent, paths)) - {e for other in others for e in _folders(other)} - {"."}
    groups: dict[str, set[str]] = {}
    for path in sorted(paths):
        folders = [each for each in _folders(path) if each in whole]
        groups.setdefault(folders[-1] if folders else path, set()).add(path)
    return {path: frozenset(own) for path, own in groups.items()}


def _folders(path: str) -> list[str]:
    """Returns the folders that a path lies in, from its own up to the top."""
    found = [parent(path)]
    while found[-1] != ".":
        found.append(parent(found[-1]))
    return found


def _is_manifest(repository: Repository, path: str) -> bool:
    with suppress(RenderError):
        if posixpath.basename(path).startswith(".") or not repository.tracked().has_objects(path):
            return False
        text = listing.text_of(repository, path)
        try:
            found = objects_of(repository.tracked().data(path))
        except RenderError:
            # A broken manifest is still one, and reading it says what is wrong. A template is not.
            return "{{" not in text and "{%" not in text
        return any(
            isinstance(each.get("metadata"), dict) and "apiVersion" in each for each in found
        )
    return False


def _included(repository: Repository, folder: str, file: str) -> Iterator[str]:
    with suppress(RenderError):
        data = repository.tracked().mapping(file)
        for field in ("resources", "bases", "components", "transformers", "generators"):
            for entry in listed if isinstance(listed := data.get(field), list) else ():
                with suppress(RenderError):
                    yield repository.join(folder, str(entry))


def _of_chart(repository: Repository, folder: str, paths: list[str]) -> Iterator[EntryPoint]:
    file, name = repository.join(folder, "Chart.yaml"), None
    with suppress(RenderError):
        if repository.tracked().mapping(file).get("type") == "library":
            return
        name = charts.release_name(repository.tracked(), folder)
    inner = (e for e in paths if is_within(e, folder))
    named = {e: found for e in inner if (found := _VALUES.fullmatch(posixpath.relpath(e, folder)))}
    source = Source.model_construct(helm=folder, release=name)
    for path, found in named.items():
        variant = next(filter(None, found.groups()))
        yield EntryPoint(
            source.model_copy(update={"values": (path,)}), frozenset([file]), repository, variant
        )
    yield EntryPoint(source, frozenset([file]), repository)
