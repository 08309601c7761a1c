"""The files that a Flux source stands for, as source-controller would pack them."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from wcmatch import glob

from scrapeplan.inventory.resources import Ref, as_text
from scrapeplan.sources.rendering.deployers.context import BOOTSTRAP, DeployerContext
from scrapeplan.sources.rendering.deployers.specs import Spec
from scrapeplan.sources.rendering.flux.ignoring import ArtifactExclusion, Filter
from scrapeplan.sources.rendering.records import (
    AbsentError,
    BrokenError,
    RefusedError,
    Rendered,
    RenderError,
    Rendering,
    json_bytes,
    mapping,
    merged,
)
from scrapeplan.sources.rendering.repository import Repository, parent

_MAX_INCLUDE_DEPTH = 5
_GLOB = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB


class SourceRef(Spec):
    kind: str
    name: str
    namespace: str = ""


class _GitRef(Spec):
    commit: str = ""
    name: str = ""
    semver: str = ""
    tag: str = ""
    branch: str = "master"

    def revision(self) -> tuple[str, bool]:
        """Returns the field that takes precedence, and whether it is a range of versions."""
        if self.commit or self.name:
            return self.commit or self.name, False
        if self.semver:
            return self.semver, True
        return f"refs/tags/{self.tag}" if self.tag else f"refs/heads/{self.branch}", False


class _Name(Spec):
    name: str


class _Include(Spec):
    repository: _Name
    from_path: str = "."
    to_path: str = ""


class _GitRepository(Spec):
    url: str = ""
    ref: _GitRef = _GitRef()
    ignore: str = ""
    sparse_checkout: tuple[str, ...] = ()
    include: tuple[_Include, ...] = ()


class _Copy(Spec):
    to: str
    exclude: tuple[str, ...] = ()
    strategy: str = "Overwrite"


class _Alias(SourceRef):
    alias: str


class _ArtifactFiles(NamedTuple):
    """The files of a generated artifact, as in `Repository.copies` and `merges`."""

    copies: dict[str, str]
    merges: dict[str, bytes]


class Artifact(NamedTuple):
    """The files of a Flux source, with its ignore rules."""

    files: Repository
    # Returns what leaves a path out of the artifact. The flag says whether it is a folder.
    exclusion: Callable[[str, bool], ArtifactExclusion | None]
    # Records the revision of this repository that the source asks for, if it asks for one.
    following: Rendering


def artifact(context: DeployerContext, ref: SourceRef, including: tuple[str, ...] = ()) -> Artifact:
    """Returns a source's files. `including` names the GitRepositories that include this one."""
    if ref.kind == "ExternalArtifact":
        return Artifact(_generated(context, ref), lambda *_: None, context.following(None))
    find = context.find if ref.name == BOOTSTRAP else context.require
    source = find(ref.kind, ref.name, ref.namespace)
    spec = _GitRepository.of(mapping(source.body, "spec") if source else {})
    name = f"{ref.kind.lower()}/{ref.name}"
    if ref.name == BOOTSTRAP:
        repository = context.repository
    elif ref.kind == "GitRepository":
        repository = context.repository_of(spec.url, *spec.ref.revision())
    else:
        raise RenderError(f"its source is {name}, and only git repositories are fetched")
    for path in spec.sparse_checkout:
        checked_out = context.path(repository, path)
        if not (repository.is_dir(checked_out) or repository.is_file(checked_out)):
            reason = f"`sparseCheckout` of {name} names {path}, which does not exist"
            raise RefusedError(reason, "Remove it from the list.")
    rules = Filter(repository, context.top_of(repository), name, spec.ignore, spec.sparse_checkout)
    revision = mapping(source.body, "spec").get("ref") if source else None
    following = Rendering() if repository.fetched_top else context.following(revision)
    own = Artifact(repository, rules.exclusion, following)
    if not spec.include:
        return own
    if ref.name in including or len(including) >= _MAX_INCLUDE_DEPTH:
        raise BrokenError(f"the includes of {name} form a cycle, or are nested too deep")
    copies = _files_below(context, own, ".")
    for include in spec.include:
        inner_ref = ref.model_copy(update={"name": include.repository.name})
        included = artifact(context, inner_ref, (*including, ref.name))
        to = (include.to_path or inner_ref.name).lstrip("/")
        files = _files_below(context, included, include.from_path)
        copies |= {context.repository.join(".", f"{to}/{name}"): files[name] for name in files}
    return Artifact(replace(context.repository, copies=copies), lambda *_: None, following)


def _files_below(context: DeployerContext, source: Artifact, folder: str) -> dict[str, str]:
    """Returns the real path of each file in a folder of an artifact, by its path in that folder."""
    repository = source.files
    start = context.path(repository, folder)
    if not repository.is_dir(start):
        raise BrokenError(f"it includes {folder}, which is not a folder")
    return {
        posixpath.relpath(path, start): repository.real(path)
        for path in repository.walk(start)
        if not repository.is_link(path) and not source.exclusion(path, False)
    }


def _generated(context: DeployerContext, ref: SourceRef) -> Repository:
    """Returns the files of an ExternalArtifact that an ArtifactGenerator of the cluster makes."""
    namespace = ref.namespace or context.about.ref.namespace
    for generator in context.of_kind("ArtifactGenerator"):
        if generator.ref.namespace != namespace:
            continue
        for entry in _list(mapping(generator.body, "spec").get("artifacts")):
            if _Name.of(entry, "artifacts").name == ref.name:
                return _assemble(context, generator, _list(mapping(entry).get("copy")))
    wanted = Ref(ref.kind, namespace, ref.name)
    raise AbsentError(f"no ArtifactGenerator in the files makes {wanted}", wanted)


def _assemble(context: DeployerContext, generator: Rendered, steps: list[object]) -> Repository:
    """Runs an artifact's `copy` steps, as source-watcher's ArtifactBuilder does."""
    sources = {}
    for entry in _list(mapping(generator.body, "spec").get("sources")):
        source = _Alias.of(entry, "sources")
        namespace = source.namespace or generator.ref.namespace
        sources[source.alias] = source.model_copy(update={"namespace": namespace})
    made = _ArtifactFiles({}, {})
    for step in steps:
        alias, _, pattern = as_text(mapping(step).get("from")).removeprefix("@").partition("/")
        if alias not in sources:
            raise BrokenError(f'{generator.ref} has no source "{alias}"', generator.file)
        if sources[alias].kind == "ExternalArtifact":
            raise RenderError(f"{generator.ref} copies from another generated artifact")
        _copy(context, artifact(context, sources[alias]), pattern, _Copy.of(step, "copy"), made)
    return replace(context.repository, copies=made.copies, merges=made.merges)


def _copy(
    context: DeployerContext, source: Artifact, pattern: str, step: _Copy, made: _ArtifactFiles
) -> None:
    """Adds to `made` the files of a source that one `copy` step matches."""
    copies, merges = made
    repository, to = source.files, step.to.removeprefix("@artifact").lstrip("/")
    top = context.top_of(repository)
    if step.strategy == "Extract":
        raise RenderError("an ArtifactGenerator's strategy Extract is not rendered")
    fixed = re.split(r"[*?\[{]", pattern)[0]
    is_glob = fixed != pattern
    start = context.path(repository, posixpath.dirname(fixed) if is_glob else pattern)
    if repository.is_file(start):
        is_into = to.endswith("/") or not to or any(name.startswith(f"{to}/") for name in copies)
        matches = {posixpath.join(to, posixpath.basename(start)) if is_into else to: start}
    else:
        # `dir/**` copies what the folder holds, `dir` the folder, and other globs whole paths.
        above = start if pattern.endswith("/**") or start == top else parent(start)
        above = top if is_glob and not pattern.endswith("/**") else above
        paths = repository.walk(start) if repository.is_dir(start) else ()
        matches = {
            posixpath.join(to, posixpath.relpath(path, above)): path
            for path in paths
            if not is_glob or glob.globmatch(posixpath.relpath(path, top), pattern, flags=_GLOB)
        }
    if not matches:
        raise BrokenError(f'an ArtifactGenerator copies "{pattern}", which matches no file')
    for name, path in matches.items():
        names = (posixpath.relpath(path, folder) for folder in (top, start, parent(path)))
        is_excluded = any(glob.globmatch(relative, step.exclude, flags=_GLOB) for relative in names)
        if is_excluded or source.exclusion(path, False) or not repository.is_file(path):
            continue
        name, real = repository.join(".", name), repository.real(path)
        if step.strategy == "Merge" and name in copies:
            under = replace(repository, copies=copies, merges=merges).mapping(name)
            merges[name] = json_bytes(merged(under, repository.mapping(path)))
        else:
            merges.pop(name, None)
        copies[name] = real


def _list(value: object) -> list[object]:
    return value if isinstance(value, list) else []
