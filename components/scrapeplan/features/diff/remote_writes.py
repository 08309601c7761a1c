"""The edits that stop series from reaching a server by remote write. None shows a URL."""

from collections.abc import Iterable, Iterator

from scrapeplan.features.diff import edits
from scrapeplan.features.diff.records import Cause
from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory.resources import Json, Resource
from scrapeplan.rules.series.remote_write import RemoteWrite

_SHOWN_FIELDS = (
    "enableFeatures",
    "enableRemoteWriteReceiver",
    "externalLabels",
    "prometheusExternalLabelName",
    "replicaExternalLabelName",
    "replicas",
)


def causes(old_writes: Iterable[RemoteWrite], before: Side, after: Side) -> tuple[Cause, ...]:
    """Returns the edits to those of the base's writes that now send less, or nothing."""
    edited = (cause for write in old_writes for cause in _edits_to(write, before, after))
    return tuple(dict.fromkeys(edited))


def _edits_to(old: RemoteWrite, before: Side, after: Side) -> Iterator[Cause]:
    """Yields why a write of the base is gone, is refused, or gives other series."""
    writes = after.analysis.rules.loading.writes.by_sender.get(old.sender, ())
    successors = [write for write in writes if write.receiver == old.receiver]
    if any(write._replace(position=old.position) == old for write in successors):
        return
    is_refused = bool(successors) and not successors[0].is_accepted
    server = old.receiver if is_refused and old.receiver else old.sender
    sender = after.inventory.get(old.sender)
    if sender and not successors:
        location = sender.locate("spec", "remoteWrite", old.position, "url")
        yield Cause(f"{old.sender} no longer writes to {old.receiver}", location)
        return
    yield from edits.to_object(server, before, after, _shown_fields)


def _shown_fields(server: Resource) -> Json:
    spec = {name: server.spec[name] for name in _SHOWN_FIELDS if name in server.spec}
    spec["remoteWrite"] = [
        {"writeRelabelConfigs": item.get("writeRelabelConfigs", [])}
        for item in server.spec.get("remoteWrite", ())
    ]
    return {"spec": spec}
