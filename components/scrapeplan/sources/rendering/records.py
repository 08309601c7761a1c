"""Rendered objects with the files that they came from, and the parts that were not rendered."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from scrapeplan.errors import ScrapeplanError
from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import FieldPath, Json, Ref
from scrapeplan.sources.rendering.blame.lines import LineEdit


class RenderError(ScrapeplanError):
    """One part cannot be rendered here. The message is a clause, with no capital or full stop."""

    def __init__(
        self,
        reason: str,
        file: str | None = None,
        line: int | None = None,
        *,
        setting: str | None = None,
    ) -> None:
        """`setting` holds the lines of `.scrapeplan.yaml` that would settle it."""
        super().__init__(reason)
        self.file, self.line, self.setting = file, line, setting

    def reworded(self, reason: str) -> "RenderError":
        """Returns a copy of the error with another message."""
        error = type(self).__new__(type(self), reason)
        vars(error).update(vars(self))
        return error


class BrokenError(RenderError):
    """The part is wrong in itself, so it would not render anywhere."""


class RefusedError(BrokenError):
    """Flux or Argo CD would refuse the part and apply none of it. `fix` is a whole sentence.

    Unlike other errors, it blocks a change even if the base does not have the part.
    """

    def __init__(
        self, reason: str, fix: str, file: str | None = None, line: int | None = None
    ) -> None:
        super().__init__(reason, file, line)
        self.fix = fix


class WithheldError(RenderError):
    """The part renders, but its deployer does not apply the change to it yet."""


class AbsentError(RenderError):
    """The part names an object that the files lack. A cluster may have it."""

    def __init__(self, reason: str, ref: Ref) -> None:
        super().__init__(reason)
        self.ref = ref


@dataclass(frozen=True, eq=False)
class ChartPackage:
    """A chart from git that Flux packages once, and keeps until `cache_key` changes."""

    cache_key: str
    files: Mapping[str, bytes]
    # Renders the same release, with the same values, from other chart files.
    render: Callable[[Mapping[str, bytes]], list["Rendered"]]


@dataclass(frozen=True, eq=False)
class Rendered:
    """A Kubernetes object, with the files and deployers that produced it.

    Files are paths in the repository.
    """

    body: Json
    # The manifest or chart template that defines the object, if the repository has it.
    file: str | None = None
    # The patches, kustomizations and values files that affect the object, strongest first.
    inputs: tuple[str, ...] = ()
    # The Flux or Argo CD object that deploys this object. A deployer's own parents go on with the
    # objects that it reads, such as its source and its ConfigMaps.
    parents: tuple["Rendered", ...] = ()
    # The names of the parts (source, Kustomization, release) that contain it, outermost first.
    parts: tuple[str, ...] = ()
    # The Argo CD destination. Empty for the cluster that the source itself is applied to.
    destination: str = ""
    # The template's name in its chart.
    template: str | None = None
    # Returns the object as Helm printed it, and as Helm prints it when it is run once more.
    again: Callable[[], tuple[Json, Json]] | None = None
    # The chart that it came from, if an edit to that chart needs a new version to take effect.
    package: ChartPackage | None = None
    # For a Pulumi Release: the edits to its local chart, those of the object's template first.
    chart_edits: tuple[LineEdit, ...] = ()

    @property
    def ref(self) -> Ref:
        metadata = mapping(self.body, "metadata")
        namespace, name = (str(metadata.get(key) or "") for key in ("namespace", "name"))
        return Ref(str(self.body.get("kind")), namespace, name)

    @property
    def group(self) -> str:
        return kinds.group_of(str(self.body.get("apiVersion")))

    def files(self) -> list[str]:
        """Returns every file that affects the object, the nearest first."""
        paths = (path for obj in self.lineage() for path in (obj.file, *obj.inputs) if path)
        return list(dict.fromkeys(paths))

    def lineage(self) -> list["Rendered"]:
        """Returns the object, its parents, their parents and so on, the nearest first."""
        ancestors = [self]
        for obj in ancestors:
            ancestors += [parent for parent in obj.parents if parent not in ancestors]
        return ancestors


@dataclass(frozen=True, slots=True)
class SyncPolicy:
    """How a deployer, which is a Flux or Argo CD object, treats the objects that it deploys."""

    # It applies nothing.
    is_suspended: bool = False
    # It deletes an object that it no longer renders.
    prunes: bool = True
    # Its objects are deleted when the deployer itself is.
    cascades: bool = True
    # Whether an object's own annotations or labels protect it from deletion, or from updates.
    never_deletes: Callable[[Json], bool] = lambda _: False
    never_updates: Callable[[Json], bool] = lambda _: False
    # The deployers that must exist before it applies anything.
    depends_on: tuple[Ref, ...] = ()


@dataclass(frozen=True, slots=True)
class Unrendered:
    """A part of a source, such as a release or a remote base, that could not be rendered."""

    # What `skip` calls it: an object such as helmrelease/shop/web, a path or a URL.
    name: str
    error: RenderError
    # Differs between two commits if the change touches this part.
    fingerprint: str
    # The deployer that asks for the part, and the files that affect it besides the deployer's.
    about: Rendered | None = None
    files: tuple[str, ...] = ()
    # As in `Rendered`. The last is the part whose objects may be missing.
    parts: tuple[str, ...] = ()
    destination: str = ""
    # Some of the part's objects were rendered despite the error.
    is_partial: bool = False
    # For a part that was checked except for some entries: their digests. Adding an entry, or the
    # whole part, loses nothing and does not count as touching the part. Removing an entry does.
    entries: frozenset[str] | None = None


@dataclass(slots=True)
class Rendering:
    """The objects that a source or a part rendered to, and the parts that failed."""

    objects: list[Rendered] = field(default_factory=list)
    unrendered: list[Unrendered] = field(default_factory=list)
    # Parts that follow a revision of this repository. The tree stands in for any revision, so
    # they count as not rendered only where a change moves that revision.
    revisions: list[Unrendered] = field(default_factory=list)

    def within(self, part: str) -> "Rendering":
        """Returns a copy in which `part` is the outermost part of each object and failure."""
        return Rendering(
            [replace(obj, parts=(part, *obj.parts)) for obj in self.objects],
            [replace(failure, parts=(part, *failure.parts)) for failure in self.unrendered],
            self.revisions,
        )

    def extend(self, other: "Rendering") -> None:
        self.objects += other.objects
        self.unrendered += other.unrendered
        self.revisions += other.revisions


def digest(*parts: Any) -> str:
    """Returns the SHA-256 of JSON data, in which bytes may stand anywhere."""
    text = json.dumps(parts, sort_keys=True, default=lambda raw: hashlib.sha256(raw).hexdigest())
    return hashlib.sha256(text.encode()).hexdigest()


def json_bytes(data: Any) -> bytes:
    """Serialises data as JSON that YAML parsers accept too: with no escaped surrogate pairs."""
    return json.dumps(data, ensure_ascii=False).encode(errors="replace")


def mapping(data: Any, *path: str) -> Json:
    """Returns the mapping at a path of unchecked data, or an empty one."""
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def leaves(data: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    """Yields each scalar, and each empty list or mapping, with its path."""
    if isinstance(data, dict | list) and data:
        for step, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves(value, (*path, step))
    else:
        yield path, data


def value_at(data: Any, path: FieldPath) -> Any:
    """Returns the value at a path, or None."""
    for step in path:
        is_item = isinstance(data, list) and isinstance(step, int) and step < len(data)
        data = data[step] if is_item else mapping(data).get(str(step))
    return data


def with_value(data: Any, path: FieldPath, value: Any) -> Any:
    """Returns a copy of the data with a value at a path, creating missing lists and mappings."""
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(step, str):
        return mapping(data) | {step: with_value(mapping(data).get(step), rest, value)}
    items = list(data) if isinstance(data, list) else []
    items += [None] * (step + 1 - len(items))
    items[step] = with_value(items[step], rest, value)
    return items


def changed_paths(old: Any, new: Any) -> list[FieldPath]:
    """Returns the paths of the leaves that differ: those of `new` first."""
    before, after = dict(leaves(old)), dict(leaves(new))
    return [path for path in after | before if before.get(path, ...) != after.get(path, ...)]


def with_texts(data: Any, change: Callable[[str], Any], keys: bool = True) -> Any:
    """Returns a copy with `change` applied to each string value and, if `keys`, to each key."""
    if isinstance(data, dict):
        return {str(change(k)) if keys else k: with_texts(v, change, keys) for k, v in data.items()}
    if isinstance(data, list):
        return [with_texts(item, change, keys) for item in data]
    return change(data) if isinstance(data, str) else data


def merged(under: Json, over: Json) -> Json:
    """Returns two mappings merged as Helm's `mergeMaps` does: lists and scalars are replaced."""
    both = {
        key: merged(under[key], value)
        for key, value in over.items()
        if isinstance(value, dict) and isinstance(under.get(key), dict)
    }
    return under | over | both


def in_namespace(body: Json, namespace: str) -> Json:
    """Returns the object in this namespace, unless it names its own."""
    metadata = mapping(body, "metadata")
    if metadata.get("namespace") or not namespace:
        return body
    return body | {"metadata": metadata | {"namespace": namespace}}
