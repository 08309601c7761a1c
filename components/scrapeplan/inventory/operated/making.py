"""Predicts the objects that operators create for custom resources, by the rows in table.py."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256

from scrapeplan.inventory import kinds, shapes
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.operated import fields, table, templates
from scrapeplan.inventory.operated.records import Made, Row
from scrapeplan.inventory.resources import Json, Ref, Resource, as_mapping, as_text
from scrapeplan.inventory.shape_checking import ShapeError


@dataclass(frozen=True)
class Operated:
    """A custom resource, with the pods, Services and monitors that its operator would create."""

    row: Row
    # The custom resource, followed by those that it links to.
    inputs: tuple[Resource, ...]
    # Where the objects are made.
    namespace: str
    # A workload for each set of pods, paired with the owner that reports name for them.
    workloads: tuple[tuple[Ref, Resource], ...]
    # The Services and the monitors.
    objects: tuple[Resource, ...]
    # The labels that the operator may or may not put on the pods, as `KEY=VALUE`.
    possible_labels: frozenset[str]
    # Whether a patch or a plugin may give the pods any label or port.
    is_patched: bool

    @property
    def ref(self) -> Ref:
        return self.inputs[0].ref


def of(inventory: Inventory) -> list[Operated]:
    """Returns what operators make of the custom resources, or nothing if real pods were listed."""
    if "Pod" in inventory.listed:
        return []
    read = [resource for resource in inventory.custom if fields.KEPT in resource.body]
    last = {(fields.type_of(resource.body), resource.ref): resource for resource in read}
    by_name = {
        (type_name, namespace, ref.name): resource
        for (type_name, ref), resource in last.items()
        for namespace in ("", ref.namespace)
    }
    made = (
        _operated(row, last[type_name, ref], by_name, inventory)
        for row in table.ROWS
        for type_name, ref in sorted(last)
        if type_name == row.type
    )
    return list(filter(None, made))


def with_objects(inventory: Inventory) -> Inventory:
    """Returns the inventory with the Services and monitors that operators make. Files win."""
    made = (resource for operated in of(inventory) for resource in operated.objects)
    added = [resource for resource in made if not inventory.get(resource.ref)]
    return inventory.changed(added) if added else inventory


def _operated(
    row: Row,
    resource: Resource,
    by_name: Mapping[tuple[str, str, str], Resource],
    inventory: Inventory,
) -> Operated | None:
    """Returns what the operator makes of one custom resource.

    The result is None if the row does not apply, a linked resource is absent, or a value is bad.
    """
    values, inputs = fields.values_of(resource), {"": resource}
    for alias, type_name, *identity in row.links:
        name, home = (as_text(templates.render(part, values)) for part in identity)
        if name and alias not in inputs:
            if (linked := by_name.get((type_name, home, name))) is None:
                return None
            inputs[alias] = linked
            values |= fields.values_of(linked, f"{alias}.")
    namespace = _namespace(row, inputs.values(), inventory)
    if not namespace or not templates.is_met(row.when, values):
        return None
    wanted = [made for made in row.made if templates.is_met(made.when, values)]
    try:
        objects = [(made.kind, _object(made, values, namespace, resource)) for made in wanted]
    except ShapeError:
        return None
    return Operated(
        row,
        tuple(inputs.values()),
        namespace,
        tuple(_workloads(objects, resource.ref)),
        tuple(made for kind, made in objects if kind not in kinds.WORKLOADS),
        frozenset(
            f"{key}={as_text(value)}"
            for field in row.possible_labels.split()
            for key, value in as_mapping(values.get(field)).items()
        ),
        is_patched=any(map(values.get, row.patches.split())),
    )


def _namespace(row: Row, inputs: Collection[Resource], inventory: Inventory) -> str | None:
    """Returns the namespace in which the objects are made, or None if the input does not tell."""
    if row.operator_deployment is None:
        return next(iter(inputs)).ref.namespace
    name, usual = row.operator_deployment
    deployments = inventory.of_kind("Deployment")
    homes = [deployment.ref.namespace for deployment in deployments if deployment.ref.name == name]
    if homes:
        return homes[0] if len(homes) == 1 else None
    monitors = inventory.of_kind(*kinds.MONITORS)
    in_use = {resource.ref.namespace for resource in (*inputs, *monitors)}
    for monitor in monitors:
        in_use.update(as_mapping(monitor.spec.get("namespaceSelector")).get("matchNames", ()))
    return usual if usual in in_use else None


def _object(made: Made, values: Json, namespace: str, owner: Resource) -> Resource:
    """Returns one object of a row, with pods as a Pod. Raises ShapeError for a bad value."""
    kind = "Pod" if made.kind in kinds.WORKLOADS else made.kind
    labels: Json = {}
    for field in made.labels_from.split():
        labels |= as_mapping(values.get(field))
    name = as_text(templates.render(made.name, values))
    if hashed := as_text(templates.render(made.hash_of, values)):
        name += f"-{sha256(hashed.encode(errors='replace')).hexdigest()[:8]}"
    metadata = {
        "name": name,
        "namespace": namespace,
        "labels": labels | templates.render(made.labels, values),
    }
    identity = {"apiVersion": kinds.KINDS[kind].api_version, "kind": kind, "metadata": metadata}
    body = shapes.conform(identity | {"spec": templates.render(made.spec, values)}, kind)
    # Every field of the object is located at the field that asks for the object.
    asking = fields.path_of(next(iter(made.when.split()), "metadata").removeprefix("!"))
    origin = owner.origin and replace(owner.origin, location_of=lambda _: owner.locate(*asking))
    return Resource.of(body, origin)


def _workloads(objects: list[tuple[str, Resource]], owner: Ref) -> Iterator[tuple[Ref, Resource]]:
    """Yields the owner that reports name for each set of pods, and a workload for that set."""
    for kind, pod in objects:
        if kind in kinds.WORKLOADS:
            body = {"kind": owner.kind, "metadata": pod.metadata, "spec": {"template": pod.body}}
            workload = Resource(pod.ref._replace(kind=owner.kind if kind == "Pod" else kind), body)
            yield owner if kind == "Pod" else workload.ref, workload
