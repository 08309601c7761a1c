"""The inventory: objects by identity, kind, namespace and label."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from scrapeplan.inventory.dashboards import Dashboard
from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.outlines import Outline
from scrapeplan.inventory.resources import FieldPath, Json, Labels, Location, Origin, Ref, Resource


class Unread(NamedTuple):
    """A part of a source that could not be read. Its objects are unknown, and not absent."""

    location: Location
    # A clause, with no capital or full stop.
    reason: str
    # The object that refers to the unread part, if any.
    object: Ref | None = None
    # Whether the part is wrong in itself or, in a comparison, the change has broken it.
    is_broken: bool = False
    # In a comparison: whether the change touches the part.
    is_touched: bool = True
    # False if only a comparison lacks the part, and `pulumi up` does not need it.
    holds_deletions: bool = True
    # The lines of `.scrapeplan.yaml` that would make the part readable.
    setting: str | None = None
    # What to do about a broken part, as a sentence, where that is known.
    fix: str | None = None


class Refusal(NamedTuple):
    """A field for which the API server would refuse an object in the files."""

    resource: Resource
    path: FieldPath
    # A clause, with no capital or full stop.
    reason: str
    fix: str
    # For a refused update, the version that the cluster keeps. None if the object is left out.
    stays_as: Resource | None = None


class UnmodelledDocument(NamedTuple):
    """A document or an object in the files whose content scrapeplan does not read."""

    origin: Origin
    # The object's kind, or "kustomization", "values file", "patch" or "document".
    what: str
    object: Ref | None
    # Why the document may affect scraping, as a clause. None if nothing suggests so.
    concern: str | None
    # A digest of the content that `concern` is about, or empty if the object is judged field by
    # field. It is never written out, since the content may be a Secret's.
    digest: bytes
    # None for a document.
    outline: Outline | None = None


@dataclass(frozen=True)
class Inventory:
    """All the objects that were read, indexed, with a record of what could not be read.

    Every listing is sorted by identity, so the order of the input never shows.
    """

    objects: Mapping[Ref, Resource] = field(default_factory=dict)
    # Custom resources of kinds that we do not use, with their metadata alone. They may yet
    # create pods, so an empty selection near one is no proof of a fault.
    custom: tuple[Resource, ...] = ()
    # Definitions that lost to a different one of the same object in the same source.
    shadowed: tuple[Resource, ...] = ()
    # Kinds that were listed from a cluster. For these, an absent object does not exist.
    listed: frozenset[str] = frozenset()
    # The namespaces that those lists cover; None means all.
    scope: frozenset[str] | None = None
    # Kinds that the cluster would not let us read, and kinds that it does not serve.
    forbidden: frozenset[str] = frozenset()
    unserved: frozenset[str] = frozenset()
    # The forbidden kinds whose list request failed. The last run may have seen their objects.
    unanswered: frozenset[str] = frozenset()
    # Empty files in a folder that has other files.
    blank_files: tuple[str, ...] = ()
    unread: tuple[Unread, ...] = ()
    passed_over: tuple[UnmodelledDocument, ...] = ()
    # From files alone, since ConfigMaps are never read from a cluster.
    dashboards: tuple[Dashboard, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    # For each `gitops` source: whether Flux deletes a live object once the files lack it.
    pruners: tuple[Callable[[Json], bool], ...] = field(default=(), compare=False, repr=False)
    # In a comparison, the inventory before the change. An object that only the base has was
    # deleted, while an object that both lack may come from elsewhere.
    base: "Inventory | None" = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, resources: Iterable[Resource]) -> "Inventory":
        return cls({resource.ref: resource for resource in resources})

    def get(self, ref: Ref) -> Resource | None:
        return self.objects.get(ref)

    def of_kind(self, *kinds: str, namespace: str | None = None) -> Sequence[Resource]:
        if len(kinds) == 1:
            return self._by_kind.get((kinds[0], namespace), ())
        return [
            resource
            for kind in sorted(kinds)
            for resource in self.of_kind(kind, namespace=namespace)
        ]

    def matching(self, kind: str, selector: Json, namespace: str | None) -> list[Resource]:
        """Returns the objects that a label selector matches, in one namespace or (None) in all."""
        narrowed = (
            self._by_label.get((kind, namespace, key, value), ())
            for key, value in selectors.equalities(selector).items()
        )
        candidates = min(narrowed, key=len, default=self.of_kind(kind, namespace=namespace))
        return [resource for resource in candidates if selectors.matches(selector, resource.labels)]

    def custom_in(self, namespace: str) -> Sequence[Resource]:
        """Returns a namespace's custom resources of kinds that scrapeplan does not model."""
        return self._custom_by_namespace.get(namespace, ())

    def lists(self, kind: str, namespace: str) -> bool:
        """Returns whether every object of this kind in this namespace is known."""
        return kind in self.listed and (self.scope is None or namespace in self.scope)

    def was_deleted(self, ref: Ref) -> bool:
        """Returns whether the compared change deletes the object.

        A refused object is not deleted.
        """
        is_gone = self.base is not None and ref in self.base.objects and ref not in self.objects
        return is_gone and all(refused.ref != ref for refused in self.refused_in(ref.namespace))

    def refused_in(self, namespace: str | None) -> list[Resource]:
        """Returns the objects that the API server would refuse, in one namespace or in all."""
        refused = (refusal.resource for refusal in self.refusals)
        return [resource for resource in refused if namespace in (None, resource.ref.namespace)]

    def namespace_labels(self, name: str) -> Labels:
        """Returns a namespace's labels, with the one that the API server always adds."""
        namespace = self.get(Ref("Namespace", "", name))
        return {**(namespace.labels if namespace else {}), "kubernetes.io/metadata.name": name}

    def overlay(self, top: "Inventory") -> "Inventory":
        """Returns this inventory with the other's objects added. Those of `top` win."""
        return Inventory(
            objects={**self.objects, **top.objects},
            custom=self.custom + top.custom,
            shadowed=(*(old for old in self.shadowed if old.ref not in top.objects), *top.shadowed),
            listed=self.listed | top.listed,
            scope=top.scope if top.listed else self.scope,
            forbidden=self.forbidden | top.forbidden,
            unserved=self.unserved | top.unserved,
            unanswered=self.unanswered | top.unanswered,
            blank_files=self.blank_files + top.blank_files,
            unread=self.unread + top.unread,
            passed_over=self.passed_over + top.passed_over,
            dashboards=self.dashboards + top.dashboards,
            refusals=(
                *(refusal for refusal in self.refusals if refusal.resource.ref not in top.objects),
                *top.refusals,
            ),
            pruners=self.pruners + top.pruners,
            base=top.base or self.base,
        )

    def changed(self, add: Iterable[Resource] = (), remove: Iterable[Ref] = ()) -> "Inventory":
        """Returns a copy without the objects in `remove`, and with those in `add`."""
        removed = set(remove)
        objects = {ref: resource for ref, resource in self.objects.items() if ref not in removed}
        return replace(self, objects=objects | {resource.ref: resource for resource in add})

    @cached_property
    def _by_kind(self) -> Mapping[tuple[str, str | None], Sequence[Resource]]:
        index = defaultdict[tuple[str, str | None], list[Resource]](list)
        for ref, resource in self.objects.items():
            index[ref[:2]].append(resource)
        # Many short lists are sorted faster than one long one.
        for kind, namespace in sorted(index):
            index[kind, namespace].sort(key=attrgetter("ref.name"))
            index[kind, None] += index[kind, namespace]
        return index

    @cached_property
    def _by_label(self) -> Mapping[tuple[str, str | None, str, str], Sequence[Resource]]:
        index = defaultdict[tuple[str, str | None, str, str], list[Resource]](list)
        for (kind, namespace), resources in self._by_kind.items():
            for resource in resources:
                for key, value in resource.labels.items():
                    index[kind, namespace, key, value].append(resource)
        return index

    @cached_property
    def _custom_by_namespace(self) -> Mapping[str, Sequence[Resource]]:
        index = defaultdict[str, list[Resource]](list)
        for resource in sorted(self.custom, key=lambda custom: custom.ref):
            index[resource.ref.namespace].append(resource)
        return index
