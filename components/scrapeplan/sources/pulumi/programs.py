"""A program's resources before and after `pulumi up`, from its exported state and its preview."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.inventory.resources import FieldPath, Json, as_text
from scrapeplan.settings import PulumiSource
from scrapeplan.sources import progress
from scrapeplan.sources.pulumi import clusters, dropped_values, previewing, urns, values
from scrapeplan.sources.pulumi.positions import SourceCode
from scrapeplan.sources.pulumi.previewing import Printed
from scrapeplan.sources.pulumi.records import RELEASE_TYPE, Position, Program, StackResource
from scrapeplan.sources.rendering import unknown_values
from scrapeplan.sources.rendering.deployers.secret_placeholders import Masks
from scrapeplan.sources.rendering.records import leaves, mapping, with_texts, with_value
from scrapeplan.sources.rendering.session import Session

# The files in which the SDKs for Python, Node and Go run the function that is given to `apply`.
_APPLY_FRAME = re.compile(r"/@?pulumi/output\.(py|[jt]s)#|/go/internal/types\.go#")
# The names of these become target labels, so a new generated name is a change to the targets.
_NAMED_IN_LABELS = ("Service", "PodMonitor")

# One side of a stack, by URN.
_Resources = Mapping[str, StackResource]


def read(session: Session, source: PulumiSource, root: Path) -> Program:
    """Returns a program's resources. Pulumi runs only once in a session."""
    folder = previewing.project_file(source, root).parent

    def parse() -> Program:
        with progress.step(f"Previewing {source.pulumi}"):
            return _program(previewing.start(session, source, root)(), folder, session.masks)

    return session.once(f"program {folder} {source.stack} {source.is_previewed}", parse)


def _program(printed: Printed, folder: Path, masks: Masks) -> Program:
    """Returns the Kubernetes resources in what Pulumi printed, with their secrets masked."""
    # An external resource was only read, and one marked `delete` is left over from a replacement.
    state = {
        entry["urn"]: entry
        for entry in mapping(printed.export, "deployment").get("resources") or ()
        if not (entry.get("external") or entry.get("delete"))
    }
    entries = _with_preview(state, printed) if printed.preview else (state, state)
    plans = mapping(printed.plan, "resourcePlans")
    steps = {urn: set(plan.get("steps") or ()) - {"same"} for urn, plan in plans.items()}
    changing = {urn for urn in entries[1] if steps.get(urn)}
    stack = next(iter(state | plans), "").removeprefix("urn:pulumi:").partition("::")[0]
    code = SourceCode(folder, stack)
    old, new = (
        {urn: _resource(urn, entry, code) for urn, entry in side.items()} for side in entries
    )
    new = _with_names_of_state(old, new)
    replaced = {urn for urn in changing if "replace" in steps[urn]}
    # A generated name is drawn anew, so such a replacement is another object.
    deleted_last = {
        urn
        for urn in replaced
        if plans[urn]["steps"][0] == "create-replacement"
        and not _is_generated(mapping(new[urn].inputs, "metadata"))
    }
    old_clusters, new_clusters = clusters.of_providers(old, new, replaced, folder)
    latest = {**old, **new}
    inputs = [(resource.inputs, resource.secret) for resource in (*old.values(), *new.values())]
    marked = values.single_secrets_in([printed.export, printed.plan])
    masker = values.Masker.of(masks, printed.configs, marked, inputs, code.spells_out)

    def finished(side: _Resources, cluster_keys: Mapping[str, str]) -> dict[str, StackResource]:
        return {
            urn: replace(
                resource,
                inputs=masker.masked(resource.inputs, resource.secret, urn),
                cluster=cluster_keys.get(resource.provider, ""),
                namespace=_provider_namespace(side.get(resource.provider), masker),
                frames=_frames(latest[urn], latest, code),
                is_deleted_last=urn in deleted_last,
            )
            for urn, resource in side.items()
            if resource.type.startswith("kubernetes:")
        }

    before, after = finished(old, old_clusters), finished(new, new_clusters)
    left_out = _left_out(old, new, bool(changing))
    unseen = [after.get(urn) or before[urn] for urn in left_out]
    after |= {urn: before[urn] for missing in left_out.values() for urn in missing}
    providers = {
        # A default provider has its version in its name.
        (
            re.sub(r"^default_[\d_]+$", "default", resource.provider.rpartition("::")[2]),
            resource.cluster,
        )
        for resource in (*before.values(), *after.values())
        if not resource.is_component
    }
    return Program(folder, stack, before, after, unseen, sorted(providers))


def _with_preview(
    state: dict[str, Json], printed: Printed
) -> tuple[dict[str, Json], dict[str, Json]]:
    """Returns Pulumi's entries before and after. An aliased one has its new URN on both sides."""
    plans = mapping(printed.plan, "resourcePlans")
    # The preview does not list default providers, but the plan does.
    new = {urn: plan["goal"] for urn, plan in plans.items() if plan.get("goal")}
    new_urns = {}
    for step in printed.preview.get("steps") or ():
        if step.get("newState") and not step["op"].startswith(("read", "refresh")):
            new[step["urn"]] = step["newState"]
            new_urns[mapping(step, "oldState").get("urn", step["urn"])] = step["urn"]
    old = {
        new_urns.get(urn, urn): entry
        | {"parent": new_urns.get(entry.get("parent"), entry.get("parent"))}
        for urn, entry in state.items()
    }
    for urn, entry in new.items():
        difference = mapping(plans, urn, "goal", "inputDiff")
        old_inputs = mapping(old, urn, "inputs")
        planned = {
            key: old_inputs[key]
            for key in old_inputs
            if key not in (difference.get("deletes") or ())
        }
        planned |= mapping(difference, "adds") | mapping(difference, "updates")
        # The step's inputs come first: only they have the name that a replacement gets.
        inputs = entry.get("inputs") or planned
        for path, value in leaves(inputs):
            if value == "[secret]":
                inputs = with_value(inputs, path, values.secret_at(planned, path))
        given = printed.release_values.get(urn)
        new[urn] = entry | {"inputs": inputs, "outputs": {}, "givenValues": given}
    return old, new


def _resource(urn: str, entry: Json, code: SourceCode) -> StackResource:
    """Returns the resource for an entry of the state or the preview, with its secrets revealed."""
    secret_paths: list[FieldPath] = []
    inputs = values.revealed(entry.get("inputs") or {}, secret_paths)
    if entry["type"] == RELEASE_TYPE and (used := mapping(entry, "outputs").get("values")):
        # Helm may have kept the values of an earlier upgrade, which only the outputs show.
        inputs["values"] = values.revealed(used, secret_paths, ("values",))
    if entry.get("givenValues"):
        given = values.revealed(entry["givenValues"], secret_paths, ("values",))
        inputs["values"] = dropped_values.restored(inputs.get("values"), given)
    trace = [frame.get("sourcePosition", "") for frame in (entry, *entry.get("stackTrace", ()))]
    modified = entry.get("modified")
    return StackResource(
        urn,
        entry["type"],
        inputs,
        tuple(secret_paths),
        parent=entry.get("parent") or "",
        provider=as_text(entry.get("provider")).rpartition("::")[0],
        frames=code.own_lines(trace),
        is_component=not entry.get("custom"),
        is_retained=bool(entry.get("retainOnDelete")),
        is_in_apply=any(map(_APPLY_FRAME.search, trace)),
        modified=datetime.fromisoformat(modified) if modified else None,
    )


def _with_names_of_state(old: _Resources, new: _Resources) -> dict[str, StackResource]:
    """Returns the preview with each generated name as the state has it, wherever it is used.

    A replacement gets a random name, and `pulumi up` would draw yet another. A provider whose
    settings are unknown generates no name and fills in no namespace.
    """
    named, old_names = {}, {}
    for urn, resource in new.items():
        inputs, earlier = (
            resource.inputs,
            mapping(old[urn].inputs if urn in old else {}, "metadata"),
        )
        if "kind" in inputs:
            metadata = (
                {"name": UNKNOWN}
                if inputs.get("metadata") == UNKNOWN
                else mapping(inputs, "metadata")
            )
            if (
                _is_generated(metadata)
                and _is_generated(earlier)
                and inputs["kind"] not in _NAMED_IN_LABELS
            ):
                old_names[metadata["name"]] = earlier["name"]
            identity = {"name": urns.parse(urn).name.lower()} if not metadata.get("name") else {}
            if _has_unknown_provider(resource, new) or not metadata.get("name"):
                identity |= {key: earlier[key] for key in ("name", "namespace") if key in earlier}
            inputs = inputs | {"metadata": identity | metadata}
        named[urn] = replace(resource, inputs=inputs)
    renamed = [re.escape(name) for name, old_name in old_names.items() if name != old_name]
    if not renamed:
        return named
    restore = partial(re.compile("|".join(renamed)).sub, lambda match: old_names[match[0]])
    return {
        urn: replace(resource, inputs=with_texts(resource.inputs, restore))
        for urn, resource in named.items()
    }


def _is_generated(metadata: Json) -> bool:
    return "name" in metadata and "pulumi.com/autonamed" in mapping(metadata, "annotations")


def _has_unknown_provider(resource: StackResource, new: _Resources) -> bool:
    return resource.provider in new and unknown_values.occur_in(new[resource.provider].inputs)


def _provider_namespace(provider: StackResource | None, masker: values.Masker) -> str:
    if provider is None:
        return ""
    inputs = {"namespace": as_text(provider.inputs.get("namespace"))}
    return as_text(masker.masked(inputs, provider.secret, provider.urn)["namespace"])


def _frames(
    resource: StackResource, resources: _Resources, code: SourceCode
) -> tuple[Position, ...]:
    """Returns the lines that led to a resource or, if Pulumi knows none, to its component."""
    parent = resources.get(resource.parent)
    if not resource.frames and parent and parent.is_component and parent.type != urns.STACK_TYPE:
        # In a YAML program, a resource may also name a component as its parent.
        return _frames(parent, resources, code) or code.declaration(resource.urn)
    return resource.frames or code.declaration(resource.urn)


def _left_out(old: _Resources, new: _Resources, has_changes: bool) -> dict[str, list[str]]:
    """Returns what a preview cannot declare for want of a value, and so only looks deleted.

    The missing URNs are grouped under their chart, or else each under itself.
    """
    with_children = {
        parent
        for resource in new.values()
        if not resource.is_component
        for parent in _ancestors(resource, new)
    }
    empty = {urn for urn, chart in {**old, **new}.items() if _is_chart(chart)} - with_children
    left_out: dict[str, list[str]] = {urn: [] for urn in new if urn in empty and urn not in old}
    for urn, resource in old.items():
        if urn in new or resource.is_component or not resource.type.startswith("kubernetes:"):
            continue
        charts = [above for above in _ancestors(resource, old) if _is_chart(old[above])]
        # Older charts declare all their children inside an `apply`, so only the chart's own counts.
        declared = old[charts[-1]] if charts else resource
        is_skipped = declared.urn not in new and declared.is_in_apply and has_changes
        for chart in charts:
            if chart in empty and (chart in new or _has_unknown_provider(resource, new)):
                declared, is_skipped = old[chart], True
        if is_skipped:
            left_out.setdefault(declared.urn, []).append(urn)
    return left_out


def _is_chart(resource: StackResource) -> bool:
    """Returns whether a resource is a chart, or a YAML or Kustomize resource."""
    return resource.is_component and resource.type.startswith("kubernetes:")


def _ancestors(resource: StackResource, resources: _Resources) -> Iterator[str]:
    """Yields the URNs of a resource's parent, of that one's parent and so on."""
    while resource.parent in resources:
        yield resource.parent
        resource = resources[resource.parent]
