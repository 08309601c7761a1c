"""Manifests and specs in a file, a folder or standard input."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from typing import Any

from scrapeplan.errors import InputError
from scrapeplan.intents import unpredicted
from scrapeplan.inventory import certificates, kinds, ownership, scrapers, shapes
from scrapeplan.inventory.index import Inventory, Refusal, UnmodelledDocument
from scrapeplan.inventory.kubernetes import validation as kubernetes_validation
from scrapeplan.inventory.operated import fields as operated_fields
from scrapeplan.inventory.operator import alertmanagers, openshift, stateful_sets
from scrapeplan.inventory.resources import Json, Origin, Ref, Resource, dotted
from scrapeplan.inventory.shape_checking import ShapeError
from scrapeplan.parsing import splitting, validation
from scrapeplan.parsing.documents import Document, DocumentError
from scrapeplan.sources import (
    adapter_configs,
    alertmanager_secrets,
    dashboards,
    files,
    progress,
    unmodelled,
)

_SPEC_VERSION = kinds.KINDS["Monitor"].api_version

# A parsed body with its origin, or a finished Resource if the body is no longer needed.
ParsedObject = tuple[Json, Origin] | Resource
# The objects already read, by the text of their fragment and the default namespace.
ResourceCache = dict[tuple[str, str], Resource]


def read(
    path: str,
    default_namespace: str = "default",
    allow_empty: bool = False,
    name_of: Callable[[str], str] = files.display_name,
    known: ResourceCache | None = None,
    is_managed: bool = False,
) -> Inventory:
    """Reads the objects in a file, a folder or standard input.

    `known` is a cache that two revisions share, so that an unchanged object is parsed once.
    """
    names, known = files.find(path), {} if known is None else known
    # Standard input may be someone typing, or a command that prints to the terminal too.
    with nullcontext() if path == files.STDIN else progress.step("Reading files"):
        contents = [
            item
            for file in names
            for item in _in_file(file, name_of(file), default_namespace, known)
        ]
    objects = [item for item in contents if not isinstance(item, UnmodelledDocument)]
    others = [item for item in contents if isinstance(item, UnmodelledDocument)]
    if not objects and not allow_empty:
        raise InputError(
            f"{files.display_name(path)}: holds no Kubernetes object, as when the step that "
            "writes it has failed. Check it, or give this source `allowEmpty: true` in the stack."
        )
    # A managed folder needs `allowEmpty` to lose its last file, which excuses no emptied one.
    is_excused = allow_empty and not (is_managed and names != [path])
    blank = () if is_excused else tuple(map(name_of, filter(files.is_blank, names)))
    with progress.step("Reading files"):
        inventory = inventory_of(objects, default_namespace)
    return replace(inventory, blank_files=blank, passed_over=(*inventory.passed_over, *others))


def _in_file(
    file: str, name: str, default_namespace: str, known: ResourceCache
) -> list[ParsedObject | UnmodelledDocument]:
    """Returns a file's objects and other documents. Parses it whole if it cannot be split."""
    text = files.read_text(file)
    try:
        fragments = splitting.split(text)
        return [
            item
            for fragment in fragments
            for item in _in_fragment(fragment, name, default_namespace, known)
        ]
    except DocumentError:
        return _in_documents(files.parsed(text, file), name)


def _in_fragment(
    fragment: splitting.Fragment, name: str, default_namespace: str, known: ResourceCache
) -> list[ParsedObject | UnmodelledDocument]:
    """Returns a fragment's contents. Most objects become a Resource at once, to save memory."""
    line_of, key = Document(None, *fragment).line_of, (fragment.text, default_namespace)
    if (cached := known.get(key)) and cached.origin:
        return [Resource(cached.ref, cached.body, Origin(name, line_of, cached.origin.prefix))]
    contents = _in_documents(parsed := fragment.parse(), name)
    match contents:
        case [(dict() as body, Origin() as origin)] if len(parsed) == 1 and _needs_only_resource(
            body
        ):
            resource = _resource(body, replace(origin, line_of=line_of), default_namespace)
            if resource and not kubernetes_validation.of(resource, body):
                known[key] = resource
                return [resource]
    return contents


def _needs_only_resource(body: Json) -> bool:
    """Returns whether `inventory_of` needs nothing of this body but its Resource."""
    is_used = kinds.is_used(body["apiVersion"], body["kind"])
    read_further = ("ConfigMap", "Secret", "ThanosRuler", *kinds.OTHER_SERVERS)
    return is_used and body["kind"] not in (*read_further, *kinds.ONLY_FOR_REPORTS)


def _in_documents(
    documents: Iterable[Document], name: str
) -> list[ParsedObject | UnmodelledDocument]:
    """Returns the objects in the documents, and a record of each document that has none."""
    contents: list[ParsedObject | UnmodelledDocument] = []
    for document in documents:
        objects = list(objects_in([document], name))
        contents += objects or [
            unmodelled.of_document(document.data, Origin(name, document.line_of))
        ]
    return contents


def objects_in(documents: Iterable[Document], file: str) -> Iterator[tuple[Json, Origin]]:
    """Yields each Kubernetes object in the documents with its origin, unwrapping Lists."""
    for document in documents:
        origin = Origin(file, document.line_of)
        objects = list(_unwrap(document.data, origin))
        if any(body["apiVersion"] == _SPEC_VERSION for body, _ in objects):
            # A List may hold specs beside manifests, and only specs keep their spelling.
            written = {at.prefix: body for body, at in _unwrap(document.verbatim(), origin)}
            objects = [
                (written.get(at.prefix, body) if body["apiVersion"] == _SPEC_VERSION else body, at)
                for body, at in objects
            ]
        yield from objects


def inventory_of(found: Iterable[ParsedObject], default_namespace: str) -> Inventory:
    """Builds an inventory from objects. Of two with one name, the later wins."""
    objects: dict[Ref, Resource] = {}
    refused: dict[Ref, list[Refusal]] = {}
    custom, shadowed, unknown = [], [], list[UnmodelledDocument]()
    parsed = []

    def add(resource: Resource, faults: list[Refusal]) -> None:
        # The last definition wins, as it does under `kubectl apply`.
        if (earlier := objects.get(resource.ref)) and earlier != resource:
            shadowed.append(earlier)
        objects[resource.ref], refused[resource.ref] = resource, faults

    for item in found:
        if isinstance(item, Resource):
            add(item, [])
            continue
        parsed.append(item)
        body, origin = item
        is_used = kinds.is_used(body["apiVersion"], body["kind"])
        is_partly_read = body["kind"] in kinds.ONLY_FOR_REPORTS
        convert = _resource_if_well_formed if is_partly_read else _resource
        if is_used and (resource := convert(body, origin, default_namespace)):
            add(resource, kubernetes_validation.of(resource, body))
            if resource.ref.kind == "ThanosRuler":
                custom.append(resource)  # Its pods are not predicted.
            if resource.ref.kind in kinds.OTHER_SERVERS:
                custom.append(_metadata_only(body, origin, default_namespace))
                unknown.append(unmodelled.of_server(body, resource, origin))
            if resource.ref.kind in ("ConfigMap", "Secret"):
                whole = shapes.conform(body, resource.ref.kind)
                unknown.append(unmodelled.of_values(whole, resource.ref, origin))
        if not is_used or is_partly_read:
            resource = _metadata_only(body, origin, default_namespace)
            unknown.append(unmodelled.of_object(body, resource.ref, origin))
            if kinds.is_custom(body["apiVersion"]) or operated_fields.KEPT in resource.body:
                custom.append(resource)
    return Inventory(
        objects,
        tuple(custom),
        tuple(shadowed),
        passed_over=tuple(unknown),
        dashboards=dashboards.in_objects(parsed, default_namespace),
        refusals=tuple(refusal for ref in sorted(refused) for refusal in refused[ref]),
    )


def _unwrap(data: Any, origin: Origin) -> Iterator[tuple[Json, Origin]]:
    """Yields the objects in the data, out of any List. A values file yields nothing."""
    if isinstance(data, list):
        for i, item in enumerate(data):
            yield from _unwrap(item, origin.inside(i))
    elif isinstance(data, dict) and str(data.get("kind")).endswith("List") and "items" in data:
        # The API server leaves the type out of the items of a typed list.
        implied = {"apiVersion": data.get("apiVersion"), "kind": data["kind"].removesuffix("List")}
        items = data["items"] or []
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise InputError(f"{origin.locate('items')}: items must be a list of objects.")
        for i, item in enumerate(items):
            yield from _unwrap(
                (implied if implied["kind"] else {}) | item, origin.inside("items", i)
            )
    elif isinstance(data, dict) and _is_object(data, origin):
        yield ownership.without_managed_fields(data), origin


def _is_object(data: Json, origin: Origin) -> bool:
    """Returns whether a mapping is a Kubernetes object.

    Raises InputError for a missing or misspelt type, since a skipped workload would lose its
    monitor.
    """
    api_version, kind, metadata = data.get("apiVersion"), data.get("kind"), data.get("metadata")
    if not isinstance(api_version, str) or not isinstance(kind, str):
        if metadata is not None and (api_version or kind or "spec" in data):
            missing = "kind" if isinstance(api_version, str) else "apiVersion"
            raise InputError(f"{origin.locate()}: this object has no {missing}. Add it.")
        return False
    if not kinds.is_used(api_version, kind) and (intended := _intended_kind(api_version, kind)):
        spelling = intended.written or intended.name
        fix = f"Write `apiVersion: {intended.api_version}` and `kind: {spelling}`."
        raise InputError(f"{origin.locate()}: unknown type {api_version} {kind}. {fix}")
    if kind == "Monitor" and api_version.startswith("scrapeplan/") and api_version != _SPEC_VERSION:
        raise InputError(f"{origin.locate()}: this release reads {_SPEC_VERSION}. Write that.")
    is_needed = kinds.is_used(api_version, kind) and kind not in kinds.ONLY_FOR_REPORTS
    return metadata is not None or is_needed


@cache
def _intended_kind(api_version: str, kind: str) -> kinds.ResourceKind | None:
    """Returns the kind that a misspelt type most likely means, or None.

    A third party's API group may name its kinds as it likes, so those are not taken for typos.
    """
    group = kinds.group_of(api_version)
    if api_version.lower().startswith("scrapeplan"):
        return kinds.KINDS["Monitor"]
    candidates = [name for name in kinds.KINDS if name not in kinds.ONLY_FOR_REPORTS]
    if "." in group and group != kinds.group_of(kinds.OPERATOR):
        custom = kinds.CUSTOM_WORKLOADS.values()
        candidates = [known.name for known in custom if kinds.group_of(known.api_version) == group]
    typed = kinds.from_kubectl_spelling(unicodedata.normalize("NFKC", kind))
    close = get_close_matches(typed, candidates, n=1, cutoff=0.85)
    return kinds.KINDS[close[0]] if close else None


def _resource(body: Json, origin: Origin, default_namespace: str) -> Resource | None:
    """Validates a body and returns its Resource, or None if it has only a `generateName`."""
    kind = kinds.KINDS[kinds.name_of(body["apiVersion"], body["kind"]) or body["kind"]]
    try:
        if kind.name in kinds.OTHER_SCRAPERS:
            body = scrapers.conform(body | {"kind": kind.name})
        elif kind.name in kinds.ALERTING:
            body = alertmanagers.conform(body)
        else:
            body = kubernetes_validation.conformed(body, kind.name) | {"kind": kind.name}
    except ShapeError as error:
        problem = f"{dotted(error.path)} of this {kind.written or kind.name} {error}"
        raise InputError(f"{origin.locate(*error.path)}: {problem}. Correct it.") from error
    metadata = body["metadata"] = dict(body.get("metadata", {}))
    if not metadata.get("name"):
        if metadata.get("generateName"):
            return None  # Its name is not known until it exists; the cluster source sees it then.
        problem = f"this {kind.name} has no metadata.name. Add it."
        raise InputError(f"{origin.locate('metadata')}: {problem}")
    metadata["namespace"] = metadata.get("namespace") or default_namespace
    for field in ("name", "namespace"):
        if "{{" in metadata[field]:
            fix = validation.fix_for(metadata[field], "Correct it.")
            raise InputError(f"{origin.locate('metadata', field)}: the {field} has braces. {fix}")
    if not kind.namespaced:
        del metadata["namespace"]
    return Resource.of(_keys_only(body) if kind.name in ("Secret", "ConfigMap") else body, origin)


def _resource_if_well_formed(body: Json, origin: Origin, default_namespace: str) -> Resource | None:
    """Returns None in place of an error. The object then counts as one of a kind not modelled."""
    try:
        return _resource(body, origin, default_namespace)
    except InputError:
        return None


def _keys_only(body: Json) -> Json:
    """Returns a Secret or ConfigMap without values, or annotations, where kubectl copies them."""
    keys = [key for field in ("data", "stringData", "binaryData") for key in body.get(field, ())]
    metadata = {key: body["metadata"][key] for key in ("name", "namespace")}
    identity = {"apiVersion": "v1", "kind": body["kind"], "metadata": metadata}
    read = openshift.user_workload_switch(body) | alertmanager_secrets.routing_in(body)
    read |= adapter_configs.rules_in(body)
    return identity | {"data": dict.fromkeys(sorted(keys), "")} | read


def _metadata_only(body: Json, origin: Origin, default_namespace: str) -> Resource:
    """Returns a Resource for a kind that is not modelled: its identity and hints of its pods."""
    given = body["metadata"] if isinstance(body["metadata"], dict) else {}
    namespace = str(given.get("namespace") or default_namespace)
    metadata = {"name": str(given.get("name", "")), "namespace": namespace}
    identity = {"apiVersion": body["apiVersion"], "kind": body["kind"], "metadata": metadata}
    if stateful_sets.is_operated(body):
        identity["spec"] = stateful_sets.pod_fields(body.get("spec")) or {}
    elif certificates.is_certificate(body):
        identity["spec"] = certificates.kept_spec(body)
    elif kinds.is_custom(body["apiVersion"]):
        identity[unpredicted.FIELD] = list(unpredicted.pod_annotations(body.get("spec"), ("spec",)))
    if (kept := operated_fields.kept(body)) is not None:
        identity[operated_fields.KEPT] = kept
    return Resource.of(identity, origin)
