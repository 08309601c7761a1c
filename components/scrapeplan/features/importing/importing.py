"""Finds the monitors that a stack may take, gives each a file, and hands them over."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from scrapeplan.errors import InputError, RemoteError, listing
from scrapeplan.features.importing import handing_over, owners
from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds, ownership, shapes
from scrapeplan.inventory.kubernetes import names
from scrapeplan.inventory.operator import hand_written
from scrapeplan.inventory.resources import Json, Ref, Resource, dotted
from scrapeplan.inventory.shape_checking import ShapeError
from scrapeplan.plan.reconcile import live_objects
from scrapeplan.sources import inline_credentials, manifests, reading
from scrapeplan.sources.pulumi import stacks, state
from scrapeplan.sources.pulumi.stacks import StackFile

if TYPE_CHECKING:
    from scrapeplan.sources.cluster.api import Api

# File systems allow 255 bytes.
_LONGEST_NAME = 200


class ImportRequest(NamedTuple):
    """The arguments of `scrapeplan import`."""

    stack: str
    # A managed source's folder, or one inside it. None means the stack's only one.
    folder: Path | None = None
    namespace: str | None = None
    selector: str = ""
    hands_over: bool = False


class ImportStep(NamedTuple):
    """One thing that `import` has done or skipped, for the command to print."""

    action: Literal["wrote", "kept", "labelled", "passed over", "warning"]
    # A monitor, or a kind that could not be read.
    about: Ref | str
    # The file, the reason or the warning.
    detail: str = ""


def run(request: ImportRequest, as_text: Callable[[Json], str]) -> Iterator[ImportStep]:
    """Writes a file for each monitor that the stack may take, and yields each step once it is done.

    If the request says so, it then labels the monitor as free to take.
    """
    from scrapeplan.sources.cluster import listing as cluster  # `--help` does not need it.

    stack = stacks.read(request.stack)
    folder, namespaces = (
        _target_folder(stack, request.folder),
        _namespaces(stack, request.namespace),
    )
    if stack.has_environments:
        keys = state.config_keys(request.stack, stack.root)
        stacks.refuse_cluster_choice(keys, lambda _: f"An ESC environment of {stack.file}")
    in_files = _objects_in_managed_sources(stack)
    api = reading.connect()
    cluster.require_pinned(api, stack.settings.cluster_uid)
    monitors, forbidden = _list_monitors(api, namespaces, request.selector)
    yield from (
        ImportStep("passed over", kind, "the cluster forbids that list") for kind in forbidden
    )
    failures = []
    for monitor in monitors:
        ref, existing = monitor.ref, in_files.get(monitor.ref)
        path = _file_path(folder, ref)
        if reason := _reason_to_skip(monitor, stack) or (
            None if existing else _reason_not_to_write(path, folder)
        ):
            yield ImportStep("passed over", ref, reason)
            continue
        if existing:
            yield ImportStep("kept", ref, str(existing.locate().file))
        else:
            _create(path, as_text(_manifest(monitor)))
            yield ImportStep("wrote", ref, str(path))
        yield from (ImportStep("warning", ref, warning) for warning in _warnings(monitor, existing))
        if not request.hands_over:
            continue
        if failure := _hand_over(monitor, api):
            failures.append(f"{ref}: {failure}")
        else:
            yield ImportStep("labelled", ref)
    if failures:
        raise RemoteError(
            f"These have their files, but were not labelled:\n{listing(failures)}\n"
            "Run import again once that is put right."
        )


def _hand_over(monitor: Resource, api: "Api") -> str | None:
    """Labels a monitor as free to take. Returns None, or the reason why that failed."""
    from scrapeplan.sources.cluster.api import StatusError

    try:
        if api.patch_metadata(monitor.ref, monitor.metadata, handing_over.metadata_patch(monitor)):
            return None
    except StatusError as error:
        return error.detail or str(error)
    return "it has changed since it was read, so its file may be out of date"


def _target_folder(stack: StackFile, asked: Path | None) -> Path:
    """Returns the managed folder to write into: `--into`, or else the stack's only one."""
    paths = (
        Path(reading.path_of(source, stack.root))
        for source in stack.settings.sources
        if source.manage
    )
    # A source that does not exist yet is a folder, unless it is named like a file.
    folders = [
        path
        for path in paths
        if path.is_dir() or (not os.path.lexists(path) and not _has_manifest_suffix(path))
    ]
    if not folders:
        raise InputError(
            f"{stack.file}: no source is a folder with `manage: true`, so there is nowhere to "
            "import to. Add one to scrapeplan:sources, such as {path: monitors, manage: true}."
        )
    if asked is None and len(folders) == 1:
        return folders[0]
    if asked is not None:
        for folder in folders:
            with suppress(ValueError):
                inside = Path(os.path.realpath(asked)).relative_to(os.path.realpath(folder))
                # Hidden folders are not read.
                if not any(part.startswith(".") for part in inside.parts):
                    return folder / inside
    raise InputError(f"Give --into with a folder that the stack manages: {some(folders)}.")


def _has_manifest_suffix(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml", ".json")


def _namespaces(stack: StackFile, asked: str | None) -> list[str | None]:
    """Returns the namespaces to list. None stands for all."""
    if asked is None:
        return [*sorted({*(stack.settings.namespaces or ())})] or [None]
    if not re.fullmatch(names.DNS_LABEL, asked):
        raise InputError(f'--namespace: "{asked}" is not a namespace name.')
    if not stack.settings.manages(asked):
        raise InputError(
            f"{stack.file}: the stack does not have the namespace {asked}, so it would not apply "
            "those monitors. See the settings `namespaces` and `release`."
        )
    return [asked]


def _objects_in_managed_sources(stack: StackFile) -> dict[Ref, Resource]:
    """Returns what the managed sources have already, whatever their files are called."""
    objects: dict[Ref, Resource] = {}
    for source in (source for source in stack.settings.sources if source.manage):
        if os.path.lexists(path := reading.path_of(source, stack.root)):
            objects |= manifests.read(path, source.default_namespace, allow_empty=True).objects
    return objects


def _list_monitors(
    api: "Api", namespaces: list[str | None], selector: str
) -> tuple[list[Resource], list[str]]:
    """Returns the monitors with their `managedFields`, and the lists that are forbidden."""
    from scrapeplan.sources.cluster.api import StatusError

    monitors, forbidden = list[Resource](), []
    for kind, namespace in product(ownership.MANAGED_KINDS, namespaces):
        try:
            monitors += map(_resource, api.list(kind, namespace, selector))
        except StatusError as error:
            if error.status == 400 and selector:
                raise InputError(f"--selector: {error.detail}. Correct it.") from error
            # An older operator or role lacks the other kinds.
            if error.status not in (403, 404) or kind == "ServiceMonitor":
                raise
            if error.status == 403:
                where = f" in {namespace}" if namespace else ""
                forbidden.append(f"{kinds.KINDS[kind].plural}{where}")
    return sorted(monitors, key=lambda monitor: (*monitor.ref[1:], monitor.ref.kind)), forbidden


def _resource(body: Json) -> Resource:
    """Returns a listed object as a Resource. Raises RemoteError if a field has the wrong type."""
    try:
        return Resource.of(shapes.conform(body, body["kind"]))
    except ShapeError as error:
        problem = f"{dotted(error.path)} {error}. Correct it there."
        raise RemoteError(f"The cluster's {Resource.of(body).ref}: {problem}") from error


def _reason_to_skip(monitor: Resource, stack: StackFile) -> str | None:
    """Returns why the stack may not import the monitor, or None if it may."""
    _, namespace, name = monitor.ref
    # The namespace and the name become a file's path.
    if not (re.fullmatch(names.DNS_LABEL, namespace) and re.fullmatch(names.DNS_SUBDOMAIN, name)):
        return "its name is not one that Kubernetes allows"
    if not stack.settings.manages(namespace):
        return f"the stack has released the namespace {namespace}"
    return owners.other_owner(monitor, stack.settings.owner)


def _file_path(folder: Path, ref: Ref) -> Path:
    """Returns the monitor's file: FOLDER/NAMESPACE/KIND-NAME.yaml, with a long name shortened."""
    name = ref.name
    if len(name) > _LONGEST_NAME:
        name = f"{name[:_LONGEST_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return folder / ref.namespace / f"{ref.kind.lower()}-{name}.yaml"


def _reason_not_to_write(path: Path, folder: Path) -> str | None:
    """Returns why the file cannot be created: it exists, or a link leads out of the folder."""
    if os.path.lexists(path):
        return f"{path} exists and does not hold it. Move that file away"
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        return f"{path.parent} is a link that leads out of {folder}"
    return None


def _manifest(monitor: Resource) -> Json:
    """Returns the monitor as its author would write it, without what the cluster adds."""
    body = hand_written.as_written(monitor).body
    return body | {"metadata": {key: value for key, value in body["metadata"].items() if value}}


def _create(path: Path, text: str) -> None:
    """Writes a new file, and never overwrites one. A failed write leaves no partial file."""
    is_created = False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            is_created = True
            file.write(text.encode())
    except OSError as error:
        # Half a monitor could be applied.
        if is_created:
            path.unlink()
        raise InputError(
            f"{error.filename or path}: cannot be written ({error.strerror}). Check the path and "
            "its rights, and run import again."
        ) from error


def _warnings(monitor: Resource, existing: Resource | None) -> Iterator[str]:
    """Yields a warning if a new file may hold a credential, or an existing one is out of date."""
    if existing is None:
        if paths := inline_credentials.in_monitor(monitor):
            yield f"{some(map(dotted, paths))} may hold a credential. Look before you commit it"
    elif live_objects.as_stored(_manifest(existing)) != live_objects.as_stored(_manifest(monitor)):
        yield "its file differs from the cluster, and `pulumi up` applies the file"
