"""The files that a Flux source stands for, as source-controller would pack them."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from pathspec import GitIgnoreSpec
from wcmatch import glob

from scrapeplan.inventory.resources import Ref, as_text
from scrapeplan.sources.rendering.context import BOOTSTRAP, Context
from scrapeplan.sources.rendering.records import (
    AbsentError,
    BrokenError,
    RenderError,
    dumped,
    mapping,
    merged,
)
from scrapeplan.sources.rendering.repository import Repository, parent
from scrapeplan.sources.rendering.specs import Spec

# Those of sourceignore.DefaultPatterns that can be YAML.
_IGNORED = (
    *(".github/", ".circleci/", ".travis.yml", ".gitlab-ci.yml", "appveyor.yml", ".drone.yml"),
    *("cloudbuild.yaml", "codeship-*.yml", ".goreleaser.yml", ".sops.yaml", ".flux.yaml"),
)
_GLOB = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB


class SourceRef(Spec):
    kind: str
    name: str
    namespace: str = ""


class _Copy(Spec):
    to: str
    exclude: tuple[str, ...] = ()
    strategy: str = "Overwrite"


class _Alias(SourceRef):
    alias: str


class _Artifact(Spec):
    name: str


class _Made(NamedTuple):
    copies: dict[str, str]
    merges: dict[str, bytes]


class Artifact(NamedTuple):
    files: Repository
    # Whether Flux leaves out a file or, with a slash at its end, a folder.
    ignores: Callable[[str], bool]
    # The branch, tag or commit that the source asks for.
    revision: object = None


def artifact(context: Context, ref: SourceRef) -> Artifact:
    if ref.kind == "ExternalArtifact":
        return Artifact(_generated(context, ref), lambda _: False)
    find = context.find if ref.name == BOOTSTRAP else context.require
    source = find(ref.kind, ref.name, ref.namespace)
    spec = mapping(source.body, "spec") if source else {}
    url = re.sub(r"(?<=://)[^/]*@", "", as_text(spec.get("url") or spec.get("bucketName")))
    if ref.name != BOOTSTRAP and not (ref.kind == "GitRepository" and context.is_ours(url)):
        raise RenderError(f"it is in another repository, {url}")
    if spec.get("include"):
        context.doubts.append(RenderError(f"{ref.name} includes files of another repository"))
    return Artifact(context.repository, _ignores(context, spec.get("ignore")), spec.get("ref"))


def _ignores(context: Context, given: object) -> Callable[[str], bool]:
    repository, specs = context.repository, dict[str, GitIgnoreSpec]()

    def rules(folder: str) -> GitIgnoreSpec:
        if folder not in specs:
            file = repository.join(folder, ".sourceignore")
            lines = repository.text(file).splitlines() if repository.is_file(file) else []
            if folder == context.top:
                lines = [*_IGNORED, *lines, *as_text(given).splitlines()]
            try:
                specs[folder] = GitIgnoreSpec.from_lines(lines)
            except ValueError as error:
                raise RenderError(
                    f"{repository.name_of(file)} has a rule that is not valid"
                ) from error
        return specs[folder]

    def ignores(path: str) -> bool:
        folder = path.rstrip("/")
        while folder not in (context.top, "."):
            folder = parent(folder)
            inner = posixpath.relpath(path, folder) + "/" * path.endswith("/")
            if (verdict := rules(folder).check_file(inner).include) is not None:
                return verdict
        return False

    return ignores


def _generated(context: Context, ref: SourceRef) -> Repository:
    """Returns what source-watcher's ArtifactBuilder copies."""
    namespace = ref.namespace or context.about.ref.namespace
    for generator in context.of_kind("ArtifactGenerator"):
        spec = mapping(generator.body, "spec")
        listed = spec.get("artifacts") if generator.ref.namespace == namespace else None
        for each in listed if isinstance(listed, list) else ():
            if _Artifact.of(each, "artifacts").name != ref.name:
                continue
            aliases = [_Alias.of(e, "sources") for e in _list(spec.get("sources"))]
            sources = {
                e.alias: e.model_copy(update={"namespace": e.namespace or namespace})
                for e in aliases
            }
            made = _Made({}, {})
            for step in _list(each.get("copy")):
                alias, _, pattern = (
                    as_text(mapping(step).get("from")).removeprefix("@").partition("/")
                )
                if alias not in sources:
                    raise BrokenError(f'{generator.ref} has no source "{alias}"', generator.file)
                if sources[alias].kind == "ExternalArtifact":
                    raise RenderError(f"{generator.ref} copies from another generated artifact")
                _copy(
                    context,
                    artifact(context, sources[alias]),
                    pattern,
                    _Copy.of(step, "copy"),
                    made,
                )
            return replace(context.repository, copies=made.copies, merges=made.merges)
    wanted = Ref(ref.kind, namespace, ref.name)
    raise AbsentError(f"no ArtifactGenerator in the files makes {wanted}", wanted)


def _copy(context: Context, source: Artifact, pattern: str, step: _Copy, made: _Made) -> None:
    copies, merges = made
    repository, to = source.files, step.to.removeprefix("@artifact").lstrip("/")
    if step.strategy == "Extract":
        raise RenderError("an ArtifactGenerator's strategy Extract is not rendered")
    fixed = re.split(r"[*?\[{]", pattern)[0]
    is_glob = fixed != pattern
    start = context.path(repository, posixpath.dirname(fixed) if is_glob else pattern)
    if repository.is_file(start):
        is_into = to.endswith("/") or not to or any(e.startswith(f"{to}/") for e in copies)
        found = {posixpath.join(to, posixpath.basename(start)) if is_into else to: start}
    else:
        # `dir/**` copies what the folder holds, `dir` the folder, and other globs whole paths.
        above = start if pattern.endswith("/**") or start == context.top else parent(start)
        above = context.top if is_glob and not pattern.endswith("/**") else above
        paths = repository.walk(start) if repository.is_dir(start) else ()
        found = {
            posixpath.join(to, posixpath.relpath(each, above)): each
            for each in paths
            if not is_glob
            or glob.globmatch(posixpath.relpath(each, context.top), pattern, flags=_GLOB)
        }
    if not found:
        raise BrokenError(f'an ArtifactGenerator copies "{pattern}", which matches no file')
    for name, path in found.items():
        names = (posixpath.relpath(path, e) for e in (context.top, start, parent(path)))
        is_excluded = any(glob.globmatch(e, step.exclude, flags=_GLOB) for e in names)
        if is_excluded or source.ignores(path) or not repository.is_file(path):
            continue
        name, real = repository.join(".", name), repository.real(path)
        if step.strategy == "Merge" and name in copies:
            under = replace(repository, copies=copies, merges=merges).mapping(name)
            merges[name] = dumped(merged(under, repository.mapping(path)))
        else:
            merges.pop(name, None)
        copies[name] = real


def _list(value: object) -> list[object]:
    return value if isinstance(value, list) else []
