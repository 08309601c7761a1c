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
from scrapeplan.inventory import kinds, openshift, operated, ownership, refusals, scrapers, shapes
from scrapeplan.inventory.conforming import ShapeError
from scrapeplan.inventory.index import Inventory, PassedOver, Refusal
from scrapeplan.inventory.resources import Json, Origin, Ref, Resource, dotted
from scrapeplan.parsing import splitting, validation
from scrapeplan.parsing.documents import Document, DocumentError
from scrapeplan.sources import dashboards, files, passed_over, progress

_SPEC_VERSION = kinds.KINDS["Monitor"].api_version

# An object as it was parsed or, if it has been read and nothing more is needed, as a Resource.
Found = tuple[Json, Origin] | Resource
# The objects already read, by the text of their part and the default namespace.
Known = dict[tuple[str, str], Resource]


def read(
    path: str,
    default_namespace: str = "default",
    allow_empty: bool = False,
    name_of: Callable[[str], str] = files.display_name,
    known: Known | None = None,
    is_managed: bool = False,
) -> Inventory:
    """Returns what the path holds. `known` spares reading again what another revision has."""
    names, known = files.find(path), {} if known is None else known
    # Standard input may be someone typing, or a command that has its own things to say.
    with nullcontext() if path == files.STDIN else progress.step("Reading files"):
        held = [
            each
            for file in names
            for each in _in_file(file, name_of(file), default_namespace, known)
        ]
    found = [each for each in held if not isinstance(each, PassedOver)]
    others = [each for each in held if isinstance(each, PassedOver)]
    if not found and not allow_empty:
        raise InputError(
            f"{files.display_name(path)}: holds no Kubernetes object, as when the step that "
            "writes it has failed. Check it, or give this source `allowEmpty: true` in the stack."
        )
    # A managed folder needs `allowEmpty` to lose its last file, which excuses no emptied one.
    is_excused = allow_empty and not (is_managed and names != [path])
    blank = () if is_excused else tuple(map(name_of, filter(files.is_blank, names)))
    with progress.step("Reading files"):
        inventory = inventory_of(found, default_namespace)
    return replace(inventory, blank_files=blank, passed_over=(*inventory.passed_over, *others))


def _in_file(
    file: str, name: str, default_namespace: str, known: Known
) -> list[Found | PassedOver]:
    text = files.read_text(file)
    try:
        parts = splitting.split(text)
        return [each for part in parts for each in _in_part(part, name, default_namespace, known)]
    except DocumentError:
        return _in_documents(files.parsed(text, file), name)


def _in_part(
    part: splitting.Part, name: str, default_namespace: str, known: Known
) -> list[Found | PassedOver]:
    """Returns what a part holds. An ordinary object is read at once, to free what was parsed."""
    line_of, key = Document(None, *part).line_of, (part.text, default_namespace)
    if (same := known.get(key)) and same.origin:
        return [Resource(same.ref, same.body, Origin(name, line_of, same.origin.prefix))]
    held = _in_documents(parsed := part.parse(), name)
    match held:
        case [(dict() as body, Origin() as at)] if len(parsed) == 1 and _is_ordinary(body):
            resource = _resource(body, replace(at, line_of=line_of), default_namespace)
            if resource and not refusals.of(resource, body):
                known[key] = resource
                return [resource]
    return held


def _is_ordinary(body: Json) -> bool:
    is_used = kinds.is_used(body["apiVersion"], body["kind"])
    has_more = ("ConfigMap", "Secret", "ThanosRuler", *kinds.OTHER_SERVERS)
    return is_used and body["kind"] not in has_more


def _in_documents(documents: Iterable[Document], name: str) -> list[Found | PassedOver]:
    held: list[Found | PassedOver] = []
    for document in documents:
        objects = list(objects_in([document], name))
        held += objects or [passed_over.of_document(document.data, Origin(name, document.line_of))]
    return held


def objects_in(documents: Iterable[Document], file: str) -> Iterator[tuple[Json, Origin]]:
    for document in documents:
        origin = Origin(file, document.line_of)
        found = list(_unwrap(document.data, origin))
        if any(body["apiVersion"] == _SPEC_VERSION for body, _ in found):
            # A List may hold specs beside manifests, and only specs keep their spelling.
            written = {at.prefix: body for body, at in _unwrap(document.verbatim(), origin)}
            found = [
                (written.get(at.prefix, body) if body["apiVersion"] == _SPEC_VERSION else body, at)
                for body, at in found
            ]
        yield from found


def inventory_of(found: Iterable[Found], default_namespace: str) -> Inventory:
    objects: dict[Ref, Resource] = {}
    refused: dict[Ref, list[Refusal]] = {}
    custom, shadowed, unknown = [], [], list[PassedOver]()
    parsed = []

    def add(resource: Resource, faults: list[Refusal]) -> None:
        # The last definition wins, as it does under `kubectl apply`.
        if (earlier := objects.get(resource.ref)) and earlier != resource:
            shadowed.append(earlier)
        objects[resource.ref], refused[resource.ref] = resource, faults

    for each in found:
        if isinstance(each, Resource):
            add(each, [])
            continue
        parsed.append(each)
        body, origin = each
        is_used = kinds.is_used(body["apiVersion"], body["kind"])
        if is_used and (resource := _resource(body, origin, default_namespace)):
            add(resource, refusals.of(resource, body))
            if resource.ref.kind == "ThanosRuler":
                custom.append(resource)  # Its pods are not predicted.
            if resource.ref.kind in kinds.OTHER_SERVERS:
                custom.append(_metadata_only(body, origin, default_namespace))
                unknown.append(passed_over.of_server(body, resource, origin))
            if resource.ref.kind in ("ConfigMap", "Secret"):
                whole = shapes.conform(body, resource.ref.kind)
                unknown.append(passed_over.of_values(whole, resource.ref, origin))
        elif not is_used:
            resource = _metadata_only(body, origin, default_namespace)
            unknown.append(passed_over.of_object(body, resource.ref, origin))
            custom += [resource] if kinds.is_custom(body["apiVersion"]) else []
    return Inventory(
        objects,
        tuple(custom),
        tuple(shadowed),
        passed_over=tuple(unknown),
        dashboards=dashboards.in_objects(parsed),
        refusals=tuple(each for ref in sorted(refused) for each in refused[ref]),
    )


def _unwrap(data: Any, origin: Origin) -> Iterator[tuple[Json, Origin]]:
    """Objects, out of any List around them. Values files and the like yield nothing."""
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
        yield ownership.trimmed(data), origin


def _is_object(data: Json, origin: Origin) -> bool:
    """Refuses near misses: a workload that was passed over would lose its monitor."""
    api_version, kind, metadata = data.get("apiVersion"), data.get("kind"), data.get("metadata")
    if not isinstance(api_version, str) or not isinstance(kind, str):
        if metadata is not None and (api_version or kind or "spec" in data):
            missing = "kind" if isinstance(api_version, str) else "apiVersion"
            raise InputError(f"{origin.locate()}: this object has no {missing}. Add it.")
        return False
    if not kinds.is_used(api_version, kind) and (meant := _meant(api_version, kind)):
        fix = f"Write `apiVersion: {meant.api_version}` and `kind: {meant.written or meant.name}`."
        raise InputError(f"{origin.locate()}: unknown type {api_version} {kind}. {fix}")
    if kind == "Monitor" and api_version.startswith("scrapeplan/") and api_version != _SPEC_VERSION:
        raise InputError(f"{origin.locate()}: this release reads {_SPEC_VERSION}. Write that.")
    return metadata is not None or kinds.is_used(api_version, kind)


@cache
def _meant(api_version: str, kind: str) -> kinds.Kind | None:
    """The used kind that this is a slip for. Other people's groups may name kinds as they like."""
    group = kinds.group_of(api_version)
    if api_version.lower().startswith("scrapeplan"):
        return kinds.KINDS["Monitor"]
    candidates = list(kinds.KINDS)
    if "." in group and group != kinds.group_of(kinds.OPERATOR):
        custom = kinds.CUSTOM_WORKLOADS.values()
        candidates = [each.name for each in custom if kinds.group_of(each.api_version) == group]
    typed = kinds.spelled(unicodedata.normalize("NFKC", kind))
    close = get_close_matches(typed, candidates, n=1, cutoff=0.85)
    return kinds.KINDS[close[0]] if close else None


def _resource(body: Json, origin: Origin, default_namespace: str) -> Resource | None:
    kind = kinds.KINDS[kinds.name_of(body["apiVersion"], body["kind"]) or body["kind"]]
    try:
        if kind.name in kinds.OTHER_SCRAPERS:
            body = scrapers.conform(body | {"kind": kind.name})
        else:
            body = refusals.conformed(body, kind.name) | {"kind": kind.name}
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


def _keys_only(body: Json) -> Json:
    """Drops the values, and the annotations, where kubectl keeps a copy of them."""
    keys = [key for field in ("data", "stringData", "binaryData") for key in body.get(field, ())]
    metadata = {key: body["metadata"][key] for key in ("name", "namespace")}
    identity = {"apiVersion": "v1", "kind": body["kind"], "metadata": metadata}
    return identity | {"data": dict.fromkeys(sorted(keys), "")} | openshift.switches(body)


def _metadata_only(body: Json, origin: Origin, default_namespace: str) -> Resource:
    given = body["metadata"] if isinstance(body["metadata"], dict) else {}
    namespace = str(given.get("namespace") or default_namespace)
    metadata = {"name": str(given.get("name", "")), "namespace": namespace}
    identity = {"apiVersion": body["apiVersion"], "kind": body["kind"], "metadata": metadata}
    if operated.is_operated(body):
        identity["spec"] = operated.pod_fields(body.get("spec")) or {}
    elif kinds.is_custom(body["apiVersion"]):
        identity[unpredicted.FIELD] = list(unpredicted.pod_annotations(body.get("spec"), ("spec",)))
    return Resource.of(identity, origin)
