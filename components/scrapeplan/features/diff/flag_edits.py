"""Describes the edits to a workload's well-known metrics flags, with their file and line."""

from collections.abc import Iterator

from scrapeplan.features.diff.records import Cause
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import FieldPath, Json, Resource, as_texts, dig
from scrapeplan.targets import metrics_flags


def between(old: Resource, new: Resource) -> Iterator[Cause]:
    """Yields the well-known flags that a workload gains or changes, with no value."""
    earlier = {
        container.get("name"): dict(metrics_flags.flags_of(container))
        for container in metrics_flags.containers(old)
    }
    for server in metrics_flags.servers(new):
        old_flags = earlier.get(server.container.get("name"), {})
        for flag in (server.address, server.program.tls_switch, server.program.upstream):
            if flag in server.flags and server.flags[flag] != old_flags.get(flag):
                verb = "changed" if flag in old_flags else "was added"
                path = _path_of_flag(new, server.container, flag)
                yield Cause(f"the flag --{flag} {verb}", new.locate(*path))


def _path_of_flag(workload: Resource, container: Json, flag: str) -> FieldPath:
    """Returns the last argument that has a flag or, if a variable holds it, the pod's spec."""
    spec, path = (
        dig(workloads.template(workload), "spec"),
        workloads.template_path(workload.ref.kind),
    )
    found: list[FieldPath] = [
        (group, i, field, j)
        for group in ("containers", "initContainers")
        for i, other in enumerate(spec.get(group, ()))
        if other is container
        for field in ("command", "args")
        for j, word in enumerate(as_texts(container.get(field)))
        if f"-{flag}" in word
    ]
    return (*path, "spec", *(found[-1] if found else ()))
