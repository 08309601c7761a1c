"""When an edit to a server's `remoteWrite` is unknown after all."""

from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory.resources import Resource
from scrapeplan.rules import readers

_NOT_FOLLOWED = "where its samples arrive is not worked out"


def doubt(old: Resource | None, new: Resource, before: Side, after: Side) -> str | None:
    """Returns why the effect of the sender's changed or removed writes is unknown, or None."""
    old_rules, new_rules = before.analysis.rules.loading, after.analysis.rules.loading
    if old is None or old.ref not in old_rules.writes.by_sender:
        return _NOT_FOLLOWED
    old_items, new_items = old.spec["remoteWrite"], new.spec.get("remoteWrite", ())
    old_writes, new_writes = old_rules.writes, new_rules.writes
    edited = [w for w in old_writes.by_sender[old.ref] if old_items[w.position] not in new_items]
    edited += [
        w for w in new_writes.by_sender.get(new.ref, ()) if new_items[w.position] not in old_items
    ]
    if any(write.receiver is None or old_writes.leaves_input(write.receiver) for write in edited):
        return _NOT_FOLLOWED
    if new_rules.undecided_writes - old_rules.undecided_writes:
        return "it depends on labels of recorded series that the input does not show"
    if new.ref.kind == "PrometheusAgent":
        return None if new_writes.routes(new.ref) else "its samples no longer arrive anywhere"
    # These are judged by the sender's own series, which an agent does not have.
    inventory = after.inventory
    others = (reader for reader in readers.in_inventory(inventory) if reader.servers is None)
    if inventory.dashboards or inventory.of_kind("ThanosRuler") or any(others):
        return "a dashboard or another reader that names no server may ask the receiving one"
    return None
