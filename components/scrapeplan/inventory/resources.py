"""One Kubernetes object, and where it came from."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

Json = dict[str, Any]
Labels = Mapping[str, str]
FieldPath = tuple[str | int, ...]
_View = TypeVar("_View")


class Ref(NamedTuple):
    """An object's identity. The namespace of a cluster-wide object is empty."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(part for part in (self.kind.lower(), self.namespace, self.name) if part)

    @property
    def qualified(self) -> str:
        """Returns `namespace/name`, for sentences that already name the kind."""
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Location(NamedTuple):
    """A file and line. Both are None for an object that was read from the cluster."""

    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.file and self.line else self.file or ""


@dataclass(frozen=True, slots=True)
class Origin:
    """Finds the lines of an object's fields on demand, since few are ever asked for."""

    file: str
    line_of: Callable[[FieldPath], int]
    prefix: FieldPath = ()
    # In place of `file` and `line_of` for a rendered object, whose fields come from many files.
    location_of: Callable[[FieldPath], Location] | None = None
    # For a rendered object that only the base revision has: the edit that removes it.
    removed_at: Location | None = None
    # Whether the object's deployer deletes and recreates it when the API server refuses an update.
    is_recreated: bool = False

    def locate(self, *path: str | int) -> Location:
        if self.location_of:
            return self.location_of(self.prefix + path)
        return Location(self.file, self.line_of(self.prefix + path))

    def inside(self, *path: str | int) -> "Origin":
        """Returns the origin of an object that is nested at this path, such as a List's item."""
        return Origin(self.file, self.line_of, self.prefix + path, self.location_of)


@dataclass(frozen=True, slots=True)
class Resource:
    """An object whose body has passed `shapes.conform`. Nobody changes a body once it is here."""

    ref: Ref
    body: Json
    origin: Origin | None = field(default=None, compare=False, repr=False)
    # The typed view of this object, with the function that made it. See `parsed_once`.
    _view: tuple[object, Any] | None = field(default=None, init=False, compare=False, repr=False)

    @classmethod
    def of(cls, body: Json, origin: Origin | None = None) -> "Resource":
        metadata = body["metadata"]
        return cls(Ref(body["kind"], metadata.get("namespace", ""), metadata["name"]), body, origin)

    @property
    def metadata(self) -> Json:
        metadata: Json = self.body["metadata"]
        return metadata

    @property
    def spec(self) -> Json:
        spec: Json = self.body.get("spec", {})
        return spec

    @property
    def labels(self) -> Labels:
        labels: Labels = self.body["metadata"].get("labels", {})
        return labels

    @property
    def annotations(self) -> Labels:
        written = self.body["metadata"].get("annotations", {})
        return {key: as_text(value) for key, value in written.items()}

    def locate(self, *path: str | int) -> Location:
        """Returns where the field is written or, if it is absent, where its nearest parent is."""
        return self.origin.locate(*path) if self.origin else Location()


def parsed_once(parse: Callable[[Resource], _View]) -> Callable[[Resource], _View]:
    """Decorates a parser of objects, so that its result is cached on each object."""

    @wraps(parse)
    def cached(resource: Resource) -> _View:
        if type(resource) is not Resource:
            return cast(_View, resource)  # A subclass is a view already.
        kept = resource._view
        if kept is None or kept[0] is not parse:
            kept = (parse, parse(resource))
            object.__setattr__(resource, "_view", kept)
        view: _View = kept[1]
        return view

    return cached


def as_text(value: object) -> str:
    """Returns a value as text: `true` and `9102` as they were written, and null as ""."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value)


def as_texts(value: object) -> tuple[str, ...]:
    """Returns a list's items as text, and nothing for a value that is not a list."""
    return tuple(map(as_text, value)) if isinstance(value, list) else ()


def as_mapping(value: object) -> Json:
    """Returns the value if it is a mapping, and otherwise an empty one."""
    return value if isinstance(value, dict) else {}


def as_mappings(value: object) -> list[Json]:
    """Returns the mappings in a list, and nothing for a value that is not a list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def dig(data: Json, *path: str) -> Json:
    """Returns the mapping at a path, or an empty one."""
    for key in path:
        if key not in data:
            return {}
        data = data[key]
    return data


def dotted(path: FieldPath) -> str:
    """Returns a path as people write it: `spec.endpoints[0].port`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")
