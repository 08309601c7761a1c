"""Finds the monitors that a stack may take, gives each a file, and hands them over."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from scrapeplan.errors import InputError, RemoteError, listing
from scrapeplan.features.importing import handing_over, owners
from scrapeplan.findings.wording import some
from scrapeplan.inventory import hand_written, kinds, names, ownership, shapes
from scrapeplan.inventory.conforming import ShapeError
from scrapeplan.inventory.resources import Json, Ref, Resource, dotted
from scrapeplan.plan import live_objects
from scrapeplan.sources import inline_credentials, manifests, reading
from scrapeplan.sources.pulumi import stacks, state
from scrapeplan.sources.pulumi.stacks import Stack

if TYPE_CHECKING:
    from scrapeplan.sources.cluster.api import Api

# File systems allow 255 bytes.
_LONGEST_NAME = 200


class Request(NamedTuple):
    stack: str
    # A managed source's folder, or one inside it. None means the stack's only one.
    folder: Path | None = None
    namespace: str | None = None
    selector: str = ""
    hands_over: bool = False


class Step(NamedTuple):
    action: Literal["wrote", "kept", "labelled", "passed over", "warning"]
    # A monitor, or a kind that could not be read.
    about: Ref | str
    # The file, the reason or the warning.
    detail: str = ""


def run(request: Request, as_text: Callable[[Json], str]) -> Iterator[Step]:
    """Yields each step once it is done. No monitor is labelled before it has its file."""
    from scrapeplan.sources.cluster import listing as cluster  # `--help` does not need it.

    stack = stacks.read(request.stack)
    folder, namespaces = _folder(stack, request.folder), _namespaces(stack, request.namespace)
    if stack.has_environments:
        keys = state.config_keys(request.stack, stack.root)
        stacks.refuse_cluster_choice(keys, lambda _: f"An ESC environment of {stack.file}")
    filed = _filed(stack)
    api = reading.connect()
    cluster.require_pinned(api, stack.settings.cluster_uid)
    found, forbidden = _listed(api, namespaces, request.selector)
    yield from (Step("passed over", each, "the cluster forbids that list") for each in forbidden)
    left = []
    for monitor in found:
        ref, existing = monitor.ref, filed.get(monitor.ref)
        path = _path(folder, ref)
        if reason := _why_not(monitor, stack) or (None if existing else _obstacle(path, folder)):
            yield Step("passed over", ref, reason)
            continue
        if existing:
            yield Step("kept", ref, str(existing.locate().file))
        else:
            _create(path, as_text(_manifest(monitor)))
            yield Step("wrote", ref, str(path))
        yield from (Step("warning", ref, each) for each in _warnings(monitor, existing))
        if not request.hands_over:
            continue
        if failure := _hand_over(monitor, api):
            left.append(f"{ref}: {failure}")
        else:
            yield Step("labelled", ref)
    if left:
        raise RemoteError(
            f"These have their files, but were not labelled:\n{listing(left)}\n"
            "Run import again once that is put right."
        )


def _hand_over(monitor: Resource, api: "Api") -> str | None:
    """Returns why the monitor could not be labelled, if so. One refusal stops no other."""
    from scrapeplan.sources.cluster.api import StatusError

    try:
        if api.patch_metadata(monitor.ref, monitor.metadata, handing_over.metadata_patch(monitor)):
            return None
    except StatusError as error:
        return error.detail or str(error)
    return "it has changed since it was read, so its file may be out of date"


def _folder(stack: Stack, asked: Path | None) -> Path:
    paths = (Path(reading.path_of(e, stack.root)) for e in stack.settings.sources if e.manage)
    # A source that does not exist yet is a folder, unless it is named like a file.
    folders = [e for e in paths if e.is_dir() or (not os.path.lexists(e) and not _is_manifest(e))]
    if not folders:
        raise InputError(
            f"{stack.file}: no source is a folder with `manage: true`, so there is nowhere to "
            "import to. Add one to scrapeplan:sources, such as {path: monitors, manage: true}."
        )
    if asked is None and len(folders) == 1:
        return folders[0]
    for each in folders if asked else ():
        assert asked is not None
        with suppress(ValueError):
            inside = Path(os.path.realpath(asked)).relative_to(os.path.realpath(each))
            # Hidden folders are not read.
            if not any(part.startswith(".") for part in inside.parts):
                return each / inside
    raise InputError(f"Give --into with a folder that the stack manages: {some(folders)}.")


def _is_manifest(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml", ".json")


def _namespaces(stack: Stack, asked: str | None) -> list[str | None]:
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


def _filed(stack: Stack) -> dict[Ref, Resource]:
    """Returns what the managed sources have already, whatever their files are called."""
    found: dict[Ref, Resource] = {}
    for source in (each for each in stack.settings.sources if each.manage):
        if os.path.lexists(path := reading.path_of(source, stack.root)):
            found |= manifests.read(path, source.default_namespace, allow_empty=True).objects
    return found


def _listed(
    api: "Api", namespaces: list[str | None], selector: str
) -> tuple[list[Resource], list[str]]:
    """Returns the monitors with their `managedFields`, and the lists that are forbidden."""
    from scrapeplan.sources.cluster.api import StatusError

    found, forbidden = list[Resource](), []
    for kind, namespace in ((k, n) for k in ownership.MANAGED_KINDS for n in namespaces):
        try:
            found += map(_resource, api.list(kind, namespace, selector))
        except StatusError as error:
            if error.status == 400 and selector:
                raise InputError(f"--selector: {error.detail}. Correct it.") from error
            # An older operator or role lacks the other kinds.
            if error.status not in (403, 404) or kind == "ServiceMonitor":
                raise
            where = f" in {namespace}" if namespace else ""
            forbidden += [f"{kinds.KINDS[kind].plural}{where}"] if error.status == 403 else []
    return sorted(found, key=lambda each: (*each.ref[1:], each.ref.kind)), forbidden


def _resource(body: Json) -> Resource:
    try:
        return Resource.of(shapes.conform(body, body["kind"]))
    except ShapeError as error:
        problem = f"{dotted(error.path)} {error}. Correct it there."
        raise RemoteError(f"The cluster's {Resource.of(body).ref}: {problem}") from error


def _why_not(monitor: Resource, stack: Stack) -> str | None:
    _, namespace, name = monitor.ref
    # These two become a path.
    if not (re.fullmatch(names.DNS_LABEL, namespace) and re.fullmatch(names.DNS_SUBDOMAIN, name)):
        return "its name is not one that Kubernetes allows"
    if not stack.settings.manages(namespace):
        return f"the stack has released the namespace {namespace}"
    return owners.other_owner(monitor, stack.settings.owner)


def _path(folder: Path, ref: Ref) -> Path:
    name = ref.name
    if len(name) > _LONGEST_NAME:
        name = f"{name[:_LONGEST_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return folder / ref.namespace / f"{ref.kind.lower()}-{name}.yaml"


def _obstacle(path: Path, folder: Path) -> str | None:
    if os.path.lexists(path):
        return f"{path} exists and does not hold it. Move that file away"
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        return f"{path.parent} is a link that leads out of {folder}"
    return None


def _manifest(monitor: Resource) -> Json:
    body = hand_written.as_written(monitor).body
    return body | {"metadata": {key: value for key, value in body["metadata"].items() if value}}


def _create(path: Path, text: str) -> None:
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
    if existing is None:
        if paths := inline_credentials.in_monitor(monitor):
            yield f"{some(map(dotted, paths))} may hold a credential. Look before you commit it"
    elif live_objects.as_stored(_manifest(existing)) != live_objects.as_stored(_manifest(monitor)):
        yield "its file differs from the cluster, and `pulumi up` applies the file"
