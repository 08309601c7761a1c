"""`kustomize build`, on a copy that holds only what the kustomization may read."""

import os
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from scrapeplan.inventory.resources import Json
from scrapeplan.parsing import documents
from scrapeplan.sources.rendering import program_output, programs, secrets
from scrapeplan.sources.rendering.helm import helm_template
from scrapeplan.sources.rendering.kustomize.staging import FILE_NAMES, Stage
from scrapeplan.sources.rendering.records import (
    BrokenError,
    Rendered,
    Rendering,
    digest,
    json_bytes,
    mapping,
)
from scrapeplan.sources.rendering.remote import cache
from scrapeplan.sources.rendering.repository import Repository, objects_of
from scrapeplan.sources.rendering.session import Session

_ORIGIN = "config.kubernetes.io/origin"
# Old versions fill a generator's bare keys from the environment.
_PASSED_ON = ("PATH", "HOME", "TMPDIR", "ASDF_", "MISE_", "AQUA_")


def build(
    session: Session,
    repository: Repository,
    folder: str,
    kustomization: Json | None = None,
    root_only: bool = False,
    capabilities: helm_template.Capabilities | None = None,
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
    files = {f"{i}.json": json_bytes(obj.body) for i, obj in enumerate(objects)}
    top = kustomization | {"resources": list(files), "buildMetadata": ["originAnnotations"]}
    if not files:
        return []
    built = _run(session, files | {FILE_NAMES[0]: json_bytes(top)}, ".", True, set)
    by_file = dict(zip(files, objects, strict=True))
    by_ref = {obj.ref: obj for obj in objects}
    return [
        replace(by_file.get(origin) or by_ref.get(Rendered(body).ref, objects[0]), body=body)
        for origin, body in built
    ]


def _run(
    session: Session,
    files: dict[str, bytes],
    folder: str,
    root_only: bool,
    secret_values: Callable[[], set[str]],
) -> list[Any]:
    """Runs Kustomize on the files, cached, and returns each object with the path of its file.

    `secret_values` returns the texts to redact from an error.
    """
    restrictor = "LoadRestrictionsRootOnly" if root_only else "LoadRestrictionsNone"
    command = [*programs.kustomize(session), f"--load-restrictor={restrictor}"]

    def run() -> tuple[list[Any], bool]:
        env = {key: value for key, value in os.environ.items() if key.startswith(_PASSED_ON)}
        with session.staged(files) as top:
            try:
                output = programs.run(session, [*command, str(top / folder)], env)
                parsed = program_output.parse(output)
            except BrokenError as error:
                message = programs.in_one_line(
                    secrets.redacted(str(error), secret_values()), session
                )
                raise BrokenError(f"kustomize says: {message}") from error
            except documents.DocumentError as error:
                raise BrokenError(f"what kustomize printed is {error.problem}") from error
        bodies = objects_of([document.data for document in parsed])
        objects = [_without_origin(body) for body in bodies]
        values = (secrets.entries(body).values() for _, body in objects if secrets.is_secret(body))
        has_secret = any(
            text and secrets.ENCRYPTED not in text for texts in values for text in texts
        )
        return objects, not has_secret

    key = digest(programs.identity(session, command[0]), command[1:], folder, files)
    return cache.rendered(session, key, run)


def _without_origin(body: Json) -> tuple[str, Json]:
    """Removes Kustomize's origin annotation, and returns the path in it with the object."""
    metadata, annotations = mapping(body, "metadata"), mapping(body, "metadata", "annotations")
    parsed = documents.parse(str(annotations.pop(_ORIGIN, "")))
    if not annotations:
        metadata.pop("annotations", None)
    origin = mapping(parsed[0].data) if parsed else {}
    return str(origin.get("path") or origin.get("configuredIn") or ""), body


def _rendered(body: Json, origin: str, top: str, stage: Stage, inputs: tuple[str, ...]) -> Rendered:
    """Returns a built object with the repository file or the chart that it came from."""
    path = posixpath.normpath(posixpath.join(top, origin))
    if inflated := stage.inflated.get(path):
        return replace(inflated, body=body, inputs=(*inputs, *inflated.inputs))
    return Rendered(body, stage.paths.get(path), inputs)
