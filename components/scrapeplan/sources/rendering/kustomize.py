"""`kustomize build`, on a copy that holds only what the kustomization may read."""

import os
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from scrapeplan.inventory.resources import Json
from scrapeplan.parsing import documents
from scrapeplan.sources.rendering import cache, helm, printed, programs, secrets
from scrapeplan.sources.rendering.records import (
    BrokenError,
    Rendered,
    Rendering,
    digest,
    dumped,
    mapping,
)
from scrapeplan.sources.rendering.repository import Repository, objects_of
from scrapeplan.sources.rendering.session import Session
from scrapeplan.sources.rendering.staging import FILE_NAMES, Stage

_ORIGIN = "config.kubernetes.io/origin"
# Old versions fill a generator's bare keys from the environment.
_PASSED_ON = ("PATH", "HOME", "TMPDIR", "ASDF_", "MISE_", "AQUA_")


def build(
    session: Session,
    repository: Repository,
    folder: str,
    kustomization: Json | None = None,
    root_only: bool = False,
    capabilities: helm.Capabilities | None = None,
) -> Rendering:
    """Returns a folder's objects. `kustomization` takes the place of the folder's own.

    `root_only` is Kustomize's default, by which a file must lie below its kustomization.
    `capabilities` is what the deployer passes on to the charts that Kustomize renders.
    """
    stage = Stage(
        session,
        repository,
        lambda inner: build(session.with_dry_run(None), repository, inner),
        capabilities,
    )
    folder = stage.add(folder, kustomization)
    if session.dry_run:
        session.dry_run.inputs += stage.files.values()
        return Rendering([], stage.unrendered)
    try:
        built = _run(session, stage.files, folder, root_only, stage.secrets)
    except BrokenError as error:
        raise stage.explained(error) from error
    inputs = tuple(stage.inputs)
    objects = [_rendered(body, origin, folder, stage, inputs) for origin, body in built]
    return Rendering(objects, stage.unrendered)


def patched(session: Session, objects: Sequence[Rendered], kustomization: Json) -> list[Rendered]:
    """Returns objects that are already rendered, after a kustomization with inline patches."""
    files = {f"{i}.json": dumped(each.body) for i, each in enumerate(objects)}
    top = kustomization | {"resources": list(files), "buildMetadata": ["originAnnotations"]}
    if not files:
        return []
    built = _run(session, files | {FILE_NAMES[0]: dumped(top)}, ".", True, set)
    by_file = dict(zip(files, objects, strict=True))
    by_ref = {each.ref: each for each in objects}
    return [
        replace(by_file.get(origin) or by_ref.get(Rendered(body).ref, objects[0]), body=body)
        for origin, body in built
    ]


def _run(
    session: Session,
    files: dict[str, bytes],
    folder: str,
    root_only: bool,
    held: Callable[[], set[str]],
) -> list[Any]:
    """Returns each object with the path of its file. `held` gives the values of staged Secrets."""
    restrictor = "LoadRestrictionsRootOnly" if root_only else "LoadRestrictionsNone"
    command = [*programs.kustomize(session), f"--load-restrictor={restrictor}"]

    def run() -> tuple[list[Any], bool]:
        env = {key: value for key, value in os.environ.items() if key.startswith(_PASSED_ON)}
        with session.staged(files) as top:
            try:
                output = programs.run(session, [*command, str(top / folder)], env)
                parsed = printed.parse(output)
            except BrokenError as error:
                said = programs.in_one_line(secrets.redacted(str(error), held()), session)
                raise BrokenError(f"kustomize says: {said}") from error
            except documents.DocumentError as error:
                raise BrokenError(f"what kustomize printed is {error.problem}") from error
        bodies = objects_of([each.data for each in parsed])
        found = [_without_origin(body) for body in bodies]
        values = (secrets.entries(body).values() for _, body in found if secrets.is_secret(body))
        has_secret = any(each and secrets.ENCRYPTED not in each for some in values for each in some)
        return found, not has_secret

    key = digest(programs.identity(session, command[0]), command[1:], folder, files)
    return cache.rendered(session, key, run)


def _without_origin(body: Json) -> tuple[str, Json]:
    metadata, annotations = mapping(body, "metadata"), mapping(body, "metadata", "annotations")
    said = documents.parse(str(annotations.pop(_ORIGIN, "")))
    if not annotations:
        metadata.pop("annotations", None)
    origin = mapping(said[0].data) if said else {}
    return str(origin.get("path") or origin.get("configuredIn") or ""), body


def _rendered(body: Json, origin: str, top: str, stage: Stage, inputs: tuple[str, ...]) -> Rendered:
    path = posixpath.normpath(posixpath.join(top, origin))
    if inflated := stage.inflated.get(path):
        return replace(inflated, body=body, inputs=(*inputs, *inflated.inputs))
    return Rendered(body, stage.paths.get(path), inputs)
